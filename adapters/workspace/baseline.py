"""The protected files as they were before an agent's code ran, and how they are put back.

Which paths are protected is settled with the baseline. What a cell links to or names in a config
afterwards is never added, or putting back would delete the files that it pointed at.
"""

import io
import json
import os
import stat
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Literal

import msgspec

from ...core.events.session import Setup
from ...core.values import Value
from .. import no_links
from ..files import Stamp, is_settled, stamp_of
from ..git import Git
from ..sandbox import places
from . import git_config

MAX_BYTES = 4_000_000
# Git runs the files in a folder of hooks, and some of those run the files one folder down.
_DEPTH = 2
# Putting a folder's mode back can show more that is wrong in it.
_PASSES = 4


class FileState(Value, frozen=True):
    kind: Literal["file", "link", "folder", "other"]
    mode: int = 0
    # A file's content, or a link's target.
    data: bytes = b""
    # For a file of which `data` is not the whole: its size and the time of its last change.
    stamp: tuple[int, int] | None = None


_FOLDER = FileState("folder", stat.S_IRWXU)


class Baseline(Value, frozen=True):
    project: str
    paths: tuple[str, ...]
    git_roots: tuple[str, ...]
    entries: dict[str, FileState]

    def without(self, paths: Collection[str]) -> "Baseline":
        kept = tuple(path for path in self.paths if path not in paths)
        below = tuple(f"{path}/" for path in paths)
        entries = {p: entry for p, entry in self.entries.items() if not f"{p}/".startswith(below)}
        return Baseline(self.project, kept, self.git_roots, entries)


@dataclass
class Outcome:
    # What was taken out at each path that was put back.
    removed: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


class Baselines:
    """Takes one before each cell, and reads the files again only if one of them has changed."""

    def __init__(self, project: Path, setup: Setup) -> None:
        self._project, self._setup = project, setup
        self._last: tuple[Baseline, dict[str, list[Stamp]], dict[str, Stamp | None]] | None = None

    def current(self) -> Baseline:
        if self._last:
            found, stamps, above = self._last
            same = all(_stamps(path) == was for path, was in stamps.items())
            if same and all(_stamp_on_the_way(path) == was for path, was in above.items()):
                return found
        began, protected = time.time_ns(), places.protected(self._setup)
        found = take(self._project, protected)
        sources = {*map(str, protected.sources), *found.paths, *found.entries}
        stamps = {path: _stamps(path) for path in sources}
        parents = {str(up) for path in sources for up in Path(path).parents} - sources
        above = {path: _stamp_on_the_way(path) for path in parents}
        seen = chain(*stamps.values(), filter(None, above.values()))
        settled = all(is_settled(one.changed, began) for one in seen)
        # A file that has gone since it was read left no stamp to show that.
        is_whole = all(stamps[path] for path in found.entries)
        self._last = (found, stamps, above) if settled and is_whole else None
        return found


def _stamps(path: str) -> list[Stamp]:
    """Of a link, also that of its target."""
    own = stamp_of(path, follow_symlinks=False)
    target = stamp_of(path) if own and stat.S_ISLNK(own.mode) else None
    return [*filter(None, (own, target))]


def _stamp_on_the_way(path: str) -> Stamp | None:
    """What else a folder holds doesn't matter, only that it is still that folder."""
    own = stamp_of(path, follow_symlinks=False)
    return own._replace(size=0, changed=0) if own and stat.S_ISDIR(own.mode) else own


def take(project: Path, protected: places.Protected) -> Baseline:
    paths, roots = (tuple(sorted(map(str, p))) for p in (protected.paths, protected.git_roots))
    return Baseline(str(project), paths, roots, _read(str(project), paths, roots))


def encode(baseline: Baseline) -> bytes:
    """With `json`, which unlike msgspec takes a name that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(baseline)).encode()


def decode(data: bytes) -> Baseline:
    return msgspec.convert(json.loads(data), Baseline)


def put_back(baseline: Baseline, made: set[str], outcome: Outcome) -> None:
    """`made` has the config files that the agent's own `init` or `clone` made, and gets more."""
    git = Git(Path(baseline.project))
    for _ in range(_PASSES):
        paths = {*baseline.paths, *_in_new_git_folders(baseline)}
        found, changed = _read(baseline.project, paths, baseline.git_roots), False
        for path in sorted(found.keys() | baseline.entries.keys()):
            before, now = baseline.entries.get(path), found.get(path)
            if before == now or path in outcome.failed:
                continue
            if now is None and not _is_missed(path, paths, found):
                continue
            if (wanted := _wanted(git, path, before, now, made)) == now:
                continue
            try:
                _write(Path(path), now, wanted)
            except OSError as error:
                outcome.failed[path] = error.strerror or str(error)
                continue
            changed = True
            outcome.removed[path] = outcome.removed.get(path, "") + _taken_out(now, wanted)
        if not changed:
            return


def _in_new_git_folders(baseline: Baseline) -> Iterable[str]:
    folders = (f for root in baseline.git_roots for f in places.git_folders_in(Path(root)))
    new = (folder for folder in folders if str(folder) not in baseline.entries)
    return map(str, places.files_of_git(new))


def _is_missed(path: str, paths: set[str], found: dict[str, FileState]) -> bool:
    """A worktree or a submodule that was removed whole stays so."""
    parent, name = os.path.split(path)
    if name == ".git":
        return os.path.realpath(parent) == parent and os.path.isdir(parent)
    is_protected = any(str(place) in paths for place in (path, *Path(path).parents))
    in_folder = found[parent].kind == "folder" if parent in found else os.path.isdir(parent)
    return is_protected and in_folder


def _wanted(
    git: Git, path: str, before: FileState | None, now: FileState | None, made: set[str]
) -> FileState | None:
    if now is None:
        return before
    if before is None and now.kind == "folder":
        return _FOLDER
    file = Path(path)
    if now.kind == "file" and not now.stamp:
        if file.name in places.CONFIGS and ".git" in file.parts:
            if before is None or path in made:
                made.add(path)
                return FileState("file", now.mode, git_config.plain_part(git, now.data))
            if git_config.differ_only_in_upstreams(git, before.data, now.data):
                return now
        elif before is None and file.match("worktrees/*/commondir") and now.data == b"../..\n":
            return now
    return before


def _read(project: str, paths: Iterable[str], git_roots: Iterable[str]) -> dict[str, FileState]:
    """Also the folders above them, since a link in the place of one would lead elsewhere."""
    depths = dict.fromkeys(git_roots, 0)
    tops = (f"{project}/", *(f"{root}/" for root in depths))
    for path in paths:
        depths[path] = _DEPTH
        while (path := os.path.dirname(path)).startswith(tops) and path not in depths:
            depths[path] = 0
    by_folder: dict[str, list[str]] = {}
    for path in depths:
        by_folder.setdefault(os.path.dirname(path), []).append(path)
    found: dict[str, FileState] = {}
    for parent, inside in by_folder.items():
        _read_in(parent, {path: depths[path] for path in inside}, found)
    return found


def _read_in(parent: str, depths: dict[str, int], found: dict[str, FileState]) -> None:
    with suppress(OSError), no_links.folder_at(Path(parent)) as folder:
        for path, depth in depths.items():
            with suppress(OSError):
                found[path] = _entry(folder, name := os.path.basename(path))
                if depth and found[path].kind == "folder":
                    # Git never runs the samples that `init` leaves.
                    names = (
                        n for n in no_links.names_in(folder, name) if not n.endswith(".sample")
                    )
                    _read_in(path, {f"{path}/{n}": depth - 1 for n in names}, found)


def _entry(folder: int, name: str) -> FileState:
    status = os.lstat(name, dir_fd=folder)
    if stat.S_ISDIR(status.st_mode):
        return FileState("folder", status.st_mode & stat.S_IRWXU)
    if stat.S_ISLNK(status.st_mode):
        return FileState("link", data=os.fsencode(os.readlink(name, dir_fd=folder)))
    if not stat.S_ISREG(status.st_mode):
        return FileState("other")
    data = b""
    with suppress(OSError), no_links.file_in(folder, name) as file:
        data = file.read(min(status.st_size, MAX_BYTES))
    stamp = None if len(data) == status.st_size else (status.st_size, status.st_ctime_ns)
    return FileState("file", stat.S_IMODE(status.st_mode), data, stamp)


def _write(path: Path, now: FileState | None, wanted: FileState | None) -> None:
    if wanted and (wanted.stamp or wanted.kind == "other"):
        raise OSError(f"it was not a readable file of up to {MAX_BYTES:,} bytes, so it has no copy")
    name, kinds = path.name, (now and now.kind, wanted and wanted.kind)
    with no_links.folder_at(path.parent) as folder:
        if kinds == ("folder", "folder") and wanted:
            mode = stat.S_IMODE(os.lstat(name, dir_fd=folder).st_mode) & ~stat.S_IRWXU
            try:
                os.chmod(name, mode | wanted.mode, dir_fd=folder, follow_symlinks=False)
            except (NotImplementedError, ValueError):
                raise OSError("its mode can't be changed without following a link") from None
            return
        if now and now.kind == "folder":
            # It may hold commits, so it is only moved out of the way.
            aside = f"{name}.removed-{os.urandom(3).hex()}"
            os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
        elif now and kinds[1] != "file":
            os.unlink(name, dir_fd=folder)
        match wanted:
            case FileState(kind="folder"):
                os.mkdir(name, dir_fd=folder)
            case FileState(kind="link"):
                os.symlink(wanted.data, name, dir_fd=folder)
            case FileState(kind="file"):
                no_links.replace_file(folder, name, io.BytesIO(wanted.data), wanted.mode)


def _taken_out(now: FileState | None, wanted: FileState | None) -> str:
    """Only new lines: the rest is still in the file, and may hold the person's secrets."""
    if now is None or now.kind != "file":
        return f"a link to {os.fsdecode(now.data)}\n" if now and now.kind == "link" else ""
    kept = set(wanted.data.splitlines()) if wanted else set()
    lines = (line + b"\n" for line in now.data.splitlines() if line not in kept)
    return b"".join(lines).decode(errors="backslashreplace")
