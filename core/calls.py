"""Model calls and their retries.

Invariants: every model.requested gets exactly one model.replied or model.failed; an attempt
that the host abandoned costs no retry.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from .events import (
    Fact,
    GuardFinished,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    PromptRendered,
    RefineFinished,
    RunFinished,
)
from .messages import Failure, Purpose, Reply, calls_of, text_of
from .records import Record
from .text import counted
from .values import Value

MAX_BACKOFF_SECONDS = 60
MAX_RETRY_AFTER_SECONDS = 300


class RetryPolicy(Value, frozen=True):
    max_retries: int = 4
    base_delay: float = 1.0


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
    if isinstance(command.outcome, Failure):
        return [_failed(call, command, command.outcome)]
    reply = command.outcome
    if command.prompt is None and _says_nothing(reply):
        empty = Failure("the model's reply had neither text nor a tool call", retryable=True)
        return [_failed(call, command, empty)]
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


def _says_nothing(reply: Reply) -> bool:
    return reply.stop == "end" and not calls_of(reply.parts) and not text_of(reply.parts).strip()


def _failed(call: Call, command: SettleAttempt, failure: Failure) -> ModelFailed:
    error, retry_in = failure.error, None
    if failure.retryable:
        asked = failure.retry_after or 0
        if asked > MAX_RETRY_AFTER_SECONDS:
            error += f" (it asks for a wait of {asked:,.0f} s)"
        elif call.failures >= command.policy.max_retries:
            error += f" (after {counted(call.failures + 1, 'attempt')})"
        else:
            backoff = command.policy.base_delay * 2 ** min(call.failures, 20)
            backoff = min(backoff, MAX_BACKOFF_SECONDS) * (1 - command.jitter / 4)
            retry_in = round(max(asked, backoff), 3)
    return ModelFailed(call.purpose, command.prompt, error, failure.status, retry_in)


def evolve(state: Calls, record: Record) -> Calls:
    match fact := record.fact:
        case ModelRequested():
            call = state.get(fact.prompt) or Call()
            return {**state, fact.prompt: replace(call, attempt=record.id, wait=0.0)}
        case ModelReplied() | ModelFailed(retry_in=None):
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
        case RunFinished():
            return {prompt: call for prompt, call in state.items() if prompt is not None}
    return state
