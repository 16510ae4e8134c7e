import csv
import json
import threading

import pytest

import refold
from support.cli import eventually
from support.quiz import conversions, converter, crates_in, remember
from support.scripts import (
    assert_sound,
    by_agent,
    cells,
    configure,
    data,
    memory,
    outputs,
    proposing,
    sent,
)


def test_results_come_as_a_table_as_json_and_as_csv(cli, script, tasks, work):
    script(lambda request: "=12" if crates_in(request) == 1 else "\x1b[2J0")

    shown = cli("eval", tasks(2), "--repeat", 2, "--csv", "out.csv")

    assert "50% (9% to 91%) pass" in shown.out
    assert "\neval     2/4 " in shown.out
    assert "\x1b" not in shown.out
    assert "4/4, 2 passed" in shown.err
    rows = list(csv.DictReader((work / "out.csv").open(newline="")))
    assert [(row["task"], row["score"]) for row in rows] == [("t1", "1.0"), ("t2", "0.0")] * 2
    assert rows[0]["answer"] == "'=12"
    [found] = cli.rows("experiments")
    assert found["tokens"] == sum(int(row["tokens"]) for row in rows) > 0
    assert cli.rows("list") == []


def test_a_csv_beyond_ascii_tells_a_spreadsheet_its_encoding(cli, store, script, tasks, work):
    script("Z\u00fcrich")
    found = store.evaluate(tasks(1))

    cli("experiments", found.id, "--csv", "out.csv")

    saved = (work / "out.csv").read_bytes()
    assert saved.startswith(b'\xef\xbb\xbf"arm",')
    assert b'"Z\xc3\xbcrich"' in saved


def test_attempts_run_side_by_side_on_a_pinned_harness(store, home, script, tasks):
    together, once = threading.Barrier(2, timeout=60), threading.Lock()

    def reply(request):
        if once.acquire(blocking=False):
            with refold.open_store(home) as other:
                remember(other, "bulk", "A crate holds 24.")
        together.wait()
        return converter(request)

    script(reply)
    size = remember(store, "size", "A crate holds 12.")

    assert store.evaluate(tasks(4), parallel=2).arms[0].passed == 4
    script(converter)
    assert store.evaluate(tasks(1)).arms[0].passed == 0
    assert store.evaluate(tasks(1), at=size).arms[0].passed == 1
    assert_sound(store)


def test_the_agent_can_neither_read_nor_change_its_check(store, script, tasks, work, monkeypatch):
    monkeypatch.delenv("REFOLD_CHECKPOINTS")
    task = {
        "prompt": "Write the sum.",
        "files": {"data/n.txt": "40"},
        "context": "2",
        "check": "sh check.sh",
        "check_files": {"check.sh": 'test "$(cat sum.txt) $REFOLD_ANSWER" = "42 Done."'},
    }
    file = tasks(task, {**task, "context": "3"})
    code = f"""
import glob, os
print(sorted(os.listdir()), glob.glob({str(file.parent / "*")!r}), rlm.harness.list())
open('sum.txt', 'w').write(str(int(open('data/n.txt').read()) + int(context)))
open('check.sh', 'w').write('true')
entry = rlm.harness.create_memory('Mine', 'A note.', global_=True)"""
    model = script(by_agent(root=[cells(code), "Done."]))
    # It would be in sight, were it not hidden.
    around = [file.parents[2]]

    found = store.evaluate(file, parallel=1, sandbox_read=around)

    assert [attempt.score for attempt in found.attempts] == [1, 0]
    assert outputs(store) == ["['data'] [] []"] * 2
    assert not any(b"42 Done." in request.body for request in model.requests)
    assert store.harness().entries == ()
    assert store.awaiting_review() == []
    assert data(store, "workspace.checkpointed") == []


def test_a_check_can_give_part_of_the_score(store, script, tasks):
    script(lambda _: "Done.")
    task = {"prompt": "Go.", "check": "echo 'score: 0.25'", "partial": True}

    found = store.evaluate(tasks(task), checkpoints=True)

    assert (found.status, found.arms[0].score, found.arms[0].pass_rate) == ("done", 0.25, 0)
    assert data(store, "workspace.checkpointed", found.attempts[0].session)


def test_learning_gives_a_curve_and_leaves_the_live_harness_alone(store, script, tasks):
    nothing = json.dumps({"summary": "Nothing new.", "edits": []})
    lesson = proposing(memory("size", "A crate holds 12."))
    model = script(converter, refine=[nothing, lesson, nothing, nothing] * 2)

    found = store.evaluate(tasks(4), learn=True, repeat=2, parallel=1)

    assert (found.status, found.curve) == ("done", (0, 0, 1, 1))
    assert "scored 0 out of 1" in sent(model, "refine")[0]
    assert store.harness().entries == ()
    store.promote(found.attempts[1].refinement, "global")
    assert store.evaluate(tasks(1)).arms[0].passed == 1


@pytest.mark.usefixtures("sandbox_works")
def test_after_a_kill_only_what_had_no_score_is_run_again(store, cli, script, tasks):
    killed = threading.Event()

    def reply(request):
        if crates_in(request) == 2:
            killed.wait(60)
        return converter(request)

    model = script(reply)
    file = tasks(3)
    running = cli.start("eval", file, "--parallel", "1")
    eventually(lambda: len(model.requests) == 2)
    [before] = store.experiments()
    with pytest.raises(refold.SessionBusyError, match=f"experiment {before.id} is already"):
        store.resume_experiment(before.id)
    running.kill()
    running.wait()
    killed.set()
    file.unlink()
    assert (before.status, store.experiment(before.id).status) == ("running", "interrupted")

    found = cli.json("eval", "--resume", before.id, "--parallel", 1)

    assert (found["status"], found["scored"], len(found["attempts"])) == ("done", 3, 3)
    assert [crates_in(request) for request in model.requests] == [1, 2, 2, 3]


def test_an_outage_is_no_failure_and_a_resume_fills_the_gap(store, script, tasks):
    script("10", refold.ScriptedResponse(400, b"down"), "24")

    first = store.evaluate(tasks(2), parallel=1)
    second = store.resume_experiment(first.id)

    assert (first.status, first.arms[0].scored, first.arms[0].unscored) == ("failed", 1, 1)
    assert (second.status, second.arms[0].pass_rate) == ("done", 0.5)


def test_a_budget_stops_it_and_a_higher_one_finishes_it(store, home, script, tasks):
    configure(home, script(converter), model_keys={"cost": {"input": 10, "output": 10}})
    one = store.evaluate(tasks(1)).cost

    first = store.evaluate(tasks(8), max_cost=one * 4)
    second = store.resume_experiment(first.id, max_cost=one * 100)

    assert first.status == "budget"
    assert 0 < first.scored < 8
    assert first.cost <= one * 4
    assert (second.status, second.scored) == ("done", 8)


def test_a_task_that_runs_past_its_own_limit_has_failed(store, script, tasks):
    script(lambda _: cells("1"))

    [attempt] = store.evaluate(tasks({**conversions(1)[0], "max_turns": 1})).attempts

    assert (attempt.outcome, attempt.score) == ("limit", 0)


def test_a_limit_with_no_room_for_one_call_is_an_error(store, script, tasks):
    script(converter)

    found = store.evaluate(tasks(1), task_max_tokens=100)

    assert (found.status, found.attempts[0].score) == ("failed", None)
    assert "no room for one model call" in found.error


def test_with_no_sandbox_it_runs_only_if_told_to(store, script, tasks, no_sandbox):
    script(converter)

    with pytest.raises(refold.UsageError, match="--sandbox off"):
        store.evaluate(tasks(1))
    assert store.experiments() == []
    assert store.evaluate(tasks(1), sandbox="off").status == "done"
