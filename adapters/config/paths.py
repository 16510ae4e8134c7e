"""Paths as people give them."""

import os
from pathlib import Path

from ...core.errors import UsageError
from ...core.text import one_line

MAX_PATH_BYTES = 4_000
MAX_NAME_BYTES = 255


def path_of(given: str | os.PathLike[str]) -> Path:
    """With `~` expanded. Refuses what no file can be called."""
    text = os.fspath(given)
    try:
        encoded = os.fsencode(text)
    except UnicodeEncodeError:
        encoded = b"\0"
    if b"\0" in encoded:
        raise UsageError(f"{one_line(text, 80)!r} has a character that no path can have")
    if len(encoded) > MAX_PATH_BYTES or max(map(len, encoded.split(b"/"))) > MAX_NAME_BYTES:
        raise UsageError(
            f"the path {one_line(text, 80)!r} is over {MAX_PATH_BYTES:,} bytes, "
            f"or has a name of over {MAX_NAME_BYTES}"
        )
    return Path(os.path.expanduser(text))
