"""What the model sees, as a fold of the session's stream.

Invariants: the request is a function of recorded text alone; between two rewrites of the
system prompt it only grows at its end; its digest costs the same at any length.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from .events import (
    CallRefused,
    CellFinished,
    Fact,
    HarnessRendered,
    HarnessUpdated,
    MessageReceived,
    ModelReplied,
    NoticeGiven,
    PromptRendered,
    Segment,
    SystemRendered,
)
from .messages import Message, Request, Text, Thinking, Tool, calls_of
from .values import Value, digest_of


@dataclass(frozen=True, slots=True)
class Link:
    """A message, and through `previous` all before it, so that adding one copies nothing."""

    message: Message = field(compare=False)
    is_harness_update: bool
    digest: str
    previous: "Link | None" = field(compare=False, repr=False)


class Conversation(Value, frozen=True):
    system: tuple[Segment, ...] = ()
    harness_block: tuple[Segment, ...] = ()
    tools: tuple[Tool, ...] = ()
    prefix_digest: str = ""
    last: Link | None = None
    # Whether a user's message or a tool's result is still unanswered.
    awaiting_reply: bool = False
    last_message: str = ""

    @property
    def digest(self) -> str:
        return digest_of([self.prefix_digest, self.last.digest if self.last else None])

    def request(self) -> Request:
        return Request(self.system_texts(), self.tools, tuple(k.message for k in self.links()))

    def system_texts(self) -> tuple[str, ...]:
        block = (joined(self.harness_block),) if self.harness_block else ()
        return (*(segment.text for segment in self.system), *block)

    def links(self) -> Iterator[Link]:
        newest_first = []
        link = self.last
        while link is not None:
            newest_first.append(link)
            link = link.previous
        return reversed(newest_first)


def joined(segments: tuple[Segment, ...]) -> str:
    return "\n\n".join(segment.text for segment in segments)


def of_prompt(prompt: PromptRendered) -> Conversation:
    """The one-message conversation of a call outside the session's own."""
    state = _rewritten(Conversation(system=(Segment(prompt.purpose, prompt.system),)))
    return _added(state, Message("user", (Text(prompt.text),)), awaiting=True)


def evolve(state: Conversation, fact: Fact) -> Conversation:
    match fact:
        case ModelReplied(prompt=None):
            message = Message("assistant", fact.parts, author=fact.author)
            return _added(state, message, awaiting=bool(calls_of(fact.parts)))
        case CellFinished():
            return _result(state, fact.call_id, fact.output, is_error=fact.status != "ok")
        case CallRefused():
            return _result(state, fact.call_id, fact.output, is_error=True)
        case MessageReceived():
            state = replace(state, last_message=fact.text)
            return _added(state, Message("user", (Text(fact.text),)), awaiting=True)
        case NoticeGiven():
            return _added(state, Message("user", (Text(fact.text),)), state.awaiting_reply)
        case HarnessUpdated() if fact.segments:
            message = Message("user", (Text(joined(fact.segments)),))
            return replace(state, last=_link(state.last, message, is_harness_update=True))
        case HarnessRendered():
            return _rewritten(replace(state, harness_block=fact.segments), keep_updates=False)
        case SystemRendered():
            return _rewritten(replace(state, system=fact.segments, tools=fact.tools))
    return state


def _result(state: Conversation, call_id: str, output: str, *, is_error: bool) -> Conversation:
    return _added(state, Message("tool", (Text(output),), call_id, is_error), awaiting=True)


def _added(state: Conversation, message: Message, awaiting: bool) -> Conversation:
    return replace(state, last=_link(state.last, message), awaiting_reply=awaiting)


def _link(previous: Link | None, message: Message, *, is_harness_update: bool = False) -> Link:
    digest = digest_of([previous.digest if previous else None, message])
    return Link(message, is_harness_update, digest, previous)


def _rewritten(state: Conversation, *, keep_updates: bool = True) -> Conversation:
    """`state` after its prefix changed.

    Earlier thinking goes: providers sign it against the prefix that it was written under, and
    refuse it under another.
    """
    last = None
    for link in state.links():
        if keep_updates or not link.is_harness_update:
            parts = tuple(part for part in link.message.parts if not isinstance(part, Thinking))
            message = replace(link.message, parts=parts)
            last = _link(last, message, is_harness_update=link.is_harness_update)
    return replace(state, last=last, prefix_digest=digest_of([state.system_texts(), state.tools]))
