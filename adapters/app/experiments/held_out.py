"""`--trial`: the guard's last step runs held-out tasks with and without a refinement."""

import dataclasses

from msgspec.structs import replace

from ....core.errors import RefoldError, StorageError, UsageError
from ....core.events.autonomy import Limits
from ....core.events.base import tags_of
from ....core.events.experiments import Arm, ExperimentStarted, Gate
from ....core.events.harness import Check, GuardTried
from ....core.events.session import InheritedScope, Setup
from ....core.experiments import exposure, gate
from ....core.experiments.state import ExperimentState
from ....core.harness.checks import fingerprint
from ....core.session.state import Session
from ....core.text import counted, encodable
from ...config.workspace import project_of
from ...tasks.task_files import read_tasks
from ..bootstrap import model_for
from ..home import Home
from ..options import RunOptions
from ..setup import access_to
from . import arms, plans, turns
from .broken_checks import Finding, try_check
from .driver import drive
from .experiment_streams import ExperimentStream, view_of
from .preflight import distinct_checks, try_all

# The agent and the refiner read these, so they say nothing of any task, nor even a score.
_PASSED = "it showed a benefit on the held-out tasks"
_UNDECIDED = "its trial is undecided: it showed no clear benefit on the held-out tasks"
_UNSEEN = "its trial is undecided: the model was never shown it on the held-out tasks"
_NOT_IN_VIEW = "it changes no entry that the held-out tasks would be shown, so it can't be tried"
_TOO_FEW = "the held-out tasks are too few to decide this try of it"
_UNFINISHED = "its trial on the held-out tasks could not be completed"


class HeldOut:
    """Making one reads the tasks, before the agent can do anything, and checks the sandbox."""

    def __init__(self, home: Home, setup: Setup, options: RunOptions) -> None:
        trial = setup.trial
        assert trial
        self._home, self._repeats = home, trial.repeats
        self._tasks = read_tasks(trial.tasks, home.warn)
        self._check_size(is_new=options.get("trial") is not None)
        self._access = access_to(setup, options)
        # Through a folder that the session may write, attempts would reach it and each other.
        shown = replace(setup.sandbox, write=(), read=setup.sandbox.read + setup.sandbox.write)
        apart = replace(setup, sandbox=shown)
        self._setup = plans.isolated(apart, self._tasks, unconfined=trial.unconfined)
        plans.check_sandbox(home, self._setup)
        hidden = sorted(encodable(str(path)) for path in self._tasks.sources)
        mode = self._setup.sandbox.mode
        # That of the session itself, whose cells must not read the tasks either.
        self.setup = replace(setup, sandbox=replace(setup.sandbox, mode=mode, hide=tuple(hidden)))
        if (project_of(self._tasks.path.resolve().parent) / ".git").exists():
            home.warn(f"{trial.tasks} is in a git repository; the agent can read what is committed")

    def _check_size(self, *, is_new: bool) -> None:
        count, fewest = len(self._tasks.tasks), gate.fewest_tasks(gate.threshold_after(0))
        if count >= fewest:
            return
        problem = (
            f"--trial needs at least {fewest} tasks to show a benefit, and {self._tasks.path} has "
            f"{counted(count, 'task')}; 20 or more are advised"
        )
        if is_new:
            raise UsageError(problem)
        # A session that began with these tasks must still resume.
        self._home.warn(f"{problem}. Until then, each refinement is held")

    async def try_checks(self) -> None:
        """It stores nothing. Each trial tries them again, since the machine may have changed."""
        home, tasks, setup = self._home, self._tasks, self._setup
        plans.refuse_secrets(home, setup, tasks)

        async def try_task(id_: str) -> Finding | None:
            return await try_check(home, tasks.tasks[id_], setup, tasks.contents.__getitem__)

        names = {id_: f"held-out task {id_}" for id_ in distinct_checks(tasks.tasks.values())}
        trier = turns.in_turn(try_task, setup, None)
        await try_all(names, trier, turns.usual_parallel(setup), home.warn, UsageError)

    async def __call__(self, refinement: str, state: Session, limits: Limits) -> GuardTried:
        """Named after the refinement, so that a resumed run resumes the same trial."""
        home, id_ = self._home, f"x-{refinement.removeprefix('r-')[:12]}"
        stream = ExperimentStream(home, id_)
        try:
            resumed = bool(stream.state.started_at)
            if not resumed and (why_not := self._begin(id_, refinement, state, limits)):
                return GuardTried(refinement, None, Check("trial", False, why_not))
            run, parallel = turns.local_runner(stream, self._access, None)
            if parallel == 1:
                home.warn(f"the trial's {turns.ONE_AT_A_TIME}")
            await drive(stream, run, parallel, lambda _: None, limits if resumed else None)
        except StorageError:
            raise
        except RefoldError as error:
            home.warn(f"the trial failed: {error}")
            return GuardTried(refinement, None, Check("trial", False, _UNFINISHED))
        found, budget = view_of(home, id_), state.task.autonomy.budget
        return GuardTried(refinement, id_, _check(stream.state), budget, found.tokens, found.cost)

    def _begin(self, id_: str, refinement: str, state: Session, limits: Limits) -> str | None:
        """Records the trial, or says why none could pass it."""
        home, tasks = self._home, self._tasks.tasks
        pair = arms.described(home, self._arms(refinement, state), self._setup.checkout_owner)
        if pair[0].digest == pair[1].digest:
            return _NOT_IN_VIEW
        rule, order = self._gate(refinement), gate.order(id_, tasks)
        if len(order) < gate.fewest_tasks(rule.threshold):
            return _TOO_FEW
        drawn = dataclasses.replace(self._tasks, tasks={task: tasks[task] for task in order})
        plans.begin(
            home, id_, "trial", drawn, pair, self._setup,
            repeats=self._repeats, limits=limits, gate=rule,
            model=model_for(home, self._setup, self._access).choice,
        )  # fmt: skip
        return None

    def _gate(self, refinement: str) -> Gate:
        """Each earlier try of any of its changes, in this project, raises the threshold."""
        home, owner = self._home, self._home.harness().projects.owner
        changes = {*map(fingerprint, home.harness().refinements[refinement].proposal.changes)}
        started = (record.fact for record in home.log.scan(types=tags_of(ExperimentStarted)))
        earlier = (
            ExperimentStream(home, plan.experiment).state
            for plan in started
            if isinstance(plan, ExperimentStarted)
            if owner(plan.setup.project_owner) == owner(self._setup.project_owner)
            if plan.gate and changes.intersection(plan.gate.changes)
        )
        # One that ended with no score, as in an outage, had no chance to be lucky.
        tries = sum(
            not one.ending or any(result.score is not None for result in one.results.values())
            for one in earlier
        )
        return Gate(gate.threshold_after(tries), gate.STAKE, tuple(sorted(changes)))

    def _arms(self, refinement: str, state: Session) -> list[Arm]:
        """Both see the harness as the session does, with its own entries as they are now."""
        pair, start = arms.trial_arms(self._home, refinement, None), state.start
        own = InheritedScope(state.scopes[-1], pair[0].harness_pin, start.without)
        return [
            replace(
                arm,
                harness_pin=start.harness_pin or arm.harness_pin,
                without=start.without + arm.without,
                trying=start.trying + arm.trying,
                inherits=(*start.inherits, own),
            )
            for arm in pair
        ]


def _check(state: ExperimentState) -> Check:
    """No outcome is an objection, so what is held here may be proposed and tried again."""
    decision = gate.decision(state.plan, state.results)
    if decision is None or decision.outcome == "open":
        detail = _UNFINISHED
    elif not exposure.attempts_shown(state.plan.arms, state.results.values()):
        detail = _UNSEEN
    elif decision.outcome == "passed":
        return Check("trial", True, f"{_PASSED} ({state.plan.experiment})")
    else:
        detail = _UNDECIDED
    return Check("trial", False, f"{detail} ({state.plan.experiment})")
