"""Model calls and their retries.

Invariants: every model.requested gets exactly one model.replied or model.failed; an attempt
that the host abandoned costs no retry.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from ..events import (
    Fact,
    GuardFinished,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    ModelSwitched,
    PromptRendered,
    RefineFinished,
    RunFinished,
)
from ..log.records import Record
from ..messages import Failure, Purpose, Reply, calls_of, text_of
from ..text import counted
from ..values import Value

MAX_BACKOFF_SECONDS = 60
MAX_RETRY_AFTER_SECONDS = 300


class RetryPolicy(Value, frozen=True):
    max_retries: int = 4
    base_delay: float = 1.0
    # Seconds on a fallback before the session's own model is tried again.
    primary_after: float = 600.0


class Call(Value, frozen=True):
    prompt: PromptRendered | None = None
    # The model.requested event of the attempt under way.
    attempt: str | None = None
    failures: int = 0
    wait: float = 0.0

    @property
    def purpose(self) -> Purpose:
        return self.prompt.purpose if self.prompt else "turn"


# Open calls by their prompt.rendered event. The conversation's own turn is under None.
Calls = Mapping[str | None, Call]


class SettleAttempt(Value, frozen=True):
    prompt: str | None
    outcome: Reply | Failure
    author: str
    policy: RetryPolicy
    # From 0 to 1.
    jitter: float
    # Whether an overflow leads to a compaction.
    can_compact: bool = False
    # Whether a model that is down or spent has another to take its place.
    can_switch: bool = False
    has_fallbacks: bool = False


class AbandonAttempts(Value, frozen=True):
    # The model.requested event of the one attempt to give up; None for all.
    only: str | None = None


Command = SettleAttempt | AbandonAttempts


def decide(state: Calls, command: Command) -> list[Fact]:
    if isinstance(command, AbandonAttempts):
        error = "the run stopped before the reply was complete"
        return [
            ModelFailed(call.purpose, prompt, error, retry_in=0, abandoned=True)
            for prompt, call in state.items()
            if call.attempt and command.only in (None, call.attempt)
        ]
    call = state.get(command.prompt)
    if call is None or call.attempt is None:
        return []
    reply = command.outcome
    if isinstance(reply, Failure):
        return [_failed(call, command, reply)]
    if failure := failure_in(command.prompt, reply):
        return [replace(_failed(call, command, failure), usage=reply.usage, cost=reply.cost)]
    return [
        ModelReplied(
            purpose=call.purpose,
            prompt=command.prompt,
            author=command.author,
            parts=reply.parts,
            stop=reply.stop,
            usage=reply.usage,
            cost=reply.cost,
        )
    ]


def failure_in(prompt: str | None, outcome: Reply | Failure) -> Failure | None:
    if isinstance(outcome, Failure):
        return outcome
    says_something = calls_of(outcome.parts) or text_of(outcome.parts).strip()
    if prompt is None and outcome.stop == "end" and not says_something:
        return Failure("the model's reply had neither text nor a tool call", retryable=True)
    return None


def is_outage(call: Call, failure: Failure, policy: RetryPolicy) -> bool:
    """Whether the model can't be waited for, though another might serve."""
    too_long = (failure.retry_after or 0) > MAX_RETRY_AFTER_SECONDS
    stays_down = failure.retryable and (too_long or call.failures >= policy.max_retries)
    return stays_down or failure.kind == "quota"


def _failed(call: Call, command: SettleAttempt, failure: Failure) -> ModelFailed:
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
    return ModelFailed(
        call.purpose, command.prompt, error, failure.status, retry_in, kind=failure.kind
    )


def evolve(state: Calls, record: Record) -> Calls:
    match fact := record.fact:
        case ModelRequested():
            call = state.get(fact.prompt) or Call()
            return {**state, fact.prompt: replace(call, attempt=record.id, wait=0.0)}
        case ModelReplied() | ModelFailed(retry_in=None) | ModelFailed(kind="overflow"):
            return {prompt: call for prompt, call in state.items() if prompt != fact.prompt}
        case ModelFailed():
            call = state.get(fact.prompt) or Call()
            failures = call.failures + (not fact.abandoned)
            return {**state, fact.prompt: Call(call.prompt, None, failures, fact.retry_in or 0.0)}
        case PromptRendered():
            return {**state, record.id: Call(fact)}
        case RefineFinished() | GuardFinished():
            over = ("guard" if isinstance(fact, GuardFinished) else "refine", fact.refinement)
            return {
                prompt: call
                for prompt, call in state.items()
                if not call.prompt or (call.purpose, call.prompt.refinement) != over
            }
        case ModelSwitched():
            return {prompt: replace(call, failures=0, wait=0.0) for prompt, call in state.items()}
        case RunFinished():
            # Nothing waits for these once their run is over.
            return {p: call for p, call in state.items() if call.purpose not in ("turn", "ask")}
    return state
