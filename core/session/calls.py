"""Model calls and their retries.

Invariants: every model.requested gets exactly one model.replied or model.failed; an attempt
that the host abandoned costs no retry.
"""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import asdict, replace

from ..corrections import INTERRUPTED
from ..events import Event
from ..events.harness import GuardFinished, PluginAnswered, PluginCalled, PluginRole, RefineFinished
from ..events.model import (
    BtwFinished,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    ModelSwitched,
    NoticeGiven,
    PromptRendered,
)
from ..events.session import RunFinished
from ..log.records import Record
from ..messages import Billed, Failure, ModelChoice, Purpose, Reply, Text, Usage
from ..text import counted
from ..values import Value

MAX_BACKOFF_SECONDS = 60
MAX_RETRY_AFTER_SECONDS = 300
# A plug-in's calls are billed as those of what it replaces.
PLUGIN_PURPOSES: dict[PluginRole, Purpose] = {"refiner": "refine", "guard": "guard"}


class RetryPolicy(Value, frozen=True):
    max_retries: int = 4
    base_delay: float = 1.0
    # Seconds on a fallback before the session's own model is tried again.
    primary_after: float = 600.0


class Call(Value, frozen=True):
    prompt: PromptRendered | None = None
    # The model.requested event of the attempt under way.
    attempt: str | None = None
    model: ModelChoice | None = None
    # Attempts so far that the provider failed, whose reply was of no use, and that asked too much.
    failures: int = 0
    unusable: int = 0
    lowered: int = 0
    wait: float = 0.0
    # What was wrong with the last unusable reply, and what the prompt now says of it.
    problem: str = ""
    correction: str = ""

    @property
    def purpose(self) -> Purpose:
        return self.prompt.purpose if self.prompt else "turn"

    @property
    def sees_harness(self) -> bool:
        """As the conversation has it."""
        return not self.prompt or (self.purpose == "btw" and not self.prompt.replaces_harness)

    @property
    def by_plugin(self) -> bool:
        return self.prompt is not None and self.prompt.by_plugin


# Open calls by their prompt.rendered event. The conversation's own turn is under None.
Calls = Mapping[str | None, Call]


class SettleAttempt(Value, frozen=True):
    prompt: str | None
    outcome: Reply | Failure
    # The model as it is configured, before anything that its server has shown.
    configured: ModelChoice
    policy: RetryPolicy
    # From 0 to 1.
    jitter: float
    # Whether an overflow leads to a compaction.
    can_compact: bool = False
    # Whether a model that is down or spent has another to take its place.
    can_switch: bool = False
    has_fallbacks: bool = False
    # Why a typed answer of the right form can't be taken, if there is a reason.
    objection: Callable[[Any], str | None] = lambda _: None


class AbandonAttempts(Value, frozen=True):
    # The model.requested event of the one attempt to give up; None for all of a run's.
    only: str | None = None
    # What the provider had reported of that one.
    billed: Billed = Billed()
    # The text that a turn had streamed.
    written: str = ""


def abandoned(state: Calls, command: AbandonAttempts) -> list[Event]:
    error, only, billed = (
        "the run stopped before the reply was complete",
        command.only,
        command.billed,
    )
    parts = (Text(command.written),) if command.written.strip() else ()
    failures = [
        ModelFailed(
            call.purpose, prompt, error, retry_in=0, abandoned=True, parts=parts, **asdict(billed)
        )
        for prompt, call in state.items()
        if call.attempt and (call.attempt == only if only else call.purpose != "btw")
    ]
    marks = (NoticeGiven("interrupted", INTERRUPTED) for one in failures if one.kept_text)
    return [*failures, *marks]


def replied(call: Call, command: SettleAttempt, reply: Reply) -> ModelReplied:
    return ModelReplied(
        call.purpose,
        command.prompt,
        command.configured.author,
        reply.parts,
        reply.stop,
        reply.usage,
        reply.cost,
    )


def not_taken(failure: ModelFailed, command: SettleAttempt) -> ModelFailed:
    """`failure` with what the attempt was billed, and the reply that it sets aside, if any."""
    outcome = command.outcome
    if isinstance(outcome, Reply):
        failure = replace(failure, parts=outcome.parts)
    elif outcome.usage == Usage():
        return failure
    return replace(
        failure, author=command.configured.author, usage=outcome.usage, cost=outcome.cost
    )


def is_outage(call: Call, failure: Failure, policy: RetryPolicy) -> bool:
    """Whether the model can't be waited for, though another might serve."""
    too_long = (failure.retry_after or 0) > MAX_RETRY_AFTER_SECONDS
    stays_down = failure.retryable and (too_long or call.failures >= policy.max_retries)
    return stays_down or failure.kind in ("quota", "unavailable")


def failed(call: Call, command: SettleAttempt, failure: Failure) -> ModelFailed:
    error, retry_in, asked = failure.error, None, failure.retry_after or 0
    if failure.kind == "overflow":
        retry_in = 0.0 if command.can_compact else None
    elif is_outage(call, failure, command.policy):
        if asked > MAX_RETRY_AFTER_SECONDS:
            error += f" (it asks for a wait of {asked:,.0f} s)"
        elif failure.retryable:
            error += f" (after {counted(call.failures + 1, 'attempt')})"
        if command.can_switch:
            retry_in = 0.0
        elif command.has_fallbacks:
            error += "; no fallback is left, so resume with -c later"
    elif failure.retryable:
        backoff = command.policy.base_delay * 2 ** min(call.failures, 20)
        backoff = min(backoff, MAX_BACKOFF_SECONDS) * (1 - command.jitter / 4)
        retry_in = round(max(asked, backoff), 3)
    if retry_in is None and call.problem:
        error = f"{error} (an earlier reply can't be used: {call.problem})"
    return ModelFailed(
        call.purpose, command.prompt, error, failure.status, retry_in, kind=failure.kind
    )


def evolve(state: Calls, record: Record) -> Calls:
    match fact := record.fact:
        case ModelRequested():
            call = state.get(fact.prompt) or Call()
            return {
                **state,
                fact.prompt: replace(call, attempt=record.id, model=fact.model, wait=0.0),
            }
        case ModelReplied() | BtwFinished():
            return _without(state, fact.prompt)
        case ModelFailed(purpose="guard", kind="overflow") if not _by_plugin(state, fact.prompt):
            return {prompt: call for prompt, call in state.items() if call.purpose != "guard"}
        case ModelFailed(retry_in=None) | ModelFailed(kind="overflow"):
            return _without(state, fact.prompt)
        case ModelFailed():
            return {**state, fact.prompt: _after(state.get(fact.prompt) or Call(), fact)}
        case PromptRendered():
            return {**state, record.id: Call(fact)}
        case RefineFinished() | GuardFinished():
            over = ("guard" if isinstance(fact, GuardFinished) else "refine", fact.refinement)
            return {
                prompt: call
                for prompt, call in state.items()
                if not call.prompt or (call.purpose, call.prompt.refinement) != over
            }
        case PluginCalled() | PluginAnswered():
            # Nothing waits any more for what that plug-in asked before.
            purpose = PLUGIN_PURPOSES[fact.role]
            return {p: c for p, c in state.items() if not (c.by_plugin and c.purpose == purpose)}
        case ModelSwitched():
            return {prompt: replace(call, failures=0, wait=0.0) for prompt, call in state.items()}
        case RunFinished():
            # Nothing waits for these once their run is over.
            return {
                p: call for p, call in state.items() if call.purpose not in ("turn", "ask", "tidy")
            }
    return state


def _without(state: Calls, prompt: str | None) -> Calls:
    rest = {**state}
    rest.pop(prompt, None)
    return rest


def _by_plugin(state: Calls, prompt: str | None) -> bool:
    return prompt in state and state[prompt].by_plugin


def _after(call: Call, failure: ModelFailed) -> Call:
    call = replace(call, attempt=None, wait=failure.retry_in or 0.0)
    if failure.correction:
        call = replace(call, problem=failure.error, correction=failure.correction)
        return replace(call, unusable=call.unusable + 1)
    if failure.kind == "output_limit":
        return replace(call, lowered=call.lowered + 1)
    costs_no_retry = failure.abandoned or failure.kind in ("rejected", "unusable")
    return call if costs_no_retry else replace(call, failures=call.failures + 1)
