"""Reads the slash commands that can stand in place of a prompt."""

import re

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


Prompt = Say | Refine | Undo


def read_prompt(text: str) -> Prompt:
    command = _COMMAND.fullmatch(text)
    if command is None:
        return Say(text)
    name, rest = command[1], (command[2] or "").strip()
    if name != "refine":
        raise UsageError(
            f"unknown command /{name}; refold has /refine. To send it as text, start with a word"
        )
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
