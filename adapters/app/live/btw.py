"""Gets the answer to a side question, for a caller that follows no events."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from msgspec.structs import replace

from ....core.errors import RefoldError
from ....core.events.base import tags_of
from ....core.events.model import BtwFinished
from ....core.events.tree import MessageTaken
from ....core.log.streams import event_id
from ....core.runtime.tree import LOOK_SECONDS
from ....core.session.commands import Btw
from ....core.session.rules.slash import is_btw
from ....projections.sessions import SessionRow
from ....projections.views import RunResult, Sent
from ...awake_clock import AWAKE
from ..home import Home
from .index import live_stream_of

MAX_WAIT_SECONDS = 600


def answer_here(shared: Home, row: SessionRow, asked: Btw) -> str:
    """With no worker, which would also resume the session's schedules and queued messages."""
    from .. import run
    from ..experiments import held_out_trial

    async def ask() -> RunResult:
        with closing(Home(shared.path, shared.warn)) as home:
            return await run.run(home, asked, row, {}, new_trial=held_out_trial)

    # In a thread, since the caller's may have an event loop.
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(asyncio.run, ask()).result()
    return _reply(shared, result.answer, result.error)


def with_answer(home: Home, sent: Sent) -> Sent:
    """Waits, if what was sent is a side question."""
    message = home.log.record(sent.id) if sent.id else None
    if not (message and is_btw(message)):
        return sent
    row, deadline = home.session(sent.session), AWAKE.now() + MAX_WAIT_SECONDS
    live_stream, after, prompt = live_stream_of(home, row), message.position, None
    while AWAKE.now() < deadline:
        will_come = live_stream.current().kept or home.locks.holder(row.root)
        for record in home.log.scan(after=after, types=tags_of(MessageTaken, BtwFinished)):
            after, fact = record.position, record.fact
            if isinstance(fact, MessageTaken) and fact.message == sent.id:
                if fact.refusal:
                    raise RefoldError(fact.refusal)
                # The two are decided together.
                prompt = event_id(record.stream, record.version + 1)
            elif isinstance(fact, BtwFinished) and fact.prompt == prompt:
                return replace(sent, reply=_reply(home, fact.answer, fact.error))
        if not will_come:
            break
        time.sleep(LOOK_SECONDS)
    raise RefoldError(f"the question has no answer yet; see `refold attach {row.id[:8]}`")


def _reply(home: Home, answer: str, error: str | None) -> str:
    if not answer:
        raise RefoldError(f"the question got no answer: {error}")
    if error:
        home.warn(error)
    return answer
