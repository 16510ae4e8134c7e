"""Replies that have no call and are no answer. Each gets a correction, a few times in a row.

Code in a reply may be what the user asked for, so the model can stand by it. A model that twice
fails to make a call is asked for its cell as a typed answer, which a server can hold it to.
"""

import json
import re
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from .. import answers, corrections, prompts
from ..events import Event
from ..events.kernel import CellFinished
from ..events.model import MessageReceived, ModelReplied, NoticeGiven, Slip
from ..events.session import RunStarted
from ..log.records import Record
from ..messages import Text, ToolCall, calls_of, text_of
from ..values import Value
from .cells import code_of
from .conversation import Conversation

MAX_IN_A_ROW = 4
# How often code is questioned for one message, in replies that follow a cell that worked.
MAX_DOUBTS = 5
DESCRIPTIONS: dict[Slip, str] = {
    "empty": "had neither text nor a tool call",
    "cut_off": "was cut off at the output limit",
    "text_call": "had a tool call written as text",
    "code": "had code that never ran",
}
_UNRUN = ("code", "text_call")
_WAYS_OUT = {"cut_off": "raise its maxTokens", "text_call": "see that its server parses tool calls"}

# How the common chat templates open a call, and a call as bare JSON or Python.
_CALL = re.compile(
    r"<(\w+:)?(tool_?calls?|tool_use|tool_code|function_calls?|invoke|ipython)[\s>]"
    r"|<function[= ]|<[|\uff5c](tool.calls?|python_tag|DSML)|\[TOOL_(CALLS|REQUEST)\]"
    r"|\bto=(functions\.)?i?python\b|\[Called ipython with|\bipython\(\s*(code\s*=|\{)"
    r"""|\{\s*["'](name|tool|function)["']\s*:\s*["'](functions\.)?ipython["']"""
    r'''|\{\s*"(type|arguments|parameters)"[\s\S]{0,2000}"name"\s*:\s*"ipython"'''
    r'''|\A\{\s*"name"\s*:\s*"[\w.-]{1,64}"\s*,\s*"(arguments|parameters)"'''
    r"""|\A\{\s*"code"\s*:\s*"[^"]{0,2000}[(=\\]""",
    re.IGNORECASE,
)
_FENCE = re.compile(r"^[ \t]*(```+|~~~+)[ \t]*([\w+-]*)[^\n]*\n(.*?)(?:^[ \t]*\1|\Z)", re.M | re.S)
_CODE_SPAN = re.compile(r"`[^`\n]+`")
# Some chat templates open the thoughts in the prompt, so that a reply only closes them.
_THOUGHTS = re.compile(r"\A(\s*<think>.*?(</think>|\Z)|.*</think>\s*\Z)", re.DOTALL)
_WHOLE_CALL = re.compile(r"<(tool_?call|function_call)>\s*\{[^<]{0,20000}\}\s*</\1>", re.IGNORECASE)
_SCRIPT_START = re.compile(r"[%!]|(import|from [\w.]+ import) \w")
_PYTHON = ("python", "python3", "py", "ipython", "tool_code")
_SHELL = ("bash", "sh", "shell", "zsh")


class Slips(Value, frozen=True):
    last: Slip | None = None
    in_a_row: int = 0
    # Since the last message: whether the latest cell worked, and the replies taken for unrun code.
    worked: bool = False
    doubted: tuple[str, ...] = ()
    # Whether it has already needed a typed answer to make a call.
    needs_schema: bool = False


class _Cell(Value, frozen=True):
    code: str


def settled(state: Slips, conversation: Conversation, reply: ModelReplied) -> list[Event]:
    """A turn's reply as it is recorded, and the correction if it needs one."""
    if conversation.schema and not calls_of(reply.parts):
        with suppress(ValueError):
            return [_as_call(reply, conversation)]
    if (slip := slip_in(state, conversation, reply)) is None:
        return [reply]
    told = NoticeGiven("slip", corrections.FOR_SLIP[slip], needs_reply=True)
    if slip in _UNRUN and (state.needs_schema or state.last in _UNRUN):
        meant_to_call = slip == "text_call" or _CALL.search(text_of(reply.parts))
        text = corrections.cell_as_json(may_decline=not meant_to_call)
        told = replace(told, text=text, schema=answers.schema_of(_Cell))
    return [replace(reply, slip=slip), told]


def _as_call(reply: ModelReplied, conversation: Conversation) -> ModelReplied:
    text = text_of(reply.parts).strip()
    answer = msgspec.to_builtins(answers.read(_Cell, text, reply.stop))
    call = ToolCall(f"typed_{conversation.digest[:16]}", prompts.IPYTHON.name, json.dumps(answer))
    others = (part for part in reply.parts if not isinstance(part, Text))
    said = () if text.startswith("{") and text.endswith("}") else (Text(text),)
    return replace(reply, parts=(*others, *said, call), answer=answer)


def slip_in(state: Slips, conversation: Conversation, reply: ModelReplied) -> Slip | None:
    if calls_of(reply.parts) or reply.stop == "refusal":
        return None
    if reply.stop == "length":
        return "cut_off"
    if not (text := _THOUGHTS.sub("", text_of(reply.parts)).strip()):
        return "empty"
    prose = _CODE_SPAN.sub("_", _FENCE.sub("_", text))
    ends_in_call = prose.endswith((">", "}", "]", '")')) and _CALL.search(prose)
    if _CALL.match(prose) or ends_in_call or _WHOLE_CALL.search(prose):
        return "text_call"
    # Words alone, such as "I have run it", don't settle code that was questioned.
    unrun = state.last == "code" or _has_unrun_code(state, conversation, text, prose)
    return "code" if unrun and not _stands_by(state, text, prose) else None


def _stands_by(state: Slips, text: str, prose: str) -> bool:
    """A weak model that means to run its code also repeats it, bare or in new words."""
    if not state.doubted:
        return False
    if state.worked and not state.in_a_row:
        return len(state.doubted) >= MAX_DOUBTS or _code_in(text) in map(_code_in, state.doubted)
    earlier = _THOUGHTS.sub("", state.doubted[-1])
    return bool(prose.strip("_ \n")) and text.split() == earlier.split()


def _code_in(text: str) -> list[list[str]]:
    return [fence[3].split() for fence in _FENCE.finditer(text)]


def _has_unrun_code(state: Slips, conversation: Conversation, text: str, prose: str) -> bool:
    if any(_CALL.match(line.lstrip()) for line in prose.splitlines()):
        return True
    for fence in _FENCE.finditer(text):
        language, code = fence[2].lower(), fence[3]
        if _CALL.match(code.lstrip()):
            unrun = not state.worked or fence.end() == len(text)
        elif state.worked:
            unrun = (
                language in _PYTHON and 2 * len(code) > len(prose) and _is_new(code, conversation)
            )
        else:
            unrun = language in _PYTHON + _SHELL or bool(not language and _SCRIPT_START.match(code))
        if unrun:
            return True
    return False


def _is_new(code: str, conversation: Conversation) -> bool:
    """Whether it has a line that no cell ran or printed, so that it is no quotation."""
    messages = [link.message for link in conversation.links()]
    ran = (code_of(call) for message in messages for call in calls_of(message.parts))
    seen = "\n".join([*ran, *(text_of(m.parts) for m in messages if m.role == "tool")])
    return any(line.partition("#")[0].strip() not in seen for line in code.splitlines())


def why_stop(state: Slips) -> str | None:
    if state.last is None or state.in_a_row < MAX_IN_A_ROW:
        return None
    why = f"{MAX_IN_A_ROW} replies in a row were of no use, and the last {DESCRIPTIONS[state.last]}"
    return f"{why}; {_WAYS_OUT.get(state.last, 'try another model with --model')}"


def evolve(state: Slips, record: Record) -> Slips:
    match fact := record.fact:
        case ModelReplied() if fact.prompt is None:
            if slip := fact.slip:
                doubted = (*state.doubted, text_of(fact.parts)) if slip == "code" else state.doubted
                state = replace(state, doubted=doubted[-MAX_DOUBTS:])
                return replace(state, last=slip, in_a_row=state.in_a_row + 1)
            if state.in_a_row:
                needs_schema = state.needs_schema or fact.answer is not None
                return replace(state, last=None, in_a_row=0, needs_schema=needs_schema)
        case CellFinished():
            if state.worked != (fact.status == "ok"):
                return replace(state, worked=not state.worked)
        case MessageReceived(relation="user" | "parent"):
            return Slips()
        case RunStarted():
            return replace(state, last=None, in_a_row=0)
    return state
