"""Keeps each running session's snapshots and checkpoints under retention.sessionMegabytes.

The work comes in three steps, each rarer than the one before. A commit only adds to a number. A
check reads the session's new states, to count down the room that is left. Only when none is left
is the whole log read, since any other session may name the same blobs.
"""

import asyncio
import math
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor

from msgspec.structs import replace

from ...core.errors import RefoldError
from ...core.events.base import tags_of
from ...core.events.kernel import KernelSnapshotted
from ...core.events.session import RunFinished
from ...core.events.workspace import WorkspaceCheckpointed
from ...core.log.records import Record
from ...core.log.streams import session_of
from ...core.values import Value
from ...projections.retention import Retention
from ..store.cache_file import CacheFile
from . import audit
from .home import Home

_STATES = (KernelSnapshotted, WorkspaceCheckpointed)
# The share of the limit that may be written between two checks.
_STEP = 0.05
# How long to wait for others to let go of the blobs: during a run, and once it has ended.
_WAIT_SECONDS, CLOSING_SECONDS = 30, 3.0
# Fewer states are read again faster than a cache is written.
_WORTH_CACHING = 10


class _Room(Value, frozen=True):
    """The bytes that a session can still add, as of one of its events."""

    left: float
    version: int = 0
    position: int = 0
    hash: str = ""
    # By type of event: the blobs of the last state, most of which the next has too.
    last: dict[str, tuple[str, ...]] = {}


class _PostponedError(Exception):
    pass


class Thinner:
    """It works in a thread. What it leaves undone, the session's next check does."""

    def __init__(self, home: Home, megabytes: float | None) -> None:
        self._home = home
        self._limit = None if megabytes is None else round(megabytes * 1e6)
        # By stream: the size of its states since the last check, before sharing and compression.
        self._unchecked = Counter[str]()
        self._thread = ThreadPoolExecutor(1, "refold-thinning")
        self._work: Future[None] | None = None
        self._folded: tuple[int, Retention] | None = None
        self._warned: set[str] = set()
        self._wait_until = self._not_before = 0.0
        self._closes_at = math.inf
        self._cancelled = False

    def note(self, record: Record) -> None:
        """For each event that is committed."""
        if self._limit is None:
            return
        if isinstance(record.fact, _STATES) and record.blobs:
            self._unchecked[record.stream] += record.fact.size
        elif not (isinstance(record.fact, RunFinished) and record.stream in self._unchecked):
            return
        is_due = self._unchecked[record.stream] >= _STEP * self._limit
        is_idle = (not self._work or self._work.done()) and time.monotonic() >= self._not_before
        if is_idle and (is_due or isinstance(record.fact, RunFinished)):
            self._start(self._limit)

    async def close(self) -> None:
        self._closes_at = time.monotonic() + CLOSING_SECONDS
        if self._limit is not None and self._unchecked:
            self._start(self._limit)
        self._limit = None
        try:
            if self._work:
                await asyncio.wrap_future(self._work)
        finally:
            self._cancelled = True
            self._thread.shutdown(cancel_futures=True)

    def _start(self, limit: int) -> None:
        streams, self._unchecked = list(self._unchecked), Counter()
        self._work = self._thread.submit(self._check_all, streams, limit, self._work)

    def _check_all(self, streams: list[str], limit: int, before: Future[None] | None) -> None:
        if before:
            # So that `close` raises any fault that was not foreseen.
            before.result()
        for stream in streams:
            try:
                self._check(stream, limit)
            except _PostponedError:
                # Large saves wait while thinning does.
                self._not_before = time.monotonic() + 4 * _WAIT_SECONDS
                return
            except (RefoldError, OSError) as error:
                self._folded = None
                self._warn(stream, f"thinning failed, and will be tried again ({error})")

    def _check(self, stream: str, limit: int) -> None:
        log, session = self._home.log, session_of(stream) or ""
        file = CacheFile(log.home, f"room/{session}", _Room, f"1 {limit}")
        room = file.load()
        if not (room and log.has_hash(room.position, room.hash)):
            room = _Room(limit)
        new, count = set[str](), 0
        for record in log.read(stream, after=room.version, types=tags_of(*_STATES)):
            new |= set(record.blobs).difference(room.last.get(record.header.type, ()))
            last = room.last | {record.header.type: record.blobs}
            room = _Room(room.left, record.version, record.position, record.hash, last)
            count += 1
        left = room.left - sum(log.blobs.sizes(new).values())
        if left < 0:
            size = self._thin(session, limit)
            if size > limit:
                self._warn(
                    stream,
                    f"the snapshots and checkpoints that it must keep take {size / 1e6:,.1f} MB, "
                    "which is over retention.sessionMegabytes; `refold doctor` shows the space",
                )
            file.save(replace(room, left=max(limit - size, _STEP * limit)))
        elif count >= _WORTH_CACHING:
            file.save(replace(room, left=left))

    def _thin(self, session: str, limit: int) -> int:
        """Gives the size of the states that remain."""
        blobs = self._home.log.blobs
        # Most of the work comes first, since no session can save while the blobs are locked.
        retention = self._caught_up()
        sizes = blobs.sizes(retention.blobs_of(session))
        states, size = retention.thinning(session, sizes, limit)
        if not (states or retention.freed_by(session, states) & sizes.keys()):
            return size
        self._wait_until = time.monotonic() + _WAIT_SECONDS
        with blobs.alone_for_thinning(self._on_wait):
            retention = self._caught_up()
            sizes |= blobs.sizes(retention.blobs_of(session) - sizes.keys())
            states, size = retention.thinning(session, sizes, limit)
            freed = retention.freed_by(session, states) & sizes.keys()
            fact = retention.dropping(freed, states)
            if fact.snapshots:
                self._home.record(replace(fact, automatic=True))
            blobs.drop(freed)
        return size

    def _caught_up(self) -> Retention:
        log = self._home.log
        erasure = log.last_erasure()
        if not self._folded or self._folded[0] != erasure:
            self._folded = (erasure, Retention(log.position_of))
        retention = self._folded[1]
        for record in audit.records(self._home, None, (), retention.position):
            if self._cancelled:
                raise _PostponedError
            retention.follow([record])
        return retention

    def _on_wait(self) -> None:
        if self._cancelled or time.monotonic() > min(self._wait_until, self._closes_at):
            raise _PostponedError

    def _warn(self, stream: str, text: str) -> None:
        if stream not in self._warned:
            self._warned.add(stream)
            self._home.warn(f"session {session_of(stream)}: {text}")
