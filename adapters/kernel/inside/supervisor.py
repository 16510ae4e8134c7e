"""A tiny parent for the kernel, which ends it and all its descendants when the host is gone.

The kernel can't be trusted with that itself: a cell in a C loop never lets another thread run.
Standard input is a socket to the host, which the OS closes however the host ends.
"""

import os
import select
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

_LIFELINE = 0
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SWEEPS = 20
# A cell may send these to its whole process group, which the supervisor is in.
_SURVIVED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def fork_supervised(folder: Path) -> None:
    """Returns in the child only."""
    host = os.getppid()
    # So that a process which detaches from its parent is still found among our descendants.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    kernel = os.fork()
    if kernel:
        _supervise(kernel, host, folder)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, _LIFELINE)
    os.close(nothing)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        with suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _supervise(kernel: int, host: int, folder: Path) -> NoReturn:
    try:
        for number in _SURVIVED:
            signal.signal(number, signal.SIG_IGN)
        status = _wait(kernel, host)
        if status is None:
            os.kill(kernel, signal.SIGKILL)
        _end_descendants()
        shutil.rmtree(folder, ignore_errors=True)
        os.write(_LIFELINE, _ending(status).encode())
    finally:
        os._exit(0)


def _wait(kernel: int, host: int) -> int | None:
    """The kernel's wait status, or None if the host went first."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    # A fork of the host could keep the lifeline open, so its id is watched as well.
    while os.getppid() == host:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == kernel:
            return status
        if pid == 0:
            ready, _, _ = select.select([_LIFELINE, woken], [], [], 1)
            if _LIFELINE in ready:
                break
            if ready:
                os.read(woken, 4096)
    return None


def _end_descendants() -> None:
    import psutil

    own = psutil.Process()
    for _ in range(_SWEEPS):
        if sys.platform == "linux" and not _reap():
            return
        # Without a subreaper, as on macOS, orphans are known by the session that we lead.
        doomed = {child.pid for child in own.children(recursive=True)}
        doomed |= {pid for pid in psutil.pids() if _session_of(pid) == own.pid} - {own.pid}
        if not doomed:
            return
        for pid in doomed:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        select.select([], [], [], 0.005)
        _reap()


def _reap() -> bool:
    """Collect the children that have ended, and say whether any is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid) if pid else None
    except OSError:
        return None


def _ending(status: int | None) -> str:
    if status is None:
        return "was stopped"
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"
