"""Reads text as people really save it, so that the encoding and line ends change nothing."""

import codecs
import re
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from ...core.errors import UsageError
from .paths import path_of

Warn = Callable[[str], None]

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_ASCII = bytes(range(128))
_SAMPLE_BYTES = 1 << 20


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
    encoding = next((codec for mark, codec in _MARKS if data.startswith(mark)), None)
    encoding = encoding or _unmarked_utf16(data)
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding not in (None, "utf-8-sig") or b"\0" in data:
            raise UsageError(
                f"{name} is not {encoding or 'utf-8'} text at byte {error.start}; save it as UTF-8"
            ) from None
        text = _not_utf8(data.removeprefix(codecs.BOM_UTF8), error.start, name, warn)
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _not_utf8(data: bytes, first: int, name: str, warn: Warn) -> str:
    """Windows-1252 reads any bytes, so it is assumed only of those that look like it."""
    readable = data.decode(errors="ignore")
    stray = len(data) - len(readable.encode())
    beyond_ascii = len(readable) - len(readable.encode("ascii", "ignore"))
    if beyond_ascii < stray:
        if _looks_western(data[first : first + _SAMPLE_BYTES]):
            warn(f"{name} is not UTF-8, so it was read as Windows-1252")
            return data.decode("cp1252", "replace")
        if stray > len(data) // 10:
            raise UsageError(
                f"{name} is neither UTF-8 nor Windows-1252; convert it, as with "
                "`iconv -f ITS_ENCODING -t UTF-8`"
            )
    line = data.count(b"\n", 0, first) + 1
    warn(f"{name} has bytes that are not UTF-8, first in line {line:,}; they are spelled as \\xNN")
    return data.decode(errors="backslashreplace")


def _looks_western(data: bytes) -> bool:
    """Its accents stand among ASCII letters. Other scripts have whole words without any."""
    words = (run for run in re.findall(rb"[\x80-\xff]{4,}", data) if len(set(run)) > 2)
    return 3 * sum(map(len, words)) <= len(data.translate(None, _ASCII))


def _unmarked_utf16(data: bytes) -> str | None:
    """Mostly Latin text in UTF-16 has a zero in every second byte, and nowhere else."""
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if len(data) % 2 or max(even, odd) <= max(len(data) // 4, 10 * min(even, odd)):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"
