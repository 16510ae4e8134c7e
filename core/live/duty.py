"""What the daemon owes one root session: a worker, and the ticks of its schedules.

Invariant: whoever gives the session work appends here in the same commit, so a worker can't
release the session without having seen that work.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from ..errors import StaleStreamError
from ..events import (
    Actor,
    Fact,
    Release,
    ScheduleAdded,
    ScheduleCancelled,
    ScheduleTicked,
    WorkerDied,
    WorkerReleased,
    WorkerRequested,
    WorkerStarted,
    tags_of,
)
from ..log.journal import Journal, Writer, stateless
from ..log.records import Record
from ..log.streams import duty_stream, inbox_stream
from ..values import Value

T = TypeVar("T")

TYPES = tags_of(
    *(WorkerRequested, WorkerStarted, WorkerDied, WorkerReleased),
    *(ScheduleAdded, ScheduleTicked, ScheduleCancelled),
)
MAX_DEATHS = 5
# Deaths further apart than this are not in a row.
DEATHS_FORGOTTEN_SECONDS = 600


class Timer(Value, frozen=True):
    """A schedule that has ticks to come."""

    added: ScheduleAdded
    added_at: str
    by_person: bool
    # The time of its last tick, or before the first, `added_at`.
    since: str
    last_message: str | None = None


class Duty(Value, frozen=True):
    # Whether it is to have a worker, and whether one has taken it up and not let go.
    kept: bool = False
    driven: bool = False
    # Whether it is the daemon's, and was not last run in the foreground.
    live: bool = False
    released: Release | None = None
    host: str | None = None
    deaths: int = 0
    died_at: str = ""
    timers: Mapping[str, Timer] = {}

    @property
    def paused(self) -> bool:
        """Whether it waits for a person, so that nothing else wakes it."""
        return self.released in ("stopped", "failed", "budget")

    @property
    def ticking(self) -> list[Timer]:
        return [t for t in self.timers.values() if not self.paused and (t.by_person or self.live)]


def evolve(state: Duty, record: Record) -> Duty:
    time = record.header.time
    match fact := record.fact:
        case WorkerRequested():
            host = state.host if state.live else fact.host
            return replace(state, kept=True, live=True, released=None, host=host)
        case WorkerStarted():
            return replace(state, kept=True, driven=True, released=None)
        case WorkerDied():
            return replace(state, deaths=fact.count, died_at=time)
        case WorkerReleased():
            live = state.live and fact.reason != "taken"
            return Duty(live=live, released=fact.reason, host=state.host, timers=state.timers)
        case ScheduleAdded():
            timer = Timer(fact, time, record.header.actor == "user", time)
            return replace(state, timers={**state.timers, fact.schedule: timer})
        case ScheduleTicked() | ScheduleCancelled() if fact.schedule in state.timers:
            timers = dict(state.timers)
            timer = timers[fact.schedule]
            if isinstance(fact, ScheduleTicked) and not timer.added.once:
                timers[fact.schedule] = replace(timer, since=time, last_message=fact.message)
            else:
                del timers[fact.schedule]
            return replace(state, timers=timers)
    return state


def fold(state: Duty, records: Iterable[Record]) -> Duty:
    for record in records:
        state = evolve(state, record)
    return state


def pause_before_restart(deaths: int) -> float:
    return 0.25 * (2.0 ** (deaths - 1) - 1) if deaths else 0.0


class Desk:
    """Writes to a root session's duty stream, and in the same commit to its tree's inboxes."""

    def __init__(self, writer: Writer, top: str) -> None:
        self.writer = writer
        self.top = top
        self.journal = Journal(writer, duty_stream(writer.log.store_id, top), Duty(), fold)
        self._inboxes: dict[str, Journal[None]] = {}

    def current(self) -> Duty:
        return self.journal.catch_up()

    def transact(self, stage: Callable[[Duty], T]) -> T:
        """Run `stage` on the newest state, until what it notes and posts has committed."""
        while True:
            try:
                result = stage(self.current())
                self.writer.commit(*self._journals())
            except StaleStreamError:
                continue
            else:
                return result
            finally:
                for journal in self._journals():
                    journal.discard()

    def note(self, *facts: Fact, actor: Actor | None = None) -> None:
        self.journal.stage(facts, actor=actor)

    def post(self, receiver: str, fact: Fact, actor: Actor | None = None) -> str:
        if receiver not in self._inboxes:
            stream = inbox_stream(self.writer.log.store_id, receiver)
            self._inboxes[receiver] = stateless(self.writer, stream)
        inbox = self._inboxes[receiver]
        if not inbox.staged:
            inbox.catch_up()
        inbox.stage([fact], actor=actor)
        return inbox.staged[-1].id

    def _journals(self) -> list[Journal[Any]]:
        return [*self._inboxes.values(), self.journal]
