"""Tool calls and the cells that they become.

Invariants: every call gets exactly one result, in the order of the calls; a call that has
started as a cell never starts again.
"""

import json

from msgspec.structs import replace

from .. import prompts
from ..events import Event
from ..events.kernel import (
    CallRefused,
    CellFinished,
    CellStarted,
    HostCalled,
    KernelStarted,
    KernelStopped,
)
from ..events.model import ModelReplied
from ..events.session import RunStarted
from ..log.records import Record
from ..messages import ToolCall, calls_of
from ..options import MAX_CELL_SECONDS
from ..ports import CellResult
from ..secrets import placeholder, placeholder_in
from ..text import head_and_tail, one_line
from ..values import Value

# The most characters of one cell's output that the model is shown.
OUTPUT_LIMIT = 16_000
MAX_BOUND_NAMES = 500
_HOLDS_A_SECRET = (
    "its code holds {}, or the secret that this stands for. The file or variable still has the "
    "real value, so let your code read it from there. To change such a file, append to it or "
    "replace only the text that must change; never retype a secret's line. Build a made-up token "
    'from parts, as in "ghp_" + "a1" * 18'
)


class Cells(Value, frozen=True):
    # Calls of the last reply that have no result yet. The first is running if `running` is set.
    unanswered: tuple[ToolCall, ...] = ()
    reply_event: str | None = None
    reply_cut_off: bool = False
    running: bool = False
    # The number of the last cell, its cell.started event, and its calls to the host.
    count: int = 0
    cell_event: str | None = None
    host_calls: int = 0
    kernel_up: bool = False
    invalid_in_a_row: int = 0


class StartCell(Value, frozen=True):
    # The source of a secret in the call's code that was not known yet when the call was recorded.
    secret: str | None = None


class FinishCell(Value, frozen=True):
    result: CellResult
    full_output: str | None = None
    limit: int = OUTPUT_LIMIT


class LoseKernel(Value, frozen=True):
    reason: str


class SkipCalls(Value, frozen=True):
    why: str


Command = StartCell | FinishCell | LoseKernel | SkipCalls


def output_limit(window: int) -> int:
    """About a sixth of a small window."""
    return max(1_000, min(OUTPUT_LIMIT, window // 2))


def decide(state: Cells, command: Command) -> list[Event]:
    match command:
        case StartCell(secret) if state.unanswered and not state.running:
            start = next_start(state, secret)
            return [start, *_after_failure(state)] if isinstance(start, CallRefused) else [start]
        case FinishCell() if state.running:
            failed = command.result.status in ("error", "timeout")
            return [_finished(state, command), *(_after_failure(state) if failed else ())]
        case SkipCalls(why) if not state.running:
            return _skipped(state.unanswered, why)
        case LoseKernel(reason):
            return _kernel_lost(state, reason)
    return []


def next_start(state: Cells, secret: str | None = None) -> CellStarted | CallRefused:
    """The next call as a cell, or its refusal if it isn't a usable call."""
    call = state.unanswered[0]
    try:
        if state.reply_cut_off and len(state.unanswered) == 1:
            raise ValueError("the reply reached the output limit in the middle of this call")
        code, timeout = _arguments_of(call)
        if held := placeholder_in(code) or (secret and placeholder(secret)):
            raise ValueError(_HOLDS_A_SECRET.format(held))
        return CellStarted(state.count + 1, call.id, code, timeout)
    except ValueError as problem:
        return CallRefused(call.id, "invalid", prompts.invalid_call(str(problem)))


def code_of(call: ToolCall) -> str:
    try:
        return _arguments_of(call)[0]
    except ValueError:
        return call.arguments


def _arguments_of(call: ToolCall) -> tuple[str, float | None]:
    if call.name != prompts.IPYTHON.name:
        raise ValueError(f"there is no tool named {one_line(call.name, 80)!r}")
    try:
        # Not strict: models often write a line break in a string as it is.
        arguments = json.loads(call.arguments, strict=False)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its arguments are not valid JSON ({error})") from None
    code = arguments.get("code") if isinstance(arguments, dict) else None
    if not isinstance(code, str):
        raise ValueError('its arguments have no string named "code"')
    timeout = arguments.get("timeout") or None
    try:
        if timeout is None or 0 < float(timeout) <= MAX_CELL_SECONDS:
            return code, timeout and float(timeout)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f'its "timeout" is not a number of seconds up to {MAX_CELL_SECONDS}')


def _finished(state: Cells, command: FinishCell) -> CellFinished:
    result = command.result
    shown = head_and_tail(
        result.output, command.limit, lambda count: prompts.output_gap(count, state.count)
    )
    return CellFinished(
        cell=state.count,
        call_id=state.unanswered[0].id,
        status=result.status,
        output=prompts.cell_result(result.status, shown, result.background),
        full_output=command.full_output,
        seconds=result.seconds,
        bound=result.bound[:MAX_BOUND_NAMES],
        images=result.images,
    )


def _skipped(calls: tuple[ToolCall, ...], why: str) -> list[Event]:
    return [CallRefused(call.id, "skipped", prompts.skipped_call(why)) for call in calls]


def _after_failure(state: Cells) -> list[Event]:
    """The reply's later calls were written in the belief that this one would work."""
    return _skipped(state.unanswered[1:], prompts.EARLIER_FAILED)


def _kernel_lost(state: Cells, reason: str) -> list[Event]:
    if not state.kernel_up:
        return []
    if not state.running:
        return [KernelStopped(reason)]
    unknown = _finished(state, FinishCell(CellResult("unknown", "")))
    return [unknown, *_skipped(state.unanswered[1:], prompts.KERNEL_GONE), KernelStopped(reason)]


def rewound(now: Cells, then: Cells) -> Cells:
    """No number is given twice, so a cell's number still names one cell of the log."""
    return Cells(then.unanswered, then.reply_event, then.reply_cut_off, count=now.count)


def evolve(state: Cells, record: Record) -> Cells:
    match fact := record.fact:
        case ModelReplied() if fact.prompt is None:
            return replace(
                state,
                unanswered=calls_of(fact.parts),
                reply_event=record.id,
                reply_cut_off=fact.stop == "length",
            )
        case CellStarted():
            return replace(
                state,
                running=True,
                count=fact.cell,
                cell_event=record.id,
                host_calls=0,
                invalid_in_a_row=0,
            )
        case CellFinished():
            return replace(state, running=False, unanswered=state.unanswered[1:])
        case CallRefused():
            invalid = state.invalid_in_a_row + (fact.reason == "invalid")
            return replace(state, unanswered=state.unanswered[1:], invalid_in_a_row=invalid)
        case HostCalled():
            return replace(state, host_calls=state.host_calls + 1)
        case KernelStarted():
            return replace(state, kernel_up=True)
        case KernelStopped():
            return replace(state, kernel_up=False)
        case RunStarted():
            return replace(state, invalid_in_a_row=0)
    return state
