"""A stream folded into state, with new events staged until one commit makes them durable."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice
from typing import Any, Generic, TypeVar

from ..errors import SessionBusyError, StaleStreamError, StorageError
from ..events import Event
from ..events.base import Actor, Unreadable
from ..secrets import Secrets
from .ports import Log, World
from .records import Record, Tip, intact, seal
from .streams import event_id

S = TypeVar("S")
T = TypeVar("T")
# Reading many events and then folding them is faster than doing both by turns.
_BATCH = 250


def _causes_first(records: list[Record]) -> list[Record]:
    """Journals can depend on each other either way. Each one's own order is kept."""
    if not records or records[0].stream == records[-1].stream:
        return records
    ordered: list[Record] = []
    while records:
        waiting, blocked = {record.id for record in records}, set()
        later = []
        for record in records:
            if record.stream in blocked or record.header.cause in waiting:
                blocked.add(record.stream)
                later.append(record)
            else:
                waiting.discard(record.id)
                ordered.append(record)
        records = later
    return ordered


class Writer:
    """Commits journals to a log, several in one transaction."""

    def __init__(
        self,
        log: Log,
        world: World,
        secrets: Secrets,
        on_commit: Callable[[Record], None] | None = None,
    ) -> None:
        self.log = log
        self.world = world
        self.secrets = secrets
        self._on_commit = on_commit

    def commit(self, *journals: "Journal[Any]") -> None:
        staged = _causes_first([record for journal in journals for record in journal.staged])
        if not staged:
            return
        try:
            committed = self.log.append(staged)
        except BaseException:
            for journal in journals:
                journal.discard()
            raise
        for journal in journals:
            journal.settle()
        if self._on_commit:
            for record in committed:
                self._on_commit(record)

    def transact(self, shared: "Journal[Any]", stage: Callable[[], T], *own: "Journal[Any]") -> T:
        """Run `stage` on the newest state of a stream that others write too, until it commits.

        What it stages in the `own` journals commits with it.
        """
        self.commit(*own)
        while True:
            shared.catch_up()
            try:
                result = stage()
                self.commit(shared, *own)
            except StaleStreamError as stale:
                if stale.stream != shared.stream:
                    raise SessionBusyError(str(stale)) from None
            else:
                return result
            finally:
                for journal in (shared, *own):
                    journal.discard()


class Journal(Generic[S]):
    """`state` is always the fold of the stream's committed events and then the staged ones."""

    def __init__(
        self,
        writer: Writer,
        stream: str,
        initial: S,
        fold: Callable[[S, Iterable[Record]], S],
        tip: Tip | None = None,
    ) -> None:
        """With `tip`, `initial` is the state that far into the stream."""
        self.writer = writer
        self.stream = stream
        self.state = initial
        self.staged: list[Record] = []
        self._fold = fold
        self.tip = tip or Tip()
        self._committed = (initial, self.tip)
        # An event that this version doesn't understand, after which nothing may be written.
        self.unknown: str | None = None

    @property
    def last_event(self) -> str | None:
        return event_id(self.stream, self.tip.version) if self.tip.version else None

    def catch_up(self) -> S:
        """Fold what has been appended since the last read. Nothing may be staged."""
        found = intact(self.writer.log.read(self.stream, after=self.tip.version), self.tip)
        batches = iter(lambda: list(islice(found, _BATCH)), [])
        try:
            self.state = self._fold(self.state, chain.from_iterable(map(self._follow, batches)))
        except BaseException:
            self.discard()
            raise
        self.settle()
        return self.state

    def _follow(self, records: list[Record]) -> list[Record]:
        self.tip = Tip(records[-1].version, records[-1].hash)
        for record in records:
            if type(record.fact) is Unreadable:
                self.unknown = f"event #{record.position} {record.fact.problem}"
        return records

    def stage(
        self, facts: Sequence[Event], *, cause: str | None = None, actor: Actor | None = None
    ) -> None:
        """The first fact's cause is `cause`; without one, and for the rest, the event before."""
        if facts and self.unknown:
            raise StorageError(
                f"{self.unknown}; upgrade refold to write to {self.stream} (reading still works)"
            )
        records: list[Record] = []
        for fact in facts:
            record = seal(
                self.stream,
                self.tip,
                self.writer.secrets.recordable(fact),
                time=self.writer.world.now(),
                actor=actor or fact.default_actor(),
                cause=fact.consumes() or cause or self.last_event,
            )
            records += self._follow([record])
            cause = None
        self.staged += records
        self.state = self._fold(self.state, records)

    def settle(self) -> None:
        self._committed = (self.state, self.tip)
        self.staged = []

    def discard(self) -> None:
        self.state, self.tip = self._committed
        self.staged = []


def _no_state(state: None, records: Iterable[Record]) -> None:
    deque(records, maxlen=0)


def stateless(writer: Writer, stream: str) -> Journal[None]:
    """For a stream that is appended to whatever it holds."""
    return Journal(writer, stream, None, _no_state)
