"""Takes a session from its worker: for a run in the foreground, or because it can't go on."""

import asyncio
import time

from ...core.errors import SessionBusyError
from ...core.events import RunFinished, RunStarted, WorkerReleased
from ...core.live.duty import Desk, Duty
from ...core.log.streams import duty_stream
from ...core.loop.workbench import Workbench
from ...core.session.state import Recover
from ...projections.sessions import SessionRow
from ..api.home import Home
from .roster import top_of

# For a worker to save its snapshots and end.
LETTING_GO_SECONDS = 60
PAUSE_SECONDS = 0.03


async def take_over(home: Home, row: SessionRow) -> None:
    """An idle worker lets go. A busy one is left alone, and the session's lock then refuses."""
    top = top_of(home, row)
    if not any(home.log.read(duty_stream(home.log.store_id, top.id))):
        return
    desk = Desk(home.writer(), top.id)

    def release(duty: Duty) -> bool:
        if idle := (duty.kept or duty.live or duty.paused) and not is_busy(home, top):
            desk.note(WorkerReleased("taken"), actor="user")
        return idle

    if not desk.transact(release):
        return
    deadline = time.monotonic() + LETTING_GO_SECONDS
    while home.locks.holder(top.root) and time.monotonic() < deadline:
        if is_busy(home, top):
            return
        await asyncio.sleep(PAUSE_SECONDS)


def is_busy(home: Home, top: SessionRow) -> bool:
    rows = home.index.current().values()
    running = (r for r in rows if r.root == top.root and r.status == "running")
    return any(not home.is_imported(r) for r in running) and bool(home.locks.holder(top.root))


def give_up(home: Home, desk: Desk, error: str) -> None:
    """Mark the session failed. It then waits for a person."""
    released = WorkerReleased("failed", error)
    desk.transact(lambda duty: desk.note(released) if duty.kept or duty.ticking else None)
    end_run(home, desk, RunFinished("failed", error))


def end_run(home: Home, desk: Desk, finished: RunFinished) -> None:
    """Record how the session stands, unless a process drives it."""
    try:
        with home.locks.hold(home.session(desk.top).root):
            bench = Workbench(desk.writer, desk.top)
            bench.do(Recover())
            bench.session.stage([RunStarted(converse=True), finished], actor="host")
            bench.commit()
    except SessionBusyError:
        pass
