"""The session list, cached with its position in the log. Deleting the cache costs only time."""

from contextlib import suppress
from itertools import takewhile

import msgspec

from ...core.values import Value, sha256
from ...projections import sessions
from ...projections.sessions import SessionRow, Sessions
from .files import write_atomically
from .log import EventLog

# Raised whenever the projection changes, so that older caches are passed over.
_REVISION = 4


class _Checkpoint(Value, frozen=True):
    revision: int = _REVISION
    position: int = 0
    hash: str = ""
    rows: dict[str, SessionRow] = {}


class SessionIndex:
    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._path = log.home / "cache" / "sessions"

    def current(self) -> Sessions:
        return self._advance(self._load())

    def rebuild(self) -> Sessions:
        return self._advance(_Checkpoint())

    def _advance(self, start: _Checkpoint) -> Sessions:
        last = self._log.record_at(self._log.last_position()) if self._log.store_id else None
        if last is None or last.position == start.position:
            return start.rows
        found = self._log.scan(after=start.position, types=sessions.TYPES)
        rows = sessions.fold(start.rows, takewhile(lambda r: r.position <= last.position, found))
        # Damage is never cached, so that a repaired log reads as repaired.
        with suppress(OSError):
            if any(row.status == "damaged" for row in rows.values()):
                self._path.unlink()
            else:
                data = msgspec.json.encode(
                    _Checkpoint(_REVISION, last.position, last.hash, dict(rows))
                )
                write_atomically(self._path, sha256(data).encode() + data, durable=False)
        return rows

    def _load(self) -> _Checkpoint:
        try:
            stored = self._path.read_bytes()
            checkpoint = msgspec.json.decode(stored[64:], type=_Checkpoint)
        except (OSError, ValueError):
            return _Checkpoint()
        anchor = self._log.record_at(checkpoint.position)
        usable = (
            stored[:64] == sha256(stored[64:]).encode()
            and checkpoint.revision == _REVISION
            and anchor is not None
            and anchor.hash == checkpoint.hash
        )
        return checkpoint if usable else _Checkpoint()
