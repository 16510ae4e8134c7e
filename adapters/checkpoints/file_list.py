"""Asks git which of a workspace's files are not ignored.

Git runs with an empty repository of refold's own and no one's configuration, and only lists
names, so no hook, filter or file monitor can run.
"""

import os
import select
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ..awake_clock import AWAKE
from ..config.workspace import project_of
from ..files import make_folder
from ..git import trusted_program
from .packs import MAX_FILES

LIST_SECONDS = 5
_ALWAYS_IGNORED = ("__pycache__/", "node_modules/", ".venv/", ".[gG][iI][tT]")


class NoCheckpointError(Exception):
    pass


class Listing(NamedTuple):
    """Paths from the workspace, with those of the repositories inside it."""

    files: set[bytes]
    # Files, and folders with a slash at their end, of which nothing inside is listed.
    ignored: set[bytes]


class GitFileLister:
    def __init__(self, repository: Path, writable: Callable[[Path], bool]) -> None:
        self._repository = repository
        self._git = trusted_program("git", writable)

    def listing(self, workspace: Path, hidden: Iterable[Path]) -> Listing:
        if self._git is None:
            raise NoCheckpointError("git is not installed")
        if not (head := self._repository / "HEAD").exists():
            for name in ("objects", "refs"):
                make_folder(self._repository / name)
            head.write_text("ref: refs/heads/main\n")
        deadline, hidden = AWAKE.now() + LIST_SECONDS, list(hidden)
        private = tuple(os.fsencode(f"{path.relative_to(workspace)}/") for path in hidden)
        found = Listing(set(), {*private, *(path[:-1] for path in private)})
        folders = [b""]
        for prefix in folders:
            folder = workspace / os.fsdecode(prefix)
            ask = (self._git, folder, hidden, deadline)
            most = MAX_FILES - len(found.files)
            names = self._list(top := project_of(folder), *ask, most)
            if not names and top != folder:
                # The project ignores the whole workspace, which says nothing about its files.
                names = self._list(top := folder, *ask, most)
            for path in (prefix + name for name in names):
                # Git was told to pass over these only to save time.
                if private and (path + b"/").startswith(private):
                    continue
                if path.endswith(b"/"):
                    folders.append(path)
                else:
                    found.files.add(path)
            ignored = self._list(top, *ask, sys.maxsize, "--ignored", "--directory")
            # Git also names a folder that is not ignored if all that it holds is, and then those.
            holders = {name.rstrip(b"/").rpartition(b"/")[0] + b"/" for name in ignored}
            found.ignored.update(prefix + name for name in ignored if name not in holders)
        return found

    def _list(
        self,
        top: Path,
        git: str,
        folder: Path,
        hidden: list[Path],
        deadline: float,
        most: int,
        *options: str,
    ) -> list[bytes]:
        words = [git, f"--git-dir={self._repository}", f"--work-tree={top}"]
        words += ["ls-files", "-z", "--others", "--exclude-standard", *options]
        words += [f"--exclude={pattern}" for pattern in _ALWAYS_IGNORED]
        inside = (path.relative_to(top) for path in hidden if top in path.parents)
        words += ["--exclude=/" + "".join(map(_literal, str(path))) for path in inside]
        excludes = top / ".git/info/exclude"
        if excludes.is_file() and excludes.resolve() == excludes:
            words.append(f"--exclude-from={excludes}")
        # The user's own ignore file is found by these.
        kept = {
            name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in os.environ
        }
        with subprocess.Popen(
            words,
            cwd=folder,
            env={**kept, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as process:
            try:
                assert process.stdout is not None
                listed = _read_names(process.stdout.fileno(), deadline, most)
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            raise NoCheckpointError(f"git can't list its files (status {process.returncode})")
        return listed.split(b"\0")[:-1]


def _literal(character: str) -> str:
    return f"\\{character}" if character in "*?[\\ " else character


def _read_names(descriptor: int, deadline: float, most: int) -> bytes:
    pieces: list[bytes] = []
    waiting = select.poll()
    waiting.register(descriptor, select.POLLIN)
    while (ready := waiting.poll(max(0, deadline - AWAKE.now()) * 1000)) or AWAKE.now() < deadline:
        if not ready:
            continue
        if not (piece := os.read(descriptor, 1 << 16)):
            return b"".join(pieces)
        pieces.append(piece)
        if (most := most - piece.count(b"\0")) < 0:
            raise NoCheckpointError(f"it has over {MAX_FILES:,} files that are not ignored")
    raise NoCheckpointError(f"listing its files takes over {LIST_SECONDS} seconds")
