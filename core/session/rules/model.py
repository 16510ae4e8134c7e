"""Which model takes a call, how much it may write, and what its outcome leads to."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from ...errors import UsageError
from ...events import Event
from ...events.model import (
    ModelFailed,
    ModelReplied,
    ModelRequested,
    ModelSwitched,
    PromptRendered,
    Reservation,
)
from ...harness.state import Harness, LiveEntry
from ...messages import Failure, ModelChoice, Reply, Usage, text_of
from ...refine import overlaps
from ...values import Value
from .. import adjustments, attempts, btw, calls, failover
from ..budget import Estimate
from ..calls import Call, RetryPolicy, SettleAttempt
from ..compaction import MAX_OVERFLOWS
from ..conversation import Conversation, tokens_in
from ..state import Session
from . import refine

# Added to the limit on a side call's answer, since thinking counts against it.
_THINKING_TOKENS = 16_384
# What a provider wraps a request in, which outweighs a very short prompt.
_FRAMING = 16


class AskModel(Value, frozen=True):
    """A cell's own question."""

    system: str
    text: str
    model: str | None = None
    max_tokens: int | None = None


class AskAboutEntries(Value, frozen=True):
    entries: Sequence[LiveEntry]


class StartAttempt(Value, frozen=True):
    # The prompt.rendered event; None for a turn.
    prompt: str | None
    model: ModelChoice
    encoder: str
    wire_digest: str
    reserved: Reservation | None = None


class FinishAttempt(Value, frozen=True):
    prompt: str | None
    outcome: Reply | Failure
    # The model as it is configured, and its name if it was called as the session's own.
    configured: ModelChoice
    own_name: str | None
    retry: RetryPolicy = RetryPolicy()
    may_compact: bool = True
    # From 0 to 1.
    jitter: float = 0.0
    # Seconds since the session last changed to a fallback.
    on_fallback: float = 0.0
    # For the refiner's reply, which is checked against it.
    harness: Harness | None = None


class ReturnToOwnModel(Value, frozen=True):
    """If its time has come."""

    on_fallback: float


Command = AskModel | AskAboutEntries | StartAttempt | FinishAttempt | ReturnToOwnModel


def decide(state: Session, command: Command) -> list[Event]:
    match command:
        case AskModel(system, text, model, max_tokens):
            if not text.strip() or (max_tokens is not None and max_tokens < 1):
                raise UsageError("it needs a prompt, and max_tokens of 1 or more")
            if not state.run.open:
                raise UsageError("no run is under way, so no model can be called")
            return [PromptRendered("ask", system, text, model=model, max_tokens=max_tokens)]
        case AskAboutEntries(entries):
            return [overlaps.prompt_for(entries)]
        case StartAttempt(prompt, choice, encoder, wire_digest, reserved):
            call = call_of(state, prompt)
            purpose, view = call.purpose, state.view.event if call.sees_harness else None
            digests = (state.input_of(prompt).digest, encoder, wire_digest)
            return [ModelRequested(purpose, prompt, choice, view, *digests, reserved)]
        case FinishAttempt():
            return _settled(state, command)
        case ReturnToOwnModel(on_fallback):
            is_time = _until_return(state, on_fallback) == 0 and not state.failover.given_up
            back = ModelSwitched(state.setup.model, "it is time to try it again", failed=False)
            return [back] if is_time else []


def call_of(state: Session, prompt: str | None) -> Call:
    return state.model_calls.get(prompt) or Call()


def need_of(state: Session, prompt: str | None, choice: ModelChoice) -> Estimate:
    call, tokens = call_of(state, prompt), state.input_of(prompt).tokens + _FRAMING
    output = min(choice.max_tokens, max(adjustments.LEAST_OUTPUT, choice.context_window - tokens))
    if call.prompt and call.prompt.max_tokens:
        thinking = _THINKING_TOKENS if choice.thinks or call.unusable else 0
        output = min(output, call.prompt.max_tokens + thinking)
    return Estimate(tokens, output)


def priced(need: Estimate, price: Callable[[Usage], float | None]) -> Estimate:
    tokens, output = need.input, need.output
    fresh, written, whole = (
        price(usage) or 0.0
        for usage in (Usage(tokens), Usage(cache_write=tokens), Usage(tokens, output))
    )
    return Estimate(tokens, output, max(fresh, written), (whole - fresh) / output)


def answer_in(events: Iterable[Event], asked: AskModel) -> str:
    """What a cell gets for its question, from the events of the last attempt."""
    outcome = next((e for e in events if isinstance(e, ModelReplied | ModelFailed)), None)
    if not isinstance(outcome, ModelReplied):
        raise UsageError(outcome.error if outcome else "the call was given up")
    if outcome.stop == "refusal":
        raise UsageError("the provider refused to answer")
    text = text_of(outcome.parts)
    if outcome.stop == "length" and (asked.max_tokens is None or not text.strip()):
        raise UsageError("the answer was cut off at the output limit; ask for less at once")
    return text


def _settled(state: Session, command: FinishAttempt) -> list[Event]:
    prompt, outcome, own_name, retry = (
        command.prompt,
        command.outcome,
        command.own_name,
        command.retry,
    )
    if (call := call_of(state, prompt)).attempt is None:
        return []
    # A call beside this one may have moved the session on already.
    moved_on = own_name not in (None, state.model)
    successor = failover.next_model(state.failover, state.setup) if own_name else None
    compacts = call.purpose == "compact" or (prompt is None and command.may_compact)
    if isinstance(outcome, Failure) and outcome.kind == "overflow" and prompt is None:
        outcome = replace(outcome, error=outcome.error + _overflow_hint(state.conversation))
    settle = SettleAttempt(
        prompt,
        outcome,
        command.configured,
        retry,
        command.jitter,
        can_compact=compacts and state.compaction.overflows < MAX_OVERFLOWS,
        can_switch=moved_on or successor is not None,
        has_fallbacks=bool(own_name and state.setup.fallbacks),
    )
    if command.harness:
        settle = replace(settle, objection=partial(refine.objection, state, command.harness))
    elif call.prompt and call.purpose == "tidy":
        settle = replace(settle, objection=partial(overlaps.objection, call.prompt))
    known = (state.input_of(prompt), state.adjusted, state.refusals, state.slips)
    events = attempts.decide(attempts.CallAttempt(call, *known), settle)
    if prompt and call.prompt and call.purpose == "btw":
        events += btw.finished(prompt, call.prompt, events)
    if not (successor and not moved_on and isinstance(outcome, Failure)):
        return events
    if not calls.is_outage(call, outcome, retry):
        return events
    # A fallback's failure says nothing of when the session's own model will be back.
    if (wait := _until_return(state, command.on_fallback)) is None:
        wait = max(retry.primary_after, outcome.retry_after or 0)
    return_in = None if successor == state.setup.model else wait
    return [*events, ModelSwitched(successor, outcome.error, True, return_in)]


def _until_return(state: Session, on_fallback: float) -> float | None:
    """Seconds until the session's own model is tried again; None while it is in use."""
    switch = state.failover.switch
    return max(0.0, round((switch.return_in or 0) - on_fallback, 3)) if switch else None


def _overflow_hint(conversation: Conversation) -> str:
    if 3 * conversation.prefix_size < 2 * conversation.size:
        return ""
    return (
        f" (about {tokens_in(conversation.prefix_size):,} tokens are the system prompt, which no "
        "compaction shortens; cut AGENTS.md or the rules, or use a model with a larger window)"
    )
