"""Whole-file writes, file locks, and stamps that show when a file has changed."""

import errno
import fcntl
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..core.errors import StorageError

# A file can change twice within one tick of the clock that stamps it.
_TICK_NS = 30_000_000
# Where stamps are whole seconds, as on FAT and HFS+.
LONGEST_TICK_NS = 2_000_000_000 + _TICK_NS


class Stamp(NamedTuple):
    size: int
    # In nanoseconds. No program can set it back.
    changed: int
    inode: int
    mode: int


def stamp_of(path: str | Path, *, follow_symlinks: bool = True) -> Stamp | None:
    try:
        status = os.stat(path, follow_symlinks=follow_symlinks)
    except (OSError, ValueError):
        return None
    return Stamp(status.st_size, status.st_ctime_ns, status.st_ino, status.st_mode)


def is_settled(changed: int, looked: int) -> bool:
    """Whether any change after `looked` would get a later time than `changed`. In nanoseconds."""
    return changed <= looked - (_TICK_NS if changed % 10**9 else LONGEST_TICK_NS)


def head_of(path: str | Path, limit: int) -> bytes:
    """Empty for what is no readable file, such as a pipe, on which a read could block."""
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return file.read(limit)
    return b""


@contextmanager
def as_storage_error(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise disk_full(path) from None
        raise StorageError(f"can't {action} {path}: {error.strerror or error}") from None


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


@contextmanager
def locked(
    path: Path, *, shared: bool = False, on_wait: Callable[[], None] | None = None
) -> Iterator[None]:
    """Waits for other processes and threads. Unless `path` is a folder, it is made a file.

    With `on_wait` it polls, and calls that in between.
    """
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (fcntl.LOCK_NB if on_wait else 0)
    with ExitStack() as stack:
        with as_storage_error("lock", path):
            make_folder(path.parent)
            flags = os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT
            descriptor = os.open(path, flags, 0o600)
            stack.callback(os.close, descriptor)
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, mode)
                    break
                if on_wait:
                    on_wait()
                time.sleep(0.005)
        yield


def draft_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")


@contextmanager
def replacing(path: Path, *, durable: bool) -> Iterator[BinaryIO]:
    """An owner-only file that takes the place of `path` whole, or not at all."""
    make_folder(path.parent)
    descriptor = os.open(draft := draft_name(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "wb") as file:
            yield file
            if durable:
                file.flush()
                _flush(descriptor)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        sync(path.parent)


def write_atomically(path: Path, data: bytes, *, durable: bool) -> None:
    with replacing(path, durable=durable) as file:
        file.write(data)
