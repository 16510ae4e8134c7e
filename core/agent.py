"""The loop: record an effect's intent, perform it through a port, record its outcome.

An outcome is staged, and commits together with the next intent, so a turn takes two commits.
Recovery is the same loop on a state whose open intents have been settled.
"""

from asyncio import CancelledError
from typing import assert_never

from . import refine_steps
from .calls import RetryPolicy, SettleAttempt
from .cells import OUTPUT_LIMIT, FinishCell, LoseKernel, SkipCalls, StartCell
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
from .host_calls import HostCalls
from .ports import CellResult, Kernel, Model, OnDelta
from .session import (
    AdvanceRefine,
    CallModel,
    CancelRun,
    Effect,
    FinishRun,
    RunCell,
    StartKernel,
    due,
)
from .slash import Refine, Say
from .values import sha256
from .workbench import Workbench, new_refinement_id


class Agent:
    def __init__(
        self, bench: Workbench, model: Model, kernel: Kernel, retry: RetryPolicy, on_delta: OnDelta
    ) -> None:
        self._bench = bench
        self._model = model
        self._kernel = kernel
        self._retry = retry
        self._on_delta = on_delta
        self._harness_shown: int | None = None

    async def run(self, prompt: Say | Refine | None) -> None:
        """Work until nothing is due. With no prompt, finish what was left unfinished."""
        bench = self._bench
        self._begin(prompt)
        try:
            while effect := due(bench.state):
                await self._perform(effect)
        except CancelledError:
            if bench.state.kernel.running:
                self._finish_cell(await self._kernel.interrupt())
            bench.do(CancelRun())
            bench.commit()
            raise
        bench.commit()

    def _begin(self, prompt: Say | Refine | None) -> None:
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
                refine_steps.advance(self._bench, self._model.choice)
            case FinishRun(error):
                self._bench.stage(RunFinished("failed" if error else "done", error))
            case _:
                assert_never(effect)

    async def _call_model(self, call: CallModel) -> None:
        bench, model, world = self._bench, self._model, self._bench.writer.world
        if call.wait:
            bench.commit()
            await world.sleep(call.wait)
        if call.prompt is None:
            self._kernel.warm()
            self._show_harness()
        talk = bench.state.input_of(call.prompt)
        wire = model.encode(talk.request())
        purpose = bench.state.model_calls[call.prompt].purpose if call.prompt else "turn"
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
        outcome = await model.send(wire.body, purpose, self._on_delta)
        author = model.choice.author
        bench.do(
            SettleAttempt(call.prompt, outcome, author, self._retry, world.random()), cause=attempt
        )

    def _show_harness(self) -> None:
        harness = self._bench.harness.catch_up()
        if harness.version != self._harness_shown:
            self._bench.do(ShowHarness(harness, self._bench.state.scopes))
            self._harness_shown = harness.version

    async def _start_kernel(self) -> None:
        self._bench.commit()
        try:
            self._bench.stage(await self._kernel.start(HostCalls(self._bench).answer))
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
            result = await self._kernel.execute(started.cell, started.code)
            self._finish_cell(result)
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
