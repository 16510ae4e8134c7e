"""Reads text as people really save it, so that the encoding and line ends change nothing."""

import codecs
import logging
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from ...core.errors import UsageError
from ..deferred_imports import deferred
from .paths import path_of

# The rest of bs4 parses HTML, and the detector is not asked about UTF-8.
with deferred("bs4", "chardet"):
    from bs4.dammit import UnicodeDammit

Warn = Callable[[str], None]

# With one or two accents to go by, these beat Windows-1252, which people really save in.
_UNLIKELY = (
    *(f"cp{page}" for page in (437, 720, 737, 775, *range(850, 866), 869, 1006)),
    *("macroman", "maclatin2", "maciceland", "macturkish", "hp-roman8"),
    *("iso8859-3", "iso8859-4", "iso8859-10", "iso8859-14"),
)
# Windows writes a BOM even into an empty file.
_EMPTY = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_LE)
# Python would print its log to stderr, and that names no file.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def read_text(path: Path, limit: int, warn: Warn) -> str:
    try:
        with path_of(path).open("rb") as file:
            return decode_text(_at_most(file, limit + 1), str(path), limit, warn)
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}") from None


def _at_most(file: BinaryIO, size: int) -> bytes:
    """In pieces, since one read would set aside all of `size` first."""
    data = bytearray()
    while piece := file.read(min(1 << 20, size - len(data))):
        data += piece
    return bytes(data)


def decode_text(data: bytes, name: str, limit: int, warn: Warn) -> str:
    if len(data) > limit:
        raise UsageError(f"{name} is over the limit of {limit:,} bytes; shorten it")
    if data in _EMPTY:
        return ""
    read = UnicodeDammit(data, user_encodings=["utf-8"], exclude_encodings=_UNLIKELY)
    text, encoding = read.unicode_markup or "", read.original_encoding or ""
    guessed = not encoding.startswith("utf-")
    # Text may hold a few, as `find -print0` writes it.
    if text.count("\0") > (0 if guessed else len(text) // 20):
        raise UsageError(f"{name} is not text, or is UTF-16 with no BOM; save it as UTF-8")
    if read.contains_replacement_characters:
        warn(f"{name} has bytes that fit no encoding; they were read as U+FFFD")
    elif guessed:
        warn(f"{name} is not UTF-8, so it was read as {encoding}; if that is wrong, convert it")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
