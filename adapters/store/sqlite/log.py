"""The log in a SQLite file."""

import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from eventsourcing.persistence import PersistenceError, StoredEvent

from ....core.errors import StorageError
from ....core.log.ports import World
from ...files import as_storage_error, disk_full, draft_name, make_private, sync, write_atomically
from ..log import LOCK_TIMEOUT_SECONDS, Dialect, EventLog, VersionTakenError, first_event
from .blobs import FileBlobs
from .file_system import refuse_network
from .locks import FileLocks
from .log_file import CANT_WRITE, Opened, cut_tail, open_checked
from .mark import MARK_FILE, HighWaterMark, read_mark
from .recorder import SqliteRecorder

LOG_FILE = "log.db"
_TRACES_OF_USE = (MARK_FILE, f"{LOG_FILE}-wal", "blobs", "locks")
# Room that is set aside, so that `gc` can record what it drops on a full disk.
_SPARE_FILE, _SPARE_BYTES = "log.spare", 1 << 18
# What `_translated` explains. To enter it costs as much as a query, so those do only on failure.
_FAILURES = (OSError, PersistenceError, sqlite3.Error)
_ROW = (
    "rowid, CAST(IFNULL(originator_id, '') AS TEXT), "
    "CAST(IFNULL(originator_version, 0) AS INTEGER), CAST(IFNULL(topic, '') AS TEXT), "
    "CAST(IFNULL(state, '') AS BLOB)"
)


class SqliteLog(EventLog):
    """A log that has lost events gives no `store_id`, without which no stream can be named, and
    takes no append. It can still be scanned, to be verified.
    """

    _sql = Dialect("stored_events", "rowid", _ROW, "instr(state, ?)")

    def __init__(self, home: Path) -> None:
        refuse_network(home / LOG_FILE)
        super().__init__(home, FileBlobs(home / "blobs"), FileLocks(home / "locks"))
        self.path = home / LOG_FILE
        self._mark = HighWaterMark(home / MARK_FILE)
        self._opened: Opened | None = None

    def close(self) -> None:
        if self._opened:
            self._opened.recorder.datastore.close()
        self._opened = None
        self._mark.close()

    def create(self, world: World) -> None:
        """The file appears whole, so an empty one is always damage."""
        if not self._connect():
            self._create(world)
        self._set_room_aside()

    def _create(self, world: World) -> None:
        with self._translated():
            make_private(self.home)
            (draft := draft_name(self.path)).touch(0o600, exist_ok=False)
            try:
                _write_first_event(draft, world)
                with suppress(FileExistsError):
                    os.link(draft, self.path)
            finally:
                for suffix in ("", "-wal", "-shm", "-journal"):
                    Path(f"{draft}{suffix}").unlink(missing_ok=True)
            sync(self.home)
        self._mark.write(1)

    def storage_faults(self) -> list[str]:
        """Damage below the events: to the file's pages, its index of streams, or its tail."""
        recorder, marked = self._connect(), read_mark(self._mark.path)
        found = [row[0] for row in self._query("PRAGMA integrity_check(3)")]
        if recorder and not self.last_position():
            found.append("it has no events, not even its first")
        elif cut := cut_tail(self.path, self.last_position(), marked):
            found.append(cut)
        return [f"{self.path} is damaged: {fault}" for fault in found if fault != "ok"]

    def scrub(self) -> None:
        self._connect_to_write()
        # `secure_delete` would miss the copies that splitting a page leaves behind.
        # A table with an index keeps its rowids, which are the positions.
        self._query("VACUUM")
        [(busy, _, _)] = self._query("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise StorageError(
                f"another program kept reading {self.path} for {LOCK_TIMEOUT_SECONDS} s, so the "
                "erasure is unfinished; close it and run the command again"
            )

    @contextmanager
    def spare_room(self) -> Iterator[None]:
        with suppress(OSError):
            (self.home / _SPARE_FILE).unlink()
        try:
            yield
        finally:
            self._set_room_aside()

    def _set_room_aside(self) -> None:
        with suppress(OSError):
            if not (spare := self.home / _SPARE_FILE).exists():
                # Random, so that a file system which compresses must give it the room too.
                write_atomically(spare, os.urandom(_SPARE_BYTES), durable=False)

    def _overwrite(self, rows: Sequence[tuple[bytes, str, int]]) -> None:
        recorder = self._connect_to_write()
        with self._translated():
            recorder.overwrite(rows)

    def _exists(self) -> bool:
        recorder = self._connect()
        self._refuse_loss()
        return recorder is not None

    def _insert(self, events: Sequence[StoredEvent]) -> Sequence[int]:
        recorder = self._connect_to_write()
        try:
            positions = recorder.insert_events(events)
        except sqlite3.IntegrityError:
            raise VersionTakenError from None
        except _FAILURES:
            with self._translated():
                raise
        self._mark.write(positions[-1])
        return positions

    def _query(self, statement: str, *values: object) -> list[Any]:
        recorder = self._connect()
        try:
            return recorder.query(statement, *values) if recorder else []
        except _FAILURES:
            with self._translated():
                raise

    def _joined_rows(self, stream: str, after: int, to: int) -> bytes:
        """One column takes half as long to fetch as a row's five."""
        whole = "CAST(IFNULL(originator_version || topic || state, '') AS BLOB)"
        return b"".join([row[0] for row in self._select(whole, stream, after, (), to - after)])

    def _connect(self) -> SqliteRecorder | None:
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

    def _connect_to_write(self) -> SqliteRecorder:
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
            with as_storage_error("use", self.path):
                yield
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


def _write_first_event(path: Path, world: World) -> None:
    recorder = SqliteRecorder(path)
    try:
        recorder.create_table()
        recorder.insert_events([first_event(world)])
        # Closing would do this too, but would keep quiet if it failed.
        recorder.query("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        recorder.datastore.close()
