"""The base of all immutable values, and how they are digested."""

import hashlib
from collections.abc import Callable
from typing import Any

import msgspec

_CANONICAL = msgspec.json.Encoder(order="sorted")


class Value(msgspec.Struct, frozen=True):
    """An immutable value."""


class SparseValue(msgspec.Struct, frozen=True, omit_defaults=True):
    """A value that gets digested. Defaults are left out, so a new field changes no old digest."""


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def canonical(value: object) -> bytes:
    """Compact JSON with sorted keys."""
    return _CANONICAL.encode(value)


def digest_of(value: object) -> str:
    return sha256(_CANONICAL.encode(value))


def map_strings(data: Any, change: Callable[[str], str]) -> Any:
    """JSON-like `data` with `change` applied to every string in it, keys included."""
    if isinstance(data, str):
        return change(data)
    if isinstance(data, dict):
        return {map_strings(key, change): map_strings(item, change) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [map_strings(item, change) for item in data]
    return data


def deeper_than(data: object, levels: int) -> bool:
    if not isinstance(data, dict | list | tuple):
        return False
    items = data.values() if isinstance(data, dict) else data
    return levels == 0 or any(deeper_than(item, levels - 1) for item in items)
