"""What the model sees, as a fold of the session's stream.

Invariants: the request is a function of recorded text alone; between two rewrites of the
system prompt it only grows at its end; its digest costs the same at any length.
"""

from collections.abc import Iterable, Iterator
from itertools import dropwhile
from typing import Any

from msgspec.structs import replace

from ..events.kernel import CallRefused, CellFinished
from ..events.model import (
    ContextCompacted,
    HarnessRendered,
    HarnessUpdated,
    HistoryHidden,
    MessageReceived,
    ModelFailed,
    ModelReplied,
    NoticeGiven,
    PromptRendered,
    Segment,
    SystemRendered,
)
from ..log.records import Record
from ..messages import Image, Message, Request, Text, Thinking, Tool, calls_of, text_of
from ..surroundings import GIT
from ..values import Value, canonical, digest_of, sha256

# Low on purpose: English takes about four, and code three to four.
BYTES_PER_TOKEN = 3
IMAGE_BYTES = 1_600 * BYTES_PER_TOKEN
_MAX_TASKS_KEPT = 50
_HIDDEN_CALL = '{"code": "# hidden"}'
_NO_RESULT = "[no result yet]"


def tokens_in(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


class Link(Value, frozen=True):
    """A message, and through `previous` all before it, so that adding one copies nothing."""

    message: Message
    event: str
    is_harness_update: bool
    digest: str
    # In bytes, of this message and all before it.
    size: int
    previous: "Link | None"

    # These don't follow `previous`, which is too deep to recurse. The digest covers the messages.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Link) and self._key() == other._key()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"Link({self.message!r}, {self.event!r})"

    def _key(self) -> tuple[str, bool, str, int]:
        return self.event, self.is_harness_update, self.digest, self.size


class Conversation(Value, frozen=True):
    system: tuple[Segment, ...] = ()
    harness_block: tuple[Segment, ...] = ()
    tools: tuple[Tool, ...] = ()
    prefix_digest: str = ""
    last: Link | None = None
    # Whether a user's message or a tool's result is still unanswered.
    awaiting_reply: bool = False
    # What its user or parent said, by event: the first message, and the latest ones.
    tasks: tuple[tuple[str, str], ...] = ()
    prefix_size: int = 0
    # The input tokens that the provider last counted, and the size that they were counted at.
    measured: tuple[int, int] = (0, 0)
    # Who counted them, as long as the conversation has only grown since.
    measured_by: str | None = None
    # Of the next reply, where it must be a typed answer.
    schema: dict[str, Any] | None = None

    @property
    def last_message(self) -> str:
        return self.tasks[-1][1] if self.tasks else ""

    @property
    def size(self) -> int:
        return self.prefix_size + (self.last.size if self.last else 0)

    @property
    def tokens(self) -> int:
        """An estimate of the next request's input, which errs high."""
        tokens, size = self.measured
        if self.size < size:
            return max(tokens_in(self.size), tokens * self.size // size)
        # A server that cuts its input short, or counts nothing, reports too few.
        return max(tokens + tokens_in(self.size - size), self.size // (2 * BYTES_PER_TOKEN))

    @property
    def digest(self) -> str:
        return digest_of([self.prefix_digest, self.last.digest if self.last else None])

    def request(self) -> Request:
        messages = tuple([link.message for link in self.links()])
        return Request(self.system_texts(), self.tools, messages, schema=self.schema)

    def system_texts(self) -> tuple[str, ...]:
        block = (joined(self.harness_block),) if self.harness_block else ()
        # It differs most between sessions, so all before it can come from a provider's cache.
        git = [segment.text for segment in self.system if segment.source == GIT]
        return (*(segment.text for segment in self.system if segment.source != GIT), *block, *git)

    def links(self) -> Iterator[Link]:
        newest_first = []
        link = self.last
        while link is not None:
            newest_first.append(link)
            link = link.previous
        return reversed(newest_first)


def joined(segments: tuple[Segment, ...]) -> str:
    return "\n\n".join(segment.text for segment in segments)


def of_prompt(prompt: PromptRendered, correction: str = "") -> Conversation:
    """The one-message conversation of a call outside the session's own."""
    system = (Segment(prompt.purpose, prompt.system),) if prompt.system else ()
    state = _rewritten(Conversation(system=system, schema=prompt.schema), ())
    return _added(state, "", _from_user(prompt.text + correction), awaiting=True)


def with_question(state: Conversation, prompt: PromptRendered, correction: str) -> Conversation:
    """For a side question. It only adds to the end, so the provider's cache serves the rest."""
    if prompt.replaces_harness:
        state = _with_harness(state, ())
    link, answered = state.last, set[str]()
    while link and link.message.role != "assistant":
        answered.add(link.message.call_id)
        link = link.previous
    for call in calls_of(link.message.parts) if link else ():
        # Providers refuse a call without a result.
        if call.id not in answered:
            state = _added(state, "", Message("tool", (Text(_NO_RESULT),), call.id), awaiting=True)
    question = _from_user(f"{prompt.system}\n{prompt.text}{correction}")
    return _added(replace(state, schema=None), "", question, awaiting=True)


def evolve(state: Conversation, record: Record) -> Conversation:
    event = record.id
    match fact := record.fact:
        case ModelReplied() if fact.prompt is None:
            message = Message("assistant", fact.parts, author=fact.author)
            state = replace(state, schema=None) if state.schema else state
            if read := fact.usage.read:
                state = replace(state, measured=(read, state.size), measured_by=fact.author)
            return _added(state, event, message, awaiting=bool(calls_of(fact.parts)))
        case CellFinished():
            failed = fact.status != "ok"
            message = Message(
                "tool", (Text(fact.output),), fact.call_id, failed, images=fact.images
            )
            return _added(state, event, message, awaiting=True)
        case CallRefused():
            message = Message("tool", (Text(fact.output),), fact.call_id, is_error=True)
            return _added(state, event, message, awaiting=True)
        case ModelFailed() if fact.kept_text:
            message = Message("assistant", (Text(fact.kept_text),), author=fact.author)
            return _added(state, event, message, awaiting=True)
        case MessageReceived():
            if fact.relation in ("user", "parent"):
                tasks = (*state.tasks, (event, fact.text))
                state = replace(state, tasks=(tasks[0], *tasks[1:][-_MAX_TASKS_KEPT:]))
            message = _from_user(fact.text, fact.images)
            return _added(replace(state, schema=None), event, message, awaiting=True)
        case NoticeGiven():
            state = replace(state, schema=fact.schema or state.schema)
            return _added(
                state, event, _from_user(fact.text), state.awaiting_reply or fact.needs_reply
            )
        case HarnessUpdated() if fact.segments:
            message = _from_user(joined(fact.segments))
            return replace(state, last=_link(state.last, event, message, is_harness_update=True))
        case HarnessRendered():
            return _with_harness(state, fact.segments)
        case SystemRendered():
            return _rewritten(replace(state, system=fact.segments, tools=fact.tools), state.links())
        case ContextCompacted():
            tail = dropwhile(lambda link: link.event != fact.kept_from, state.links())
            return _rewritten(
                state, [_link(None, event, _from_user(fact.text, fact.images)), *tail]
            )
        case HistoryHidden():
            if fact.refusal:
                # A compaction would bring it back, word for word.
                tasks = tuple(task for task in state.tasks if task[0] not in fact.events)
                state = replace(state, tasks=tasks)
            return without(state, fact)
    return state


def without(state: Conversation, hiding: HistoryHidden) -> Conversation:
    whole, images = set(hiding.events), set(hiding.images_of)

    def left_of(link: Link) -> Link:
        parts = link.message.parts
        if link.event in whole:
            # Its calls stay, emptied, since each has a result that must follow it.
            calls = (replace(call, arguments=_HIDDEN_CALL) for call in calls_of(parts))
            parts = (Text(hiding.text), *calls)
        elif link.event in images:
            parts = (Text(text_of(parts) + hiding.image_note),)
        else:
            return link
        return _link(None, link.event, replace(link.message, parts=parts, images=()))

    return _rewritten(state, map(left_of, state.links()))


def _with_harness(state: Conversation, block: tuple[Segment, ...]) -> Conversation:
    kept = (link for link in state.links() if not link.is_harness_update)
    return _rewritten(replace(state, harness_block=block), kept)


def _from_user(text: str, images: tuple[Image, ...] = ()) -> Message:
    return Message("user", (Text(text),), images=images)


def _added(state: Conversation, event: str, message: Message, awaiting: bool) -> Conversation:
    return replace(state, last=_link(state.last, event, message), awaiting_reply=awaiting)


def _link(
    previous: Link | None, event: str, message: Message, is_harness_update: bool = False
) -> Link:
    encoded = canonical([previous.digest if previous else None, message])
    # The digest in it stands for what each API wraps a message in.
    size = (previous.size if previous else 0) + len(encoded) + len(message.images) * IMAGE_BYTES
    return Link(message, event, is_harness_update, sha256(encoded), size, previous)


def _rewritten(state: Conversation, links: Iterable[Link]) -> Conversation:
    """`state` with only `links`, after its prefix changed.

    Earlier thinking goes: providers sign it against the prefix that it was written under, and
    refuse it under another.
    """
    last = None
    for link in links:
        parts = tuple(part for part in link.message.parts if not isinstance(part, Thinking))
        last = _link(last, link.event, replace(link.message, parts=parts), link.is_harness_update)
    prefix = canonical([state.system_texts(), state.tools])
    state = replace(state, measured_by=None)
    return replace(state, last=last, prefix_digest=sha256(prefix), prefix_size=len(prefix))
