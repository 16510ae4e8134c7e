"""What goes to a model and comes back, in no provider's format."""

from typing import Any, Literal

from .values import SparseValue, Value

Purpose = Literal["turn", "ask", "compact", "refine", "guard", "tidy", "btw"]
StopReason = Literal["end", "length", "refusal"]
# "output" is the end of what the running cell has printed. Each one replaces the last.
DeltaKind = Literal["text", "thinking", "code", "output"]
FailureKind = Literal[
    # The request doesn't fit the window.
    "overflow",
    # The account has nothing left to spend.
    "quota",
    # The key or the model's name is refused, whatever is asked.
    "unavailable",
    # The request asks for more output than the server allows.
    "output_limit",
    # The server refuses something else in the request, such as a message or a schema.
    "rejected",
    # A whole reply came, and was not taken.
    "unusable",
]


class Text(SparseValue, frozen=True, tag="text"):
    text: str


class Thinking(SparseValue, frozen=True, tag="thinking"):
    text: str
    signature: str = ""
    # The provider's own name for this kind of block, needed to send it back.
    form: str = ""


class ToolCall(SparseValue, frozen=True, tag="tool_call"):
    id: str
    name: str
    # As the model wrote them, so not always JSON.
    arguments: str


Part = Text | Thinking | ToolCall


class Image(SparseValue, frozen=True):
    media_type: str
    blob: str
    # In base64. It is filled in on the way to an encoder, and never stored.
    data: str = ""


class Message(SparseValue, frozen=True):
    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    call_id: str = ""
    is_error: bool = False
    # Who wrote an assistant message. Thinking is only ever sent back to its author.
    author: str = ""
    images: tuple[Image, ...] = ()


def text_of(parts: tuple[Part, ...]) -> str:
    return "".join(part.text for part in parts if isinstance(part, Text))


def calls_of(parts: tuple[Part, ...]) -> tuple[ToolCall, ...]:
    return tuple([part for part in parts if isinstance(part, ToolCall)])


class Tool(SparseValue, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]


class Request(Value, frozen=True):
    system: tuple[str, ...]
    tools: tuple[Tool, ...]
    messages: tuple[Message, ...]
    # For an encoder that is given only the end: what to add to a message's number.
    offset: int = 0
    # The JSON schema of the answer. Each object in it is closed, and requires all its properties.
    schema: dict[str, Any] | None = None


class ModelChoice(Value, frozen=True):
    """A model with every setting that shapes its request body. It holds no address or key."""

    provider: str
    id: str
    api: str
    context_window: int
    max_tokens: int
    settings: dict[str, Any] = {}
    # Whether a request's schema is sent, for the provider's structured output.
    structured: bool = False
    # Whether it is known to think, which takes from `max_tokens`.
    thinks: bool = False

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.id}"

    @property
    def author(self) -> str:
        return f"{self.api}:{self.name}"


class Usage(Value, frozen=True):
    """Tokens of one call. `input` leaves out what was read from or written to the cache."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def read(self) -> int:
        """The whole input."""
        return self.input + self.cache_read + self.cache_write


class Billed(Value, frozen=True):
    author: str = ""
    usage: Usage = Usage()
    cost: float | None = None


class Reply(Value, frozen=True):
    parts: tuple[Part, ...]
    stop: StopReason = "end"
    usage: Usage = Usage()
    # In US dollars; None where the price is unknown.
    cost: float | None = None


class Failure(Value, frozen=True):
    """An attempt that gave no complete reply."""

    error: str
    retryable: bool
    status: int | None = None
    retry_after: float | None = None
    kind: FailureKind | None = None
    # The limits that the error names: on a reply, and on a request and its reply together.
    max_tokens: int | None = None
    window: int | None = None
    # What the provider had reported by then, which it bills all the same.
    usage: Usage = Usage()
    cost: float | None = None
