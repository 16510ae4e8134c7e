"""The loop: ask the state what is due, perform it through a port, and hand its outcome to `decide`.

An outcome is staged, and commits together with the next intent, so a turn takes two commits.
Recovery is the same loop on a state whose open intents have been settled.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, Protocol

from msgspec.structs import replace

from ..errors import KernelError, UsageError
from ..events.tree import MessageWithdrawn
from ..harness.state import Harness
from ..harness.view import ShowHarness
from ..log.records import Record
from ..ports import HostAnswer, Instructions
from ..session import effects
from ..session.cells import output_limit
from ..session.commands import (
    Btw,
    Rename,
    SessionCommand,
    SetAutonomy,
    SetEffort,
    SetModel,
    UserMessage,
)
from ..session.inbox import SettleWithdrawals
from ..session.rules import slash
from ..session.rules.context import PrepareTurn, RenderSystem
from ..session.rules.refine import RequestRefine
from ..session.rules.runs import CancelRun, Ending, StartRun
from ..session.rules.slash import ApplyCommand, Dismiss
from ..session.rules.task import FinishGate, StartGate
from ..session.state import Session
from . import inboxes
from .disk_changes import DiskChanges
from .journals import Journals, new_refinement_id
from .kernel_steps import KernelSteps
from .model_steps import ModelSteps
from .review_steps import GuardSteps, advance_refine
from .supervisor import Supervisor

# For the harness's share of the prompt, which is mostly prose.
_CHARACTERS_PER_TOKEN = 3


class Host(Protocol):
    """Answers what an agent's cells ask of the host."""

    async def answer(self, method: str, arguments: dict[str, Any]) -> HostAnswer: ...

    async def cancel_waits(self) -> None: ...


class Agent:
    def __init__(
        self,
        journals: Journals,
        tree: Supervisor,
        disk: DiskChanges,
        new_host: Callable[["Agent"], Host],
    ) -> None:
        self.journals, self._tree, self.disk = journals, tree, disk
        journals.on_proposal = lambda: tree.checkpoints.ask(
            "refinement", journals.session.last_event
        )
        self.kernel = tree.ports.new_kernel()
        self.models = ModelSteps(journals, tree)
        self.guard = GuardSteps(journals, self.models, disk, tree)
        # Set when a message comes, or a child settles.
        self.wakeup = asyncio.Event()
        # How the run is to end, once its task has been cancelled.
        self.ending: Ending | None = None
        # The version of the harness that the model was last shown.
        self._harness_shown: int | None = None
        self._instructions = Instructions()
        self._system_outdated = False
        self._host = new_host(self)
        self.cells = KernelSteps(journals, self.kernel, disk, self._host.answer, tree)

    @property
    def state(self) -> Session:
        return self.journals.state

    def unread(self) -> list[Record]:
        return inboxes.pending(self.journals.writer.log, self.state.id, self.state.inbox)

    def stop_requests(self) -> list[Record]:
        return inboxes.pending_stops(self.journals.writer.log, self.state.id, self.state.inbox)

    def settle_withdrawals(self) -> None:
        unread = inboxes.unread(self.journals.writer.log, self.state.id, self.state.inbox)
        if any(isinstance(record.fact, MessageWithdrawn) for record in unread):
            self.journals.do(SettleWithdrawals(unread))
            self.journals.commit()

    def dismiss(self, records: Iterable[Record]) -> None:
        for record in records:
            self.journals.do(Dismiss(record.id))

    def begin(self, command: SessionCommand | None) -> None:
        """Open a run, unless all that is asked is to change a setting.

        With no command, the run finishes what was left, and takes what is in the inbox.
        """
        self.journals.writer.secrets.refresh()
        self._instructions, self._harness_shown = self.disk.before_run(), None
        if command:
            self._apply(command, None)
        else:
            leading = list(slash.leading_commands(self.unread()))
            self.deliver(leading)
            if slash.needs_run(
                self.state, took_commands=bool(leading), has_messages=bool(self.unread())
            ):
                self.journals.do(StartRun())
        if self.state.run.open:
            self.models.return_to_own_model()
            self._render_system()

    async def run(self) -> None:
        """Work until the run has finished. Cancelling it ends the run, resumably."""
        tree = self._tree
        if tree.is_top(self.state.id):
            tree.checkpoints.ask("start", self.journals.session.last_event)
            tree.protection.begin_run()
        try:
            while effect := effects.due(self.state, self._inputs()):
                try:
                    await self._perform(effect)
                except (KernelError, UsageError) as error:
                    await self._finish(Ending("failed", str(error)))
        except asyncio.CancelledError:
            if tree.fault is None:
                ending = self.ending or Ending("interrupted")
                await self._wind_down(ending)
                self.journals.do(CancelRun(ending, tree.seconds_running(self.state)))
                self.journals.commit()
            raise

    def _inputs(self) -> effects.Inputs:
        state, policy = self.state, self._tree.policy
        self.wakeup.clear()
        return effects.Inputs(
            model=self.models.choice,
            unread=() if state.kernel.unanswered else tuple(self.unread()),
            children_busy=self._tree.has_busy_children(state.id),
            compaction=policy.compaction,
            refine_every=policy.refine_every,
        )

    async def _perform(self, effect: effects.Effect) -> None:
        journals = self.journals
        match effect:
            case effects.CallModel(prompt):
                await self._call_model(prompt)
            case effects.RunCell():
                async with self._running_code():
                    shown = self._tree.ports.deltas_of(self.state.id, "turn")
                    await self.cells.run_cell(
                        output_limit(self.models.choice.context_window), shown
                    )
                self.models.return_to_own_model()
            case effects.StartKernel():
                await self.cells.start()
            case effects.RestoreKernel():
                await self.cells.restore()
            case effects.AdvanceRefine():
                await advance_refine(journals, self.models, self.disk, self._tree)
            case effects.AutoRefine(why):
                refinement = new_refinement_id(journals.writer.world)
                journals.do(RequestRefine(refinement, "project", None, "auto", why))
            case effects.SettleGuard():
                await self.guard.settle()
            case effects.Deliver(unread):
                self.deliver(unread)
                if self._tree.is_top(self.state.id):
                    self._tree.checkpoints.ask("outside", journals.session.last_event)
            case effects.AwaitMessage():
                journals.commit()
                await self.wakeup.wait()
            case effects.RunGate(command):
                await self._run_gate(command)
            case Ending():
                await self._finish(effect)
            case _:
                journals.do(effect, actor="host")

    def deliver(self, records: Iterable[Record]) -> None:
        for record in records:
            self._system_outdated = True
            if (command := slash.command_in(record)) is None:
                self.dismiss([record])
                continue
            try:
                self._apply(command, record)
            except UsageError as error:
                self.journals.do(slash.refusal_of(record, error))

    def _apply(self, command: SessionCommand, sent: Record | None) -> None:
        """Models and names are looked up now, as they may have changed while it was queued."""
        journals, tree = self.journals, self._tree
        if isinstance(command, SetModel):
            name = self.models.named(command.model)
            level = name.removeprefix(plain := self.models.get(name).choice.name)
            command = SetModel(plain, level[1:] or command.thinking)
        if isinstance(command, SetEffort):
            tree.ports.models.get(self.state.setup.model, command.thinking)
        unpriced = tree.unpriced() if isinstance(command, SetAutonomy) else ()
        harness, new_id = journals.harness.catch_up(), journals.writer.world.new_id()
        apply = ApplyCommand(
            command, harness, new_id, tree.spent, unpriced, sent, () if sent else self.unread()
        )
        if isinstance(command, Btw):
            apply = replace(apply, show=self._showing(harness, task_is_new=False))
        has_images = isinstance(command, UserMessage) and command.images
        if has_images and not (model := self.models.choice).settings.get("images"):
            apply = replace(apply, text_only_model=model.name)
        if isinstance(command, Rename) and command.name != self.state.setup.name:
            with tree.ports.claim_name(command.name):
                journals.do(apply)
                journals.commit()
        else:
            journals.do(apply)
        if isinstance(command, Btw) and (prompt := journals.session.last_event):
            tree.answer_btw(self.state.id, prompt)

    @asynccontextmanager
    async def _running_code(self) -> AsyncIterator[None]:
        """Around a cell or a gate."""
        tree, journals = self._tree, self.journals
        async with tree.protection.around_code(journals), tree.checkpoints.around_code(journals):
            yield

    async def _run_gate(self, command: str) -> None:
        self.disk.before_code()
        self.journals.do(StartGate())
        started = self.journals.session.last_event
        self.disk.started(started)
        self.journals.commit()
        async with self._running_code():
            outcome = None

            def finish() -> None:
                if outcome:
                    self.disk.after_gate()
                    self.journals.do(FinishGate(outcome), cause=started)

            try:
                outcome = await self._tree.ports.run_gate(command, self._tree.autonomy.gate_seconds)
            finally:
                if self._tree.fault is None:
                    await self._tree.checkpoints.after_code(self.journals, finish)

    async def _call_model(self, prompt: str | None) -> None:
        await self.models.wait_for(prompt)
        if prompt is None:
            if self._tree.policy.warm_kernel and not self.state.start.depth:
                self.kernel.warm()
            if self._system_outdated:
                self._render_system()
            self.journals.do(PrepareTurn(self._tree.protection.undone_for(self.state.id)))
            self.disk.before_turn(self.models.choice.context_window)
            self._show_harness()
        await self.models.attempt(prompt)

    async def _finish(self, ending: Ending) -> None:
        await self._wind_down(ending)
        # A message may have come while the last snapshot was saved.
        if self._is_final(ending):
            self._tree.finish(self.state.id, ending)

    def _is_final(self, ending: Ending) -> bool:
        return ending.status != "done" or effects.due(self.state, self._inputs()) == ending

    async def _wind_down(self, ending: Ending) -> None:
        tree, is_top = self._tree, self._tree.is_top(self.state.id)
        await self._host.cancel_waits()
        if ending.status != "done":
            await tree.stop_children(self.state.id, ending)
        await self.cells.flush()
        if is_top and tree.policy.single_run and self._is_final(ending):
            # Now, so that the guard can still judge what they change as they end.
            await tree.close_kernels()
        self.disk.after_run()
        if is_top:
            await tree.protection.finish_run()
        await (tree.checkpoints.finish() if is_top else tree.checkpoints.catch_up())

    def _render_system(self) -> None:
        self._system_outdated = False
        ports, recordable = self._tree.ports, self.journals.writer.secrets.recordable
        servers = ports.mcp.descriptions if ports.mcp else None
        git = None if self.state.conversation.system else ports.git_status()
        around = ports.surroundings()
        self.journals.do(RenderSystem(around, git, self._instructions, servers, recordable))

    def _show_harness(self) -> None:
        harness, state = self.journals.harness.catch_up(), self.state
        if harness.version != self._harness_shown or state.view.outdated:
            self.journals.do(self._showing(harness, task_is_new=self._harness_shown is None))
            self._harness_shown = harness.version

    def _showing(self, harness: Harness, *, task_is_new: bool) -> ShowHarness:
        state, window = self.state, self.models.choice.context_window
        room = min(self._tree.policy.harness_tokens, window // 8) * _CHARACTERS_PER_TOKEN
        task, spec = state.conversation.last_message, state.start.spec
        return ShowHarness(harness, state.scopes, state.id, task, task_is_new, room, spec)
