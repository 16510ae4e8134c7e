"""Reads text as people really save it, so that the encoding and line ends change nothing."""

import codecs
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from ...core.errors import UsageError

Warn = Callable[[str], None]

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def read_text(path: Path, limit: int, warn: Warn) -> str:
    try:
        with path.open("rb") as file:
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
        if encoding or b"\0" in data:
            raise UsageError(
                f"{name} is not {encoding or 'utf-8'} text at byte {error.start}; save it as UTF-8"
            ) from None
        text = data.decode("cp1252", "replace")
        warn(f"{name} is not UTF-8, so it was read as Windows-1252")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _unmarked_utf16(data: bytes) -> str | None:
    """Mostly Latin text in UTF-16 has a zero in every second byte, and nowhere else."""
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if len(data) % 2 or max(even, odd) <= max(len(data) // 4, 10 * min(even, odd)):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"
