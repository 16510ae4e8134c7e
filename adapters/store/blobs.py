"""Large values, compressed, each in a file named by the SHA-256 of its content."""

import fcntl
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import zstandard

from ...core.records import damaged_log
from ...core.values import sha256
from .files import make_folder, storage_error, sync, write_atomically

_BLOB_ID = re.compile(r"[0-9a-f]{64}")


class _BlobFaultError(Exception):
    pass


class StoredBlob(NamedTuple):
    # As it is stored, compressed.
    size: int
    # When it was last put, in seconds since the epoch.
    written: float


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, data: bytes) -> str:
        blob = sha256(data)
        path = self._path(blob)
        try:
            with self.in_use():
                if self.fault(blob):
                    write_atomically(path, zstandard.compress(data), durable=True)
                else:
                    # Its age is what spares it until its event is written.
                    os.utime(path)
                    # Whoever wrote it may have died between the rename and the sync.
                    sync(path.parent)
        except OSError as error:
            raise storage_error("write", path, error) from None
        return blob

    def get(self, blob: str) -> bytes:
        try:
            return self._load(blob)
        except _BlobFaultError as fault:
            raise damaged_log(f"blob {blob} {fault}") from None

    def fault(self, blob: str) -> str | None:
        try:
            self._load(blob)
        except _BlobFaultError as fault:
            return str(fault)
        return None

    @contextmanager
    def in_use(self, *, alone: bool = False) -> Iterator[None]:
        """Held from a chunk's `put` until its event is durable, and alone to drop chunks."""
        make_folder(self._folder)
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            yield
        finally:
            os.close(descriptor)

    def inventory(self) -> dict[str, StoredBlob]:
        found = {}
        for path in self._folder.glob("??/*"):
            if _BLOB_ID.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    found[path.name] = StoredBlob(status.st_size, status.st_mtime)
        return found

    def drop(self, blobs: Iterable[str]) -> None:
        """Only under `in_use(alone=True)`, where any draft is that of a `put` that was killed."""
        for path in (*map(self._path, blobs), *self._folder.glob("??/.*.tmp")):
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                raise storage_error("remove", path, error) from None

    def _load(self, blob: str) -> bytes:
        if not _BLOB_ID.fullmatch(blob):
            raise _BlobFaultError("is not a blob's id")
        try:
            # As a stream, since a damaged frame could claim any size.
            with zstandard.open(self._path(blob), "rb") as file:
                data: bytes = file.read()
        except FileNotFoundError:
            raise _BlobFaultError("is missing") from None
        except (OSError, zstandard.ZstdError) as error:
            raise _BlobFaultError(f"can't be read ({error})") from None
        if sha256(data) != blob:
            raise _BlobFaultError("was altered")
        return data

    def _path(self, blob: str) -> Path:
        return self._folder / blob[:2] / blob
