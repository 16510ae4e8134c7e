"""Takes a session from its worker: for a run in the foreground, or because it can't continue."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from ....core.errors import SessionBusyError
from ....core.live.rules import ReleaseWorker
from ....core.live.state import LiveState
from ....core.log.streams import duty_stream
from ....core.runtime.journals import Journals
from ....core.runtime.live_stream import LiveStream
from ....core.session.rules.runs import Ending, EndUnstartedRun, Recover
from ....projections.sessions import SessionRow
from ...awake_clock import AWAKE
from ..home import Home
from .index import top_of

# For a worker to save its snapshots and end.
RELEASE_SECONDS = 60
PAUSE_SECONDS = 0.03


async def take_over(home: Home, row: SessionRow) -> None:
    """An idle worker releases it. A busy one is left alone, and the session's lock then refuses."""
    top = top_of(home, row)
    if not any(home.log.read(duty_stream(home.log.store_id, top.id))):
        return
    live_stream = LiveStream(home.control_writer(), top.id)

    def release(live: LiveState) -> bool:
        return not is_busy(home, top) and bool(live_stream.stage(ReleaseWorker("taken"), "user"))

    if not live_stream.transact(release):
        return
    deadline = AWAKE.now() + RELEASE_SECONDS
    while home.locks.holder(top.root) and AWAKE.now() < deadline:
        if is_busy(home, top):
            return
        await asyncio.sleep(PAUSE_SECONDS)


def eventually(condition: Callable[[], object]) -> bool:
    deadline = AWAKE.now() + RELEASE_SECONDS
    while not (met := condition()) and AWAKE.now() < deadline:
        time.sleep(PAUSE_SECONDS)
    return bool(met)


def is_paused(home: Home, row: SessionRow) -> bool:
    return LiveStream(home.control_writer(), top_of(home, row).id).current().paused


def is_busy(home: Home, top: SessionRow) -> bool:
    rows = home.index.current().values()
    running = (r for r in rows if r.root == top.root and r.run.open and not r.loss)
    return any(not home.is_imported(r) for r in running) and bool(home.locks.holder(top.root))


def give_up(home: Home, live_stream: LiveStream, error: str) -> None:
    """Mark the session failed. It then waits for a person."""
    home.diagnostics.error("session.failed", session=live_stream.top, error=error)
    live_stream.do(ReleaseWorker("failed", error))
    end_run(home, live_stream, Ending("failed", error))


def end_run(home: Home, live_stream: LiveStream, ending: Ending) -> None:
    """Record how the session stands, unless a process drives it."""
    with suppress(SessionBusyError), home.locks.hold(home.session(live_stream.top).root):
        journals = Journals(live_stream.writer, live_stream.top)
        journals.do(Recover())
        journals.do(EndUnstartedRun(ending), actor="host")
        journals.commit()
