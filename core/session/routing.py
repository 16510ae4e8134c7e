"""Which of a session's machines each type of event goes to.

A fold spends most of its time on the cases that it tries, so a machine puts those of a turn first.
mypy refuses a type of event that is missing here, and a test a machine's case that is never routed.
"""

from collections.abc import Callable
from typing import Any, assert_never

from ..events import Event, exchange, experiments, live, store, workspace
from ..events.autonomy import AutonomySet, GateFinished, GateStarted, GoalChanged
from ..events.base import Unreadable
from ..events.harness import (
    GuardFinished,
    GuardRequested,
    GuardStarted,
    GuardTried,
    PluginAnswered,
    PluginCalled,
    RefineFinished,
    RefinementApplied,
    RefinementChecked,
    RefinementFailed,
    RefinementHeld,
    RefinementProposed,
    RefinementRejected,
    RefinementReviewed,
    RefineRequested,
    RefineStarted,
    WatchEnded,
    WatchStarted,
)
from ..events.kernel import (
    CallRefused,
    CellFinished,
    CellStarted,
    HostCalled,
    InstructionsTouched,
    KernelRestored,
    KernelSnapshotted,
    KernelStarted,
    KernelStopped,
    SnapshotFailed,
    SnapshotRefused,
)
from ..events.model import (
    BtwFinished,
    CompactRequested,
    ContextCompacted,
    HarnessRendered,
    HarnessUpdated,
    HistoryHidden,
    HistoryProbed,
    MessageReceived,
    ModelAdjusted,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    ModelSwitched,
    NoticeGiven,
    PromptRendered,
    SystemRendered,
)
from ..events.projects import ProjectLinked, ProjectSeen
from ..events.rewind import NoticeDeferred, RewindFinished, SessionRewound
from ..events.session import (
    ContextLoaded,
    RunFinished,
    RunStarted,
    RunSuspended,
    SessionConfigured,
    SessionStarted,
    TemplateApproved,
    UnsandboxedAllowed,
)
from ..events.tree import AgentDeleted, AgentSpawned, MessageSent, MessageTaken, MessageWithdrawn
from ..harness import view
from ..log.records import Record
from ..values import Value
from . import (
    adjustments,
    autonomy,
    budget,
    calls,
    cells,
    compaction,
    conversation,
    failover,
    guard,
    inbox,
    instructions,
    refine,
    refusals,
    repeats,
    slips,
    snapshots,
    status,
    subagents,
)


class Machine(Value, frozen=True):
    # The field of `Session` that it keeps.
    field: str
    # None for the session's own fields, which `state.py` folds.
    evolve: Callable[[Any, Record], Any] | None


OWN = Machine("", None)
STATUS = Machine("run", status.evolve)
CONVERSATION = Machine("conversation", conversation.evolve)
CELLS = Machine("kernel", cells.evolve)
CALLS = Machine("model_calls", calls.evolve)
VIEW = Machine("view", view.evolve)
INSTRUCTIONS = Machine("instructions", instructions.evolve)
REFINE = Machine("refines", refine.evolve)
GUARD = Machine("guards", guard.evolve)
SNAPSHOTS = Machine("snapshots", snapshots.evolve)
COMPACTION = Machine("compaction", compaction.evolve)
INBOX = Machine("inbox", inbox.evolve)
SUBAGENTS = Machine("subagents", subagents.evolve)
BUDGET = Machine("ledger", budget.evolve)
AUTONOMY = Machine("task", autonomy.evolve)
FAILOVER = Machine("failover", failover.evolve)
ADJUSTMENTS = Machine("adjusted", adjustments.evolve)
REFUSALS = Machine("refusals", refusals.evolve)
SLIPS = Machine("slips", slips.evolve)
REPEATS = Machine("repeats", repeats.evolve)

# No machine of a session folds any event of these.
_ELSEWHERE = exchange.Event | experiments.Event | live.Event | store.Event | workspace.Event

_routes: dict[type[Event], tuple[Machine, ...]] = {}


def machines_for(event: Event) -> tuple[Machine, ...]:
    try:
        return _routes[type(event)]
    except KeyError:
        return _routes.setdefault(type(event), _route(event))


def _route(event: Event) -> tuple[Machine, ...]:
    match event:
        case SessionStarted():
            return (OWN, STATUS, INBOX, SUBAGENTS, BUDGET, AUTONOMY)
        case RunStarted():
            return (STATUS, CELLS, AUTONOMY, FAILOVER, SLIPS, REPEATS)
        case RunSuspended():
            return (STATUS,)
        case RunFinished():
            return (STATUS, CALLS, COMPACTION, AUTONOMY, REFUSALS)
        case SessionConfigured() | ContextLoaded():
            return (OWN,)
        case SessionRewound() | RewindFinished() | NoticeDeferred():
            return (OWN,)
        case SystemRendered():
            return (CONVERSATION,)
        case HarnessRendered() | HarnessUpdated():
            return (CONVERSATION, VIEW)
        case MessageReceived():
            return (OWN, CONVERSATION, SNAPSHOTS, INBOX, SUBAGENTS, AUTONOMY, SLIPS, REPEATS)
        case NoticeGiven():
            return (OWN, STATUS, CONVERSATION, INSTRUCTIONS, SNAPSHOTS, AUTONOMY, REPEATS)
        case CompactRequested():
            return (STATUS, COMPACTION)
        case ContextCompacted():
            return (STATUS, CONVERSATION, VIEW, INSTRUCTIONS, COMPACTION, REFUSALS)
        case HistoryHidden():
            return (CONVERSATION, INSTRUCTIONS, REFUSALS)
        case HistoryProbed():
            return (REFUSALS,)
        case PromptRendered():
            return (CALLS, REFINE, GUARD, COMPACTION)
        case BtwFinished():
            return (OWN, CALLS)
        case ModelRequested():
            return (CALLS, BUDGET)
        case ModelReplied():
            return (
                OWN,
                STATUS,
                CONVERSATION,
                CELLS,
                CALLS,
                INSTRUCTIONS,
                REFINE,
                GUARD,
                COMPACTION,
                SUBAGENTS,
                BUDGET,
                AUTONOMY,
                FAILOVER,
                REFUSALS,
                SLIPS,
            )
        case ModelFailed():
            return (STATUS, CONVERSATION, CALLS, REFINE, GUARD, COMPACTION, BUDGET)
        case ModelAdjusted():
            return (ADJUSTMENTS,)
        case ModelSwitched():
            return (CALLS, COMPACTION, FAILOVER, REFUSALS)
        case KernelStarted():
            return (CELLS,)
        case KernelStopped():
            return (CELLS, SNAPSHOTS)
        case KernelSnapshotted() | SnapshotRefused() | KernelRestored():
            return (SNAPSHOTS,)
        case CellStarted():
            return (CELLS, INSTRUCTIONS, SNAPSHOTS, AUTONOMY)
        case CellFinished():
            return (CONVERSATION, CELLS, SNAPSHOTS, AUTONOMY, SLIPS, REPEATS)
        case CallRefused():
            return (CONVERSATION, CELLS)
        case HostCalled():
            return (CELLS, SUBAGENTS)
        case AgentSpawned() | AgentDeleted():
            return (SUBAGENTS,)
        case MessageTaken():
            return (INBOX,)
        case AutonomySet() | GateStarted() | GateFinished() | GoalChanged():
            return (AUTONOMY,)
        case RefineRequested() | RefineStarted():
            return (REFINE,)
        case RefineFinished():
            return (CALLS, REFINE)
        case GuardRequested() | GuardStarted():
            return (GUARD,)
        case GuardFinished():
            return (CALLS, GUARD)
        case PluginCalled():
            return (CALLS,)
        case PluginAnswered():
            return (CALLS, REFINE, GUARD)
        case GuardTried():
            return (GUARD, BUDGET)
        case (
            Unreadable()
            | WatchStarted()
            | WatchEnded()
            | RefinementProposed()
            | RefinementChecked()
            | RefinementApplied()
            | RefinementFailed()
            | RefinementHeld()
            | RefinementRejected()
            | RefinementReviewed()
            | SnapshotFailed()
            | InstructionsTouched()
            | UnsandboxedAllowed()
            | TemplateApproved()
            | ProjectSeen()
            | ProjectLinked()
            | MessageSent()
            | MessageWithdrawn()
        ):
            return ()
        case _ if isinstance(event, _ELSEWHERE):
            return ()
        case _:
            assert_never(event)
