"""What refold tells a model that has slipped."""

from .events.model import Slip
from .prompts import notice
from .text import one_line

_MAX_PROBLEM = 600

FOR_SLIP: dict[Slip, str] = {
    "empty": notice(
        "Your reply was empty. Call the ipython tool to go on, or write your answer to the user."
    ),
    "cut_off": notice(
        "Your reply was cut off at the output limit, so the user has not seen it. Reply again, "
        "whole and shorter. Write anything long to a file, in several cells."
    ),
    "text_call": notice(
        "Nothing ran: your reply had a tool call written as text, or one that could not be read. "
        "Call the ipython function again, in the format that you were given for tool calls. If "
        "you only meant to quote a call, answer again with it in backticks."
    ),
    "code": notice(
        "That code has not run, and no file has changed. Unless the user asked just to see code "
        "(then repeat your reply exactly), run it: make a tool call to ipython, and nothing else."
    ),
}

INTERRUPTED = notice(
    "Your reply was interrupted at that point. Any tool call that you had begun was dropped, and "
    "did not run."
)

REFUSED_MESSAGE = (
    "[Hidden: the provider refuses any request that holds this message. `history` still has it. "
    "Don't show the same content again.]"
)

REFUSED_IMAGE = (
    "\n[This message had one or more images, which the provider refuses, so you can't see them. "
    "Go on without them, don't guess what they show, and say so if that matters.]"
)


def cell_as_json(*, may_decline: bool) -> str:
    """A weak model takes the way out if it is offered one."""
    way_out = " Only if the user did not want it run, send `pass`." if may_decline else ""
    return notice(
        f"Your code has not run.{way_out} To run it, reply with only this JSON object: "
        '{"code": "all of the Python code"}'
    )


def task_again(task: str) -> str:
    return f"{notice('The summary of your earlier work is hidden. You were last asked:')}\n{task}"


def repeated(count: int) -> str:
    return notice(
        f"This cell has now failed {count} times in the same way, and running it again will not "
        "help. Read the error and try something else, or tell the user what blocks you. To wait "
        "for something, sleep between tries. If you only repeat it, the run will be stopped."
    )


def for_answer(attempt: int, problem: str) -> str:
    """Goes at the end of a side call's prompt. Shown its own reply, a small model repeats it."""
    return (
        f"\n\n# Your reply {attempt} could not be used\n"
        f"The problem: {one_line(problem, _MAX_PROBLEM)}.\n"
        "Write a new reply without that problem, briefly, in the form that was asked for."
    )
