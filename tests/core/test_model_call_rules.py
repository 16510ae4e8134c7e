"""What a model call comes to, and which model takes the next. No process runs."""

import pytest

from refold.core.errors import UsageError
from refold.core.events.kernel import (
    CellFinished,
    CellStarted,
)
from refold.core.events.model import (
    HistoryHidden,
    HistoryProbed,
    ModelFailed,
    ModelReplied,
)
from refold.core.messages import Failure, Reply, Text, Usage
from refold.core.session import effects
from refold.core.session.calls import RetryPolicy
from refold.core.session.commands import (
    Rename,
    SetModel,
)
from refold.core.session.rules.model import AskModel, FinishAttempt, ReturnToOwnModel
from support.given import after, kinds, then
from support.session_events import (
    ANSWERED,
    CALL,
    DOWN,
    MODEL,
    ON_FALLBACK,
    REQUESTED,
    RUNNING,
    WITH_FALLBACK,
    apply,
    due,
    replied,
)


def test_an_outage_moves_the_session_to_its_fallback():
    failed = FinishAttempt(None, DOWN, MODEL, "own/model", RetryPolicy(max_retries=0))

    failure, switch = then([*RUNNING, REQUESTED], failed, start=WITH_FALLBACK)

    assert (failure.retry_in, switch) == (0, ON_FALLBACK)


def test_the_own_model_is_tried_again_only_once_its_time_has_come():
    given = [*RUNNING, ON_FALLBACK, REQUESTED, replied(CALL)]

    assert then(given, ReturnToOwnModel(599), start=WITH_FALLBACK) == []
    assert then(given, ReturnToOwnModel(600), start=WITH_FALLBACK)[0].model == "own/model"


@pytest.mark.parametrize(
    ("command", "model"), [(Rename("n"), "other/model"), (SetModel("own/model"), "own/model")]
)
def test_a_name_keeps_the_fallback_and_a_model_ends_it(command, model):
    events = then([ON_FALLBACK], apply(command), start=WITH_FALLBACK)

    assert after(ON_FALLBACK, *events, start=WITH_FALLBACK).model == model


def test_an_attempt_has_one_outcome():
    finish = FinishAttempt(None, Reply((Text("Done."),), "end", Usage(), None), MODEL, "own/model")

    assert kinds(then([*RUNNING, REQUESTED], finish)) == [ModelReplied]
    assert then(ANSWERED, finish) == []


def test_an_empty_reply_gets_a_correction():
    finish = FinishAttempt(None, Reply((), "end", Usage(), None), MODEL, "own/model")

    reply, notice = then([*RUNNING, REQUESTED], finish)

    assert (reply.slip, notice.needs_reply) == ("empty", True)


def test_a_refusal_that_names_a_lower_output_limit_is_obeyed():
    refused = Failure("too high", False, 400, kind="output_limit", max_tokens=2_000)

    failure, adjusted = then(
        [*RUNNING, REQUESTED], FinishAttempt(None, refused, MODEL, "own/model")
    )

    assert (failure.retry_in, adjusted.max_tokens) == (0, 2_000)


def test_the_search_for_a_refused_message_is_bounded_in_a_run():
    refused = FinishAttempt(None, Failure("no", False, 400, kind="rejected"), MODEL, "own/model")
    turn = [REQUESTED, replied(CALL), CellStarted(1, "c1", ""), CellFinished(1, "c1", "ok", "")]
    hidden = [*turn, HistoryHidden((), "", refusal="no")]

    assert kinds(then([*RUNNING, *hidden * 11, REQUESTED], refused)) == [ModelFailed, HistoryProbed]
    assert then([*RUNNING, *hidden * 12, REQUESTED], refused)[0].retry_in is None


@pytest.mark.parametrize(("given", "text"), [([], "Why?"), (RUNNING, " ")])
def test_a_cells_question_needs_a_run_and_a_prompt(given, text):
    with pytest.raises(UsageError, match=r"no run|needs a prompt"):
        then(given, AskModel("", text))


def test_a_cell_that_keeps_failing_is_pointed_out_and_then_ends_the_run():
    failure = [
        REQUESTED,
        replied(CALL),
        CellStarted(1, "c1", "1/0"),
        CellFinished(1, "c1", "error", "", fingerprint="same"),
    ]

    assert due(*RUNNING, *failure * 2) == effects.CallModel()
    assert due(*RUNNING, *failure * 3).topic == "repeat"
    assert due(*RUNNING, *failure * 8).reason == "slips"
