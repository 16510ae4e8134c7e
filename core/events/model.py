"""What a model is shown, and the calls to it."""

from typing import Any, Literal

from ..entries import Kind, Level
from ..messages import (
    FailureKind,
    Image,
    ModelChoice,
    Part,
    Purpose,
    StopReason,
    Tool,
    Usage,
    text_of,
)
from ..values import SparseValue, Value
from .base import Actor, Fact, actor_of
from .tree import Relation

# Why a turn's reply without a call is no answer. "code" is a block of code that never ran.
Slip = Literal["empty", "cut_off", "text_call", "code"]


class EntryVersion(Value, frozen=True):
    scope: Level
    kind: Kind
    id: str
    version: int
    refinement: str


class Segment(SparseValue, frozen=True):
    """Text written for the model, with where it came from."""

    source: str
    text: str
    path: str | None = None
    entry: EntryVersion | None = None


class SystemRendered(Fact, frozen=True, tag="system.rendered"):
    segments: tuple[Segment, ...]
    tools: tuple[Tool, ...]


class HarnessRendered(Fact, frozen=True, tag="harness.rendered"):
    """Replaces the system prompt's harness block, and takes every earlier update out of view."""

    segments: tuple[Segment, ...]
    # The version of the harness stream that was read, and the digest of the entries in scope.
    harness_version: int
    harness_digest: str


class HarnessUpdated(Fact, frozen=True, tag="harness.updated"):
    """Adds a message with the entries that changed, so the request's prefix stays as it was."""

    segments: tuple[Segment, ...]
    harness_version: int
    harness_digest: str


class MessageReceived(Fact, frozen=True, tag="message.received"):
    text: str
    # The message.sent event, if it came by the inbox.
    message: str | None = None
    relation: Relation = "user"
    images: tuple[Image, ...] = ()
    # The session's model, if it took no images when these came.
    text_only_model: str | None = None

    def blobs(self) -> tuple[str, ...]:
        return tuple(image.blob for image in self.images)

    def default_actor(self) -> Actor:
        return "user" if self.relation == "user" else "host"

    def consumes(self) -> str | None:
        return self.message


class NoticeGiven(Fact, frozen=True, tag="notice.given"):
    topic: str
    text: str
    # It sends the agent back to work after an answer.
    needs_reply: bool = False
    # The whole text of each instruction file that it gives, by path.
    files: dict[str, str] = {}
    # The JSON schema of the reply that it asks for.
    schema: dict[str, Any] | None = None


class CompactRequested(Fact, frozen=True, tag="compact.requested"):
    trigger: Literal["command", "cell", "window", "overflow"]
    instructions: str | None = None

    def default_actor(self) -> Actor:
        return actor_of(self.trigger)


class ContextCompacted(Fact, frozen=True, tag="context.compacted"):
    """Puts `text` in the place of every message before the event `kept_from`, or of all."""

    text: str
    kept_from: str | None
    # The user's newest images among those messages, which stay in view.
    images: tuple[Image, ...] = ()

    def blobs(self) -> tuple[str, ...]:
        return tuple(image.blob for image in self.images)


class HistoryHidden(Fact, frozen=True, tag="history.hidden"):
    """Puts `text` in the place of what each of these events showed."""

    actor = "cell"
    events: tuple[str, ...]
    text: str
    # The provider's error, if it refused the requests that held them.
    refusal: str | None = None
    # These events' messages lose only their images, and `image_note` is added to their text.
    images_of: tuple[str, ...] = ()
    image_note: str = ""


class HistoryProbed(Fact, frozen=True, tag="history.probed"):
    """A step in the search for a refused message. The next turn is sent with some left out."""

    refusal: str
    # Events of the conversation, oldest first. All but the first `shown` give way to `text`.
    suspects: tuple[str, ...]
    shown: int
    text: str
    # The most suspects that the provider has accepted, and the fewest that it has refused.
    accepted: int | None
    refused: int
    # The places in `suspects` that stand for a message's images, which give way to `image_note`.
    images_at: tuple[int, ...] = ()
    image_note: str = ""


class PromptRendered(Fact, frozen=True, tag="prompt.rendered"):
    """The whole input of a model call outside the conversation."""

    purpose: Purpose
    system: str
    text: str
    # The event id that each [#123] in the text stood for.
    labels: dict[int, str] = {}
    # The refinement that the call serves.
    refinement: str | None = None
    # The entries that the text shows.
    entries: tuple[EntryVersion, ...] = ()
    # The last event that the text covers, if it is one part of a trajectory and more follow.
    read_to: str | None = None
    # Where they are not the session's.
    model: str | None = None
    max_tokens: int | None = None
    # The JSON schema of a typed answer.
    schema: dict[str, Any] | None = None
    # Whether a plug-in wrote it. Its reply is then plain text, for that plug-in to read.
    by_plugin: bool = False
    # For a side question: `system` holds the whole harness, so the conversation's is left out.
    replaces_harness: bool = False


class BtwFinished(Fact, frozen=True, tag="btw.finished"):
    """How a side question ended. An answer that was cut off has an `error` too."""

    # The prompt.rendered event.
    prompt: str
    question: str
    answer: str = ""
    error: str | None = None


class Reservation(Value, frozen=True):
    """The most that one attempt is expected to take from a budget."""

    budget: str
    input: int
    output: int
    cost: float


class ModelRequested(Fact, frozen=True, tag="model.requested"):
    purpose: Purpose
    # The prompt.rendered event; None for a turn, whose input is the conversation.
    prompt: str | None
    model: ModelChoice
    # The last harness.rendered or harness.updated event, which fixes the entry versions in view.
    harness_view: str | None
    request_digest: str
    encoder: str
    wire_digest: str
    reserved: Reservation | None = None


class ModelReplied(Fact, frozen=True, tag="model.replied"):
    actor = "model"
    purpose: Purpose
    prompt: str | None
    author: str
    parts: tuple[Part, ...]
    stop: StopReason
    usage: Usage
    cost: float | None
    # The typed answer that was read from it.
    answer: dict[str, Any] | None = None
    slip: Slip | None = None


class ModelFailed(Fact, frozen=True, tag="model.failed"):
    purpose: Purpose
    prompt: str | None
    error: str
    status: int | None = None
    # Seconds until the next attempt; None when there won't be one.
    retry_in: float | None = None
    # The host stopped waiting, so the provider's outcome is unknown.
    abandoned: bool = False
    kind: FailureKind | None = None
    # Of a reply that was of no use, or that broke off after its provider had reported usage.
    usage: Usage = Usage()
    cost: float | None = None
    author: str = ""
    parts: tuple[Part, ...] = ()
    # A typed answer that had the right form, and failed another check.
    answer: dict[str, Any] | None = None
    # What the next attempt adds to the prompt.
    correction: str = ""

    @property
    def billed(self) -> bool:
        return bool(self.author) or self.usage != Usage()

    @property
    def kept_text(self) -> str:
        """What an interrupted turn had written, which stays in the conversation."""
        return text_of(self.parts) if self.abandoned and self.prompt is None else ""


class ModelAdjusted(Fact, frozen=True, tag="model.adjusted"):
    """The server takes less than the model's configuration says. Later requests keep to this."""

    model: str
    # The digest of the configuration that it corrects.
    configured: str
    context_window: int
    max_tokens: int
    structured: bool
    reason: str


class ModelSwitched(Fact, frozen=True, tag="model.switched"):
    """Calls go to `model` from here on: a fallback, or the session's own again."""

    model: str
    reason: str
    # Whether the one before it failed. If not, it was time to try the session's own again.
    failed: bool
    # Seconds until the session's own model is tried again; None if this is it.
    return_in: float | None = None


Event = (
    SystemRendered
    | HarnessRendered
    | HarnessUpdated
    | MessageReceived
    | NoticeGiven
    | CompactRequested
    | ContextCompacted
    | HistoryHidden
    | HistoryProbed
    | PromptRendered
    | BtwFinished
    | ModelRequested
    | ModelReplied
    | ModelFailed
    | ModelAdjusted
    | ModelSwitched
)
