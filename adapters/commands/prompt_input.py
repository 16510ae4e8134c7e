"""Puts a prompt together from the words, @files and piped input of a command line."""

import os
import select
import stat
import sys
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import UsageError
from ..api.store import MAX_PROMPT
from ..config.text_files import Warn, decode_text, read_text

_PATIENCE_SECONDS = 3


def prompt_from(arguments: Sequence[str], warn: Warn) -> str:
    words: list[str] = []
    attached: list[str] = []
    for argument in arguments:
        path = Path(os.path.expanduser(argument[1:]))
        # "@alice said ..." is a prompt, and "@notes.txt" a file.
        if argument.startswith("@") and (len(argument.split()) == 1 or os.path.lexists(path)):
            attached.append(f'<file name="{path}">\n{_text_of(path, warn)}\n</file>')
        else:
            words.append(argument)
    return "\n\n".join(filter(None, (" ".join(words), *attached, _piped(warn))))


def _text_of(path: Path, warn: Warn) -> str:
    text = read_text(path, MAX_PROMPT, warn)
    if "\0" in text:
        raise UsageError(f"{path} is not a text file; name it in the prompt, without the @")
    return text.rstrip("\n")


def _piped(warn: Warn) -> str:
    if sys.stdin is None or stat.S_ISCHR(os.fstat(sys.stdin.fileno()).st_mode):
        return ""
    if not select.select([sys.stdin], [], [], _PATIENCE_SECONDS)[0]:
        warn("waiting for piped input; if there is none, add </dev/null")
    data = sys.stdin.buffer.read(MAX_PROMPT + 1)
    return decode_text(data, "the piped input", MAX_PROMPT, warn).strip("\n")
