"""The progress of the guard's model: refinements wait in line, and the first is being judged.

Invariant: a refinement passes only if every one of its prompts was answered with a pass.
"""

import msgspec
from msgspec.structs import replace

from ..answer_types import Verdict
from ..events.harness import (
    Check,
    GuardFinished,
    GuardRequested,
    GuardStarted,
    GuardTried,
    PluginAnswered,
)
from ..events.model import ModelFailed, ModelReplied, PromptRendered
from ..log.records import Record
from ..text import one_line
from ..values import Value


class GuardState(Value, frozen=True):
    queue: tuple[str, ...] = ()
    started: bool = False
    # The prompt.rendered events that have no reply yet.
    open_prompts: tuple[str, ...] = ()
    last_reply: str | None = None
    verdict: Check | None = None
    trial: Check | None = None

    @property
    def next_prompt(self) -> str | None:
        undecided = self.started and (self.verdict is None or self.verdict.passed)
        return self.open_prompts[0] if undecided and self.open_prompts else None


def evolve(state: GuardState, record: Record) -> GuardState:
    match fact := record.fact:
        case ModelReplied() | ModelFailed() if not state.open_prompts:
            # A turn, or a plug-in's own call.
            return state
        case GuardRequested():
            return replace(state, queue=(*state.queue, fact.refinement))
        case PluginAnswered(role="guard"):
            verdict = fact.verdict or Check("guard", False, fact.error or "")
            return replace(state, last_reply=record.id, verdict=verdict)
        case PromptRendered(purpose="guard", by_plugin=False):
            return replace(state, open_prompts=(*state.open_prompts, record.id))
        case GuardStarted():
            return replace(state, started=True)
        case ModelReplied(purpose="guard") | ModelFailed(purpose="guard", retry_in=None):
            remaining = tuple(prompt for prompt in state.open_prompts if prompt != fact.prompt)
            return replace(state, open_prompts=remaining, last_reply=record.id, verdict=_read(fact))
        case ModelFailed(purpose="guard", kind="overflow"):
            # Its prompts are written again, for the window that the server has shown.
            return GuardState(state.queue)
        case GuardTried():
            return replace(state, trial=fact.check)
        case GuardFinished():
            return GuardState(tuple(id_ for id_ in state.queue if id_ != fact.refinement))
    return state


def _read(fact: ModelReplied | ModelFailed) -> Check:
    if isinstance(fact, ModelFailed):
        told = "'s answer can't be used" if fact.kind == "unusable" else " gave no answer"
        return Check("guard", False, f"the guard{told}: {fact.error}")
    if fact.answer is None:
        return Check("guard", False, "the guard's answer can't be used: it has no valid verdict")
    return check_of(msgspec.convert(fact.answer, Verdict))


def check_of(answer: Verdict) -> Check:
    reason, rule = one_line(answer.reason or "", 1_000), one_line(answer.rule or "", 500) or None
    if answer.verdict == "pass":
        return Check("guard", True, reason, "pass")
    return Check(
        "guard", False, f"the guard objects: {reason or 'it gave no reason'}", "hold", rule
    )
