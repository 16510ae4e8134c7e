"""Reads Prime Agent's JSON files, so that damage to one line costs only that line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...core.json_input import MAX_DEPTH
from ...core.text import encodable
from ...core.values import Value, deeper_than, map_strings
from .outcomes import Report, SourceProblem

MAX_FILE_BYTES = 512 << 20
# Not str.splitlines, which also splits at the U+2028 that JSON allows inside a string.
_LINE = re.compile(r"([^\r\n]*)(?:\r{0,8}\n|\r|\Z)")
_UNDECODED = re.compile(r"[\udc80-\udcff]")


class Line(Value, frozen=True):
    number: int
    # A JSON object, or the text of a damaged line.
    data: dict[str, Any] | str


def read_lines(path: Path, report: Report) -> Iterator[Line]:
    for number, found in enumerate(_LINE.finditer(_text_of(path, report) or ""), start=1):
        if text := found[1].strip(" \t\0\x1a\ufeff"):
            data = _object_in(text, path, number, report)
            yield Line(number, encodable(text) if data is None else data)


def read_object(path: Path, report: Report) -> dict[str, Any] | None:
    text = _text_of(path, report)
    return None if text is None else _object_in(text.strip("\0\x1a\ufeff"), path, None, report)


def _text_of(path: Path, report: Report) -> str | None:
    """Bytes that aren't UTF-8 are kept as surrogates, to be judged line by line."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            report(problem(path, None, f"it is over the limit of {MAX_FILE_BYTES:,} bytes"))
            return None
        data = path.read_bytes()
    except OSError as error:
        report(problem(path, None, f"it can't be read: {error.strerror}"))
        return None
    # Zeros at the very start are a hole that a crash left, and no sign of UTF-32.
    encoding = "utf-8" if data.startswith(bytes(4)) else json.detect_encoding(data)
    return data.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")


def _object_in(text: str, path: Path, line: int | None, report: Report) -> dict[str, Any] | None:
    legacy = not text.isascii() and _UNDECODED.search(text)
    if legacy:
        text = text.encode("utf-8", "surrogateescape").decode("cp1252", "replace")
    try:
        data = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        why = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        report(problem(path, line or error.lineno, f"it is not valid JSON ({why})"))
        return None
    except (ValueError, RecursionError):
        data = None
    could_be_deep = text.count("{") + text.count("[") > MAX_DEPTH
    if not isinstance(data, dict) or (could_be_deep and deeper_than(data, MAX_DEPTH)):
        report(problem(path, line, f"it is not a JSON object of at most {MAX_DEPTH} levels"))
        return None
    if legacy:
        report(problem(path, line, "it is not UTF-8, so it was read as Windows-1252"))
    # Only an escape can have made a lone surrogate.
    return dict(map_strings(data, encodable)) if "\\ud" in text or "\\uD" in text else data


def problem(path: Path, line: int | None, message: str) -> SourceProblem:
    return SourceProblem(encodable(str(path)), line, message)
