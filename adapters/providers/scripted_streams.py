"""A scripted reply, written as each wire API would stream it."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ScriptedReply:
    """Text for the user, and the code of any cells to run. Token counts are bytes over four."""

    text: str = ""
    cells: Sequence[str] = ()
    cut_off: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.cells, str):
            raise TypeError("cells is a list of strings, one for each cell")


def _calls(reply: ScriptedReply, number: int) -> Iterator[tuple[int, str, str]]:
    for index, code in enumerate(reply.cells):
        yield index, f"call_{number}_{index}", json.dumps({"code": code})


def _tokens(reply: ScriptedReply) -> int:
    return 1 + sum(map(len, (reply.text, *reply.cells))) // 4


def _completions(reply: ScriptedReply, number: int, request_bytes: int) -> bytes:
    deltas: list[dict[str, Any]] = [{"role": "assistant", "content": reply.text}]
    for index, call_id, arguments in _calls(reply, number):
        function = {"name": "ipython", "arguments": arguments}
        call = {"index": index, "id": call_id, "type": "function", "function": function}
        deltas.append({"tool_calls": [call]})
    finish = "length" if reply.cut_off else "tool_calls" if reply.cells else "stop"
    usage = {"prompt_tokens": request_bytes // 4, "completion_tokens": _tokens(reply)}
    chunks = [
        *({"choices": [{"index": 0, "delta": delta}]} for delta in deltas),
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        {"choices": [], "usage": usage},
    ]
    return "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]")).encode()


def _messages(reply: ScriptedReply, number: int, request_bytes: int) -> bytes:
    blocks: list[tuple[dict[str, Any], dict[str, Any]]] = []
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}))
    for _, call_id, arguments in _calls(reply, number):
        start = {"type": "tool_use", "id": call_id, "name": "ipython", "input": {}}
        blocks.append((start, {"type": "input_json_delta", "partial_json": arguments}))
    message = {"role": "assistant", "usage": {"input_tokens": request_bytes // 4}}
    events: list[dict[str, Any]] = [{"type": "message_start", "message": message}]
    for index, (start, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    stop = "max_tokens" if reply.cut_off else "tool_use" if reply.cells else "end_turn"
    usage = {"output_tokens": _tokens(reply)}
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage})
    events.append({"type": "message_stop"})
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()


STREAMS: dict[str, Callable[[ScriptedReply, int, int], bytes]] = {
    "openai-completions": _completions,
    "anthropic-messages": _messages,
}
