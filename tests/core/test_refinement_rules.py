"""How a refinement goes from the refiner to the guard. No process runs."""

import pytest
from msgspec.structs import replace

from refold.core.events.harness import (
    GuardFinished,
    GuardRequested,
    GuardStarted,
    RefineFinished,
    RefineRequested,
)
from refold.core.events.model import (
    ModelReplied,
    PromptRendered,
)
from refold.core.harness.verdicts import Judge
from refold.core.messages import Usage
from refold.core.session import effects
from refold.core.session.rules.refine import NoteRefinement, RequestRefine
from support.given import Given, after, edit, record, then
from support.session_events import (
    RUNNING,
)


def test_a_refinement_that_waits_is_not_requested_again():
    request = RequestRefine("r-1", "project", None, "cell")
    [requested] = then([], request)

    assert requested.default_actor() == "cell"
    assert then([requested], replace(request, refinement="r-2")) == []
    assert then([requested], replace(request, refinement="r-2", instructions="Tests.")) != []


def test_an_undecided_proposal_goes_from_the_refiner_to_the_guard():
    given = [RefineRequested("r-1", after().scopes[0], None)]

    events = then(given, NoteRefinement("r-1", decided=False))

    assert events == [RefineFinished("r-1", "proposed"), GuardRequested("r-1")]
    assert then([*given, *events], NoteRefinement("r-1", decided=True)) == [GuardFinished("r-1")]


@pytest.mark.parametrize(
    ("answer", "has_trial", "step"),
    [("pass", True, effects.RunTrial), ("pass", False, Judge), ("hold", True, Judge)],
)
def test_only_what_the_guard_passed_gets_a_trial(answer, has_trial, step):
    harness = Given()
    made = harness.propose(edit())
    asked = [
        *RUNNING,
        GuardRequested(made.id),
        PromptRendered("guard", "", ""),
        GuardStarted(made.id),
    ]
    reply = ModelReplied(
        "guard", record(asked[3], 5).id, "a", (), "end", Usage(), None, {"verdict": answer}
    )

    def step_after(*given):
        return type(effects.guard_due(after(*given), harness.state, has_trial=has_trial))

    assert step_after(*asked[:3]) is effects.PromptGuard
    assert step_after(*asked) is effects.CallModel
    assert step_after(*asked, reply) is step


def test_the_guard_skips_what_a_person_has_decided():
    harness = Given()
    made = harness.approve(harness.propose(edit()))

    step = effects.guard_due(
        after(*RUNNING, GuardRequested(made.id)), harness.state, has_trial=False
    )

    assert then([GuardRequested(made.id)], step) == [GuardFinished(made.id)]
