"""Which checkpoint stands for a workspace at a position, and which cells had no scan."""

from bisect import bisect_right
from collections.abc import Container, Iterable
from operator import attrgetter

from ..core.events.autonomy import GateFinished, GateStarted
from ..core.events.kernel import CellFinished, CellStarted
from ..core.events.session import RunStarted, SessionStarted
from ..core.events.workspace import CheckpointFailed, FilesChanged, WorkspaceCheckpointed
from ..core.log.records import Record
from ..core.values import Value


class Checkpoint(Value, frozen=True):
    fact: WorkspaceCheckpointed
    position: int
    # Positions: it shows the files as of `since`, and they were unchanged up to `until`.
    since: int
    until: int
    # For one that was dropped and then rebuilt: it held edits that no other event has.
    lacks_edits: bool = False


_position = attrgetter("position")


class Checkpoints:
    def __init__(self, records: Iterable[Record], dropped: Container[str] = ()) -> None:
        """`records` are those of a whole tree, and of the history that it continues."""
        positions, taken = {}, []
        self.changes: list[Record] = []
        self._edits: list[Record] = []
        for record in records:
            positions[record.id] = record.position
            fact = record.fact
            if isinstance(fact, WorkspaceCheckpointed):
                taken.append((record.position, fact, record.id in dropped))
            elif isinstance(fact, CellFinished | GateFinished | RunStarted):
                self.changes.append(record)
            elif isinstance(fact, FilesChanged):
                self._edits.append(record)
        self.changes.sort(key=_position)
        self._edits.sort(key=_position)
        taken.sort(key=lambda pair: pair[0])
        self.all: list[Checkpoint] = []
        # Those that can no longer be read.
        self.dropped: list[Checkpoint] = []
        for (position, fact, is_dropped), following in zip(taken, [*taken[1:], None], strict=False):
            since = positions.get(fact.after, position)
            before = bisect_right(self.changes, since, key=_position)
            for record in self.changes[before - 1 : before] if fact.reason == "start" else ():
                since = record.position if isinstance(record.fact, RunStarted) else since
            until = positions.get((following and following[1].unchanged_to) or "", since)
            found = Checkpoint(fact, position, since, max(since, until))
            (self.dropped if is_dropped else self.all).append(found)

    def at(self, position: int) -> Checkpoint | None:
        """Before a session's first run, that is the checkpoint of the run's start."""
        earlier = [one for one in self.all if one.since <= position]
        if earlier or self.missed(0, position):
            return earlier[-1] if earlier else None
        return next((one for one in self.all[:1] if not self.missed(0, one.since)), None)

    def dropped_at(self, position: int) -> list[Checkpoint]:
        """Those after the one that `at` gives, up to the one that it once gave."""
        found = self.at(position)
        after = found.position if found else 0
        return [one for one in self.dropped if one.position > after and one.since <= position]

    def edits_between(self, earlier: Checkpoint, later: Checkpoint) -> list[Record]:
        """The files.changed events, which are never dropped."""
        start, end = (
            bisect_right(self._edits, one.position, key=_position) for one in (earlier, later)
        )
        return self._edits[start:end]

    def missed(self, since: int, position: int) -> list[Record]:
        """The cells and gates that finished between two positions."""
        between = (record for record in self.changes if since < record.position <= position)
        return [record for record in between if not isinstance(record.fact, RunStarted)]


def unscanned(records: Iterable[Record], since: int = 0) -> list[Record]:
    """The starts of the cells and gates after a position whose changes are not all on record.

    `records` are those of a whole tree, in log order.
    """
    scanning, missed = False, list[Record]()
    subagents, running = set[str](), dict[str, Record]()
    for record in records:
        match fact := record.fact:
            case SessionStarted(parent=str()):
                subagents.add(record.stream)
            case RunStarted() if record.stream not in subagents:
                scanning = False
            case WorkspaceCheckpointed():
                scanning = fact.scans_cells
                if scanning and fact.reason == "end":
                    # A gate that a person interrupts gets its outcome only after this.
                    running.pop(record.stream, None)
            case CheckpointFailed():
                scanning = False
            case GateStarted() | CellStarted():
                running[record.stream] = record
            case GateFinished() | CellFinished() if start := running.pop(record.stream, None):
                killed = "unknown" if isinstance(fact, CellFinished) else "interrupted"
                if record.position > since and (not scanning or fact.status == killed):
                    missed.append(start)
    return sorted([*missed, *running.values()], key=_position)
