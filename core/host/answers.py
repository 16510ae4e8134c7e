"""What a method of the host takes from a cell, and gives back."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import msgspec

from ..harness.state import LiveEntry
from ..values import Value

A = TypeVar("A")


class Answer(Value, frozen=True):
    value: Any = None
    # The entries that it read.
    used: tuple[LiveEntry, ...] = ()


Method = Callable[[dict[str, Any]], Answer | Awaitable[Answer]]


def methods_of(
    arguments: type[A], handlers: Mapping[str, Callable[[A], Answer | Awaitable[Answer]]]
) -> dict[str, Method]:
    def typed(handler: Callable[[A], Answer | Awaitable[Answer]]) -> Method:
        return lambda given: handler(msgspec.convert(given, arguments))

    return {name: typed(handler) for name, handler in handlers.items()}
