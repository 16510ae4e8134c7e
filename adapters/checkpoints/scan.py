"""Finds a workspace's files, and what tells whether each has changed. It reads none of them.

Git is asked what is ignored only when a name is new or an ignore file has changed.
"""

import os
import stat
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from ..config.workspace import folders_inward
from ..files import LONGEST_TICK_NS, is_settled
from .file_list import GitFileLister, Listing

# Size, time of the last change, inode and mode. Last is 0, unless that time is too recent to go
# by. Then it is the time of the scan, so that the next scan's differs and the file is read again.
Stamp = tuple[int, int, int, int, int]
# The permissions of a file, then of each folder above it. Empty where there is no file.
Modes = tuple[int, ...]


@dataclass
class Scan:
    """Paths are from the workspace, and a folder's ends with a slash."""

    stamps: dict[bytes, Stamp] = field(default_factory=dict)
    # Each with its mode.
    folders: dict[bytes, int] = field(default_factory=dict)
    # What is there but was not looked into.
    ignored: set[bytes] = field(default_factory=set)
    # The files that decide what is ignored.
    rules: dict[bytes, Stamp | None] = field(default_factory=dict)

    @property
    def names(self) -> int:
        return len(self.stamps) + len(self.folders) + len(self.ignored)

    def ignores(self, path: bytes) -> bool:
        return not self.ignored.isdisjoint((path, *folders_above(path)))

    def modes(self, path: bytes) -> Modes:
        if path not in self.stamps:
            return ()
        found = (self.stamps[path][3], *(self.folders[up] for up in folders_above(path)))
        return tuple(mode & 0o777 for mode in found)


def folders_above(path: bytes) -> Iterator[bytes]:
    """Innermost first."""
    while path := path.rpartition(b"/")[0]:
        yield path + b"/"


class Scanner:
    def __init__(self, workspace: Path, lister: GitFileLister, hidden: Sequence[Path]) -> None:
        self._workspace, self._lister, self._hidden = workspace, lister, hidden
        self._root = os.fsencode(workspace) + b"/"
        self._listing: Listing | None = None
        self._last = Scan()

    def scan(self) -> Scan:
        began = time.time_ns()
        found = self._listing and self._walk(self._listing, began, only_known=True)
        if not found or found.rules != self._last.rules:
            self._listing = self._lister.listing(self._workspace, self._hidden)
            found = self._walk(self._listing, began, only_known=False)
        assert found is not None
        self._last = found
        return found

    def finds_again(self, scan: Scan) -> bool:
        """Whether nothing has changed since `scan`. It never waits for git."""
        return bool(
            self._listing and self._walk(self._listing, time.time_ns(), only_known=True) == scan
        )

    def _walk(self, listing: Listing, began: int, *, only_known: bool) -> Scan | None:
        """With `only_known`, None as soon as there is a name that git has not been asked about."""
        found, folders = Scan(), [b""]
        rules = [*_outer_rules(folders_inward(self._workspace)), _own_rules()]
        for folder in folders:
            try:
                others = self._stamp_files(folder, listing, began, found.stamps)
            except OSError as error:
                if not folder:
                    raise
                if not isinstance(error, FileNotFoundError):
                    found.ignored.add(folder)
                continue
            rules.append(self._root + folder + b".gitignore")
            for name, mode in others:
                path = folder + name + b"/" * stat.S_ISDIR(mode)
                if name.lower() == b".git":
                    rules.append(self._root + folder + name + b"/info/exclude")
                elif path in listing.ignored:
                    found.ignored.add(path)
                elif stat.S_ISDIR(mode):
                    if only_known and path not in self._last.folders:
                        return None
                    found.folders[path] = mode
                    folders.append(path)
                elif only_known and (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
                    return None
        found.rules = {path: _stamp_at(path, began) for path in rules}
        return found

    def _stamp_files(
        self, folder: bytes, listing: Listing, began: int, stamps: dict[bytes, Stamp]
    ) -> list[tuple[bytes, int]]:
        """Returns the names and modes of all else in it. A scan spends most of its time here."""
        others, listed, settled = [], listing.files, began - LONGEST_TICK_NS
        descriptor = os.open(self._root + folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(self._root + folder):
                try:
                    status = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
                path, changed, mode = folder + name, status.st_ctime_ns, status.st_mode
                if path not in listed or stat.S_ISDIR(mode):
                    others.append((name, mode))
                elif changed < settled:
                    stamps[path] = (status.st_size, changed, status.st_ino, mode, 0)
                else:
                    stamps[path] = _stamp(status, began)
        finally:
            os.close(descriptor)
        return others


@lru_cache(maxsize=8)
def _outer_rules(above: tuple[Path, ...]) -> list[bytes]:
    files = (above[0] / ".git/info/exclude", *(folder / ".gitignore" for folder in above[:-1]))
    return [*map(os.fsencode, files)]


def _own_rules() -> bytes:
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return os.fsencode(f"{config}/git/ignore")


def _stamp(status: os.stat_result, began: int) -> Stamp:
    changed = status.st_ctime_ns
    unsure = 0 if is_settled(changed, began) else began
    return status.st_size, changed, status.st_ino, status.st_mode, unsure


def _stamp_at(path: bytes, began: int) -> Stamp | None:
    try:
        return _stamp(os.stat(path), began)
    except OSError:
        return None
