"""The trail, cached with the last event that it covers. Deleting the cache costs only time."""

from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import msgspec

from ...core.errors import StorageError
from ...core.values import sha256
from ...projections.trail import TYPES, Trail
from ..store.files import write_atomically
from ..store.log import EventLog
from .auditing import undamaged

# About how many events the cache may fall behind before a run brings it up to date.
MAX_LAG = 2_000
# Part of the checksum. Change it with the trail's shape, so that older caches are passed over.
_REVISION = b"1"

_Cached = tuple[int, str, Trail]


def path_in(home: Path) -> Path:
    return home / "cache" / "trail"


def current(log: EventLog) -> Trail:
    position, trail = _load(log) or (0, Trail())
    last = log.record_at(log.last_position())
    if last is None or last.position == position:
        return trail
    unread = takewhile(lambda r: r.position <= last.position, log.scan(after=position, types=TYPES))
    trail.extend(map(undamaged, unread), log.record)
    data = msgspec.msgpack.encode((last.position, last.hash, trail))
    with suppress(OSError):
        write_atomically(path_in(log.home), _checksum(data) + data, durable=False)
    return trail


def rebuild(log: EventLog) -> None:
    path_in(log.home).unlink(missing_ok=True)
    current(log)


def keep_up(log: EventLog, began_at: int) -> None:
    """Called as a run ends. Few runs take the log past a multiple of MAX_LAG, so few pay."""
    if began_at // MAX_LAG != log.last_position() // MAX_LAG:
        # Damage elsewhere in the log is no failure of this run. `impact` will report it.
        with suppress(StorageError):
            current(log)


def _load(log: EventLog) -> tuple[int, Trail] | None:
    try:
        stored = path_in(log.home).read_bytes()
    except OSError:
        return None
    if _checksum(data := stored[64:]) != stored[:64]:
        return None
    position, last_hash, trail = msgspec.msgpack.decode(data, type=_Cached)
    anchor = log.record_at(position)
    return (position, trail) if anchor and anchor.hash == last_hash else None


def _checksum(data: bytes) -> bytes:
    return sha256(_REVISION + data).encode()
