"""Fills in, as an event is read, the typed fields that format 1 first stored only as prose.

The stored bytes never change. The texts here are those of that release, and must stay as they are.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from .. import answers
from ..answer_types import ANSWER_TYPES
from ..events import Event
from ..events.model import ModelFailed, ModelReplied
from ..events.session import EndReason, RunFinished
from ..messages import text_of

Outcome = TypeVar("Outcome", ModelReplied, ModelFailed)

# By how the error ends.
_REASONS: dict[str, EndReason] = {
    "the process ended": "crash",
    " on request": "request",
    "--autonomous-max-turns": "turns",
    "--autonomous-max-tokens": "tokens",
    "--goal-token-budget": "goal_tokens",
    "--autonomous-timeout-ms": "seconds",
    "--autonomous-max-continuations": "continuations",
    "--max-cost": "cost",
}


def _with_reason(finished: RunFinished) -> RunFinished:
    if finished.reason or not finished.error or finished.status == "failed":
        return finished
    reasons = (reason for end, reason in _REASONS.items() if finished.error.endswith(end))
    return replace(finished, reason=next(reasons, None))


def _with_answer(reply: ModelReplied) -> ModelReplied:
    """A reply whose text has no valid answer stays without one."""
    if reply.answer is None and (kind := ANSWER_TYPES.get(reply.purpose)):
        with suppress(ValueError):
            answer = answers.read(kind, text_of(reply.parts), reply.stop)
            return replace(reply, answer=msgspec.to_builtins(answer))
    return _without_ill_typed_answer(reply)


def _without_ill_typed_answer(outcome: Outcome) -> Outcome:
    """An archive may come from anyone, and no fold may refuse an event."""
    if outcome.answer is not None and (kind := ANSWER_TYPES.get(outcome.purpose)):
        try:
            msgspec.convert(outcome.answer, kind)
        except ValueError:
            return replace(outcome, answer=None)
    return outcome


_UPGRADES: dict[type[Event], Callable[[Any], Event]] = {
    RunFinished: _with_reason,
    ModelReplied: _with_answer,
    ModelFailed: _without_ill_typed_answer,
}


def reader_of(kind: type[Event]) -> Callable[[bytes], Event]:
    decode: Callable[[bytes], Event] = msgspec.json.Decoder(kind).decode
    upgrade = _UPGRADES.get(kind)
    return (lambda body: upgrade(decode(body))) if upgrade else decode
