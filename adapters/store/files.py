"""Writes to the home that leave either the whole file or none of it."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...core.errors import StorageError


def storage_error(action: str, path: Path, error: OSError) -> StorageError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return disk_full(path)
    return StorageError(f"can't {action} {path}: {error.strerror or error}")


@contextmanager
def translated(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise storage_error(action, path, error) from None


def disk_full(path: Path) -> StorageError:
    return StorageError(
        f"no room to write {path}: the disk is full. What was recorded is safe; free some "
        "space and run the command again (`refold -p -c` resumes a run)"
    )


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _flush(descriptor)
    finally:
        os.close(descriptor)


def _flush(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)


def make_private(home: Path) -> None:
    """A shared folder such as /tmp is left as it is."""
    make_folder(home)
    mode = home.stat().st_mode
    if mode & 0o077 and not mode & stat.S_ISVTX:
        with suppress(PermissionError):
            home.chmod(0o700)


def draft_beside(path: Path) -> Path:
    """A new, empty, owner-only file in `path`'s folder."""
    draft, descriptor = _open_draft(path)
    os.close(descriptor)
    return draft


def _open_draft(path: Path) -> tuple[Path, int]:
    make_folder(path.parent)
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    return draft, os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)


def write_atomically(path: Path, data: bytes, *, durable: bool) -> None:
    draft, descriptor = _open_draft(path)
    try:
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            if durable:
                _flush(descriptor)
        finally:
            os.close(descriptor)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        sync(path.parent)
