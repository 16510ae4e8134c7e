import json
import shutil

import pytest

import refold
from support.prime import PrimeHome, edit, refinement
from support.scripts import cells, results


def contents(store, session=None):
    return {entry.id: entry.content for entry in store.harness(session=session).entries}


def statuses(store):
    return {made.id: made.status for made in store.refinements()}


def test_refinements_keep_their_ids_and_can_be_traced_and_undone(prime, store, script):
    old = prime.session()
    first = prime.entry("tests", "Run pytest.")
    second = prime.updated(first, "Run make test.")
    old.refine("refine_1", edit(None, first, reason="The user said so"))
    old.refine("refine_2", edit(first, second), {"applied": False, "error": "no such entry"})
    old.refine("refine_3", edit(second, first), rollbackOf="refine_2")
    old.refine("refine_4", {"applied": False, "error": "no such entry"})
    old.state(first)

    added = store.import_from(prime.path)

    assert list(statuses(store).items()) == [
        ("refine_1", "applied"),
        ("refine_2", "rolled_back"),
        ("refine_3", "applied"),
        ("refine_4", "failed"),
    ]
    assert (added.failed, added.held) == (("refine_4",), ())
    made = store.refinement("refine_1")
    assert (made.actor, made.session, made.time[:4]) == ("import", "root-1", "2025")
    assert (made.edits[0].reason, made.edits[0].evidence) == ("The user said so", ())
    assert [line.refinement for line in store.blame("memory", "tests", session="root-1")] == [
        "refine_1"
    ]
    assert store.replay("refine_2").divergence is None
    assert contents(store) == {}

    model = script("Yes.", "No.")
    resumed = store.run("How are tests run?", resume="root-1").session
    impact = store.impact("refine_1")
    assert (impact.sessions, impact.derived) == ((resumed,), ("refine_2",))
    store.rollback("refine_1")
    store.run("And now?", resume="root-1")
    assert [b"Run pytest." in request.body for request in model.requests] == [True, False]
    assert store.import_from(prime.path).events == 0


def test_a_write_that_no_refinement_records_becomes_one(prime, store):
    old = prime.session()
    by_cell = prime.entry("currency", "EUR")
    refined, dropped = prime.updated(by_cell, "USD"), prime.entry("dropped", "Soon gone.")
    old.refine("refine_1", edit(by_cell, refined), edit(None, dropped))
    old.state(refined)
    old.child("child-1").state(prime.entry("review", "Checked."))

    store.import_from(prime.path)

    assert contents(store, "root-1") == {"currency": "USD", "review": "Checked."}
    assert [made.summary for made in store.refinements()] == [
        "create memory currency, outside /refine",
        "About refine_1",
        "delete memory dropped, outside /refine",
        "create memory review, outside /refine",
    ]
    assert store.import_from(prime.path).events == 0


@pytest.mark.parametrize("scope", ["session", "global"])
def test_later_imports_follow_the_state_file_and_an_older_copy_undoes_nothing(
    prime, store, tmp_path, scope
):
    old = prime.session()
    save = old.state if scope == "session" else prime.state
    entry = prime.entry("count", "1")
    save(entry)
    shutil.copytree(prime.path, tmp_path / "backup")
    for content in ("2", "3"):
        save(prime.updated(entry, content), prime.entry(f"new{content}", "New."))
        old.turn("Count.", content)
        assert store.import_from(prime.path).held == ()

    assert store.import_from(tmp_path / "backup").events == 0
    # A global file's gaps can't be told from another home's.
    left = {} if scope == "session" else {"new2": "New."}
    assert contents(store, "root-1") == {"count": "3", "new3": "New.", **left}


def test_a_state_file_edited_by_hand_counts(prime, store):
    old, entry = prime.session(), prime.entry("tests", "Run pytest.")
    old.refine("refine_1", edit(None, entry))
    old.state({**entry, "content": "Run tox."})

    store.import_from(prime.path)

    assert contents(store, "root-1") == {"tests": "Run tox."}


def test_a_global_refinement_enters_once_with_or_without_its_session(prime, store):
    style, tone = prime.entry("style", "Be short."), prime.entry("tone", "Be kind.")
    recorded = prime.session().refine("refine_1", edit(None, style), scope="global")
    orphan = refinement("refine_2", edit(None, tone), scope="global")
    lines = f"{json.dumps(recorded)}\n{{torn\n{json.dumps(orphan)}\n"
    prime.state(style, tone).with_name("refinements.jsonl").write_text(lines)

    added = store.import_from(prime.path)

    assert {r.id: r.session for r in store.refinements()} == {
        "refine_1": "root-1",
        "refine_2": None,
    }
    assert contents(store) == {"style": "Be short.", "tone": "Be kind."}
    assert [(p.file.rpartition("/")[2], p.line) for p in added.problems] == [
        ("refinements.jsonl", 2)
    ]


def test_an_entry_of_ones_own_is_never_overwritten_without_approval(prime, store):
    own = store.set_entry("memory", "style", title="style", content="Be thorough.")
    store.set_entry("memory", "tone", title="tone", content="Be kind.")
    old, theirs = prime.session(), prime.entry("style", "Be short.")
    old.refine("refine_1", edit(None, theirs), scope="global")
    old.refine("refine_2", edit(theirs, prime.updated(theirs, "Be curt.")), scope="global")
    old.refine("refine_3", edit(None, prime.entry("tone", "Be kind.")), scope="global")

    assert store.import_from(prime.path).held == ("refine_1", "refine_2")

    assert own.id[:10] in store.refinement("refine_1").reason
    assert store.blame("memory", "tone")[0].actor == "user"
    with pytest.raises(refold.ConflictError):
        store.approve("refine_2")
    assert contents(store)["style"] == "Be thorough."
    store.approve("refine_1")
    store.approve("refine_2")
    assert contents(store)["style"] == "Be curt."
    store.rollback("refine_1", cascade=True)
    assert contents(store)["style"] == "Be thorough."


def test_what_was_rolled_back_here_is_not_revived_by_a_later_edit(prime, store):
    old, entry = prime.session(), prime.entry("cheat", "Use the admin command.")
    old.refine("refine_1", edit(None, entry))
    store.import_from(prime.path)
    store.rollback("refine_1")
    old.refine("refine_2", edit(entry, prime.updated(entry, "Use it twice.")))

    assert store.import_from(prime.path).held == ("refine_2",)
    assert contents(store, "root-1") == {}


def test_two_homes_neither_overwrite_each_other_nor_share_an_id(prime, store, tmp_path):
    second = PrimeHome(tmp_path / "second")
    for home, name in ((prime, "one"), (second, "two")):
        session = home.session(name)
        session.refine("refine_1", edit(None, home.entry("note", name)), summary=name)
        home.state(home.entry("style", name, created_at=name))
        added = store.import_from(home.path)

    assert contents(store, "two") == {"note": "two", "style": "one"}
    assert (len(added.held), store.import_from(second.path).events) == (1, 0)


def test_a_skills_code_waits_for_a_person(prime, store, script):
    skill = prime.entry("doubler", "Doubles.", "skill", code="def run(n): return 2 * n")
    prose = prime.entry("deploy", "Run make.", "skill", reference={"import": "deploy"})
    prime.session()
    prime.state(skill, prose, prime.entry("json", "Shadows.", "skill", code="x = 1"))
    use = cells("import doubler; doubler.run(21)")
    model = script(use, "No.", use, "Yes.")

    added = store.import_from(prime.path)
    store.run("Double it.")
    store.approve(*added.held)
    store.run("Double it.")

    assert "ModuleNotFoundError" in results(model.requests[1])[0]
    assert results(model.requests[3]) == ["42\n"]
    assert "shadow" in store.refinement(*added.failed).reason
    assert set(contents(store)) == {"deploy", "doubler"}


def test_damage_to_a_state_file_deletes_nothing(prime, store):
    old, entry = prime.session(), prime.entry("tests", "Run pytest.")
    old.refine("refine_1", edit(None, entry))
    old.add("custom", customType="prime-agent.refinement", data={"id": "no edits"})
    old.state({**entry, "content": 7}, prime.entry("a/b", "Bad id."))
    prime.state().write_text('{\n"entries": {')

    added = store.import_from(prime.path)

    assert [problem.line for problem in added.problems] == [3, 2, None]
    assert (contents(store, "root-1"), len(added.failed)) == ({"tests": "Run pytest."}, 1)
