"""Keeps provider keys out of everything that is recorded or shown."""

import re
from collections.abc import Iterable
from typing import TypeVar

import msgspec

from .text import encodable
from .values import map_strings

REDACTED = "[redacted]"
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+")

S = TypeVar("S", bound=msgspec.Struct)


def _could_be_a_key(value: str) -> bool:
    # Local servers take placeholders such as "ollama". Redacting those would garble prose.
    if _VARIABLE_NAME.fullmatch(value) and value.endswith(("_KEY", "_TOKEN")):
        return False
    return len(value) >= 14 or (len(value) >= 8 and any(c.isdigit() for c in value))


class Secrets:
    """The keys that this process knows. It grows when a key is fetched by a command."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._values: list[str] = []
        self._as_json: list[bytes] = []
        for value in values:
            self.add(value)

    def add(self, value: str) -> None:
        value = encodable(value.strip())
        if _could_be_a_key(value) and value not in self._values:
            # Longest first, so that a key which contains another is removed whole.
            self._values = sorted([*self._values, value], key=len, reverse=True)
            self._as_json.append(msgspec.json.encode(value)[1:-1])

    def update(self, other: "Secrets") -> None:
        for value in other._values:
            self.add(value)

    def found_in(self, text: str) -> bool:
        return any(value in text for value in self._values)

    def redact(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, REDACTED)
        return text

    def recordable(self, value: S) -> S:
        """`value` with no key and no lone surrogate in any of its strings."""
        try:
            encoded = msgspec.json.encode(value)
        except UnicodeEncodeError:
            pass
        else:
            if not any(secret in encoded for secret in self._as_json):
                return value
        data = map_strings(msgspec.to_builtins(value), lambda text: self.redact(encodable(text)))
        return msgspec.convert(data, type(value))
