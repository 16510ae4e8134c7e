"""The loop: record an effect's intent, perform it through a port, record its outcome.

An outcome is staged, and commits together with the next intent, so a turn takes two commits.
Recovery is the same loop on a state whose open intents have been settled.
"""

from asyncio import CancelledError, Lock, Task, current_task
from dataclasses import dataclass
from typing import Any, assert_never

from . import guard_steps, refine_steps
from .calls import AbandonAttempts, RetryPolicy, SettleAttempt
from .cells import SkipCalls
from .disk_changes import DiskChanges
from .entries import scope_at
from .events import (
    MessageReceived,
    ModelRequested,
    NoticeGiven,
    RefineRequested,
    RunFinished,
    RunStarted,
)
from .harness_view import ShowHarness
from .host_calls import HostCalls
from .kernel_steps import KernelSteps
from .ports import Kernel, Model, OnDelta
from .session import (
    AdvanceRefine,
    CallModel,
    CancelRun,
    Effect,
    FinishRun,
    Guard,
    RequestRefine,
    RestoreKernel,
    RunCell,
    StartKernel,
    call_for,
    due,
)
from .slash import Refine, Say
from .values import Value, sha256
from .workbench import Workbench, new_refinement_id

# For the harness's share of the prompt, which is mostly prose.
_CHARACTERS_PER_TOKEN = 3


class Policy(Value, frozen=True):
    retry: RetryPolicy = RetryPolicy()
    harness_tokens: int = 4_000
    # Turns between automatic refinements; None for none.
    refine_every: int | None = None


@dataclass(frozen=True)
class Ports:
    model: Model
    guard_model: Model
    kernel: Kernel
    disk: DiskChanges
    on_delta: OnDelta


class Agent:
    def __init__(self, bench: Workbench, ports: Ports, policy: Policy) -> None:
        self._bench = bench
        self._ports = ports
        self._kernel = ports.kernel
        self._policy = policy
        # A cell's write drives the guard while the loop waits for that cell, or has gone on.
        self._guard_turn = Lock()
        # The version of the harness that the model was last shown.
        self._harness_shown: int | None = None
        host = HostCalls(bench, self._await_guard)
        self._cells = KernelSteps(bench, ports.kernel, ports.disk, host.answer, self._fail)
        self._task: Task[Any] | None = None
        self._fault: BaseException | None = None

    async def run(self) -> None:
        """Work until nothing is due."""
        bench, self._task = self._bench, current_task()
        try:
            while effect := due(bench.state, self._policy.refine_every):
                await self._perform(effect)
        except CancelledError:
            if self._fault:
                raise self._fault from None
            await self._cells.flush()
            bench.do(CancelRun())
            bench.commit()
            raise
        finally:
            self._task = None
        bench.commit()

    def _fail(self, fault: BaseException) -> None:
        """End the run with an error that came up outside the loop, such as a full disk."""
        if self._task and not self._fault:
            self._fault = fault
            self._task.cancel()

    def begin(self, prompt: Say | Refine | None) -> None:
        """Open a run. With no prompt, it finishes what was left unfinished."""
        bench = self._bench
        bench.stage(RunStarted(converse=not isinstance(prompt, Refine)))
        if isinstance(prompt, Say):
            bench.do(SkipCalls("the user sent a new message first"))
            bench.stage(MessageReceived(prompt.text))
        elif isinstance(prompt, Refine):
            scope = scope_at(prompt.level, bench.state.scopes)
            refinement = new_refinement_id(bench.writer.world)
            bench.stage(RefineRequested(refinement, scope, prompt.instructions))

    async def _perform(self, effect: Effect) -> None:
        match effect:
            case CallModel():
                await self._call_model(effect)
            case StartKernel():
                await self._cells.start()
            case RestoreKernel():
                await self._cells.restore()
            case RunCell():
                await self._cells.run_cell()
            case AdvanceRefine():
                refine_steps.advance(self._bench, self._ports.model.choice)
            case RequestRefine(why):
                refinement = new_refinement_id(self._bench.writer.world)
                scope = scope_at("project", self._bench.state.scopes)
                request = RefineRequested(refinement, scope, None, "auto", why)
                self._bench.session.stage([request], actor="host")
            case Guard():
                await self._settle_guard()
            case FinishRun(error):
                await self._cells.flush()
                self._bench.stage(RunFinished("failed" if error else "done", error))
            case _:
                assert_never(effect)

    async def _call_model(self, call: CallModel) -> None:
        bench, world = self._bench, self._bench.writer.world
        purpose = bench.state.model_calls[call.prompt].purpose if call.prompt else "turn"
        model = self._ports.guard_model if purpose == "guard" else self._ports.model
        if call.wait:
            bench.commit()
            await world.sleep(call.wait)
        if call.prompt is None:
            self._kernel.warm()
            if notice := bench.state.saves.notice:
                bench.stage(NoticeGiven("kernel", notice))
            self._show_harness()
        talk = bench.state.input_of(call.prompt)
        wire = model.encode(model.choice, talk.request())
        bench.stage(
            ModelRequested(
                purpose=purpose,
                prompt=call.prompt,
                model=model.choice,
                harness_view=None if call.prompt else bench.state.view.event,
                request_digest=talk.digest,
                encoder=wire.encoder,
                wire_digest=sha256(wire.body),
            )
        )
        attempt = bench.session.last_event
        bench.commit()
        try:
            outcome = await model.send(wire.body, purpose, self._ports.on_delta)
        except CancelledError:
            bench.do(AbandonAttempts(attempt), cause=attempt)
            raise
        author, retry = model.choice.author, self._policy.retry
        bench.do(SettleAttempt(call.prompt, outcome, author, retry, world.random()), cause=attempt)

    async def _await_guard(self) -> None:
        with self._kernel.clock_stopped():
            await self._settle_guard()

    async def _settle_guard(self) -> None:
        bench = self._bench
        async with self._guard_turn:
            while bench.state.run.open and bench.state.guards.queue:
                if prompt := bench.state.guards.next_prompt:
                    await self._call_model(call_for(bench.state, prompt))
                else:
                    guard_steps.advance(bench, self._ports.guard_model.choice)

    def _show_harness(self) -> None:
        harness, state = self._bench.harness.catch_up(), self._bench.state
        if harness.version != self._harness_shown:
            tokens = min(self._policy.harness_tokens, self._ports.model.choice.context_window // 8)
            task, task_is_new = state.talk.last_message, self._harness_shown is None
            room = tokens * _CHARACTERS_PER_TOKEN
            self._bench.do(ShowHarness(harness, state.scopes, state.id, task, task_is_new, room))
            self._harness_shown = harness.version
