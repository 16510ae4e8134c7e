"""Builds a prompt from the words, @files and piped input of a command line."""

import os
import select
import stat
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

from ...core.errors import UsageError
from ...core.options import MAX_PROMPT
from ...projections.sessions import latest_in
from ..app import templates
from ..app.home import Home
from ..app.message_images import is_image
from ..app.options import RunOptions
from ..config.context_files import MAX_CONTEXT_BYTES
from ..config.text_files import decode_text, read_text
from ..config.workspace import workspace_at
from ..terminal.screen import Stderr

MAX_PIPED_PROMPT = 50_000
_STDIN_WAIT_SECONDS = 3


def read_input(
    home: Home, words: Sequence[str], latest: bool, resume: str | None, options: dict[str, Any]
) -> tuple[str, str | None, RunOptions]:
    """The prompt, the session to resume, and the options of a run."""
    resume = session_to_resume(home, latest, resume, options)
    _check_context_paths(words, options["context"])
    prompt, context_text = _prompt_from(words)
    options = {**options, "images": images_in(words)}
    prompt = templates.expand(home, prompt, resume, options["cwd"])
    return prompt, resume, cast(RunOptions, {**options, "context_text": context_text})


def session_to_resume(
    home: Home, latest: bool, resume: str | None, options: dict[str, Any]
) -> str | None:
    if not latest:
        return resume
    if resume is not None:
        raise UsageError("-c and -r each choose a session; give one of them")
    return latest_in(home.index.current(), str(workspace_at(options["cwd"]))).id


def _prompt_from(words: Sequence[str]) -> tuple[str, str | None]:
    """The prompt, and piped input that is too large to join it."""
    given, piped = _given(words), _piped()
    if len(piped) <= MAX_PIPED_PROMPT:
        return "\n\n".join(filter(None, (given, piped.strip("\n")))), None
    Stderr().warn(f"the piped input is over {MAX_PIPED_PROMPT:,} characters, so it is in `context`")
    where = "The piped input is in the variable `context`."
    return f"{given}\n\n{where}" if given else f"{where} Read it, and do as it asks.", piped


def _check_context_paths(words: Sequence[str], context: Sequence[str]) -> None:
    """`--context *.log` gives the flag its first file, and would make a prompt of the rest."""
    for before, word in pairwise(sys.argv):
        if before in context and word in words and os.path.exists(word):
            raise UsageError(
                f"--context takes one path, so {word} would be part of the prompt; "
                f"write --context {word}, or name the folder"
            )


def message_from(arguments: Sequence[str]) -> str:
    """Piped input is read only in place of words, so a loop in a script keeps its own."""
    return _given(arguments) if arguments else _piped().strip("\n")


def images_in(arguments: Sequence[str]) -> list[Path]:
    paths = (_path_in(argument) for argument in arguments if argument.startswith("@"))
    return [*dict.fromkeys(filter(is_image, paths))]


def _path_in(argument: str) -> Path:
    return Path(os.path.expanduser(argument[1:]))


def _given(arguments: Sequence[str]) -> str:
    words: list[str] = []
    attached: list[str] = []
    for argument in arguments:
        path = _path_in(argument)
        if images_in([argument]):
            words.append(f'@"{path}"' if " " in str(path) else f"@{path}")
        # "@alice said ..." is a prompt, and "@notes.txt" a file.
        elif argument.startswith("@") and (len(argument.split()) == 1 or os.path.lexists(path)):
            attached.append(f'<file name="{path}">\n{_text_of(path)}\n</file>')
        else:
            words.append(argument)
    return "\n\n".join(filter(None, (" ".join(words), *attached)))


def _text_of(path: Path) -> str:
    text = read_text(path, MAX_PROMPT, Stderr().warn)
    if "\0" in text:
        raise UsageError(
            f"{path} is not a text file, a PNG or a JPEG; name it in the prompt, without the @"
        )
    return text.rstrip("\n")


def _piped() -> str:
    if sys.stdin is None or stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode):
        return ""
    if not select.select([sys.stdin], [], [], _STDIN_WAIT_SECONDS)[0]:
        Stderr().warn("waiting for piped input; if there is none, add </dev/null")
    data = sys.stdin.buffer.read(MAX_CONTEXT_BYTES + 1)
    return decode_text(data, "the piped input", MAX_CONTEXT_BYTES, Stderr().warn)
