"""The log in a SQLite file."""

import os
import shutil
import sqlite3
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from eventsourcing.persistence import IntegrityError, PersistenceError, StoredEvent
from msgspec.structs import replace

from ...core.errors import StaleStreamError, StorageError
from ...core.events import StoreCreated
from ...core.ports import World
from ...core.records import Record, Tip, damaged_log, seal, unseal
from ...core.streams import STORE_STREAM, split_event_id
from .blobs import Blobs
from .files import disk_full, draft_beside, make_folder, storage_error, sync
from .mark import MARK_FILE, read_mark, write_mark
from .opening import CANT_WRITE, Opened, cut_tail, open_checked
from .recorder import LOCK_TIMEOUT_SECONDS, Recorder, Row

LOG_FILE = "log.db"
_TRACES_OF_USE = (MARK_FILE, f"{LOG_FILE}-wal", "blobs", "locks")
_PAGE = 1_000
_LAST_POSITION = 2**63 - 1


class SqliteLog:
    """Until `create` is called, a home without a log reads as empty and stays untouched.

    A log that has lost events gives no `store_id`, without which no stream can be named, and
    takes no append. It can still be scanned, to be verified.
    """

    def __init__(self, home: Path) -> None:
        self.home = home
        self.path = home / LOG_FILE
        self.blobs = Blobs(home / "blobs")
        self._mark = home / MARK_FILE
        self._opened: Opened | None = None
        self._store_id = ""

    def close(self) -> None:
        if self._opened:
            self._opened.recorder.datastore.close()
        self._opened = None

    @property
    def store_id(self) -> str:
        if not self._store_id and self._connect():
            self._refuse_loss()
            first = self.record_at(1)
            if first is None or not isinstance(first.fact, StoreCreated):
                raise damaged_log("its first event is missing or altered")
            # Reading the last event refuses a log that a newer version has written to.
            self.record_at(self.last_position())
            self._store_id = first.fact.store
        return self._store_id

    def create(self, world: World) -> None:
        """Make the log if there is none. It appears whole, so an empty file is always damage."""
        if self._connect():
            return
        with self._translated():
            make_folder(self.home)
            mode = self.home.stat().st_mode
            if mode & 0o077 and not mode & stat.S_ISVTX:
                with suppress(PermissionError):
                    self.home.chmod(0o700)
            draft = draft_beside(self.path)
            try:
                _write_first_event(draft, world)
                with suppress(FileExistsError):
                    os.link(draft, self.path)
            finally:
                for suffix in ("", "-wal", "-shm", "-journal"):
                    Path(f"{draft}{suffix}").unlink(missing_ok=True)
            sync(self.home)
        write_mark(self._mark, 1)

    def append(self, records: Sequence[Record]) -> list[Record]:
        recorder = self._connect_to_write()
        with self._translated():
            try:
                positions = recorder.insert_events([_stored(record) for record in records]) or ()
            except IntegrityError:
                taken = next((r for r in records if self.position_of(r.id)), None)
                if taken is None:
                    raise
                raise StaleStreamError(taken.stream) from None
        if positions:
            write_mark(self._mark, positions[-1])
        return [replace(r, position=at) for r, at in zip(records, positions, strict=True)]

    def read(self, stream: str, *, after: int = 0, types: Sequence[str] = ()) -> Iterator[Record]:
        return self._pages(stream, after, types)

    def scan(self, *, after: int = 0, types: Sequence[str] = ()) -> Iterator[Record]:
        """Every stream's events past position `after`, in log order."""
        return self._pages(None, after, types)

    def record_at(self, position: int) -> Record | None:
        if not 0 < position <= _LAST_POSITION:
            return None
        rows = self._rows(None, position - 1, (), 1)
        return unseal(*rows[0]) if rows and rows[0][0] == position else None

    def record(self, event: str) -> Record | None:
        stream, version = split_event_id(event)
        rows = self._rows(stream, version - 1, (), 1)
        return unseal(*rows[0]) if rows and rows[0][2] == version else None

    def position_of(self, event: str) -> int | None:
        record = self.record(event)
        return record.position if record else None

    def positions_quoting(self, types: Sequence[str], texts: Sequence[str]) -> list[int]:
        """The events of those types that hold any of `texts`, word for word."""
        recorder, needles = self._connect(), [msgspec.json.encode(text)[1:-1] for text in texts]
        with self._translated():
            return recorder.positions_holding(types, needles) if recorder and needles else []

    def last_position(self) -> int:
        recorder = self._connect()
        with self._translated():
            return (recorder.max_notification_id() or 0) if recorder else 0

    def file_faults(self) -> list[str]:
        """Damage below the events: to the file's pages, its index of streams, or its tail."""
        recorder, marked = self._connect(), read_mark(self._mark)
        with self._translated():
            found = (
                [row[0] for row in recorder.query("PRAGMA integrity_check(3)")] if recorder else []
            )
        if recorder and not self.last_position():
            found.append("it has no events, not even its first")
        elif cut := cut_tail(self.path, self.last_position(), marked):
            found.append(cut)
        return [f"{self.path} is damaged: {fault}" for fault in found if fault != "ok"]

    def put_blob(self, data: bytes) -> str:
        return self.blobs.put(data)

    def get_blob(self, blob: str) -> bytes:
        return self.blobs.get(blob)

    def _pages(self, stream: str | None, after: int, types: Sequence[str]) -> Iterator[Record]:
        while True:
            rows = self._rows(stream, after, types, _PAGE)
            yield from (unseal(*row) for row in rows)
            if len(rows) < _PAGE:
                return
            after = rows[-1][0] if stream is None else rows[-1][2]

    def _rows(self, stream: str | None, after: int, types: Sequence[str], limit: int) -> list[Row]:
        recorder = self._connect()
        with self._translated():
            return recorder.rows(stream, after, types, limit) if recorder else []

    def _connect(self) -> Recorder | None:
        if self._opened is None:
            with self._translated():
                # Looked for first: the log always exists before any of these does.
                traces = [name for name in _TRACES_OF_USE if self._has(name)]
                if self._has(LOG_FILE):
                    if self.path.stat().st_size == 0:
                        raise self._unreadable("the file is empty")
                    self._opened = open_checked(self.path)
                elif traces:
                    raise StorageError(
                        f"{self.path} is missing, though this home has been used. Restore it, "
                        f"or to start afresh remove {', '.join(traces)} from {self.home}"
                    )
        return self._opened.recorder if self._opened else None

    def _connect_to_write(self) -> Recorder:
        if self._opened and self._opened.cant_write:
            # There may be room by now.
            self.close()
        recorder = self._connect()
        if recorder is None:
            raise StorageError(f"{self.path} doesn't exist")
        self._refuse_loss()
        if self._opened and self._opened.cant_write:
            with self._translated():
                raise self._opened.cant_write
        return recorder

    def _refuse_loss(self) -> None:
        if self._opened and (loss := self._opened.loss):
            # Closed, so that a log which is then restored gets a fresh look.
            self.close()
            raise loss

    def _has(self, name: str) -> bool:
        try:
            (self.home / name).lstat()
        except FileNotFoundError:
            return False
        return True

    def _unreadable(self, why: object) -> StorageError:
        return StorageError(
            f"the log {self.path} is damaged ({why}). Restore it from a backup, "
            "or set REFOLD_HOME to another folder"
        )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise storage_error("use", self.path, error) from None
        except (PersistenceError, sqlite3.Error) as error:
            name = getattr(error.__cause__ or error, "sqlite_errorname", "")
            if name.startswith("SQLITE_BUSY"):
                raise StorageError(
                    f"another program kept {self.path} locked for {LOCK_TIMEOUT_SECONDS} s; "
                    "close it and try again"
                ) from None
            if name == "SQLITE_FULL" or shutil.disk_usage(self.home).free < 1 << 16:
                raise disk_full(self.path) from None
            if name.startswith(CANT_WRITE):
                raise StorageError(
                    f"can't use {self.path} ({error}). What was recorded is safe; check that "
                    "the disk isn't full and that the folder is writable"
                ) from None
            raise self._unreadable(error) from None


def _stored(record: Record) -> StoredEvent:
    return StoredEvent(record.stream, record.version, record.header.type, record.stored)


def _write_first_event(path: Path, world: World) -> None:
    fact = StoreCreated(world.new_id()[:12])
    first = seal(STORE_STREAM, Tip(), fact, time=world.now(), actor=fact.actor, cause=None)
    recorder = Recorder(path)
    try:
        recorder.create_table()
        recorder.insert_events([_stored(first)])
        # Closing would do this too, but would keep quiet if it failed.
        with recorder.datastore.get_connection(commit=True) as connection:
            connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        recorder.datastore.close()
