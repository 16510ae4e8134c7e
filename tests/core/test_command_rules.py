"""What messages, slash commands and a new set-up do. No process runs."""

import pytest
from msgspec.structs import replace

from refold.core.errors import UsageError
from refold.core.events.autonomy import (
    Autonomy,
    AutonomySet,
    GateStarted,
    GoalChanged,
    Limits,
)
from refold.core.events.harness import (
    GuardFinished,
    GuardRequested,
    RefineFinished,
    RefineRequested,
)
from refold.core.events.kernel import (
    CallRefused,
)
from refold.core.events.model import (
    MessageReceived,
)
from refold.core.events.session import RunFinished, RunStarted, SessionConfigured
from refold.core.events.tree import MessageSent, MessageTaken
from refold.core.session.commands import (
    ChangeGoal,
    Compact,
    Refine,
    Rename,
    SetAutonomy,
    SetGoal,
    SetModel,
    UserMessage,
)
from refold.core.session.rules import slash
from refold.core.session.rules.setup import Configure, StartFork, limits_to_keep
from support.given import SETUP, STARTED, after, kinds, record, then
from support.session_events import (
    ANSWERED,
    CALLED,
    CHILD,
    RUNNING,
    apply,
    sent,
)


@pytest.mark.parametrize(
    ("command", "event"),
    [
        (Rename("n"), SessionConfigured),
        (SetModel("other/model"), SessionConfigured),
        (SetAutonomy({"autonomous": True}), AutonomySet),
        (ChangeGoal("paused"), GoalChanged),
    ],
)
def test_a_setting_is_one_event_and_leaves_the_status(command, event):
    given = [GoalChanged("active", "Tidy."), *RUNNING, RunFinished("interrupted")]

    [changed] = then(given, apply(command))

    assert (type(changed), after(*given, changed).run.status) == (event, "interrupted")


@pytest.mark.parametrize(
    ("command", "converse"), [(UserMessage("Hi"), True), (Refine(), False), (Compact(), False)]
)
def test_work_opens_a_run_unless_one_is_open(command, converse):
    assert then([], apply(command))[0] == RunStarted(converse)
    assert RunStarted not in kinds(then(RUNNING, apply(command)))


def test_a_new_message_answers_the_calls_that_have_not_run():
    assert kinds(then(CALLED, apply(UserMessage("Stop.")))) == [CallRefused, MessageReceived]


def test_a_queued_command_is_consumed_with_its_effect():
    message = sent("/name n")

    events = then(RUNNING, apply(slash.command_in(message), sent=message))

    assert kinds(events) == [MessageTaken, SessionConfigured]
    assert after(*RUNNING, *events).inbox.to == 1


def test_only_a_person_gives_a_slash_command():
    by_agent = record(MessageSent("/name n", "agent"), actor="cell")

    assert isinstance(slash.command_in(by_agent), UserMessage)


def test_settings_at_the_head_of_an_inbox_need_no_turn():
    mail = [sent(text) for text in ("/name n", "/compact", "/model m", "Hi")]

    assert list(slash.leading_commands(mail)) == mail[:2]
    assert list(slash.leading_commands(mail[2:])) == [mail[2]]


def test_limits_are_urgent_but_not_during_a_gate():
    texts = ("/model a", "Hi", "/autonomous --max-turns 2", "/model b")
    mail = [record(MessageSent(text), version) for version, text in enumerate(texts, 1)]

    assert slash.urgent(after(*RUNNING), mail) == [mail[0], mail[2]]
    assert slash.urgent(after(*RUNNING), mail[:2]) == []
    assert slash.urgent(after(*RUNNING, GateStarted("make")), mail) == []


@pytest.mark.parametrize(
    "command", [Rename("n"), SetModel("m"), SetAutonomy({}), SetGoal("Tidy.", 5_000)]
)
def test_a_subagent_refuses_what_belongs_to_its_root(command):
    with pytest.raises(UsageError, match="a subagent"):
        then([], apply(command), start=CHILD)


def test_a_cost_limit_is_refused_if_a_model_has_no_price():
    with pytest.raises(UsageError, match="none is known for own/model"):
        then([], apply(SetAutonomy({"max_cost": 1.0}), unpriced=("own/model",)))


def test_an_unknown_skill_is_refused_before_a_run_opens():
    with pytest.raises(UsageError, match="no skill"):
        then([], apply(UserMessage("/skill:absent")))


def test_only_what_differs_is_configured():
    limited = Autonomy("b", Limits(turns=3))

    assert then([], Configure(SETUP, Autonomy())) == []
    assert then([], Configure(SETUP, limited)) == [AutonomySet(limited)]


def test_a_fork_leaves_the_origins_refinements_behind():
    given = [RefineRequested("r-1", after().scopes[0], None), GuardRequested("r-2")]

    events = then(given, StartFork(replace(STARTED, session="s2"), from_import=False))

    assert events[1:] == [RefineFinished("r-1", "cancelled"), GuardFinished("r-2")]


def test_limits_last_until_their_task_is_done():
    limited = Autonomy("b", Limits(turns=3))
    given = [AutonomySet(limited), *ANSWERED]

    assert limits_to_keep(after(*given, RunFinished("budget")), UserMessage("On.")) == limited
    assert limits_to_keep(after(*given, RunFinished("done")), Refine()) == limited
    assert limits_to_keep(after(*given, RunFinished("done")), UserMessage("Next.")) == Autonomy()
