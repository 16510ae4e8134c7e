"""Searches below a folder for those that have instruction files or skills."""

import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..awake_clock import AWAKE
from ..files import is_settled, stamp_of

INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
SKILL_HOMES = (".agents", ".claude")
MAX_FOLDERS = 500
MAX_ENTRIES = 50_000
# For a slow disk. The count ends most searches first, so that each run finds the same files.
MAX_SECONDS = 0.25
# Entries that are searched however busy the machine is.
_ALWAYS_SEARCHED = 2_000
_SKIPPED = ("node_modules", "__pycache__", "site-packages", "vendor", "dist", "target")
# A virtual environment or a cache, whatever its name.
_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


class _Listing(NamedTuple):
    changed: int | None
    size: int = 0
    below: tuple[str, ...] = ()
    has_files: bool = False


class FolderSearch:
    """It runs around every cell, so it lists a folder again only when that has changed."""

    def __init__(self, root: Path, hides: Callable[[Path], bool]) -> None:
        self.root, self._hides = root, hides
        # Outermost first. What an earlier search found stays.
        self.found: dict[Path, None] = {}
        # How many levels were searched whole, if not all.
        self.depth: int | None = None
        self._listings: dict[str, _Listing] = {}
        self._entries = MAX_ENTRIES

    def update(self) -> None:
        stale = {f for f, listing in self._listings.items() if _changed(f) != listing.changed}
        if self._listings and not stale:
            return
        deadline = None if self._listings else AWAKE.now() + MAX_SECONDS
        known, self._listings = self._listings, {}
        pending, used, self.depth = deque([(str(self.root), 0)]), 0, None
        while pending:
            folder, level = pending.popleft()
            if deadline and used > _ALWAYS_SEARCHED and AWAKE.now() > deadline:
                # Later searches go as far, or what they added would look new.
                self._entries = used
            listing = known.get(folder)
            if listing is None or folder in stale:
                listing = _list(folder, self._entries - used, is_root=not level)
                if listing.has_files and level and not self._hides(Path(folder)):
                    self.found[Path(folder)] = None
            self._listings[folder] = listing
            if (used := used + listing.size) > self._entries or len(self.found) >= MAX_FOLDERS:
                self.depth = max(0, level - 1)
                return
            pending.extend((below, level + 1) for below in listing.below)


def is_searched(folder: Path, root: Path) -> bool:
    """Whether a search from `root` would come to `folder`, given the time."""
    return folder.is_relative_to(root) and all(map(_matters, folder.relative_to(root).parts))


def _changed(folder: str) -> int:
    return stamp.changed if (stamp := stamp_of(folder)) else 0


def _list(folder: str, limit: int, *, is_root: bool) -> _Listing:
    changed, entries = _changed(folder), dict[str, bool]()
    settled = changed if is_settled(changed, time.time_ns()) else None
    try:
        with os.scandir(folder) as listed:
            for entry in listed:
                entries[entry.name] = entry.is_dir(follow_symlinks=False)
                if len(entries) > limit:
                    break
    except OSError:
        return _Listing(settled)
    has_files = any(name in entries for name in (*INSTRUCTION_FILES, *SKILL_HOMES))
    if not is_root and any(name in entries for name in _MARKERS):
        return _Listing(settled, len(entries))
    below = sorted(name for name, is_folder in entries.items() if is_folder and _matters(name))
    paths = tuple(os.path.join(folder, name) for name in below)
    return _Listing(settled, len(entries), paths, has_files)


def _matters(name: str) -> bool:
    return name.isprintable() and not name.startswith(".") and name not in _SKIPPED
