"""What stands between an agent's answer and the end of its run: the goal, then each gate.

Invariant: a run is done only if, since the agent last worked, every gate has passed in order.
"""

from msgspec.structs import replace

from ..events.autonomy import Autonomy, AutonomySet, GateFinished, GateStarted, GoalChanged, Limits
from ..events.kernel import CellFinished, CellStarted
from ..events.model import MessageReceived, ModelReplied, NoticeGiven
from ..events.session import RunFinished, RunStarted, SessionStarted
from ..log.records import Record
from ..values import Value, digest_of

DEFAULT_LIMITS = Limits(turns=2_000, tokens=20_000_000, seconds=8 * 3600.0, continuations=100)
MAX_IDLE_ROUNDS = 2
CONTINUATIONS = ("gate", "goal")


class TaskState(Value, frozen=True):
    autonomy: Autonomy = Autonomy()
    # Under this budget.
    seconds: float = 0.0
    continuations: int = 0
    gate_running: str | None = None
    gates_passed: int = 0
    # The failure that the model has yet to hear of, and how many this run has had.
    gate_failure: GateFinished | None = None
    gate_failures: int = 0
    goal: GoalChanged | None = None
    # Digests of the cells and outputs of this round of work on the goal, and of the last.
    work: str = ""
    last_work: str = ""
    idle_rounds: int = 0
    # Whether the model has replied since the goal last changed.
    replied: bool = False
    # Whether the limits were set, as by /autonomous, since the model last replied.
    awaits_task: bool = False

    @property
    def next_gate(self) -> str | None:
        return next(iter(self.autonomy.gates[self.gates_passed :]), None)

    @property
    def goal_is_open(self) -> bool:
        return self.goal is not None and self.goal.status in ("active", "paused")

    @property
    def round_was_idle(self) -> bool:
        return self.work in ("", self.last_work)


def why_pause(state: TaskState, answer: str) -> str | None:
    if not (state.replied and state.round_was_idle):
        return None
    if answer.rstrip(" \n*_)\"'").endswith(("?", "\uff1f")):
        return "the agent asks a question"
    if state.idle_rounds + 1 >= MAX_IDLE_ROUNDS:
        return f"the agent did nothing new in {MAX_IDLE_ROUNDS} rounds"
    return None


def evolve(state: TaskState, record: Record) -> TaskState:
    match fact := record.fact:
        case ModelReplied():
            if fact.prompt is None and (
                state.gates_passed or state.awaits_task or not state.replied
            ):
                return replace(state, gates_passed=0, replied=True, awaits_task=False)
        case CellStarted() | CellFinished():
            if state.goal_is_open:
                text = fact.code if isinstance(fact, CellStarted) else fact.output
                return replace(state, work=digest_of([state.work, text]))
        case NoticeGiven(needs_reply=True) if fact.topic in CONTINUATIONS:
            idle = state.idle_rounds + 1 if state.round_was_idle else 0
            state = replace(state, work="", last_work=state.work, idle_rounds=idle)
            return replace(state, continuations=state.continuations + 1, gate_failure=None)
        case GateStarted():
            return replace(state, gate_running=fact.command)
        case GateFinished(status="passed"):
            return replace(state, gate_running=None, gates_passed=state.gates_passed + 1)
        case GateFinished(status="interrupted"):
            return replace(state, gate_running=None)
        case GateFinished():
            failures = state.gate_failures + 1
            return replace(state, gate_running=None, gate_failure=fact, gate_failures=failures)
        case MessageReceived(relation="user"):
            return replace(state, gate_failure=None, gate_failures=0, idle_rounds=0)
        case RunStarted():
            return replace(state, gate_failure=None)
        case RunFinished():
            # A crash gives no retries back.
            failures = 0 if fact.status in ("done", "failed") else state.gate_failures
            if fact.status == "done" and state.goal and state.goal.status == "complete":
                state = _without_goal_budget(state)
            return replace(state, seconds=state.seconds + fact.seconds, gate_failures=failures)
        case GoalChanged():
            state = _without_goal_budget(state) if fact.status == "cleared" else state
            return replace(state, goal=fact, work="", last_work="", idle_rounds=0, replied=False)
        case AutonomySet(autonomy=autonomy):
            if autonomy.budget != state.autonomy.budget:
                state = replace(state, seconds=0.0, continuations=0)
            return replace(state, autonomy=autonomy, gates_passed=0, awaits_task=True)
        case SessionStarted():
            # Gates are commands, and nobody here chose those of the history that it continues.
            return TaskState(goal=state.goal)
    return state


def _without_goal_budget(state: TaskState) -> TaskState:
    limits = replace(state.autonomy.limits, goal_tokens=None, before_goal=0)
    return replace(state, autonomy=replace(state.autonomy, limits=limits))
