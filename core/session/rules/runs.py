"""How a run starts and ends, and how what a dead process left open is settled."""

from collections.abc import Iterable

from ...events import Event
from ...events.autonomy import GateFinished, Limits
from ...events.harness import RefineFinished
from ...events.live import StopRequested
from ...events.session import EndReason, LimitName, RunFinished, RunStarted, RunStatus, RunSuspended
from ...log.records import Record
from ...values import Value
from .. import btw, calls, cells
from ..budget import Spend, why_stopped
from ..cells import LoseKernel, SkipCalls
from ..state import Session

# In seconds. A busy machine's short stalls are not worth an event each.
_LEAST_SUSPENSION = 1.0


class Ending(Value, frozen=True):
    status: RunStatus = "done"
    error: str | None = None
    reason: EndReason | None = None


class StartRun(Value, frozen=True):
    """One in which the agent takes turns."""


class NoteSuspension(Value, frozen=True):
    # For how long the open run has been suspended in all.
    seconds: float


class FinishRun(Value, frozen=True):
    ending: Ending
    seconds: float = 0.0


class CancelRun(Value, frozen=True):
    ending: Ending
    seconds: float = 0.0


class EndUnstartedRun(Value, frozen=True):
    """Its work was stopped, or failed, before any process took it up."""

    ending: Ending


class Recover(Value, frozen=True):
    """Settle each intent that the last process left without an outcome."""

    seconds: float = 0.0
    # None after a crash.
    why: str | None = None


Command = StartRun | NoteSuspension | FinishRun | CancelRun | EndUnstartedRun | Recover


def decide(state: Session, command: Command) -> list[Event]:
    match command:
        case StartRun():
            return [] if state.run.open else [RunStarted(converse=True)]
        case NoteSuspension(seconds):
            is_news = state.run.open and seconds >= state.run.suspended + _LEAST_SUSPENSION
            return [RunSuspended(seconds)] if is_news and state.task.autonomy.budget else []
        case FinishRun(ending, seconds):
            return _finished(state, ending, seconds)
        case CancelRun(ending, seconds):
            # A limit only puts work off, and a person's interrupt calls it off.
            called_off = [
                *cells.decide(state.kernel, SkipCalls("the run was interrupted")),
                *(RefineFinished(r.refinement, "cancelled") for r in state.refines.queue),
            ]
            return [
                *_abandoned(state),
                *(() if ending.status == "budget" else called_off),
                *_finished(state, ending, seconds),
            ]
        case EndUnstartedRun(Ending(status, error, reason)):
            finished = RunFinished(status, error, reason=reason)
            return [] if state.run.open else [RunStarted(converse=True), finished]
        case Recover(seconds, why):
            ending = Ending("interrupted", why or "the process ended", None if why else "crash")
            return [
                *_abandoned(state),
                *btw.all_dropped(state.model_calls, why or "the process ended"),
                *cells.decide(state.kernel, LoseKernel(why or "its host process ended")),
                *_finished(state, ending, seconds),
            ]


def requested_ending(*, stops: bool) -> Ending:
    status: RunStatus = "stopped" if stops else "interrupted"
    return Ending(status, f"it was {status} on request", "request")


def ending_for(requests: Iterable[Record]) -> Ending:
    """Of stops and interrupts from the inbox, a stop prevails."""
    return requested_ending(stops=any(r.fact == StopRequested("stopped") for r in requests))


def at_limit(limit: LimitName, limits: Limits, spent: Spend) -> Ending:
    return Ending("budget", why_stopped(limit, limits, spent), limit)


def ending_below(parent: Ending) -> Ending:
    """That of the subagents of an agent that is not done. They resume when it does."""
    return Ending("budget" if parent.status == "budget" else "interrupted", "its parent stopped")


def _finished(state: Session, ending: Ending, seconds: float) -> list[Event]:
    finished = RunFinished(ending.status, ending.error, seconds, ending.reason)
    return [finished] if state.run.open else []


def _abandoned(state: Session) -> list[Event]:
    gate = state.task.gate_running
    return [
        *calls.abandoned(state.model_calls, calls.AbandonAttempts()),
        *([GateFinished(gate, "interrupted")] if gate is not None else []),
    ]
