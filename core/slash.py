"""Reads the slash commands that can stand in place of a prompt."""

import re

from .entries import LEVELS, Level
from .errors import UsageError
from .values import Value

# A prompt may well start with a path, so only a bare lower-case word counts as a command.
_COMMAND = re.compile(r"\s*/([a-z]+)(?:\s+(.*))?", re.DOTALL)
_USAGE = "use `/refine [--session|--global] [INSTRUCTIONS]` or `/refine rollback ID`"


class Say(Value, frozen=True):
    text: str


class Refine(Value, frozen=True):
    level: Level = "project"
    instructions: str | None = None


class Undo(Value, frozen=True):
    target: str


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
    flags = {f"--{level}": level for level in LEVELS}
    words = rest.split()
    levels = {flags[word] for word in words if word in flags}
    words = [word for word in words if word not in flags]
    if len(levels) > 1 or (words and words[0].startswith("--")):
        raise UsageError(f"can't read the options of /refine; {_USAGE}")
    if words[:1] == ["rollback"]:
        if len(words) != 2:
            raise UsageError("/refine rollback takes one id; `refold refinements` lists them")
        return Undo(words[1])
    instructions = re.sub(rf"(?<!\S)({'|'.join(flags)})(?!\S)\s?", "", rest).strip()
    return Refine(levels.pop() if levels else "project", instructions or None)
