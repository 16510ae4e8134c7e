"""The log's open watches, which say whose code may have changed the files that a session reads."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ...core.errors import StorageError
from ...core.events.autonomy import GateFinished, GateStarted
from ...core.events.base import tags_of
from ...core.events.harness import Area, WatchEnded, WatchStarted
from ...core.events.kernel import CellFinished, CellStarted
from ...core.log.records import Record
from ...core.log.streams import session_of, split_event_id, store_of
from ...core.ports import Suspect, WatchedFiles
from ...core.values import Value
from ..config.nested_instructions import SKILL_HOMES, is_searched
from ..store.cache_file import CacheFile
from ..store.log import EventLog
from ..store.session_index import SessionIndex

_REVISION = "1"
# Reading fewer events again costs less than writing the cache.
_WORTH_SAVING = 20
# The same for events of other types, which a scan must pass over.
_WORTH_SKIPPING = 2_000
_CODE = tags_of(CellStarted, CellFinished, GateStarted, GateFinished)
_RUNNING = "It was made while code of that session was alive."
_DIED = "It was found after that session's process had died with its code alive."


class _Watch(Value, frozen=True):
    event: str
    started: WatchStarted
    # Where other sessions have looked since its process died.
    checked: tuple[Area, ...] = ()

    def is_checked(self, path: str) -> bool:
        root = Path(self.started.area.root)
        return any(
            _is_in(path, area.outside)
            or (_is_in(path, [area.root]) and _are_connected(root, Path(area.root), path))
            for area in self.checked
        )

    @property
    def unchecked(self) -> list[str]:
        area = self.started.area
        return [path for path in (area.root, *area.outside) if not self.is_checked(path)]


class _Index(Value, frozen=True):
    position: int = 0
    hash: str = ""
    # By event.
    watches: dict[str, _Watch] = {}


class Watches:
    def __init__(self, log: EventLog, root_session: str) -> None:
        """The caller holds `root_session`, so an earlier watch of that tree has no process."""
        self._log, self._root_session = log, root_session
        self._file = CacheFile(log.home, "watches", _Index, _REVISION)
        self._index: _Index | None = None

    def suspects(self, mine: Area, but: Collection[str]) -> list[Suspect]:
        watches = [w for w in self._current() if w.event not in but and _concerns(w, mine)]
        rows = SessionIndex(self._log).current() if watches else {}
        found = []
        for watch in watches:
            stream, version = split_event_id(watch.event)
            if (row := rows.get(session_of(stream) or "")) is None:
                continue
            died = row.root == self._root_session or self._log.locks.holder(row.root) is None
            code = list(self._log.read(stream, types=_CODE, after=version))
            if watch.started.leftovers or not code or not _has_ended(code[-1]):
                files = self._files(watch.started)
                reaches = partial(_reaches, watch, files, Path(mine.root))
            elif died:
                files, reaches = WatchedFiles(), partial(_is_in, places=())
            else:
                continue
            cell, why = self._last_code(stream), _DIED if died else _RUNNING
            abandoned = watch.event if died else None
            found.append(Suspect(row.id, cell, why, row.setup.review, files, reaches, abandoned))
        return found

    def _last_code(self, stream: str) -> str | None:
        started = self._log.read(stream, types=tags_of(CellStarted, GateStarted))
        return [None, *(record.id for record in started)][-1]

    def _files(self, started: WatchStarted) -> WatchedFiles:
        """Without the blob, every file looks changed, and is judged."""
        if started.files:
            with suppress(StorageError, ValueError):
                return msgspec.json.decode(self._log.get_blob(started.files), type=WatchedFiles)
        return WatchedFiles()

    def _current(self) -> Iterable[_Watch]:
        log, start = self._log, self._index or self._load()
        if (last := log.record_at(log.last_position())) is None:
            return ()
        found = log.scan(after=start.position, types=tags_of(WatchStarted, WatchEnded))
        records = list(takewhile(lambda record: record.position <= last.position, found))
        own = (record for record in records if store_of(record.stream) == log.store_id)
        self._index = _Index(last.position, last.hash, _fold(start.watches, own))
        if len(records) >= _WORTH_SAVING or last.position - start.position >= _WORTH_SKIPPING:
            self._file.save(self._index)
        return self._index.watches.values()

    def _load(self) -> _Index:
        index = self._file.load()
        return index if index and self._log.has_hash(index.position, index.hash) else _Index()


def _fold(state: dict[str, _Watch], records: Iterable[Record]) -> dict[str, _Watch]:
    watches = dict(state)
    for record in records:
        match fact := record.fact:
            case WatchStarted():
                watches.pop(fact.replaces or "", None)
                watches[record.id] = _Watch(record.id, fact)
            case WatchEnded() if (watch := watches.pop(fact.watch, None)) and fact.area:
                watch = replace(watch, checked=(*watch.checked, fact.area))
                if watch.unchecked:
                    watches[fact.watch] = watch
    return watches


def _has_ended(last: Record) -> bool:
    """A crash leaves a start, or an end that was filled in later."""
    if isinstance(last.fact, CellFinished):
        return last.fact.status != "unknown"
    return isinstance(last.fact, GateFinished) and last.fact.status != "interrupted"


def _concerns(watch: _Watch, mine: Area) -> bool:
    places = (mine.root, *mine.outside)
    return any(_is_in(path, places) for path in watch.unchecked) or any(
        _is_in(path, watch.unchecked) and not watch.is_checked(path) for path in places
    )


def _reaches(watch: _Watch, files: WatchedFiles, my_root: Path, path: str) -> bool:
    """Whether that session could write to `path`, and would have seen a file there."""
    area, root = watch.started.area, Path(watch.started.area.root)
    if watch.is_checked(path) or not _is_in(path, (area.root, *area.outside)):
        return False
    if _is_in(path, area.outside) or path in files.instructions or path in files.skills:
        return True
    folders = Path(path).parent.relative_to(root).parts
    level = len(list(takewhile(lambda name: name not in SKILL_HOMES, folders)))
    skipped = my_root.is_relative_to(root) and not is_searched(my_root, root)
    return not skipped and (area.depth is None or level <= area.depth)


def _are_connected(watched: Path, checked: Path, path: str) -> bool:
    """A search from `checked` passes over a hidden folder, and so over a watch inside one."""
    inside = watched.is_relative_to(checked) and Path(path).is_relative_to(watched)
    return not inside or is_searched(watched, checked)


def _is_in(path: str, places: Iterable[str]) -> bool:
    return any(f"{path}{os.sep}".startswith(place.rstrip(os.sep) + os.sep) for place in places)
