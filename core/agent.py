"""The loop: record an effect's intent, perform it through a port, record its outcome.

An outcome is staged, and commits together with the next intent, so a turn takes two commits.
Recovery is the same loop on a state whose open intents have been settled.
"""

from asyncio import CancelledError, Lock
from dataclasses import dataclass
from typing import assert_never

from . import guard_steps, refine_steps
from .calls import AbandonAttempts, RetryPolicy, SettleAttempt
from .cells import OUTPUT_LIMIT, FinishCell, LoseKernel, SkipCalls, StartCell
from .disk_changes import DiskChanges
from .entries import scope_at
from .errors import KernelError
from .events import (
    CellStarted,
    MessageReceived,
    ModelRequested,
    RefineRequested,
    RunFinished,
    RunStarted,
)
from .harness_view import ShowHarness
from .host_calls import HostCalls, importable, skills_digest
from .ports import CellResult, Kernel, Model, OnDelta
from .session import (
    AdvanceRefine,
    CallModel,
    CancelRun,
    Effect,
    FinishRun,
    Guard,
    RequestRefine,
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
        # What was last worked out from the harness, each with the version that it was for.
        self._harness_shown: int | None = None
        self._skills = (-1, "")

    async def run(self) -> None:
        """Work until nothing is due."""
        bench = self._bench
        try:
            while effect := due(bench.state, self._policy.refine_every):
                await self._perform(effect)
        except CancelledError:
            if bench.state.kernel.running:
                self._finish_cell(await self._kernel.interrupt())
                self._ports.disk.after_cell()
            bench.do(CancelRun())
            bench.commit()
            raise
        bench.commit()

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
                await self._start_kernel()
            case RunCell():
                await self._run_cell()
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
            self._show_harness()
        talk = bench.state.input_of(call.prompt)
        wire = model.encode(talk.request())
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

    def _skills_digest(self) -> str:
        harness = self._bench.harness.catch_up()
        if harness.version != self._skills[0]:
            skills = importable(harness, self._bench.state.scopes)
            self._skills = (harness.version, skills_digest(skills))
        return self._skills[1]

    async def _start_kernel(self) -> None:
        self._bench.commit()
        try:
            host = HostCalls(self._bench, self._settle_guard)
            self._bench.stage(await self._kernel.start(host.answer))
        except KernelError as error:
            self._bench.stage(RunFinished("failed", str(error)))

    async def _run_cell(self) -> None:
        bench = self._bench
        if bench.state.kernel.kernel_up and not self._kernel.alive:
            bench.do(LoseKernel("it ended between cells"))
            return
        bench.do(StartCell(), cause=bench.state.kernel.reply_event)
        started = bench.session.staged[-1].fact
        if isinstance(started, CellStarted):
            bench.commit()
            result = await self._kernel.execute(started.cell, started.code, self._skills_digest())
            self._finish_cell(result)
            self._ports.disk.after_cell()
            if result.status == "died":
                bench.do(LoseKernel("it died during a cell"))

    def _finish_cell(self, result: CellResult) -> None:
        writer = self._bench.writer
        # Redact before cutting, or the cut could leave half of a key behind.
        output = writer.secrets.redact(result.output)
        whole = writer.log.put_blob(output.encode()) if len(output) > OUTPUT_LIMIT else None
        self._bench.do(
            FinishCell(result.status, output, whole, result.seconds),
            cause=self._bench.state.kernel.cell_event,
        )
