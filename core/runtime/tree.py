"""A root session and its descendants, all driven by one process.

Invariants: an agent has at most one task; its run finishes only when its children have settled
or been stopped; a child's run that ends by itself posts at most one notice, in the same commit;
a subagent's message is refused once it is deleted, or a run that it waited for has failed.
"""

from asyncio import CancelledError, Event, Lock, Semaphore, Task, create_task, gather, sleep, wait
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from functools import partial

from ..events.autonomy import Autonomy
from ..events.base import tags_of
from ..events.live import StopRequested
from ..events.tree import MessageSent, MessageWithdrawn
from ..log.records import Record
from ..log.streams import receiver_of
from ..session import budget, inbox
from ..session.effects import out_of_time
from ..session.rules import subagents
from ..session.rules.runs import (
    Ending,
    EndUnstartedRun,
    FinishRun,
    NoteSuspension,
    Recover,
    ending_below,
    ending_for,
)
from ..session.rules.slash import Dismiss, is_btw, urgent
from ..session.rules.subagents import FollowParent
from ..session.state import Session
from . import side_questions
from .admission import Admission
from .agent import Agent, Host
from .checkpoints import Checkpointer
from .disk_changes import DiskChanges
from .inboxes import Inboxes
from .journals import Journals
from .model_steps import unpriced_of
from .protected_files import ProtectedFiles
from .supervisor import Policy, Ports

# How soon a message from another process, or the end of the time, is noticed.
LOOK_SECONDS = 0.1
MAX_IDLE_KERNELS = 4


class Tree:
    def __init__(
        self, top: Journals, ports: Ports, policy: Policy, new_host: Callable[[Agent, "Tree"], Host]
    ) -> None:
        """Folds every member's stream, and settles what the last process left open."""
        self.ports, self.policy, self.writer = ports, policy, top.writer
        self._new_host = new_host
        self.checkpoints = Checkpointer(top, ports.files, self.fail)
        self.protection = ProtectedFiles(top, ports.watch, self._left_running, self.fail)
        self.inboxes = Inboxes(self.writer)
        self.admission = Admission(policy.max_model_calls, self._limits_and_spend, self.halt)
        self.fault: BaseException | None = None
        self.agents: dict[str, Agent] = {}
        self._tasks: dict[Agent, Task[None]] = {}
        self._background: set[Task[None]] = set()
        self._halted = Event()
        self._slots = defaultdict[int, Semaphore](lambda: Semaphore(policy.max_live_children))
        self._kernel_locks = defaultdict[Agent, Lock](Lock)
        self._idle_kernels: dict[Agent, None] = {}
        self._looked_to = self.writer.log.last_position()
        self._withdrawals_to: int | None = None
        members = [top]
        for journals in members:
            members += [top.beside(child) for child in journals.state.subagents.spawned]
        last = max(journals.state.updated_at for journals in members)
        for journals in members:
            self.adopt(journals)
            journals.do(Recover(self.seconds_running(journals.state, last)))
        self.top = self.agents[top.state.id]

    @property
    def autonomy(self) -> Autonomy:
        return self.top.state.task.autonomy

    @property
    def spent(self) -> budget.Spend:
        return budget.total(a.state.ledger.spent_of(self.autonomy.budget) for a in self._members())

    def adopt(self, journals: Journals) -> Agent:
        disk = DiskChanges(journals, self.ports.disk, self.agents)
        agent = Agent(journals, self, disk, lambda new: self._new_host(new, self))
        self.agents[journals.state.id] = agent
        return agent

    def children_of(self, agent: Agent) -> list[Agent]:
        return [self.agents[spawned.child] for spawned in agent.state.subagents.children]

    def is_busy(self, agent: Agent) -> bool:
        return agent in self._tasks

    def is_deleted(self, agent: Agent) -> bool:
        parent = self.agents.get(agent.state.start.parent or "")
        return parent is not None and (
            agent.state.id in parent.state.subagents.deleted or self.is_deleted(parent)
        )

    def is_top(self, session: str) -> bool:
        return session == self.top.state.id

    def has_busy_children(self, session: str) -> bool:
        return any(other.state.start.parent == session for other in self._tasks)

    def unpriced(self) -> tuple[str, ...]:
        models = [
            agent.models.get(name)
            for agent in self._members()
            if agent is self.top or agent.state.unfinished
            for name in (agent.state.setup.model, *agent.state.setup.fallbacks)
        ]
        return unpriced_of([*models, self.ports.models.guard()])

    async def run(self, also: Iterable[Agent] = ()) -> None:
        """Until every agent has settled. Cancelling it interrupts them all, resumably."""
        self.commit()
        self.admission.closed = False
        self._halted.clear()
        if self.top.state.run.open:
            self.wake(self.top)
        for agent in also:
            self.wake(agent)
        try:
            # The first step of the top's task comes before anything can cancel it.
            await sleep(0)
            for agent in self._members():
                self.apply_stops(agent)
                if self.is_deleted(agent):
                    self.refuse(agent, agent.unread())
            self._look()
            await self._until_settled()
        except CancelledError:
            self.halt(Ending("interrupted"))
            try:
                await self._until_settled()
            except CancelledError as again:
                self.fail(again)
                await self._until_settled()
            if self.fault is None:
                raise
        if self.fault:
            raise self.fault

    def commit(self) -> None:
        self.writer.commit(*(agent.journals.session for agent in self._members()))

    def wake(self, agent: Agent) -> None:
        agent.wakeup.set()
        if self.is_deleted(agent):
            self.refuse(agent, agent.unread())
        elif not (self.is_busy(agent) or self.admission.closed or self._is_cut_off(agent)):
            agent.ending = None
            task = self._tasks[agent] = create_task(self._guarded(self._drive, agent))
            task.add_done_callback(lambda _: self._settled(agent))

    def send(self, sender: Agent, receiver: str, message: MessageSent) -> str:
        cause = sender.state.kernel.cell_event
        sent = self.inboxes.post(
            receiver, message, sender.journals.session, actor="cell", before=lambda: cause
        )
        self._wake_session(receiver)
        return sent

    def refuse(self, agent: Agent, records: Iterable[Record], error: str | None = None) -> None:
        """Consume messages that it will never take, and tell each sender in the same commit."""
        journals, senders = agent.journals, []
        for record in records:
            refusal = inbox.refuse(record, agent.state.id, agent.state.setup.name, error)

            def take(message: str = record.id, why: str | None = refusal.why) -> str | None:
                journals.do(Dismiss(message, why))
                return journals.session.last_event

            if refusal.notice:
                self.inboxes.post(*refusal.notice, journals.session, actor="host", before=take)
                senders.append(refusal.notice[0])
            else:
                take()
        journals.commit()
        for sender in senders:
            self._wake_session(sender, if_unread=True)

    def finish(self, session: str, ending: Ending) -> None:
        """Record the end of a run, and in the same commit any notice to the parent."""
        journals = self.agents[session].journals
        state = journals.state

        def close() -> str | None:
            journals.do(FinishRun(ending, self.seconds_running(state)))
            return journals.session.last_event

        if state.start.parent and (notice := subagents.notice_of(state, ending)):
            self.inboxes.post(
                state.start.parent, notice, journals.session, actor="host", before=close
            )
        else:
            close()
            journals.commit()

    def apply_stops(self, agent: Agent) -> None:
        """Carry out the stops and interrupts in its inbox."""
        if not (requests := agent.stop_requests()):
            return
        agent.dismiss(requests)
        ending = ending_for(requests)
        if agent is self.top:
            self.halt(ending_below(ending), top=ending)
        else:
            self.in_background(lambda child: self._stop_child(child, ending), agent)

    def settle_withdrawals(self) -> None:
        """Whoever withdraws a message waits for this to say whether that came in time."""
        log = self.writer.log
        after, self._withdrawals_to = self._withdrawals_to, log.last_position()
        if after is None or (
            after < self._withdrawals_to
            and any(log.scan(after=after, types=tags_of(MessageWithdrawn)))
        ):
            for agent in self._members():
                agent.settle_withdrawals()

    def halt(self, ending: Ending, *, top: Ending | None = None) -> None:
        """Stop the whole tree. Nothing starts in it until the next `run`."""
        self.admission.closed = True
        self._halted.set()
        self._cancel([self.top], top or ending)
        self._cancel(list(self._tasks), ending)

    async def stop(self, agents: Iterable[Agent], ending: Ending) -> None:
        if tasks := self._cancel(agents, ending):
            await wait(tasks)

    async def stop_children(self, session: str, ending: Ending) -> None:
        parent = self.agents[session]
        parent.ending = parent.ending or ending
        await self.stop(self.children_of(parent), ending_below(ending))

    async def until_idle(self, agent: Agent) -> None:
        while task := self._tasks.get(agent):
            await wait([task])

    def unload(self, agent: Agent) -> None:
        """Save and end an idle agent's kernel. Its next turn restores it."""
        self._idle_kernels.pop(agent, None)
        self.in_background(self._unload, agent)

    def in_background(self, work: Callable[[Agent], Awaitable[None]], agent: Agent) -> None:
        """Do it beside the agents' own tasks. `run` waits for it."""
        task = create_task(self._guarded(work, agent))
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    def answer_btw(self, session: str, prompt: str) -> None:
        answer = partial(side_questions.answer, prompt, self._halted)
        self.in_background(answer, self.agents[session])

    def fail(self, fault: BaseException) -> None:
        """End every task without recording more, as after a full disk."""
        self.fault, self.admission.closed = self.fault or fault, True
        for task in (*self._tasks.values(), *self._background):
            task.cancel()

    async def close_kernels(self) -> None:
        """Those of the top, and of every idle agent."""
        idle = (agent for agent in self._members() if agent is self.top or not self.is_busy(agent))
        await gather(*(self._guarded(lambda a: a.cells.close(), agent) for agent in idle))

    async def close(self) -> None:
        try:
            if self.fault is None:
                await self.close_kernels()
        finally:
            await self.checkpoints.close()
            self.protection.hold_to_the_end()
            if closing := [create_task(agent.kernel.close()) for agent in self._members()]:
                await wait(closing)

    def seconds_running(self, state: Session, now: str | None = None) -> float:
        world, run = self.writer.world, state.run
        if not run.open:
            return 0.0
        span = (run.started_at, now or world.now())
        # The clock knows the suspensions of this process, and the log those of one that died.
        seconds = min(world.seconds_awake(*span), world.seconds_between(*span) - run.suspended)
        return round(max(0.0, seconds), 3)

    def _members(self) -> Iterable[Agent]:
        return self.agents.values()

    def _left_running(self) -> bool:
        return any(agent.disk.leftovers for agent in self._members())

    async def _until_settled(self) -> None:
        while work := [*self._tasks.values(), *self._background]:
            await wait(work, timeout=LOOK_SECONDS)
            try:
                self._look()
            except BaseException as fault:  # noqa: BLE001
                self.fail(fault)

    def _look(self) -> None:
        if self.admission.closed:
            return
        self._note_suspension()
        self.settle_withdrawals()
        log, state = self.writer.log, self.top.state
        after, self._looked_to = self._looked_to, log.last_position()
        for record in log.scan(after=after, types=tags_of(MessageSent, StopRequested)):
            receiver = self.agents.get(receiver_of(record.stream) or "")
            if receiver and isinstance(record.fact, StopRequested):
                self.apply_stops(receiver)
            if receiver and is_btw(record):
                # It waits for no cell, and wakes no agent.
                receiver.deliver(r for r in receiver.unread() if r.id == record.id)
                receiver.journals.commit()
                continue
            # The host's own were delivered, or woke their receiver, as they were posted.
            if isinstance(record.fact, MessageSent) and record.fact.sender is None:
                if receiver is self.top and state.run.open:
                    self.top.deliver(urgent(self.top.state, self.top.unread()))
                    self.top.journals.commit()
                self._wake_session(receiver_of(record.stream) or "", if_unread=True)
        if ending := out_of_time(state, self.seconds_running(state)):
            self.halt(ending)

    def _note_suspension(self) -> None:
        world, journals = self.writer.world, self.top.journals
        if journals.state.run.open:
            span = (journals.state.run.started_at, world.now())
            seconds = world.seconds_between(*span) - world.seconds_awake(*span)
            if journals.do(NoteSuspension(round(seconds, 3))):
                journals.commit()

    async def _stop_child(self, child: Agent, ending: Ending) -> None:
        if self.is_busy(child) or subagents.was_stopped(child.state):
            # First, or the parent could find its children settled and end without having heard.
            parent, notice = child.state.start.parent, subagents.notice_of(child.state, ending)
            if parent and notice:
                self.inboxes.post(parent, notice, child.journals.session, actor="host")
                self._wake_session(parent)
            await self.stop([child], ending)
            run = child.state.run
            if (run.status, run.reason) != (ending.status, ending.reason) and not self.is_busy(
                child
            ):
                # It was still waiting for its turn.
                child.journals.do(EndUnstartedRun(ending))
        child.journals.commit()

    def _wake_session(self, session: str, *, if_unread: bool = False) -> None:
        if (agent := self.agents.get(session)) and (not if_unread or agent.unread()):
            self.wake(agent)

    def _is_cut_off(self, agent: Agent) -> bool:
        """Whether it is below one that is being stopped."""
        while parent := self.agents.get(agent.state.start.parent or ""):
            if parent.ending and self.is_busy(parent):
                return True
            agent = parent
        return False

    async def _drive(self, agent: Agent) -> None:
        self.ports.enter_session(agent.state.id)
        async with AsyncExitStack() as held:
            if agent is not self.top:
                await held.enter_async_context(self._slots[agent.state.start.depth])
            await held.enter_async_context(self._kernel_locks[agent])
            self._idle_kernels.pop(agent, None)
            if not agent.state.run.open:
                if parent := self.agents.get(agent.state.start.parent or ""):
                    agent.journals.do(FollowParent(parent.state), actor="host")
                agent.begin(None)
            if not agent.state.run.open:
                agent.journals.commit()
                return
            for child in self.children_of(agent) if agent.state.run.converse else ():
                if subagents.was_stopped(child.state) or child.unread():
                    self.wake(child)
            waited = set() if agent is self.top else {record.id for record in agent.unread()}
            await agent.run()
            if waited and agent.state.run.status == "failed":
                # Left pending, they would wake it again and again.
                left = [record for record in agent.unread() if record.id in waited]
                self.refuse(agent, left, agent.state.run.error or "no cause was given")

    def _settled(self, agent: Agent) -> None:
        cancelled = self._tasks.pop(agent).cancelled()
        if agent is self.top or self.admission.closed:
            return
        try:
            self._idle_kernels |= {agent: None} if agent.kernel.alive else {}
            if len(self._idle_kernels) > MAX_IDLE_KERNELS:
                self.unload(next(iter(self._idle_kernels)))
            if not cancelled and agent.unread():
                self.wake(agent)
            parent = self.agents[agent.state.start.parent or ""]
            parent.wakeup.set()
            if not cancelled and parent.unread():
                self.wake(parent)
        except BaseException as fault:  # noqa: BLE001
            self.fail(fault)

    async def _unload(self, agent: Agent) -> None:
        if not self.is_busy(agent):
            async with self._kernel_locks[agent]:
                await agent.cells.lose("it was idle")

    async def _guarded(self, work: Callable[[Agent], Awaitable[None]], agent: Agent) -> None:
        try:
            await work(agent)
        except CancelledError:
            raise
        except BaseException as fault:  # noqa: BLE001
            self.fail(fault)

    def _cancel(self, agents: Iterable[Agent], ending: Ending) -> list[Task[None]]:
        busy = [agent for agent in agents if self.is_busy(agent)]
        for agent in busy:
            # A second cancellation would cut its winding down short.
            if not self._tasks[agent].cancelling():
                agent.ending = ending
                self._tasks[agent].cancel()
        return [self._tasks[agent] for agent in busy]

    def _limits_and_spend(self) -> tuple[Autonomy, budget.Spend]:
        return self.autonomy, self.spent if self.autonomy.budget else budget.Spend()
