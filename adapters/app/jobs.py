"""Lists and stops the processes that a session's cells left running.

Invariant: only a descendant of a kernel that the log names, and that is still that kernel, is
ever signalled.
"""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import psutil

from ...core.errors import RefoldError, UsageError
from ...core.events.base import tags_of
from ...core.events.kernel import CellFinished, CellStarted, KernelStarted, KernelStopped
from ...core.log.records import Record
from ...core.text import encodable
from ...projections.sessions import SessionRow
from ...projections.views import BackgroundJob
from ..awake_clock import AWAKE
from ..kernel.ancestry import enclosing_session
from ..kernel.inside.jobs import age_of, jobs_of
from ..kernel.inside.processes import is_running
from .home import Home

# For a job to end by itself, once it is told to.
_PATIENCE_SECONDS = 2
# The system counts a process's age in hundredths of a second.
_TICK_SECONDS = 0.01
_CLOCK_DRIFT_SECONDS = 2


def listed(home: Home, session: str) -> list[BackgroundJob]:
    return [job for job, _ in _found(home, session)]


def stop(home: Home, session: str, id: int | None) -> list[BackgroundJob]:
    chosen = {job: process for job, process in _found(home, session) if id in (None, job.id)}
    if id is not None and not chosen:
        raise UsageError(f"this session has no job {id}; it may have ended")
    left = [*chosen.values()]
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in [*left]:
            with suppress(psutil.Error):
                left += [one for one in process.children(recursive=True) if one not in left]
        # Parents first, so that none starts another. psutil refuses an id that was used again.
        for process in left:
            with suppress(psutil.Error):
                end(process)
        deadline = AWAKE.now() + _PATIENCE_SECONDS
        while left := [one for one in left if one.is_running() and is_running(one.pid)]:
            if AWAKE.now() > deadline:
                break
            time.sleep(0.02)
    if left:
        raise RefoldError(f"process {left[0].pid} could not be stopped")
    return [*chosen]


def _found(home: Home, session: str) -> Iterator[tuple[BackgroundJob, psutil.Process]]:
    members = {(top := home.session(session)).id: top}
    for row in home.index.current().values():
        if row.parent in members:
            members[row.id] = row
    secrets = home.writer(top.setup.workspace).secrets
    for row in members.values():
        if (kernel := _kernel_of(home, row)) is None:
            continue
        cell = _last(home, row, tags_of(CellStarted, CellFinished))
        running = cell if cell and isinstance(cell.fact, CellStarted) else None
        with suppress(psutil.Error):
            for pid, seconds, command in jobs_of(kernel):
                with suppress(psutil.Error):
                    # What the running cell has started is that cell's, and an interrupt ends it.
                    if not running or age_of(pid) > _age(home, running) + _TICK_SECONDS:
                        shown = secrets.redact(encodable(command))
                        yield BackgroundJob(pid, row.id, seconds, shown), psutil.Process(pid)


def _kernel_of(home: Home, row: SessionRow) -> int | None:
    """After a crash or on another machine, the recorded id may be any process's."""
    started = _last(home, row, tags_of(KernelStarted, KernelStopped))
    if started and isinstance(started.fact, KernelStarted):
        with suppress(psutil.Error, ValueError):
            pid = started.fact.pid
            owner = home.index.current().get(enclosing_session(home.log.store_id, pid) or "")
            is_old_enough = age_of(pid) + _CLOCK_DRIFT_SECONDS >= _age(home, started)
            return pid if owner and owner.root == row.root and is_old_enough else None
    return None


def _last(home: Home, row: SessionRow, types: tuple[str, ...]) -> Record | None:
    return next(iter(deque(home.log.read(row.stream, types=types), maxlen=1)), None)


def _age(home: Home, record: Record) -> float:
    return home.world.seconds_between(record.header.time, home.world.now())
