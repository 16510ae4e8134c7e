"""Watches a workspace's env and key files. After the first look, it reads only what has changed."""

import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...core.secrets import Secrets
from ..config.workspace import folders_inward
from ..files import Stamp, head_of, is_settled, stamp_of
from . import files
from .variables import secrets_among

MAX_FOLDERS = 5_000
MAX_ENTRIES = 200_000
# These hold what others wrote, or texts for a user interface.
_PASSED_OVER = frozenset(
    {".git", "node_modules", "site-packages", "__pycache__", ".cache", "locales", "i18n"}
    | {".mypy_cache", ".ruff_cache", ".tox", ".venv"}
)


class _Listing(NamedTuple):
    stamp: Stamp | None
    entries: int
    folders: list[str]
    files: list[str]
    templates: list[str]


class SecretFiles:
    def __init__(self, secrets: Secrets, workspace: Path) -> None:
        self._secrets, self._workspace = secrets, str(workspace)
        self._above = [str(folder) for folder in folders_inward(workspace) if folder != workspace]
        self._listings: dict[str, _Listing] = {}
        self._read: dict[str, Stamp | None] = {}
        self._lock = threading.Lock()

    def look(self, also: Sequence[str] = ()) -> None:
        """Nearest folders first, so that a limit costs only the deepest.

        `also` are paths from the workspace, which may lie beyond that limit.
        """
        with self._lock:
            began, entries = time.time_ns(), 0
            folders = [self._workspace, *self._above]
            for folder in folders:
                try:
                    listing = self._listing(folder, _stamp(folder, began))
                except OSError:
                    continue
                for path in listing.files:
                    self._learn(path, _stamp(path, began), listing.templates)
                entries += listing.entries
                if entries > MAX_ENTRIES:
                    break
                if listing.folders and folder not in self._above:
                    folders += listing.folders[: max(0, MAX_FOLDERS - len(folders))]
            for path in also:
                parent, _, name = path.rpartition("/")
                if not files.is_env_or_key_file(name) or files.is_template(name):
                    continue
                whole = os.path.join(self._workspace, path)
                if whole not in self._read and _PASSED_OVER.isdisjoint(parent.split("/")):
                    self._learn(whole, None, [])

    def _listing(self, folder: str, stamp: Stamp | None) -> _Listing:
        known = self._listings.get(folder)
        if known and stamp and known.stamp == stamp:
            return known
        count, folders, named = 0, [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                count += 1
                if entry.is_dir(follow_symlinks=False):
                    folders += [] if entry.name in _PASSED_OVER else [entry.path]
                elif files.is_env_or_key_file(entry.name):
                    named.append(entry)
        templates = [entry.path for entry in named if files.is_template(entry.name)]
        found = sorted({entry.path for entry in named} - {*templates})
        self._listings[folder] = _Listing(stamp, count, sorted(folders), found, templates)
        return self._listings[folder]

    def _learn(self, path: str, stamp: Stamp | None, templates: list[str]) -> None:
        if stamp and self._read.get(path) == stamp:
            return
        public = [value for template in templates for _, value in _named_values(template)]
        place = os.path.relpath(path, self._workspace)
        self._secrets.learn(*secrets_among(_named_values(path), place, self._workspace, public))
        self._read[path] = stamp


def _stamp(path: str, began: int) -> Stamp | None:
    """None if the last change is too recent to go by."""
    return stamp if (stamp := stamp_of(path)) and is_settled(stamp.changed, began) else None


def _named_values(path: str) -> list[tuple[str, str]]:
    """Nothing for a pipe, which some password managers put in the place of a `.env`."""
    return [*files.named_values(os.path.basename(path), head_of(path, files.MAX_BYTES))]
