"""eventsourcing's SQLite recorder, with the durability and the checks that the log needs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eventsourcing.persistence import StoredEvent
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteCursor, SQLiteDatastore

from ..log import LOCK_TIMEOUT_SECONDS, Row, missing_event, predecessors, selection

# Unlike the default mode, it never creates the file.
READ_WRITE = "mode=rw"

# The casts turn a row of the wrong types into a damaged event, where it would be a crash.
_SELECT = (
    "SELECT rowid, CAST(IFNULL(originator_id, '') AS TEXT), "
    "CAST(IFNULL(originator_version, 0) AS INTEGER), CAST(IFNULL(topic, '') AS TEXT), "
    "CAST(IFNULL(state, '') AS BLOB) FROM stored_events"
)


class Recorder(SQLiteApplicationRecorder):
    def __init__(self, path: Path, access: str = READ_WRITE) -> None:
        # One connection, so that the pragmas hold for every statement.
        super().__init__(
            SQLiteDatastore(
                f"{path.as_uri()}?{access}",
                lock_timeout=LOCK_TIMEOUT_SECONDS,
                pool_size=1,
                max_overflow=0,
                pool_timeout=2 * LOCK_TIMEOUT_SECONDS,
                originator_id_type="text",
            )
        )
        with self.datastore.get_connection(commit=False) as connection:
            connection.cursor().execute("PRAGMA synchronous=FULL")
            connection.cursor().execute("PRAGMA fullfsync=ON")

    def _insert_events(
        self, c: SQLiteCursor, stored_events: Sequence[StoredEvent], **kwargs: Any
    ) -> Sequence[int] | None:
        positions = super()._insert_events(c, stored_events, **kwargs)
        for stream, version in predecessors(stored_events):
            c.execute(
                "SELECT 1 FROM stored_events WHERE originator_id=? AND originator_version=?",
                (stream, version),
            )
            if c.fetchone() is None:
                raise missing_event(stream, version)
        return positions

    def rows(self, stream: str | None, after: int, types: Sequence[str], limit: int) -> list[Row]:
        # The library's reads give a stream without its positions.
        clauses, values = selection(stream, after, types, position="rowid", mark="?")
        return self.query(f"{_SELECT} {clauses} LIMIT ?", *values, limit)

    def positions_holding(self, types: Sequence[str], needles: Sequence[bytes]) -> list[int]:
        held = " OR ".join(["instr(state, ?)"] * len(needles))
        topics = ",".join("?" * len(types))
        query = f"SELECT rowid FROM stored_events WHERE topic IN ({topics}) AND ({held}) ORDER BY 1"
        return [row[0] for row in self.query(query, *types, *needles)]

    def query(self, statement: str, *values: object) -> list[Any]:
        # One statement sees one state of the log, with no transaction around it.
        with self.datastore.get_connection(commit=False) as connection:
            cursor = connection.cursor()
            cursor.execute(statement, values)
            return list(cursor.fetchall())
