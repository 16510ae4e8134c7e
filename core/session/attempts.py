"""What an attempt at a model call comes to: a reply that is taken, another attempt, or the end.

Invariant: every kind of retry is bounded, so every call ends.
"""

import msgspec
from msgspec.structs import replace

from .. import answers, corrections
from ..answer_types import ANSWER_TYPES
from ..events import Event
from ..events.model import ModelFailed
from ..messages import Failure, ModelChoice, Reply, text_of
from ..text import abridged, counted
from ..values import Value
from . import adjustments, btw, calls, refusals, slips
from .adjustments import Adjustments
from .calls import Call, SettleAttempt
from .conversation import Conversation
from .refusals import Refusals
from .slips import Slips
from .truncation import truncation_in

MAX_ANSWER_ATTEMPTS = 3
_TOO_LARGE = 413


class CallAttempt(Value, frozen=True):
    """A call under way, with what it sent and what the session knows that bears on it."""

    call: Call
    sent: Conversation
    adjusted: Adjustments
    refusals: Refusals
    slips: Slips


def decide(attempt: CallAttempt, command: SettleAttempt) -> list[Event]:
    call, outcome = attempt.call, command.outcome
    if isinstance(outcome, Failure):
        return _failure(attempt, command, outcome)
    # The conversation may have grown since a side question was sent.
    model = None if call.purpose == "btw" else call.model
    if model and (cut := truncation_in(attempt.sent, model, outcome.usage)):
        return _failure(attempt, command, cut)
    if call.prompt:
        return [_side_reply(call, command, outcome)]
    found = refusals.after_reply(attempt.refusals, attempt.sent)
    if attempt.refusals.discards_reply:
        why = "this reply only served to find the message that the provider refuses"
        probe = ModelFailed("turn", None, why, retry_in=0, kind="unusable")
        return [calls.not_taken(probe, command), *found]
    reply = calls.replied(call, command, outcome)
    return [*found, *slips.settled(attempt.slips, attempt.sent, reply)]


def _failure(attempt: CallAttempt, command: SettleAttempt, failure: Failure) -> list[Event]:
    call = attempt.call
    failed = calls.not_taken(calls.failed(call, command, failure), command)
    if call.model and (lower := adjustments.lowered(call, call.model, attempt.sent, failure)):
        noted = adjustments.noted(attempt.adjusted, command.configured, call.model, lower, failure)
        return [_after_adjusting(attempt, command, failed, lower), *noted]
    # Images take most of a request's bytes, and a compaction keeps the user's.
    too_large = (failure.kind, failure.status, failure.window) == ("overflow", _TOO_LARGE, None)
    if call.prompt is None and (failure.kind == "rejected" or too_large):
        known = (attempt.refusals, attempt.sent, failure.error)
        if step := refusals.after_refusal(*known, only_images=too_large):
            return [replace(failed, kind="rejected", retry_in=0), *step]
    return [failed]


def _after_adjusting(
    attempt: CallAttempt, command: SettleAttempt, failed: ModelFailed, lower: ModelChoice
) -> ModelFailed:
    if failed.kind != "overflow":
        return replace(failed, retry_in=0)
    fits = attempt.sent.tokens + adjustments.LEAST_OUTPUT <= lower.context_window
    if fits and isinstance(command.outcome, Failure):
        # It was the room asked for the reply that didn't fit.
        return replace(failed, kind="output_limit", retry_in=0)
    return replace(failed, retry_in=0) if _answer_type(attempt.call) else failed


def _answer_type(call: Call) -> type[msgspec.Struct] | None:
    return None if call.by_plugin else ANSWER_TYPES.get(call.purpose)


def _side_reply(call: Call, command: SettleAttempt, reply: Reply) -> Event:
    replied, text = calls.replied(call, command, reply), text_of(reply.parts)
    number, answer = call.unusable + 1, None
    again = number < MAX_ANSWER_ATTEMPTS and reply.stop != "refusal"
    if kind := _answer_type(call):
        try:
            typed = answers.read(kind, text, reply.stop)
        except ValueError as error:
            problem = abridged(str(error))
        else:
            answer = msgspec.to_builtins(typed)
            if not (problem := command.objection(typed) or ""):
                return replace(replied, answer=answer)
    elif again and reply.stop == "length" and not text.strip():
        problem = "it reached the output limit before any answer"
    elif call.purpose == "btw" and (wrong := btw.problem_with(reply)):
        problem = wrong
    else:
        return replied
    correction = (
        btw.CORRECTION if call.purpose == "btw" else corrections.for_answer(number, problem)
    )
    tries = f" (after {counted(number, 'attempt')})" if number > 1 and not again else ""
    failed = ModelFailed(
        call.purpose,
        command.prompt,
        f"{problem}{tries}",
        retry_in=0 if again else None,
        kind="unusable",
        answer=answer,
        correction=correction if again else "",
    )
    return calls.not_taken(failed, command)
