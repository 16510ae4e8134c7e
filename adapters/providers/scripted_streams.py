"""A scripted reply, written as each wire API would stream it."""

import json
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .aws_frames import frame

_Json = dict[str, Any]


@dataclass(frozen=True)
class ScriptedReply:
    """Text for the user, and the code of any cells to run. Token counts are bytes over four."""

    text: str = ""
    cells: Sequence[str] = ()
    cut_off: bool = False
    # Streamed first, and signed where the API signs it.
    thinking: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.cells, str):
            raise TypeError("cells is a list of strings, one for each cell")


def _calls(reply: ScriptedReply, number: int) -> Iterator[tuple[int, str, str]]:
    for index, code in enumerate(reply.cells):
        yield index, f"call_{number}_{index}", json.dumps({"code": code})


def _tokens(reply: ScriptedReply) -> int:
    return 1 + sum(map(len, (reply.thinking, reply.text, *reply.cells))) // 4


def _stop(reply: ScriptedReply, cut_off: str, calls: str, end: str) -> str:
    return cut_off if reply.cut_off else calls if reply.cells else end


def _signature(reply: ScriptedReply) -> str:
    return b64encode(f"signed: {reply.thinking}".encode()).decode()


def _sse(events: Iterable[_Json]) -> bytes:
    named = ((f"event: {event['type']}\n" if "type" in event else "", event) for event in events)
    return "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in named).encode()


def _completions(reply: ScriptedReply, number: int, request_bytes: int) -> bytes:
    deltas: list[_Json] = [{"reasoning_content": reply.thinking}] if reply.thinking else []
    deltas.append({"role": "assistant", "content": reply.text})
    for index, call_id, arguments in _calls(reply, number):
        function = {"name": "ipython", "arguments": arguments}
        call = {"index": index, "id": call_id, "type": "function", "function": function}
        deltas.append({"tool_calls": [call]})
    finish = _stop(reply, "length", "tool_calls", "stop")
    usage = {"prompt_tokens": request_bytes // 4, "completion_tokens": _tokens(reply)}
    chunks: list[_Json] = [
        *({"choices": [{"index": 0, "delta": delta}]} for delta in deltas),
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        {"choices": [], "usage": usage | {"total_tokens": sum(usage.values())}},
    ]
    common = {
        "id": f"r{number}",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": "script",
    }
    return _sse(chunk | common for chunk in chunks) + b"data: [DONE]\n\n"


def _response_items(reply: ScriptedReply, number: int) -> Iterator[tuple[_Json, _Json, _Json]]:
    """Each item as it opens, its one delta, and what it has gained when it is done."""
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        yield (
            {"type": "reasoning", "id": f"rs_{number}", "summary": []},
            {"type": "reasoning_summary_text", "delta": reply.thinking, "summary_index": 0},
            {"summary": summary, "encrypted_content": _signature(reply)},
        )
    if reply.text:
        message = {"type": "message", "id": f"msg_{number}", "role": "assistant"}
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        yield (
            {**message, "status": "in_progress", "content": []},
            {"type": "output_text", "delta": reply.text, "content_index": 0, "logprobs": []},
            {"status": "completed", "content": content},
        )
    for index, call_id, arguments in _calls(reply, number):
        call = {"type": "function_call", "id": f"fc_{number}_{index}", "call_id": call_id}
        yield (
            {**call, "name": "ipython", "arguments": ""},
            {"type": "function_call_arguments", "delta": arguments},
            {"arguments": arguments},
        )


def _responses(reply: ScriptedReply, number: int, request_bytes: int) -> bytes:
    response: _Json = {"id": f"resp_{number}", "object": "response", "created_at": 0, "output": []}
    response |= {"model": "script", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    events: list[_Json] = [{"type": "response.created", "response": response}]
    output = []
    for index, (item, delta, done) in enumerate(_response_items(reply, number)):
        output.append(item | done)
        at = {"output_index": index}
        events += [
            {"type": "response.output_item.added", "item": item, **at},
            {**delta, "type": f"response.{delta['type']}.delta", "item_id": item["id"], **at},
            {"type": "response.output_item.done", "item": output[-1], **at},
        ]
    counts = {"input_tokens": request_bytes // 4, "output_tokens": _tokens(reply)}
    usage = {
        **counts,
        "total_tokens": sum(counts.values()),
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    status = "incomplete" if reply.cut_off else "completed"
    why = {"reason": "max_output_tokens"} if reply.cut_off else None
    end = {"status": status, "incomplete_details": why, "output": output, "usage": usage}
    events.append({"type": f"response.{status}", "response": response | end})
    return _sse(event | {"sequence_number": at} for at, event in enumerate(events))


def _messages(reply: ScriptedReply, number: int, request_bytes: int) -> bytes:
    blocks: list[list[_Json]] = []
    if reply.thinking:
        blocks.append(
            [
                {"type": "thinking", "thinking": "", "signature": ""},
                {"type": "thinking_delta", "thinking": reply.thinking},
                {"type": "signature_delta", "signature": _signature(reply)},
            ]
        )
    if reply.text:
        blocks.append([{"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}])
    for _, call_id, arguments in _calls(reply, number):
        call = {"type": "tool_use", "id": call_id, "name": "ipython", "input": {}}
        blocks.append([call, {"type": "input_json_delta", "partial_json": arguments}])
    message: _Json = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
    message |= {
        "model": "script",
        "usage": {"input_tokens": request_bytes // 4, "output_tokens": 0},
    }
    events: list[_Json] = [{"type": "message_start", "message": message}]
    for index, (start, *deltas) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            *({"type": "content_block_delta", "index": index, "delta": d} for d in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    stop = _stop(reply, "max_tokens", "tool_use", "end_turn")
    usage = {"output_tokens": _tokens(reply)}
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage})
    return _sse([*events, {"type": "message_stop"}])


def _generated(reply: ScriptedReply, number: int, request_bytes: int) -> bytes:
    parts: list[_Json] = [{"text": reply.text}] if reply.text or not reply.cells else []
    parts += [{"functionCall": {"name": "ipython", "args": {"code": c}}} for c in reply.cells]
    if reply.thinking:
        # On the first call, or else on the last part.
        parts[-len(reply.cells)]["thoughtSignature"] = _signature(reply)
        parts.insert(0, {"text": reply.thinking, "thought": True})
    chunks = ({"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts)
    usage = {"promptTokenCount": request_bytes // 4, "candidatesTokenCount": _tokens(reply)}
    finish = {"finishReason": _stop(reply, "MAX_TOKENS", "STOP", "STOP")}
    return _sse([*chunks, {"candidates": [finish], "usageMetadata": usage}])


def _converse(reply: ScriptedReply, number: int, request_bytes: int) -> bytes:
    blocks: list[tuple[_Json | None, list[_Json]]] = []
    if reply.thinking:
        pieces = ({"text": reply.thinking}, {"signature": _signature(reply)})
        blocks.append((None, [{"reasoningContent": piece} for piece in pieces]))
    if reply.text:
        blocks.append((None, [{"text": reply.text}]))
    for _, call_id, arguments in _calls(reply, number):
        call = {"toolUse": {"toolUseId": call_id, "name": "ipython"}}
        blocks.append((call, [{"toolUse": {"input": arguments}}]))
    frames = [frame("messageStart", {"role": "assistant"})]
    for index, (start, deltas) in enumerate(blocks):
        at = {"contentBlockIndex": index}
        frames += [frame("contentBlockStart", {"start": start, **at})] if start else []
        frames += [frame("contentBlockDelta", {"delta": delta, **at}) for delta in deltas]
        frames.append(frame("contentBlockStop", at))
    usage = {"inputTokens": request_bytes // 4, "outputTokens": _tokens(reply)}
    usage["totalTokens"] = sum(usage.values())
    stop = frame("messageStop", {"stopReason": _stop(reply, "max_tokens", "tool_use", "end_turn")})
    metadata = frame("metadata", {"usage": usage, "metrics": {"latencyMs": 0}})
    return b"".join([*frames, stop, metadata])


STREAMS: dict[str, Callable[[ScriptedReply, int, int], bytes]] = {
    "openai-completions": _completions,
    "openai-responses": _responses,
    "anthropic-messages": _messages,
    "google-generative-ai": _generated,
    "bedrock-converse-stream": _converse,
}
