"""Side questions, which `/btw` asks: model calls that read the conversation and add nothing to it.

Invariants: a side question belongs to no run, and each ends in exactly one btw.finished.
"""

from collections.abc import Iterable

from ..events import Event
from ..events.model import (
    BtwFinished,
    HarnessRendered,
    HarnessUpdated,
    ModelFailed,
    ModelReplied,
    PromptRendered,
)
from ..messages import Reply, calls_of, text_of
from ..prompts import notice
from ..values import Value
from . import calls
from .calls import AbandonAttempts, Calls

_INSTRUCTIONS = notice(
    "The user has a side question. Answer it in text, from what you already know here. No tool "
    "call will run, and neither the question nor your answer will stay in the conversation."
)
CORRECTION = f"\n\n{notice('Your last reply had no answer. Reply in text, with no tool call.')}"


class DropQuestion(Value, frozen=True):
    """It records nothing for a question that has ended."""

    prompt: str
    why: str


def prompt_for(question: str, news: Iterable[Event] = ()) -> PromptRendered:
    """`news` is what the next turn would be shown of the harness.

    The question carries that itself, since a turn or a cell may be under way in the conversation.
    """
    shown = next((e for e in news if isinstance(e, HarnessRendered | HarnessUpdated)), None)
    segments = shown.segments if shown else ()
    return PromptRendered(
        "btw",
        "\n\n".join([*(segment.text for segment in segments), _INSTRUCTIONS]),
        question,
        entries=tuple(one.entry for one in segments if one.entry and one.source == "entry"),
        replaces_harness=isinstance(shown, HarnessRendered),
    )


def problem_with(reply: Reply) -> str | None:
    if calls_of(reply.parts):
        return "the model called a tool, and a side question runs none"
    if reply.stop == "refusal":
        return "the provider refused to answer"
    return None if text_of(reply.parts).strip() else "the model's reply was empty"


def finished(prompt: str, asked: PromptRendered, outcome: Iterable[Event]) -> list[Event]:
    """What follows the events of an attempt: nothing, if there will be another."""
    for event in outcome:
        match event:
            case ModelReplied(parts=parts, stop=stop):
                cut = "the answer was cut off at the output limit" if stop == "length" else None
                return [BtwFinished(prompt, asked.text, text_of(parts).strip(), cut)]
            case ModelFailed(retry_in=None) | ModelFailed(kind="overflow"):
                return [BtwFinished(prompt, asked.text, error=event.error)]
    return []


def dropped(state: Calls, command: DropQuestion) -> list[Event]:
    call = state.get(command.prompt)
    if not (call and call.prompt and call.purpose == "btw"):
        return []
    return [
        *(calls.abandoned(state, AbandonAttempts(call.attempt)) if call.attempt else ()),
        BtwFinished(command.prompt, call.prompt.text, error=command.why),
    ]


def all_dropped(state: Calls, why: str) -> list[Event]:
    return [e for prompt in state if prompt for e in dropped(state, DropQuestion(prompt, why))]
