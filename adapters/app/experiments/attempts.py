"""Runs one attempt: a session in a workspace of its own, and then its judge."""

import asyncio
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from ....core.errors import RefoldError, StorageError
from ....core.events.autonomy import Limits
from ....core.events.experiments import (
    AttemptFinished,
    AttemptRefined,
    AttemptReopened,
    AttemptStarted,
    Charge,
    Outcome,
    RefineOutcome,
    Slot,
)
from ....core.events.harness import PluginAnswered, RefineFinished, RefineRequested
from ....core.events.model import ModelFailed, ModelReplied
from ....core.events.session import EndReason, RunFinished, SessionStarted, Setup
from ....core.experiments import ablation
from ....core.experiments import state as experiments
from ....core.experiments.exposure import shows
from ....core.experiments.spend import charges_of
from ....core.experiments.state import LEARNED, ExperimentState
from ....core.experiments.tasks import Task, prompt_of
from ....core.log.records import Record
from ....core.log.streams import session_of
from ....core.messages import Purpose
from ....core.session import usage
from ....core.session.commands import Refine, SetAutonomy, UserMessage
from ....core.text import head_and_tail
from ....projections.sessions import SessionRow
from ....projections.views import RunResult
from ...awake_clock import AWAKE
from .. import run
from ..home import Home
from ..options import RunOptions
from ..pins import Pinned
from . import judges
from .arc_game import hosted
from .checks import setup_for_task
from .experiment_streams import ExperimentStream
from .freezing import learning_scope, with_lessons
from .silence import Silence
from .workspaces import put_files, remove_workspace, workspace_for

_MAX_ANSWER = 2_000
_REFINE = (
    "This attempt scored {score:g} out of 1. Other tasks like it will follow, each in a new "
    "session. Keep only what would help with those."
)


async def attempt(stream: ExperimentStream, access: RunOptions, slot: Slot, lanes: int) -> Outcome:
    """For any process that has the store. Called again, it does only what is still undone.

    `lanes` attempts share the experiment's budget at a time. `access` has what the log can't
    hold: a key, or a scripted model.
    """
    give_up_open(stream, lambda started: started.slot == slot)
    task, id_ = stream.task(slot), stream.home.world.new_id()[:16]
    own = experiments.over(stream.state.plan.task_limits, task.limits)

    def start(state: ExperimentState) -> list[AttemptStarted]:
        started = AttemptStarted(id_, slot, experiments.allowance(state, own, lanes))
        return [started] if state.score(slot) is None else []

    if started := stream.decide(start).open.get(id_):
        await _Attempt(stream, task, started, own).run(access)
    state = stream.state
    if state.score(slot) is not None and not state.is_settled(slot):
        return await _refine(stream, state.results[slot], lanes, access)
    return state.results[slot].outcome


def give_up_open(
    stream: ExperimentStream, is_lost: Callable[[AttemptStarted | AttemptReopened], bool]
) -> None:
    """Close attempts whose process died. They get no score, and what they spent counts."""
    home = stream.home
    for reopened in filter(is_lost, stream.state.refining.values()):
        scored = stream.state.results[reopened.slot]
        rows = [row for row in home.index.current().values() if row.root == scored.session]
        meter = _metered(home, rows, reopened.after)
        stream.finish_refining(_refined(scored.slot, meter, "interrupted", "its process ended"))
        remove_workspace(home, scored.attempt)
    for started in filter(is_lost, stream.state.open.values()):
        name = f"{stream.id}/{started.attempt}"
        rows = [row for row in home.index.current().values() if row.attempt == name]
        bill = usage.total(row.bill for row in rows)
        lost = AttemptFinished(
            *(started.attempt, started.slot, "interrupted"),
            session=rows[0].root if rows else None,
            detail="its process ended",
            tokens=bill.tokens or 0,
            cost=bill.cost,
            charges=_metered(home, rows).charges,
        )
        stream.finish(lost)
        remove_workspace(home, started.attempt)


class _Meter:
    """Follows a tree's events, for what it spends and for what its provider does to it."""

    def __init__(self) -> None:
        self.session: str | None = None
        self.bill = usage.Bill()
        self._bills: dict[Purpose, usage.Bill] = {}
        # Why the top session's run ended.
        self.reason: EndReason | None = None
        # The error of a call that was given up on, and of the latest call if that failed.
        self.outage: str | None = None
        self.failing: str | None = None
        # Whether the model itself ended the run badly, as by an overlong or unusable reply.
        self.misbehaved = False
        # Why a person's own guard gave no verdict.
        self.guard_error: str | None = None

    @property
    def charges(self) -> tuple[Charge, ...]:
        return charges_of(self._bills)

    def take(self, record: Record) -> None:
        fact = record.fact
        if isinstance(fact, SessionStarted):
            self.session = fact.root
        if isinstance(fact, RunFinished) and session_of(record.stream) == self.session:
            self.reason = fact.reason
        if isinstance(fact, PluginAnswered) and fact.role == "guard":
            self.guard_error = fact.error
        self.bill += (bill := usage.bill_of(fact))
        if isinstance(fact, ModelReplied | ModelFailed) and bill.calls:
            self._bills[fact.purpose] = self._bills.get(fact.purpose, usage.Bill()) + bill
        if isinstance(fact, ModelReplied):
            self.failing, self.misbehaved = None, fact.stop == "refusal"
        elif isinstance(fact, ModelFailed) and fact.kind == "overflow":
            self.misbehaved = True
        elif isinstance(fact, ModelFailed) and not (fact.abandoned or fact.kind == "unusable"):
            self.failing = fact.error
            self.outage = fact.error if fact.retry_in is None else self.outage
        elif isinstance(fact, RunFinished) and fact.reason == "slips":
            self.misbehaved = True


def _metered(home: Home, rows: Iterable[SessionRow], after: int = 0) -> _Meter:
    meter = _Meter()
    for record in (r for row in rows for r in home.stream(row.stream) if r.position > after):
        meter.take(record)
    return meter


class _Attempt:
    def __init__(
        self, stream: ExperimentStream, task: Task, started: AttemptStarted, own: Limits
    ) -> None:
        self._stream, self._task, self._started, self._own = stream, task, started, own
        self._meter, self._began = _Meter(), AWAKE.now()
        self._answer, self._tampering, self._shown = "", "", False
        self._arm = next(arm for arm in stream.state.plan.arms if arm.name == started.slot.arm)
        self._silence = Silence(stream.home.world)
        self._half = ablation.half_of(stream.state.plan, started.slot)

    def _take(self, record: Record) -> None:
        self._meter.take(record)
        self._silence.take(record)
        self._shown |= shows(self._arm, record.fact)

    async def run(self, access: RunOptions) -> None:
        try:
            with workspace_for(self._stream.home, self._started.attempt) as workspace:
                self._finish(*await self._work(workspace, access))
        except asyncio.CancelledError:
            self._finish("interrupted", None, "")
            raise
        except StorageError:
            raise
        except RefoldError as error:
            self._finish("error", None, str(error))

    async def _work(self, workspace: Path, access: RunOptions) -> tuple[Outcome, float | None, str]:
        home, task, limits = self._stream.home, self._task, self._started.limits
        if limits.tokens == 0:
            return "budget", None, ""
        put_files(workspace, task.files, home.log.get_blob)
        setup = setup_for_task(self._stream.state.plan.setup, task, workspace)
        options: RunOptions = {
            **access,
            "context_text": task.context and home.log.get_blob(task.context).decode(),
            "autonomous": True,
            "autonomous_max_turns": limits.turns,
            "autonomous_max_tokens": limits.tokens,
            "autonomous_timeout_ms": limits.seconds and limits.seconds * 1000,
            "max_cost": limits.cost,
            "on_delta": self._silence.hear,
        }
        if not self._stream.state.learns(self._arm.name):
            # What it writes ends with it, and needs no guard.
            setup = replace(setup, review="off", guard=None)
            options.pop("guard", None)
        pinned = self._pinned(setup)
        command, take = UserMessage(prompt_of(task)), self._take
        async with hosted(home, task, setup) as game:
            result = await run.run(
                home, command, None, options, pinned=pinned, game=game, on_record=take
            )
        self._answer = result.answer
        unjudged = self._unjudged(result)
        # The levels that were won still count when the agent is cut short.
        if unjudged and (game is None or unjudged[1] is None):
            return unjudged
        session = result.session or ""
        mark = game.mark() if game else await judges.mark(home, task, setup, session, result.answer)
        if unjudged:
            return unjudged[0], mark.score, f"{mark.detail}; {unjudged[2]}"
        self._tampering = mark.tampering
        return mark.outcome, mark.score, mark.detail

    def _unjudged(self, result: RunResult) -> tuple[Outcome, float | None, str] | None:
        meter, why = self._meter, result.error or result.status
        # Even after a right answer: to keep those and run the others again would inflate the rate.
        if failure := meter.outage or (meter.failing if result.status == "budget" else None):
            return "error", None, failure
        if result.status == "budget":
            # Whether the limit that it reached was its share of the experiment's, not its own.
            hit, limits = meter.reason, self._started.limits
            if hit in ("tokens", "cost") and getattr(limits, hit) != getattr(self._own, hit):
                return "budget", None, ""
            if hit in ("tokens", "cost") and not meter.bill.calls:
                why = why.partition(";")[0]
                return "error", None, f"the task's limit has no room for one model call: {why}"
            if hit == "seconds" and (silent := self._silence.problem(limits.seconds or 0)):
                return "error", None, silent
            return "limit", 0.0, why.partition(";")[0]
        if result.status == "done":
            return None
        return ("scored", 0.0, why) if meter.misbehaved else ("error", None, why)

    def _pinned(self, setup: Setup) -> Pinned:
        plan, slot = self._stream.state.plan, self._started.slot
        arm, learns = self._arm, self._stream.state.learns(slot.arm)
        shared = learning_scope(plan.experiment, slot.repeat) if learns else None
        if plan.protocol.test and slot.arm == LEARNED:
            arm = with_lessons(arm, self._stream.state.frozen[slot.repeat].learned)
        name = f"{plan.experiment}/{self._started.attempt}"
        only = ablation.entries_in(plan, self._half) if plan.entries else None
        return replace(Pinned.to_arm(arm), write_scope=shared, attempt=name, setup=setup, only=only)

    def _finish(self, outcome: Outcome, score: float | None, detail: str) -> None:
        finished = AttemptFinished(
            attempt=self._started.attempt,
            slot=self._started.slot,
            outcome=outcome,
            score=score,
            session=self._meter.session,
            answer=head_and_tail(self._answer, _MAX_ANSWER),
            detail=detail,
            tampering=self._tampering,
            tokens=self._meter.bill.tokens or 0,
            cost=self._meter.bill.cost,
            seconds=round(AWAKE.now() - self._began, 3),
            charges=self._meter.charges,
            shown=self._shown,
            half=self._half,
        )
        self._stream.finish(finished)


async def _refine(
    stream: ExperimentStream, scored: AttemptFinished, lanes: int, access: RunOptions
) -> Outcome:
    """The refiner is told the score, and without `--feedback` nothing of the check."""
    slot, meter = scored.slot, _Meter()
    row = stream.home.session(scored.session or "")

    def reopen(state: ExperimentState) -> list[AttemptReopened]:
        return [AttemptReopened(slot, experiments.allowance(state, Limits(), lanes), row.position)]

    share = stream.decide(reopen).refining[slot].limits
    try:
        result = (
            await _run_refiner(stream, scored, share, access, meter) if share.tokens != 0 else None
        )
    except asyncio.CancelledError:
        stream.finish_refining(_refined(slot, meter, "interrupted"))
        raise
    except StorageError:
        raise
    except RefoldError as error:
        result = RunResult(row.id, "failed", "", str(error))
    outcome, detail = _how_refined(result, meter)
    made = result.refinement.id if result and result.refinement else None
    stream.finish_refining(replace(_refined(slot, meter, outcome, detail), refinement=made))
    if outcome == "error":
        raise RefoldError(f"the refiner failed after task {slot.task}: {detail}")
    return "budget" if outcome == "budget" else scored.outcome


async def _run_refiner(
    stream: ExperimentStream,
    scored: AttemptFinished,
    share: Limits,
    access: RunOptions,
    meter: _Meter,
) -> RunResult:
    home, session = stream.home, scored.session or ""
    command = Refine("session", _REFINE.format(score=scored.score), score=scored.score)
    if stream.state.plan.protocol.feedback:
        command = replace(command, feedback=_feedback(stream.task(scored.slot), scored))
    if unfinished := _refine_to_finish(home, home.session(session)):
        command = Refine(resumes=True)
    # The task's own limits are done with.
    options: RunOptions = {**access, "autonomous": False, "max_cost": share.cost}
    with workspace_for(home, scored.attempt):
        if share.tokens is not None:
            # One run can't both drop the old count of tokens and set a limit on a new one.
            await run.run(home, SetAutonomy({"autonomous": False}), home.session(session), access)
            options = {**options, "autonomous": None, "autonomous_max_tokens": share.tokens}
        result = await run.run(home, command, home.session(session), options, on_record=meter.take)
    made = home.harness().refinements.get(unfinished) if unfinished else None
    return replace(result, refinement=home.view(made)) if made else result


def _refine_to_finish(home: Home, row: SessionRow) -> str | None:
    """One that a budget or a crash cut short. To ask again would refine twice after one task."""
    asked, meter = None, _Meter()
    for record in home.stream(row.stream):
        match record.fact:
            case RefineRequested(trigger="command", refinement=id_):
                asked, meter = id_, _Meter()
            case RefineFinished(outcome="cancelled"):
                asked = None
        meter.take(record)
    return None if meter.outage else asked


def _feedback(task: Task, scored: AttemptFinished) -> str:
    """An answer has no check to print anything, so the expected one stands for that."""
    expected = f"Expected: {' or '.join(task.answers)}" if task.answers else ""
    said = "\n".join(filter(None, (scored.detail, expected)))
    return head_and_tail(said, 2 * _MAX_ANSWER) or "The check printed nothing."


def _how_refined(result: RunResult | None, meter: _Meter) -> tuple[RefineOutcome, str]:
    if result is None or result.status == "budget":
        return "budget", ""
    if meter.outage:
        return "error", meter.outage
    if made := result.refinement:
        # Nobody judged it, and a study in which nobody does has no learning to measure.
        if made.status == "held" and meter.guard_error:
            return "failed", meter.guard_error
        fates: dict[str, RefineOutcome] = {
            "held": "held",
            "rejected": "rejected",
            "failed": "failed",
        }
        return fates.get(made.status, "applied"), made.reason
    return (
        ("unchanged", "") if result.status == "done" else ("error", result.error or result.status)
    )


def _refined(slot: Slot, meter: _Meter, outcome: RefineOutcome, detail: str = "") -> AttemptRefined:
    bill, detail = meter.bill, head_and_tail(detail, _MAX_ANSWER)
    return AttemptRefined(slot, None, bill.tokens or 0, bill.cost, outcome, detail, meter.charges)
