"""Reads the slash commands that can stand in place of a prompt."""

import re
from collections.abc import Callable
from typing import Literal

from .entries import LEVELS, Level
from .errors import UsageError
from .values import Value

# A prompt may well start with a path, so only a bare lower-case word counts as a command.
_COMMAND = re.compile(r"\s*/([a-z]+)(?:\s+(.*))?", re.DOTALL)
_LEADING_FLAG = re.compile(r"--(\S*)\s*")
_USAGE = "use `/refine [--session|--global] [INSTRUCTIONS]` or `/refine rollback ID`"


class Say(Value, frozen=True):
    text: str


class Refine(Value, frozen=True):
    level: Level = "project"
    instructions: str | None = None


class Undo(Value, frozen=True):
    target: str
    cascade: bool = False


class Compact(Value, frozen=True):
    instructions: str | None = None


class SetGoal(Value, frozen=True):
    text: str
    tokens: int | None = None


class ChangeGoal(Value, frozen=True):
    # None only asks how it stands.
    status: Literal["active", "paused", "cleared"] | None


# What a session carries out itself.
Order = Say | Refine | Compact | SetGoal | ChangeGoal
Prompt = Order | Undo

_GOAL_CHANGES = {
    "": ChangeGoal(None),
    "status": ChangeGoal(None),
    "pause": ChangeGoal("paused"),
    "resume": ChangeGoal("active"),
    "clear": ChangeGoal("cleared"),
}


def read_prompt(text: str) -> Prompt:
    command = _COMMAND.fullmatch(text)
    if command is None:
        return Say(text)
    if command[1] not in _READERS:
        known = ", ".join(f"/{name}" for name in _READERS)
        raise UsageError(
            f"unknown command /{command[1]}; refold has {known}. "
            "To send it as text, start with a word"
        )
    return _READERS[command[1]]((command[2] or "").strip())


def converses(order: Order) -> bool:
    """Whether it makes the agent take turns."""
    return isinstance(order, Say | SetGoal) or order == ChangeGoal("active")


def _goal(rest: str) -> Prompt:
    if rest in _GOAL_CHANGES:
        return _GOAL_CHANGES[rest]
    if budgeted := re.fullmatch(r"--budget[ =]([1-9]\d{0,14})\s+(.+)", rest, re.DOTALL):
        return SetGoal(budgeted[2], int(budgeted[1]))
    if rest.startswith("--"):
        raise UsageError("use `/goal [--budget TOKENS] TEXT` or `/goal pause|resume|clear`")
    return SetGoal(rest)


def _refine(rest: str) -> Prompt:
    # Only leading flags count: the instructions may well mention `git config --global`.
    level: Level = "project"
    if flag := _LEADING_FLAG.match(rest):
        level = next((level for level in LEVELS if level == flag[1]), "project")
        rest = rest[flag.end() :]
        if level != flag[1] or rest.startswith("--"):
            raise UsageError(f"can't read the options of /refine; {_USAGE}")
    match rest.split():
        case ["rollback", target] | ["rollback", target, "--session" | "--global"]:
            return Undo(target)
        case ["rollback", target, "--cascade"] | ["rollback", "--cascade", target]:
            return Undo(target, cascade=True)
        case ["rollback", *words] if not words or words[0].startswith(("r-", "--")):
            raise UsageError("/refine rollback takes one id; `refold refinements` lists them")
    return Refine(level, rest or None)


_READERS: dict[str, Callable[[str], Prompt]] = {
    "refine": _refine,
    "compact": lambda rest: Compact(rest or None),
    "goal": _goal,
}
