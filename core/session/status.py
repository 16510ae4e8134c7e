"""How a session stands: whether a run is open, and how the last one ended.

Invariant: `Run.label` depends only on session.started, run.started and run.finished.
"""

from typing import Literal

from msgspec.structs import replace

from ..events.model import (
    CompactRequested,
    ContextCompacted,
    ModelFailed,
    ModelReplied,
    NoticeGiven,
)
from ..events.session import (
    EndReason,
    RunFinished,
    RunStarted,
    RunStatus,
    RunSuspended,
    SessionStarted,
)
from ..log.records import Record
from ..log.streams import store_of
from ..messages import calls_of
from ..values import Value

Status = RunStatus | Literal["idle", "queued", "running"]

_BAD_ENDINGS = {
    "length": "the answer was cut off at the model's output limit; raise its maxTokens",
    "refusal": "the provider refused to answer, or filtered the answer",
}


class Run(Value, frozen=True):
    open: bool = False
    converse: bool = False
    started_at: str = ""
    # The seconds since then that count against no limit, as far as they are on record.
    suspended: float = 0.0
    error: str | None = None
    # How the last run ended, and the last one in which the agent took turns.
    status: RunStatus | None = None
    task_status: RunStatus | None = None
    reason: EndReason | None = None
    of_subagent: bool = False
    # Whether a /compact is pending, whose refusal fails the run.
    compacts_on_command: bool = False

    def label(self, *, has_process: bool = True) -> Status:
        """The status that a person sees. Whether a process drives the session is not in the log."""
        if self.open:
            return "running" if has_process else "interrupted"
        if self.status and self.status != "done":
            return self.status
        # A slash command that succeeds doesn't change how the task stands.
        return self.task_status or ("queued" if self.of_subagent else "idle")


def evolve(state: Run, record: Record) -> Run:
    match fact := record.fact:
        case ModelReplied():
            if fact.prompt is None and fact.slip is None and not calls_of(fact.parts):
                return replace(state, error=_BAD_ENDINGS.get(fact.stop))
        case ModelFailed(purpose="compact", kind="rejected") if not state.compacts_on_command:
            # The next turn finds the message that is refused.
            return state
        case ModelFailed(purpose="compact", retry_in=None):
            return replace(state, error=fact.error, compacts_on_command=False)
        case ModelFailed(purpose="turn", retry_in=None):
            return replace(state, error=fact.error)
        case NoticeGiven(needs_reply=True):
            return replace(state, error=None)
        case CompactRequested():
            return replace(state, compacts_on_command=fact.trigger == "command")
        case ContextCompacted():
            return replace(state, compacts_on_command=False)
        case RunStarted():
            state = replace(state, error=None, status=None, reason=None, suspended=0.0)
            return replace(state, open=True, converse=fact.converse, started_at=record.header.time)
        case RunSuspended():
            return replace(state, suspended=fact.seconds)
        case RunFinished():
            if state.converse or not state.open:
                state = replace(state, task_status=fact.status)
            state = replace(state, open=False, converse=False, started_at="")
            return replace(state, error=fact.error, status=fact.status, reason=fact.reason)
        case SessionStarted():
            state = Run() if continues_import(fact, record.stream) else state
            return replace(state, of_subagent=fact.depth > 0)
    return state


def continues_import(start: SessionStarted, stream: str) -> bool:
    return start.continues is not None and store_of(start.continues) != store_of(stream)
