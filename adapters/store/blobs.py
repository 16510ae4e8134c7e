"""Large values, compressed, each named by the SHA-256 of its content."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal, NamedTuple

import zstandard

from ...core.log.records import damaged_log
from ...core.values import sha256

BLOB_ID = re.compile(r"[0-9a-f]{64}")
LockName = Literal["blobs", "thinning"]


class StoredBlob(NamedTuple):
    # As it is stored, compressed.
    size: int
    # When it was last put, in seconds since the epoch.
    written: float


class Blobs(ABC):
    """Any thread may use it."""

    @abstractmethod
    def _lock(
        self, name: LockName, *, shared: bool, on_wait: Callable[[], None] | None = None
    ) -> AbstractContextManager[None]:
        """It calls `on_wait` again and again while it waits, which gives up by raising."""

    @abstractmethod
    def sizes(self, blobs: Iterable[str]) -> dict[str, int]:
        """Of those that are stored, compressed."""

    @abstractmethod
    def inventory(self) -> dict[str, StoredBlob]: ...

    @abstractmethod
    def drop(self, blobs: Iterable[str]) -> None:
        """Only under `in_use(alone=True)`."""

    @abstractmethod
    def _read(self, blob: str) -> bytes | None:
        """The blob as it is stored, or None if it isn't."""

    @abstractmethod
    def _write(self, blob: str, packed: bytes) -> None:
        """Store it durably, over any damaged copy."""

    @abstractmethod
    def _renew(self, blob: str) -> None:
        """Make a stored blob count as written now, and durable."""

    def in_use(self, *, alone: bool = False) -> AbstractContextManager[None]:
        """Held from a chunk's `put` until its event is durable, and alone to drop chunks."""
        return self._lock("blobs", shared=not alone)

    @contextmanager
    def alone_for_thinning(self, on_wait: Callable[[], None]) -> Iterator[None]:
        """As `in_use(alone=True)`, but ahead of those who `let_thinning_pass`."""
        with (
            self._lock("thinning", shared=False, on_wait=on_wait),
            self._lock("blobs", shared=False, on_wait=on_wait),
        ):
            yield

    def let_thinning_pass(self) -> None:
        with self._lock("thinning", shared=True):
            pass

    def put(self, data: bytes) -> str:
        blob = sha256(data)
        with self.in_use():
            self.put_hashed(blob, data)
        return blob

    def put_hashed(self, blob: str, data: bytes) -> None:
        """For a caller that holds `in_use()`, and has itself computed `blob` from `data`."""
        if self.fault(blob):
            self._write(blob, zstandard.compress(data))
        else:
            # Its age is what spares it until its event is written.
            self._renew(blob)

    def get(self, blob: str) -> bytes:
        if isinstance(found := self._content_or_fault(blob), str):
            raise damaged_log(f"blob {blob} {found}")
        return found

    def get_packed(self, blob: str) -> bytes:
        """As it is stored, once it has been checked."""
        self.get(blob)
        return self._read(blob) or b""

    def fault(self, blob: str) -> str | None:
        return found if isinstance(found := self._content_or_fault(blob), str) else None

    def _content_or_fault(self, blob: str) -> bytes | str:
        if not BLOB_ID.fullmatch(blob):
            return "is not a blob's id"
        try:
            if (packed := self._read(blob)) is None:
                return "is missing"
            # As a stream, since a damaged frame could claim any size.
            with zstandard.open(io.BytesIO(packed), "rb") as file:
                data: bytes = file.read()
        except (OSError, zstandard.ZstdError) as error:
            return f"can't be read ({error})"
        return data if sha256(data) == blob else "was altered"
