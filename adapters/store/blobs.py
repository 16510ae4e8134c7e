"""Large values, compressed, each in a file named by the SHA-256 of its content."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import zstandard

from ...core.records import damaged_log
from ...core.values import sha256
from .files import make_folder, storage_error, sync, write_atomically

_BLOB_ID = re.compile(r"[0-9a-f]{64}")


class _BlobFaultError(Exception):
    pass


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, data: bytes) -> str:
        blob = sha256(data)
        path = self._path(blob)
        try:
            if self.fault(blob):
                write_atomically(path, zstandard.compress(data), durable=True)
            else:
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
