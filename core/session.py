"""A session: the small machines side by side, and what their state asks for next."""

from collections.abc import Iterable

from msgspec.structs import replace

from . import calls, cells, conversation, guarding, harness_view, refining, snapshots
from .entries import Scope, scopes_of
from .events import (
    CallRefused,
    Fact,
    MessageReceived,
    ModelFailed,
    ModelReplied,
    RefineFinished,
    RunFinished,
    RunStarted,
    SessionConfigured,
    SessionStarted,
    Setup,
)
from .messages import calls_of, text_of
from .records import Record
from .streams import store_of
from .text import counted
from .values import Value

MAX_INVALID_CALLS = 10

_BAD_ENDINGS = {
    "length": "the answer was cut off at the model's output limit; raise its maxTokens",
    "refusal": "the provider refused to answer, or filtered the answer",
}


class Run(Value, frozen=True):
    open: bool = False
    converse: bool = False
    error: str | None = None


class Session(Value, frozen=True):
    start: SessionStarted = SessionStarted("", "", Setup("", "", ""))
    started_at: str = ""
    setup: Setup = Setup("", "", "")
    run: Run = Run()
    # The model's last words to the user.
    answer: str = ""
    talk: conversation.Conversation = conversation.Conversation()
    kernel: cells.Cells = cells.Cells()
    model_calls: calls.Calls = {}
    view: harness_view.HarnessView = harness_view.HarnessView()
    refines: refining.Refining = refining.Refining()
    guards: guarding.Guarding = guarding.Guarding()
    saves: snapshots.Snapshots = snapshots.Snapshots()

    @property
    def id(self) -> str:
        return self.start.session

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return scopes_of(self.setup.project, self.start.root)

    @property
    def unfinished(self) -> bool:
        return (
            self.run.open
            or self.talk.awaiting_reply
            or bool(self.refines.queue or self.guards.queue)
        )

    def input_of(self, prompt: str | None) -> conversation.Conversation:
        """What an open call sends: its own prompt, or for a turn the conversation."""
        call = self.model_calls.get(prompt)
        return conversation.of_prompt(call.prompt) if call and call.prompt else self.talk


def evolve(state: Session, record: Record) -> Session:
    state = _evolve_run(state, record)
    return Session(
        state.start,
        state.started_at,
        state.setup,
        state.run,
        state.answer,
        conversation.evolve(state.talk, record),
        cells.evolve(state.kernel, record),
        calls.evolve(state.model_calls, record),
        harness_view.evolve(state.view, record),
        refining.evolve(state.refines, record),
        guarding.evolve(state.guards, record),
        snapshots.evolve(state.saves, record),
    )


def fold(state: Session, records: Iterable[Record]) -> Session:
    for record in records:
        state = evolve(state, record)
    return state


def _evolve_run(state: Session, record: Record) -> Session:
    match fact := record.fact:
        case ModelReplied(prompt=None) if not calls_of(fact.parts):
            run = replace(state.run, error=_BAD_ENDINGS.get(fact.stop))
            return replace(state, answer=text_of(fact.parts), run=run)
        case ModelFailed(prompt=None, retry_in=None):
            return replace(state, run=replace(state.run, error=fact.error))
        case MessageReceived():
            return replace(state, answer="")
        case RunStarted():
            return replace(state, run=Run(open=True, converse=fact.converse))
        case RunFinished():
            return replace(state, run=Run(error=fact.error))
        case SessionStarted():
            if fact.continues and store_of(fact.continues) != store_of(record.stream):
                # What it had seen of the harness, or had asked of it, was of another store's.
                state = replace(
                    state,
                    run=Run(),
                    model_calls={},
                    view=harness_view.HarnessView(),
                    refines=refining.Refining(),
                    guards=guarding.Guarding(),
                )
            started_at = state.started_at or record.header.time
            return replace(state, start=fact, setup=fact.setup, started_at=started_at)
        case SessionConfigured():
            return replace(state, setup=fact.setup)
    return state


class CallModel(Value, frozen=True):
    prompt: str | None = None
    wait: float = 0.0


class StartKernel(Value, frozen=True):
    pass


class RestoreKernel(Value, frozen=True):
    pass


class RunCell(Value, frozen=True):
    pass


class AdvanceRefine(Value, frozen=True):
    pass


class RequestRefine(Value, frozen=True):
    why: str


class Guard(Value, frozen=True):
    pass


class FinishRun(Value, frozen=True):
    error: str | None


Effect = (
    CallModel
    | StartKernel
    | RestoreKernel
    | RunCell
    | AdvanceRefine
    | RequestRefine
    | Guard
    | FinishRun
)


def due(state: Session, refine_every: int | None = None) -> Effect | None:
    """Refinements are settled between turns, so the next request already sees their outcome."""
    if not state.run.open:
        return None
    if state.run.error:
        return FinishRun(state.run.error)
    if state.guards.queue:
        return Guard()
    working = state.talk.awaiting_reply or state.kernel.unanswered
    if state.run.converse and working and state.saves.to_restore:
        return RestoreKernel()
    if state.run.converse and state.kernel.unanswered:
        ready = state.kernel.kernel_up or isinstance(cells.next_start(state.kernel), CallRefused)
        return RunCell() if ready else StartKernel()
    if state.refines.reading and state.refines.reading.open_prompt:
        return call_for(state, state.refines.reading.open_prompt)
    if state.refines.queue:
        return AdvanceRefine()
    if refine_every and state.refines.turns >= refine_every:
        turns = counted(state.refines.turns, "turn")
        return RequestRefine(f"{turns} without one, and autoRefine.turnInterval is {refine_every}")
    if not (state.run.converse and state.talk.awaiting_reply):
        return FinishRun(None)
    if state.kernel.invalid_in_a_row >= MAX_INVALID_CALLS:
        return FinishRun(
            f"the model made {MAX_INVALID_CALLS} unusable tool calls in a row; "
            "try another with --model"
        )
    return call_for(state, None)


def call_for(state: Session, prompt: str | None) -> CallModel:
    call = state.model_calls.get(prompt)
    return CallModel(prompt, call.wait if call else 0.0)


class Recover(Value, frozen=True):
    """Settle each intent that the last process left without an outcome."""


class CancelRun(Value, frozen=True):
    pass


Command = Recover | CancelRun | cells.Command | calls.Command | harness_view.ShowHarness


def decide(state: Session, command: Command) -> list[Fact]:
    match command:
        case Recover():
            crashed = [RunFinished("interrupted", "the process ended")] if state.run.open else []
            return [
                *calls.decide(state.model_calls, calls.AbandonAttempts()),
                *cells.decide(state.kernel, cells.LoseKernel("its host process ended")),
                *crashed,
            ]
        case CancelRun():
            return [
                *calls.decide(state.model_calls, calls.AbandonAttempts()),
                *cells.decide(state.kernel, cells.SkipCalls("the user interrupted the run")),
                *(
                    RefineFinished(waiting.refinement, "cancelled")
                    for waiting in state.refines.queue
                ),
                *([RunFinished("interrupted")] if state.run.open else []),
            ]
        case calls.SettleAttempt() | calls.AbandonAttempts():
            return calls.decide(state.model_calls, command)
        case harness_view.ShowHarness():
            return harness_view.decide(state.view, command)
        case _:
            return cells.decide(state.kernel, command)
