"""How a run starts and ends, and what its goal and its gates ask of it. No process runs."""

import pytest

from refold.core.errors import UsageError
from refold.core.events.autonomy import (
    Autonomy,
    AutonomySet,
    GateFinished,
    GateStarted,
    GoalChanged,
    Limits,
)
from refold.core.events.harness import (
    RefineFinished,
    RefineRequested,
)
from refold.core.events.kernel import (
    CallRefused,
    CellStarted,
    KernelStarted,
    KernelStopped,
)
from refold.core.events.live import StopRequested
from refold.core.events.session import RunFinished, RunStarted
from refold.core.session import effects
from refold.core.session.budget import Spend
from refold.core.session.rules.runs import (
    CancelRun,
    Ending,
    FinishRun,
    Recover,
    StartRun,
    ending_for,
)
from refold.core.session.rules.task import (
    FinishGate,
    ResumeGoal,
    SetGoalStatus,
    StartGate,
    StartGoal,
)
from support.given import after, kinds, record, then
from support.session_events import (
    ANSWERED,
    CALLED,
    RUNNING,
    due,
)


def test_a_run_opens_once_and_ends_once():
    assert then([], StartRun()) == [RunStarted(True)]
    assert then(RUNNING, StartRun()) == []
    assert then(RUNNING, FinishRun(Ending(), 2.0)) == [RunFinished("done", seconds=2.0)]
    assert then([*RUNNING, RunFinished("done")], FinishRun(Ending("failed"))) == []


def test_recovery_gives_each_open_intent_an_outcome_and_names_the_crash():
    given = [*CALLED, KernelStarted("3", 1), CellStarted(1, "c1", "x = 1"), GateStarted("make")]

    gate, cell, kernel, run = then(given, Recover())

    assert (gate.status, cell.status, type(kernel)) == ("interrupted", "unknown", KernelStopped)
    assert (run.status, run.reason) == ("interrupted", "crash")
    assert then([*given, gate, cell, kernel, run], Recover()) == []


@pytest.mark.parametrize(
    ("status", "events"),
    [("interrupted", [CallRefused, RefineFinished, RunFinished]), ("budget", [RunFinished])],
)
def test_an_interrupt_calls_work_off_and_a_limit_only_puts_it_off(status, events):
    given = [*CALLED, RefineRequested("r-1", after().scopes[0], None)]

    assert kinds(then(given, CancelRun(Ending(status)))) == events


def test_a_stop_prevails_over_an_interrupt():
    requests = [record(StopRequested(status)) for status in ("interrupted", "stopped")]

    assert (ending_for(requests).status, ending_for(requests[:1]).status) == (
        "stopped",
        "interrupted",
    )


def test_the_time_limit_counts_earlier_runs():
    limited = AutonomySet(Autonomy("b", Limits(seconds=10)))
    state = after(limited, *RUNNING, RunFinished("interrupted", seconds=7), RunStarted(True))

    assert effects.out_of_time(state, 2) is None
    assert effects.out_of_time(state, 3).reason == "seconds"


def test_a_new_goals_tokens_count_from_its_start():
    [limited, *_] = then([], StartGoal("Tidy.", 500, Spend(tokens=70), "f" * 32))
    given = [limited, GoalChanged("active", "Tidy.")]

    assert limited.autonomy.limits == Limits(goal_tokens=500, before_goal=70)
    assert AutonomySet not in kinds(then(given, StartGoal("Tidy.", None, Spend(tokens=99), "")))


def test_a_person_resumes_only_a_goal_that_paused_itself():
    assert then([GoalChanged("paused", "Tidy.", "it asks")], ResumeGoal()) == [
        GoalChanged("active", "Tidy.")
    ]
    assert then([GoalChanged("paused", "Tidy.")], ResumeGoal()) == []
    with pytest.raises(UsageError, match="no open goal"):
        then([GoalChanged("complete", "Tidy.")], SetGoalStatus("paused"))


def test_gates_run_in_order_before_a_run_is_done():
    given = [AutonomySet(Autonomy(gates=("lint", "test"))), *ANSWERED]
    passed = [GateStarted("lint"), GateFinished("lint", "passed")]

    assert then(given, StartGate()) == passed[:1]
    assert then(given, FinishGate(passed[1])) == []
    assert due(*given, *passed) == effects.RunGate("test")
    assert due(*given, *passed, GateStarted("test"), GateFinished("test", "passed")) == Ending()
