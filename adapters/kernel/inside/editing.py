"""`edit`: one exact replacement in a file, which leaves every other byte as it was."""

import codecs
import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_LINE_END = re.compile(r"\r\n|\n|\r")
_CODING_LINE = re.compile(rb"\A(?:.*\n)?[ \t]*#.*?coding[:=][ \t]*([-\w.]+)")
MAX_FILE_BYTES = 100_000_000


class EditError(ValueError):
    """Nothing was changed."""

    def _render_traceback_(self) -> list[str]:
        return [f"EditError: {self} Nothing was changed."]


async def edit(path: str | os.PathLike[str], old_str: str, new_str: str) -> str:
    """Replace the one place where `old_str` stands in a file by `new_str`.

    It fails if `old_str` is there more than once or not at all. Write line ends as \\n: the file
    keeps its own, and its encoding and mode.
    """
    return _edit(path, old_str, new_str)


def _edit(path: str | os.PathLike[str], old_str: str, new_str: str) -> str:
    file = Path(path).expanduser().resolve()
    if not file.is_file() or file.stat().st_size > MAX_FILE_BYTES:
        raise EditError(f"{path} is no file of up to {MAX_FILE_BYTES:,} bytes.")
    data = file.read_bytes()
    encoding = _encoding_of(data)
    errors = "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
    text = data.decode(encoding, errors)
    start, end = _only_place(text, old_str, path)
    ending = _LINE_END.search(text, start) or _LINE_END.search(text)
    new = (ending[0] if ending else "\n").join(_LINE_END.split(new_str))
    try:
        edited = (text[:start] + new + text[end:]).encode(encoding, errors)
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise EditError(f"{path} is in {encoding}, which has no {character!r}.") from None
    _replace(file, edited)
    return f"Edited {path} at line {_line_at(text, start)}."


def _encoding_of(data: bytes) -> str:
    if marked := next((name for mark, name in _MARKS if data.startswith(mark)), None):
        return marked
    even, odd = data[0::2].count(0), data[1::2].count(0)
    if len(data) % 2 == 0 and max(even, odd) > max(len(data) // 4, 10 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    declared = _CODING_LINE.match(data[:500])
    for encoding in (declared[1].decode() if declared else "utf-8", "utf-8"):
        with suppress(LookupError, UnicodeError):
            if data.decode(encoding).encode(encoding) == data:
                return encoding
    return "cp1252"


def _only_place(text: str, old: str, path: object) -> tuple[int, int]:
    if not old:
        raise EditError("old_str is empty.")
    pattern = r"(?:\r\n|(?<!\r)\n|\r(?!\n))".join(map(re.escape, _LINE_END.split(old)))
    # Looking ahead finds places that overlap, too.
    found = [match.span(1) for match in re.finditer(f"(?=({pattern}))", text)]
    if len(found) > 1:
        lines = ", ".join(str(_line_at(text, start)) for start, _ in found[:10])
        raise EditError(f"old_str is in {path} {len(found)} times (lines {lines}); add context.")
    if not found:
        near = re.search(r"\s*".join(map(re.escape, old.split())), text)
        hint = f" Line {_line_at(text, near.start())} differs only in whitespace." if near else ""
        raise EditError(f"old_str is not in {path}.{hint}")
    return found[0]


def _line_at(text: str, offset: int) -> int:
    return len(_LINE_END.findall(text, 0, offset)) + 1


def _replace(file: Path, data: bytes) -> None:
    """By renaming, so that a crash or a full disk leaves the old file whole."""
    status = file.stat()
    # Opening it proves that it may be written, and says why not.
    with file.open("r+b") as original:
        if status.st_nlink > 1 or not os.access(file.parent, os.W_OK):
            original.write(data)
            original.truncate()
            return
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name[:100]}.")
    try:
        with open(descriptor, "wb") as stream:
            stream.write(data)
        with suppress(OSError):
            os.chown(draft, status.st_uid, status.st_gid)
        shutil.copymode(file, draft)
        os.replace(draft, file)
    finally:
        Path(draft).unlink(missing_ok=True)
