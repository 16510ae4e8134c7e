"""eventsourcing's SQLite recorder, with the durability and the checks that the log needs."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eventsourcing.persistence import StoredEvent
from eventsourcing.sqlite import (
    SQLiteApplicationRecorder,
    SQLiteConnection,
    SQLiteConnectionPool,
    SQLiteCursor,
    SQLiteDatastore,
)

from ..log import LOCK_TIMEOUT_SECONDS, missing_event, predecessors

# Unlike the default mode, it never creates the file.
READ_WRITE = "mode=rw"
_HAS_EVENT = "SELECT 1 FROM stored_events WHERE originator_id=? AND originator_version=?"


class _Pool(SQLiteConnectionPool):
    def _create_connection(self) -> SQLiteConnection:
        """The library's keeps one prepared statement, so each commit would compile its SQL."""
        connection = sqlite3.connect(
            self.db_name,
            uri=True,
            timeout=LOCK_TIMEOUT_SECONDS,
            check_same_thread=False,
            isolation_level=None,
        )
        if connection.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
            connection.execute("PRAGMA journal_mode=WAL").close()
        connection.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON")
        return SQLiteConnection(connection, max_age=None)


class _OneConnection(SQLiteDatastore):
    """So that the pragmas hold for every statement. Lending it from the pool would slow each.

    Every cursor is closed at once. One that a traceback keeps is freed by whichever thread next
    collects garbage, which takes this connection's mutex. A busy wait holds that mutex, so a
    writer that collected would stall with the write lock until the waiting one gave up.
    """

    def __init__(self, uri: str) -> None:
        super().__init__(uri, originator_id_type="text")
        self.pool = _Pool(db_name=uri)
        self.connection, self.turn = self.pool.get_connection(), threading.Lock()

    @contextmanager
    def transaction(self, *, commit: bool) -> Iterator[SQLiteCursor]:
        with self.turn, self.connection.transaction(commit=commit) as cursor:
            yield cursor


class SqliteRecorder(SQLiteApplicationRecorder):
    datastore: _OneConnection

    def __init__(self, path: Path, access: str = READ_WRITE) -> None:
        super().__init__(_OneConnection(f"{path.as_uri()}?{access}"))

    def insert_events(self, stored_events: Sequence[StoredEvent], **_: Any) -> Sequence[int]:
        """Not in the library's transaction, which compiles its COMMIT anew each time."""
        connection = self.datastore.connection
        with self.datastore.turn, (cursor := connection.cursor()) as plain:
            try:
                plain.execute("BEGIN")
                positions = self._insert_events(cursor, stored_events) or ()
                for needed in predecessors(stored_events):
                    if not plain.execute(_HAS_EVENT, needed).fetchall():
                        raise missing_event(*needed)
                plain.execute("COMMIT")
            except BaseException:
                connection.rollback()
                raise
        return positions

    def overwrite(self, rows: Sequence[tuple[bytes, str, int]]) -> None:
        with self.datastore.transaction(commit=True) as cursor:
            cursor.executemany(
                "UPDATE stored_events SET state=? WHERE originator_id=? AND originator_version=?",
                rows,
            )

    def query(self, statement: str, *values: object) -> list[Any]:
        # One statement sees one state of the log, with no transaction around it.
        with self.datastore.turn, self.datastore.connection.cursor() as cursor:
            return cursor.execute(statement, values).fetchall()
