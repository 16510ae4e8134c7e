"""One session that an editor has open. Its tree, and so its kernel, lasts between prompts."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Literal

from ...core.errors import RefoldError, UsageError
from ...core.events import RefineRequested
from ...core.live.duty import Desk
from ...core.log.lineage import history
from ...core.log.records import Record
from ...core.log.streams import session_of
from ...core.loop import orders, slash, stopping, waking
from ...core.loop.slash import ChangeGoal, Heartbeat, Order, Say, Undo
from ...core.loop.tree import Tree
from ...core.messages import Purpose
from ...core.ports import OnDelta
from ...projections.editor_updates import EditorUpdates, Update, fenced
from ...projections.views import RunResult
from ..api import asking, ordering, running, trail_cache
from ..api.opening import Opening
from ..api.options import RunOptions
from ..api.store import Store
from ..config.settings import McpServer
from ..daemon import timing
from ..daemon.handover import take_over
from ..terminal.refinements import refinement_lines

Stop = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]
Send = Callable[[str, Update], None]

_LOOK_SECONDS = 0.25


class Conversation:
    def __init__(
        self, store: Store, options: RunOptions, servers: Mapping[str, McpServer], send: Send
    ) -> None:
        # As the editor knows it. An imported session goes on under another.
        self.id = ""
        self._store, self._home = store, store._home
        self._options, self._servers, self._send = options, servers, send
        self._session = ""
        self._stack = AsyncExitStack()
        self._tree: Tree | None = None
        self._updates = EditorUpdates()
        self._turn: asyncio.Task[Stop] | None = None
        self._refinements: list[str] = []
        # Between prompts: the task that looks for ticks and messages, and the run that they woke.
        self._attending: asyncio.Task[None] | None = None
        self._woken: asyncio.Task[None] | None = None

    async def open(self, resume: str | None) -> None:
        """Loading one sends its history."""
        tree = await self._open(resume)
        self.id = resume or self._session
        if resume:
            for record in history(self._home.log, tree.top.bench.session.stream):
                self._show(self._updates.event(record, replayed=True))
        if tree.top.state.start.parent is None:
            self._attending = asyncio.create_task(self._attend())

    async def prompt(self, text: str) -> Stop:
        if self._turn and not self._turn.done():
            raise UsageError("a prompt is under way in this session; cancel it, or wait for it")
        turn = self._turn = asyncio.create_task(self._answer(text))
        try:
            await asyncio.wait([turn])
        except asyncio.CancelledError:
            self.cancel()
            raise
        return "cancelled" if turn.cancelled() else turn.result()

    def cancel(self) -> None:
        # A second cancellation would cut the winding down short.
        for task in (self._turn, self._woken):
            if task and not task.cancelling():
                task.cancel()

    async def close(self) -> None:
        self.cancel()
        if self._attending:
            self._attending.cancel()
        if tasks := [task for task in (self._turn, self._woken, self._attending) if task]:
            await asyncio.wait(tasks)
        await self._stack.aclose()

    async def _attend(self) -> None:
        """No worker can have the session while the editor does, so this does a worker's waking."""
        home, waker, looked_to = self._home, waking.Waker(for_kin=False), 0
        desk = Desk(home.writer(), self._session)
        try:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                if (tree := self._tree) is None or (self._turn and not self._turn.done()):
                    continue
                desk.current()
                waking.tick(desk, tree, partial(timing.due, now=home.world.now()))
                if looked_to != (looked_to := home.log.last_position()):
                    waker.settle_stops(tree)
                    if waker.due(tree):
                        self._woken = asyncio.create_task(self._wake(waker, tree))
                        await asyncio.wait([self._woken])
        except RefoldError as error:
            self._show(self._updates.note(fenced(f"Ticks and messages now wait: {error}")))

    async def _wake(self, waker: waking.Waker, tree: Tree) -> None:
        try:
            async with self._running():
                await waker.run(tree)
            error = tree.top.state.run.error
        except RefoldError as fault:
            error = str(fault)
        if error:
            self._show(self._updates.note(fenced(error)))

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        began_at = self._home.log.last_position()
        try:
            yield
        except Exception:
            # After a fault such as a full disk, the next prompt recovers from the log.
            self._tree = None
            await self._stack.aclose()
            raise
        trail_cache.keep_up(self._home.log, began_at)

    async def _open(self, resume: str | None) -> Tree:
        row = asking.understand(self._home, "Go on.", resume, None)[1]
        if row:
            await take_over(self._home, row)
        async with AsyncExitStack() as stack:
            opening = Opening(
                stack, self._home, row, self._options, self._committed, mcp_servers=self._servers
            )
            # As for a new prompt, so that the limits of a task that is done are dropped.
            self._tree = opening.tree(Say(""), self._deltas_of, begin=False)
            self._session, self._stack = opening.session, stack.pop_all()
        return self._tree

    async def _answer(self, text: str) -> Stop:
        if not text.strip():
            raise UsageError("the prompt is empty")
        order, row = asking.understand(self._home, text, self._session, None)
        assert order is not None
        assert row is not None
        if self._woken and not isinstance(order, Undo | Heartbeat):
            await asyncio.wait([self._woken])
        self._updates.new_prompt()
        if isinstance(order, Undo | Heartbeat):
            result = asking.at_once(self._home, order, row)
        else:
            result = await self._run(ordering.checked(self._home, row, order, self._options))
        if (
            isinstance(order, Undo | Heartbeat)
            or not slash.converses(order)
            or not self._updates.stop
        ):
            for paragraph in _told(result, order):
                self._show(self._updates.note(paragraph))
        if result.status in ("budget", "paused") and result.error:
            self._show(self._updates.note(fenced(result.error)))
        if result.status == "budget":
            return "max_tokens" if "tokens" in str(result.error) else "max_turn_requests"
        if self._updates.stop in ("length", "refusal"):
            return "max_tokens" if self._updates.stop == "length" else "refusal"
        if result.status == "failed":
            raise RefoldError(result.error)
        return "cancelled" if result.status in ("interrupted", "stopped") else "end_turn"

    async def _run(self, order: Order) -> RunResult:
        tree = self._tree or await self._open(self._session)
        state = tree.top.state
        if isinstance(order, ChangeGoal) and not (order.status and state.oversight.goal_is_open):
            return RunResult(state.id, "done", running.goal_line(state))
        self._refinements = []
        async with self._running():
            stopping.drop_stale(tree.top)
            tree.top.begin(order)
            await tree.run()
        return running.result_of(self._home, tree.top.bench, self._refinements, order)

    def _committed(self, record: Record) -> None:
        if self.id and session_of(record.stream) == self._session:
            if isinstance(record.fact, RefineRequested) and record.fact.trigger == "command":
                self._refinements.append(record.fact.refinement)
            self._show(self._updates.event(record))

    def _deltas_of(self, session: str, purpose: Purpose) -> OnDelta:
        shown = session == self._session and purpose == "turn"
        return lambda kind, text: self._show(self._updates.delta(kind, text) if shown else ())

    def _show(self, updates: Iterable[Update]) -> None:
        for update in updates:
            self._send(self.id, update)


def _told(result: RunResult, order: slash.Prompt) -> Iterator[str]:
    """What a slash command has to say."""
    if result.answer and isinstance(order, ChangeGoal):
        yield result.answer
    elif isinstance(order, Heartbeat | orders.FOR_ROOTS):
        yield fenced(result.answer)
    if made := result.refinement:
        spans = ([s if isinstance(s, str) else s.text for s in x] for x in refinement_lines(made))
        yield fenced("\n".join(map("".join, spans)), "diff")
        if made.status == "held":
            yield "It is not in effect. To decide it, run `refold review`."
    elif isinstance(order, slash.Refine) and not result.error:
        yield "The refiner found nothing to change."
