"""/btw and /effort. The model is scripted."""

import pytest

from refold import open_store
from refold.adapters.app.live import control
from refold.core.errors import RefoldError, UsageError
from refold.core.events.model import (
    BtwFinished,
    MessageReceived,
    ModelFailed,
    ModelRequested,
)
from refold.core.events.session import RunFinished, RunStarted
from refold.core.events.tree import MessageSent
from refold.core.messages import ModelChoice
from refold.core.runtime.inboxes import Inboxes
from refold.core.session import btw
from refold.core.session.rules.runs import CancelRun, Ending, Recover
from support.cli import eventually
from support.given import after, kinds, then
from support.live import Held, ended
from support.scripts import assert_sound, billed, cells, configure, data, purposes, refusal


def test_a_side_question_outlasts_a_run_but_not_its_process():
    prompt, model = "store/session/s1@4", ModelChoice("own", "model", "api", 1000, 100)
    given = [
        RunStarted(converse=True),
        MessageReceived("Go."),
        btw.prompt_for("Why?"),
        ModelRequested("btw", prompt, model, None, "", "", ""),
    ]

    assert kinds(then(given, CancelRun(Ending("interrupted")))) == [RunFinished]
    recovery = then(given, Recover())
    assert kinds(recovery) == [ModelFailed, BtwFinished, RunFinished]
    assert after(*given, *recovery).model_calls == {}
    assert then([*given, *recovery], btw.DropQuestion(prompt, "again")) == []


def test_a_side_question_is_billed_replays_runs_no_cell_and_leaves_no_trace(store, script):
    call = cells("1")
    side = [call, billed("Because.", 500), call, "", call, refusal("No.")]
    model = script("First.", "Second.", btw=side)
    session = store.run("Go.").session
    before = store.sessions()[0].tokens

    answered = store.run("/btw Why so?", resume=session)
    unanswered = store.run("/side Run it", resume=session)
    refused = store.run("/btw Again", resume=session)

    assert (answered.status, answered.answer) == ("done", "Because.")
    assert (unanswered.status, refused.status) == ("failed", "failed")
    assert "runs none (after 3 attempts)" in unanswered.error
    first, asked = model.requests[0].json, model.requests[1].json
    assert (asked["messages"][:-2], asked["tools"]) == (first["messages"], first["tools"])
    assert asked["messages"][-1]["content"].endswith("\nWhy so?")
    assert store.sessions()[0].tokens >= before + 507
    assert (store.sessions()[0].status, len(data(store, "run.started"))) == ("done", 1)
    assert data(store, "cell.started") == []
    store.run("Go on.", resume=session)
    assert not any(word in model.requests[-1].body for word in (b"Why so", b"Because", b"side q"))
    assert_sound(store)


def test_it_is_answered_during_a_cell_and_neither_ends_a_run_nor_resumes_one(store, script, work):
    waits = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)"
    stuck = Held()
    model = script(cells(waits), btw=["It waits.", stuck, "Stopped."])
    try:
        session = store.start("Go.", sandbox="off")
        eventually(lambda: data(store, "cell.started"))

        assert store.send(session, "/btw What now?").reply == "It waits."
        assert model.requests[-1].json["messages"][-2]["content"] == "[no result yet]"
        assert [(one.id, one.status) for one in store.agents()] == [(session, "running")]

        store.send(session, "/autonomous --max-tokens 10")
        with pytest.raises(RefoldError, match="limit of 10 tokens"):
            store.send(session, "/btw Too dear?")
        assert data(store, "run.finished") == []
        store.send(session, "/autonomous off")

        control.send(store.services, session, "/btw Slow?")
        stuck.await_request()
        store.stop(session)
        stuck.let_go()
        ended(store, session)
        assert "interrupted" in data(store, "btw.finished")[-1]["error"]

        assert store.send(session, "/btw And now?").reply == "Stopped."
        assert (store.sessions()[0].status, store.agents()) == ("stopped", [])
        assert purposes(model).count("turn") == 1
    finally:
        control.shut_down(store.services)
    assert_sound(store)


def test_effort_is_one_event_that_the_next_request_follows(store, script, home):
    model = script(lambda request: "Fine.")
    session = store.run("Go.").session

    def given(text):
        before = store.services.log.last_position()
        answer = store.run(text, resume=session).answer
        return answer, [event.type for event in store.events(session, after=before)]

    assert given("/thinking HIGH") == ("The effort is high.", ["session.configured"])
    assert given("/effort") == ("The effort is high.", [])
    assert store.send(session, "/effort").reply == "The effort is high."
    given("Again.")
    given("/effort default")
    given("Once more.")
    efforts = [request.json.get("reasoning_effort") for request in model.requests]
    assert efforts == [None, "high", None]

    configure(home, model, model_keys={"reasoning": False})
    for text, why in {"/effort hard": "one of off,", "/effort low": "doesn't think"}.items():
        with pytest.raises(UsageError, match=why):
            store.run(text, resume=session)
    with pytest.raises(UsageError, match="/clear works only in the terminal UI"):
        store.run("/clear", resume=session)


def test_it_sees_no_entry_that_was_rolled_back_during_the_run(store, script, home):
    def meanwhile(request):
        with open_store(home) as other:
            other.rollback(wrong.id)
            other.set_entry("memory", "late", title="Late", content="A late fact.")
            post = Inboxes(other.services.writer()).post
            post(other.sessions()[0].id, MessageSent("/btw Well?"))
            eventually(lambda: data(other, "btw.finished"))
        return "Done."

    store.set_entry("memory", "right", title="Right", content="A sound fact.")
    wrong = store.set_entry("memory", "wrong", title="Wrong", content="A mistaken fact.")
    model = script(meanwhile, "Again.", btw=["Yes."])

    store.run("Go on.", resume=store.run("Go.").session)

    facts = (b"A sound fact", b"A mistaken fact", b"A late fact")
    seen = [[request.body.count(fact) for fact in facts] for request in model.requests]
    assert seen == [[1, 1, 0], [1, 0, 1], [1, 0, 1]]
    assert "rollback" in [notice["topic"] for notice in data(store, "notice.given")]
    assert_sound(store)
