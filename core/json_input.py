"""What JSON from outside must be like, before anything walks or stores it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .text import encodable
from .values import deeper_than, map_strings

MAX_DEPTH = 64


class TooDeepError(ValueError):
    def __init__(self, levels: int) -> None:
        super().__init__(f"it nests more than {levels} levels deep")


@contextmanager
def parsing(levels: int = MAX_DEPTH) -> Iterator[None]:
    """Input that a parser has no stack for is refused as all too deep input is."""
    try:
        yield
    except RecursionError:
        raise TooDeepError(levels) from None


def admitted(data: Any, levels: int = MAX_DEPTH) -> Any:
    """Parsed `data`, with no lone surrogate."""
    if deeper_than(data, levels):
        raise TooDeepError(levels)
    return map_strings(data, encodable)


def finite(written: str) -> float:
    """A parser's hook. The log would store any other number as null, and replay would disagree."""
    if not math.isfinite(number := float(written)):
        raise ValueError(f"{written[:20]} is not a finite number")
    return number
