"""One driver for each session. The OS drops the lock with its process, so none goes stale."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...core.errors import SessionBusyError
from .files import make_folder, storage_error

# `holder` takes the lock for an instant, which must not look like a live run.
_ATTEMPTS = 10
_PAUSE_SECONDS = 0.03


class SessionLocks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextmanager
    def hold(self, session: str) -> Iterator[None]:
        path = self._folder / session
        with ExitStack() as stack:
            try:
                make_folder(self._folder)
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
                stack.callback(os.close, descriptor)
                self._acquire(descriptor, session)
                os.pwrite(descriptor, f"{os.getpid():<12}".encode(), 0)
            except OSError as error:
                raise storage_error("lock", path, error) from None
            yield

    @contextmanager
    def naming(self) -> Iterator[None]:
        """Held from the check that a name is free until it is recorded."""
        with (self._folder / ".names").open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def holder(self, session: str) -> int | None:
        """The id of the process that drives the session, if one does."""
        try:
            with (self._folder / session).open("rb") as file:
                return None if _try_lock(file.fileno(), fcntl.LOCK_SH) else int(file.read(12))
        except (OSError, ValueError):
            return None

    def _acquire(self, descriptor: int, session: str) -> None:
        for _ in range(_ATTEMPTS):
            if _try_lock(descriptor, fcntl.LOCK_EX):
                return
            time.sleep(_PAUSE_SECONDS)
        pid = self.holder(session)
        raise SessionBusyError(
            f"session {session} is already running in {f'process {pid}' if pid else 'a process'}; "
            f"wait for it or stop it, or watch it with `refold log {session} --follow`"
        )


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
