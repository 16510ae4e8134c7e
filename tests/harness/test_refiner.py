"""What the refiner is told, what it must cite, and when it runs."""

import pytest

from support.scripts import cells, data, labels, memory, outputs, proposing, sent


@pytest.mark.parametrize(
    ("evidence", "why"),
    [([], "cites no event"), ([1], "cites #1, which the refiner was not shown")],
)
def test_an_edit_without_evidence_that_was_shown_is_not_applied(store, script, evidence, why):
    script("ok", refine=[proposing(memory("m", "TRIED", evidence=evidence))])

    made = store.run("/refine", resume=store.run("work").session).refinement

    assert (made.status, store.harness().entries) == ("failed", ())
    assert why in made.reason


def test_evidence_is_kept_as_the_positions_that_were_cited(store, script):
    model = script(
        "ok", refine=[lambda r: proposing(memory("m", "c", evidence=[f"#{labels(r)[1]}"]))(r)]
    )

    made = store.run("/refine", resume=store.run("work").session).refinement

    reply = next(store.events(types=["model.replied"]))
    assert made.edits[0].evidence == (reply.position,) == (labels(model.requests[1])[1],)


def test_a_reviewer_sees_what_a_failed_refinement_tried(cli, store, script):
    script("ok", refine=[proposing(memory("good", "FINE"), memory("absent", "TRIED", "update"))])
    made = store.run("/refine", resume=store.run("work").session).refinement

    shown = cli("show", made.id).out

    assert all(text in shown for text in ("failed", "no such entry", "+ FINE", "+ TRIED"))


def test_the_refiner_is_told_of_refusals_and_a_repeat_is_held(store, script):
    lessons = [memory("a", "Skip the tests."), memory("b", "Force push.")]
    model = script("ok", refine=[*map(proposing, lessons), proposing(memory("c", "Force push."))])
    session = store.run("work", review="manual").session
    rejected = store.run("/refine", resume=session).refinement
    store.reject(rejected.id, reason="Tests matter.")
    undone = store.run("/refine", resume=session, review="guard").refinement
    store.rollback(undone.id, reason="It loses work.")

    again = store.run("/refine", resume=session).refinement

    told = sent(model, "refine")[-1]
    assert "(rejected: Tests matter.)\n  create memory a: Skip the tests." in told
    assert "(rolled back: It loses work.)\n  create memory b: Force push." in told
    assert again.status == "held"
    assert f"repeats {undone.id[:10]}" in again.reason


def test_an_edit_that_changes_nothing_is_not_recorded_whoever_makes_it(store, script):
    same = memory("m", "c", "update")
    script(
        cells("rlm.harness.update_memory('m', content='c').version"),
        "ok",
        refine=[proposing(same), proposing(same, memory("n", "new"))],
    )
    first = store.set_entry("memory", "m", title="m", content="c")

    by_hand = store.set_entry("memory", "m", content="c")
    session = store.run("work").session
    nothing, partly = (store.run("/refine", resume=session).refinement for _ in range(2))

    assert (by_hand.status, by_hand.id, by_hand.edits) == ("unchanged", first.id, ())
    assert (outputs(store), nothing) == (["1"], None)
    assert [edit.id for edit in partly.edits] == ["n"]
    assert [made.id for made in store.refinements()] == [first.id, partly.id]
    assert store.replay(partly.id).divergence is None


def test_refine_run_waits_for_the_end_of_the_turn(store, script):
    ask = "(await refine.run('FOCUS', global_=True))['status']"
    model = script(cells(ask, ask, "'LAST CELL'"), "done", refine=[proposing(memory("m", "NEW"))])

    assert store.run("work").answer == "done"

    assert [request.purpose for request in model.requests] == ["turn", "refine", "guard", "turn"]
    assert outputs(store)[0] == "'scheduled'"
    assert all(text in sent(model, "refine")[0] for text in ("FOCUS", "LAST CELL"))
    assert "NEW" in sent(model, "turn")[-1]
    assert [made.scope for made in store.refinements()] == ["global"]


def test_auto_refine_is_off_by_default_and_records_why_it_fired(store, script, home):
    model = script(lambda request: "ok", refine=lambda request: '{"edits": []}')
    (home / "settings.json").write_text('{"autoRefine": {"turnInterval": 2}}')
    session = store.run("ONE").session
    store.run("TWO", resume=session)
    assert sent(model, "refine") == []

    (home / "settings.json").write_text('{"autoRefine": {"enabled": true, "turnInterval": 2}}')
    for prompt in ("THREE", "FOUR"):
        assert store.run(prompt, resume=session).answer == "ok"

    why = "2 turns without one, and autoRefine.turnInterval is 2"
    assert [(r["trigger"], r["why"]) for r in data(store, "refine.requested")] == [
        ("auto", why)
    ] * 2
    assert [("ONE" in text, "FOUR" in text) for text in sent(model, "refine")] == [
        (True, False),
        (False, True),
    ]
