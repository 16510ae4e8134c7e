"""A file in the home's cache. One that is missing, damaged or of another revision reads as None."""

from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from ...core.values import sha256
from .files import write_atomically

T = TypeVar("T")


class CacheFile(Generic[T]):
    def __init__(self, home: Path, name: str, shape: type[T], revision: str) -> None:
        """`revision` changes with the shape, and with how the value is derived."""
        self.path = home / "cache" / name
        self._shape, self._revision = shape, revision.encode()

    def load(self) -> T | None:
        with suppress(OSError, ValueError):
            stored = self.path.read_bytes()
            if stored[:64] == self._checksum(stored[64:]):
                return msgspec.msgpack.decode(stored[64:], type=self._shape)
        return None

    def save(self, value: T) -> None:
        with suppress(OSError, OverflowError):
            data = msgspec.msgpack.encode(value)
            write_atomically(self.path, self._checksum(data) + data, durable=False)

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def _checksum(self, data: bytes) -> bytes:
        return sha256(self._revision + data).encode()
