"""What the wire APIs share. Nothing here does I/O, so replay needs no network library."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from msgspec.structs import replace

from ...core.messages import (
    Failure,
    Message,
    ModelChoice,
    Part,
    Reply,
    Request,
    Thinking,
    ToolCall,
)
from ...core.ports import OnDelta
from ...core.text import encodable
from ...core.values import deeper_than, map_strings

_MAX_CALL_ID = 40
_MAX_NESTING = 16
_MAX_COUNT = 10**12


class Decoder(Protocol):
    @property
    def closed(self) -> bool:
        """Whether the stream's last event has come."""

    def feed(self, data: str) -> None:
        """Take one server-sent event. Raises ValueError, or the like, if it makes no sense."""

    def outcome(self) -> Reply | Failure: ...


@dataclass(frozen=True)
class Api:
    name: str
    # Raised whenever `encode` would give other bytes for a request that a log may hold.
    version: int
    encode: Callable[[ModelChoice, Request], dict[str, Any]]
    decoder: Callable[[OnDelta], Decoder]
    url: Callable[[str], str]
    headers: Callable[[str | None], Mapping[str, str]]

    @property
    def encoder(self) -> str:
        return f"{self.name}/{self.version}"


def portable_messages(model: ModelChoice, request: Request) -> Iterator[Message]:
    """The conversation with call ids that every API takes, and no other model's thinking."""
    used: set[str] = set()
    unanswered: deque[str] = deque()

    def portable(part: Part) -> Part:
        if not isinstance(part, ToolCall):
            return part
        call_id = re.sub(r"[^A-Za-z0-9_-]", "_", part.id)
        # Some servers give every call the same id.
        if call_id in used or not 0 < len(call_id) <= _MAX_CALL_ID:
            call_id = f"refold_call_{len(used)}"
        used.add(call_id)
        unanswered.append(call_id)
        name = re.sub(r"[^A-Za-z0-9_-]", "_", part.name)[:64] or "unnamed"
        return ToolCall(call_id, name, part.arguments)

    for message in request.messages:
        if message.role == "assistant":
            own = message.author == model.author
            parts = (part for part in message.parts if own or not isinstance(part, Thinking))
            yield replace(message, parts=tuple(map(portable, parts)))
        elif message.role == "tool" and unanswered:
            yield replace(message, call_id=unanswered.popleft())
        else:
            yield message


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Always an object, since servers refuse a history that holds malformed arguments."""
    try:
        arguments = json.loads(call.arguments, strict=False)
    except (ValueError, RecursionError):
        arguments = None
    if isinstance(arguments, dict) and not deeper_than(arguments, _MAX_NESTING):
        return dict(map_strings(arguments, encodable))
    return {"invalid_arguments": call.arguments}


def count(value: object) -> int:
    """A token count from a server, which may be missing or nonsense."""
    return int(value) if isinstance(value, int | float) and 0 <= value < _MAX_COUNT else 0
