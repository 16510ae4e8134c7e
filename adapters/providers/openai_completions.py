"""OpenAI's Chat Completions API, which most hosted and local servers also speak."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from ...core.messages import (
    Failure,
    Message,
    ModelChoice,
    Part,
    Reply,
    Request,
    StopReason,
    Text,
    Thinking,
    ToolCall,
    Usage,
    calls_of,
    text_of,
)
from ...core.ports import OnDelta
from .failures import UNFINISHED, WINDOW_FULL, stream_error
from .wire import Api, arguments_of, count, portable_messages

_THINKING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_STOPS: dict[str, StopReason] = {
    "length": "length",
    "content_filter": "refusal",
}
_BROKEN_OFF = ("error", "network_error", "abort", "insufficient_system_resource")


def encode(model: ModelChoice, request: Request) -> dict[str, Any]:
    body: dict[str, Any] = {"model": model.id, "stream": True}
    if model.settings["usage_in_streaming"]:
        body["stream_options"] = {"include_usage": True}
    body[model.settings["max_tokens_field"]] = model.max_tokens
    if effort := model.settings.get("effort"):
        body["reasoning_effort"] = effort
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {
                    "name": t.name,
                    "description": t.description,
                    "parameters": t.parameters,
                },
            }
            for t in request.tools
        ]
    system = {"role": "system", "content": "\n\n".join(request.system)}
    body["messages"] = [system, *_messages(portable_messages(model, request))]
    return body


def _messages(messages: Iterable[Message]) -> Iterator[dict[str, Any]]:
    """A tool's result can't hold an image here, so images follow the last result of a reply."""
    for _, group in groupby(messages, lambda message: message.role):
        run = list(group)
        yield from filter(None, map(_message, run))
        urls = [f"data:{i.media_type};base64,{i.data}" for message in run for i in message.images]
        if urls:
            images = ({"type": "image_url", "image_url": {"url": url}} for url in urls)
            label = {"type": "text", "text": "The images that these cells displayed:"}
            yield {"role": "user", "content": [label, *images]}


def _message(message: Message) -> dict[str, Any] | None:
    text, calls = text_of(message.parts), calls_of(message.parts)
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.call_id, "content": text}
    if not text and not calls:
        return None
    encoded: dict[str, Any] = {"role": message.role, "content": text or None}
    encoded |= {part.form: part.text for part in message.parts if isinstance(part, Thinking)}
    if calls:
        encoded["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {
                    "name": call.name,
                    "arguments": json.dumps(arguments_of(call), ensure_ascii=False),
                },
            }
            for call in calls
        ]
    return encoded


@dataclass
class _PartialCall:
    index: object
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class StreamDecoder:
    def __init__(self, on_delta: OnDelta) -> None:
        self.closed = False
        self._on_delta = on_delta
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._thinking_field = ""
        self._calls: list[_PartialCall] = []
        self._finish_reason: str | None = None
        self._usage = Usage()
        self._failure: Failure | None = None

    def feed(self, data: str) -> None:
        if data.strip() == "[DONE]":
            self.closed = True
            return
        chunk = json.loads(data)
        if chunk.get("error"):
            self._failure, self.closed = stream_error(chunk["error"]), True
            return
        choice = (chunk.get("choices") or [{}])[0]
        if usage := chunk.get("usage") or choice.get("usage"):
            self._usage = _usage(usage)
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        delta = choice.get("delta") or {}
        if name := next((name for name in _THINKING_FIELDS if delta.get(name)), None):
            self._thinking_field = name
            self._thinking.append(delta[name])
            self._on_delta("thinking", delta[name])
        if text := delta.get("content") or delta.get("refusal"):
            self._text.append(text)
            self._on_delta("text", text)
        for fragment in delta.get("tool_calls") or ():
            self._add_to_call(fragment)

    def _add_to_call(self, fragment: dict[str, Any]) -> None:
        index, call_id = fragment.get("index"), str(fragment.get("id") or "")
        function = fragment.get("function") or {}
        # Some servers leave the index out, or give every call index 0 and an id of its own.
        by_id = bool(call_id) and (index is None or bool(function.get("name")))
        same = (c for c in reversed(self._calls) if index in (None, c.index))
        call = next((c for c in same if not by_id or c.id == call_id), None)
        if call is None:
            call = _PartialCall(index, call_id)
            self._calls.append(call)
        call.name = call.name or str(function.get("name") or "")
        arguments = function.get("arguments")
        if arguments is not None:
            call.arguments.append(
                arguments if isinstance(arguments, str) else json.dumps(arguments)
            )
            self._on_delta("code", call.arguments[-1])

    def outcome(self) -> Reply | Failure:
        if self._failure or self._finish_reason is None:
            return self._failure or UNFINISHED
        if self._finish_reason == "model_context_window_exceeded":
            return WINDOW_FULL
        if self._finish_reason in _BROKEN_OFF:
            return Failure(f"the reply broke off with {self._finish_reason}", retryable=True)
        parts: list[Part] = []
        if self._thinking:
            parts.append(Thinking("".join(self._thinking), form=self._thinking_field))
        if self._text:
            parts.append(Text("".join(self._text)))
        parts += [ToolCall(call.id, call.name, "".join(call.arguments)) for call in self._calls]
        return Reply(tuple(parts), _STOPS.get(self._finish_reason, "end"), self._usage)


def _usage(usage: dict[str, Any]) -> Usage:
    details = usage.get("prompt_tokens_details") or {}
    read = count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"))
    written = count(details.get("cache_write_tokens"))
    fresh = max(0, count(usage.get("prompt_tokens")) - read - written)
    return Usage(fresh, count(usage.get("completion_tokens")), read, written)


API = Api(
    name="openai-completions",
    version=1,
    encode=encode,
    decoder=StreamDecoder,
    url=lambda base: f"{base.removesuffix('/chat/completions')}/chat/completions",
    headers=lambda key: {"authorization": f"Bearer {key}"} if key else {},
)
