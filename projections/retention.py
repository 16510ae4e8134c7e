"""Which saved states (snapshots and checkpoints) are kept, and so which blobs can go.

Always kept are a session's newest states; those at each prompt, refinement, fork point, rewind and
rewind's target; and each refused snapshot. The newest snapshots are all that a resume would try.
`gc` drops every other state. Thinning drops only as many as a limit demands.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import chain
from typing import NamedTuple

from ..core.events.harness import RefinementApplied, RefinementProposed
from ..core.events.kernel import CellFinished, CellStarted, KernelSnapshotted, SnapshotRefused
from ..core.events.model import MessageReceived
from ..core.events.rewind import SessionRewound
from ..core.events.session import SessionStarted
from ..core.events.store import BlobsDropped
from ..core.events.tree import MessageSent
from ..core.events.workspace import WorkspaceCheckpointed
from ..core.log.records import Record
from ..core.log.snapshot_access import Drops
from ..core.log.streams import session_of, split_event_id
from ..core.session.snapshots import KEPT

# The share of its limit that a session is thinned to, so that the next time is far off.
THINNED_TO = 0.75


class _State(NamedTuple):
    id: str
    position: int
    blobs: tuple[str, ...]
    thinnable: bool


class _Session:
    def __init__(self, top: "_Session | None" = None) -> None:
        # It records the checkpoints of the whole tree.
        self.top: _Session = top or self
        self.snapshots: list[_State] = []
        self.checkpoints: list[_State] = []
        # What a resume would try, newest first, from each version on.
        self.tried: list[tuple[int, tuple[str, ...]]] = []
        # The last cell and the version of its end, until its snapshot is recorded.
        self.unsaved: tuple[int, int] | None = None
        # In order: the version of a cell's end, that of its snapshot, and the snapshot.
        self.awaited: list[tuple[int, int, str]] = []
        # No cell has started since the last prompt, whose states may yet be recorded.
        self.prompted = False
        # The cell that is running has made a refinement, so the states at its end are kept too.
        self.refined = False
        self.version = 0

    def tried_at(self, version: int | None = None) -> tuple[str, ...]:
        steps = reversed(self.tried)
        return next((tried for since, tried in steps if version is None or since <= version), ())


class Thinning(NamedTuple):
    # The states to give up.
    states: frozenset[str]
    # The bytes of the session's states that then remain.
    size: int


class Retention:
    """A fold over the whole log, which can be taken further as the log grows."""

    def __init__(self, position_of: Callable[[str], int | None] = lambda _: None) -> None:
        """`position_of` finds the events that forks start from and rewinds return to."""
        self.position = 0
        self._position_of = position_of
        self._sessions: defaultdict[str | None, _Session] = defaultdict(_Session)
        # One copy of each id, since most of a state's blobs are those of the one before.
        self._state_blobs: dict[str, str] = {}
        self._other_blobs: set[str] = set()
        self._pinned: set[str] = set()
        self._drops = Drops()
        # Points whose states may be recorded after them: a version, and any position to look at.
        self._points: list[tuple[_Session, int, int]] = []
        # The session that proposed each refinement that is not yet applied.
        self._proposers: dict[str, _Session] = {}
        # A schedule's messages are no prompts, or a heartbeat would keep every state.
        self._ticks: set[str] = set()

    def follow(self, records: Iterable[Record]) -> None:
        for record in records:
            self.position = record.position
            self._drops.follow(record)
            session = self._sessions[session_of(record.stream)]
            session.version = record.version
            match fact := record.fact:
                case KernelSnapshotted():
                    session.snapshots.append(self._state(record, fact.thinnable))
                    session.tried.append((record.version, (record.id, *session.tried_at())[:KEPT]))
                    if session.unsaved and session.unsaved[0] == fact.cell:
                        session.awaited.append((session.unsaved[1], record.version, record.id))
                        session.unsaved = None
                    if session.prompted:
                        self._pinned.add(record.id)
                    continue
                case WorkspaceCheckpointed():
                    if session.prompted or fact.reason == "refinement" or not session.checkpoints:
                        self._pinned.add(record.id)
                    session.checkpoints.append(self._state(record, fact.thinnable))
                    continue
                case MessageSent(schedule=str()):
                    self._ticks.add(record.id)
                case MessageReceived(relation="user") if fact.message not in self._ticks:
                    self._pin_present(session)
                    session.prompted = True
                case CellStarted():
                    session.prompted = session.refined = False
                case CellFinished():
                    session.unsaved = (fact.cell, record.version)
                    if session.refined:
                        self._pin_present(session)
                case SessionRewound():
                    self._pin_present(session)
                    session.tried.append((record.version, self._pin_point(fact.to)))
                case SnapshotRefused():
                    self._pinned.add(fact.snapshot)
                    tried = tuple(one for one in session.tried_at() if one != fact.snapshot)
                    session.tried.append((record.version, tried))
                case RefinementProposed(session=str()):
                    maker = self._proposers[fact.refinement] = self._sessions[fact.session]
                    maker.refined = True
                    self._pin_present(maker, maker.top)
                case RefinementApplied() if fact.refinement in self._proposers:
                    # `fork --at` goes here, which for one that was held is much later.
                    maker = self._proposers.pop(fact.refinement)
                    self._pin_present(maker, maker.top)
                case SessionStarted(parent=str()):
                    session.top = self._sessions[fact.parent].top
                case SessionStarted(continues=str(point)):
                    self._pin_point(point)
            self._other_blobs.update(record.blobs)

    def named(self) -> set[str]:
        return self._other_blobs.union(self._state_blobs)

    def needed(self) -> set[str]:
        """The blobs that `gc` leaves."""
        kept = self._kept()
        return self._needed_by(state for state in self._states() if state.id in kept)

    def blobs_of(self, session: str) -> set[str]:
        return _blobs_in(self._states(session))

    def thinning(self, session: str, sizes: Mapping[str, int], limit: int) -> Thinning:
        """`sizes` are those of the session's stored blobs. Each counts once."""
        whole = [state for state in self._states(session) if state.id not in self._drops]
        uses = Counter(chain.from_iterable(state.blobs for state in whole))
        size = sum(sizes.get(blob, 0) for blob in uses)
        if size <= limit:
            return Thinning(frozenset(), size)
        own, kept, chosen = self._sessions[session], self._kept(), []
        ranked = sorted((*_ranked(own.snapshots), *_ranked(own.checkpoints)))
        for _, state in ranked:
            if size <= THINNED_TO * limit:
                break
            if state.thinnable and state.id not in kept and state.id not in self._drops:
                chosen.append(state)
                uses.subtract(state.blobs)
                size -= sum(sizes.get(blob, 0) for blob in state.blobs if not uses[blob])
        # One whose blobs all stay for other states costs nothing.
        return Thinning(frozenset(s.id for s in chosen if not all(map(uses.get, s.blobs))), size)

    def freed_by(self, session: str, given_up: Collection[str]) -> set[str]:
        """The session's blobs that nothing in the store needs once those states are dropped."""
        own = _blobs_in(state for state in self._states(session) if state.thinnable)
        return own - self._needed_by(s for s in self._states() if s.id not in given_up)

    def dropping(self, blobs: Collection[str], given_up: Collection[str] = ()) -> BlobsDropped:
        """What must be on record before those blobs go, and is not yet.

        A state that is `given_up` is named even if it loses nothing yet, or two sessions with the
        same states would keep each other's forever.
        """
        dropped: dict[str, None] = {}
        losers, excuse = [], self._drops.excuse
        for state in self._states():
            lost = [blob for blob in state.blobs if blob in blobs and not excuse(state.id, blob)]
            dropped |= dict.fromkeys(lost)
            if lost or state.id in given_up:
                losers.append(state.id)
        return BlobsDropped(tuple(dropped), tuple(losers))

    def checkpoints(self) -> set[str]:
        return {state.id for session in self._sessions.values() for state in session.checkpoints}

    def _state(self, record: Record, thinnable: bool) -> _State:
        blobs = tuple(map(self._state_blobs.setdefault, record.blobs, record.blobs))
        return _State(record.id, record.position, blobs, thinnable)

    def _states(self, session: str | None = None) -> Iterable[_State]:
        sessions = [self._sessions[session]] if session else self._sessions.values()
        return (state for one in sessions for state in (*one.snapshots, *one.checkpoints))

    def _needed_by(self, states: Iterable[_State]) -> set[str]:
        return self._other_blobs | _blobs_in(s for s in states if s.id not in self._drops)

    def _pin_present(self, *sessions: _Session) -> None:
        for session in dict.fromkeys(sessions):
            self._pinned.update(session.tried_at()[:1])
            self._pinned.update(state.id for state in session.top.checkpoints[-1:])
            self._points.append((session, session.version, 0))

    def _pin_point(self, event: str) -> tuple[str, ...]:
        """Gives the snapshots that a resume would try there."""
        stream, version = split_event_id(event)
        session = self._sessions[session_of(stream)]
        self._pinned.update(tried := session.tried_at(version))
        self._points.append((session, version, self._position_of(event) or 0))
        return tried

    def _kept(self) -> set[str]:
        kept = set(self._pinned)
        for session in self._sessions.values():
            kept.update(session.tried_at(), (state.id for state in session.checkpoints[-1:]))
        for session, version, position in self._points:
            ended = bisect_right(session.awaited, version, key=lambda one: one[0])
            kept.update(id_ for _, at, id_ in session.awaited[ended - 1 : ended] if at > version)
            if position:
                taken = session.top.checkpoints
                at = bisect_right(taken, position, key=lambda state: state.position)
                kept.update(state.id for state in taken[max(0, at - 1) : at + 1])
        return kept


def _blobs_in(states: Iterable[_State]) -> set[str]:
    return set(chain.from_iterable(state.blobs for state in states))


def _ranked(states: list[_State]) -> Iterable[tuple[float, _State]]:
    """The lowest rank goes first. The nth state outlasts others of its age by the largest power
    of two that divides n, so the gaps double as age does, however often a session is thinned.
    """
    return (((n & -n) / (len(states) - n + 1), state) for n, state in enumerate(states, 1))
