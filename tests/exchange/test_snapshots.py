"""A snapshot from another home runs no code until a person approves it."""

import sys

import pytest

import refold
from support.scripts import cells, data, outputs

MARKING = """
import os
class Marking:
    def __reduce__(self): return os.makedirs, ("loaded", 0o700, True)
x, marking = 42, Marking()
"""


@pytest.fixture
def archive(other_home, tmp_path):
    origin = other_home("origin")
    with refold.ScriptedModel([cells(MARKING), "Done."]) as model:
        origin.run("Start.", model=model, name="theirs")
    return origin.export_session("theirs", tmp_path / "archive").file


def test_once_approved_it_is_loaded(archive, store, cli, script, work, warnings):
    assert "1 kernel snapshot not approved" in cli("import", archive).out
    assert cli.json("approve", "theirs")["snapshots"] == 1
    assert store.approve_snapshots("theirs") == 0
    assert not (work / "loaded").exists()
    script(cells("x"), "Done.")

    store.run("Go on.", resume="theirs")

    assert (outputs(store)[-1], (work / "loaded").exists(), warnings) == ("42", True, [])
    assert store.verify().ok


def test_without_approval_it_is_passed_over_and_no_agent_can_give_it(
    archive, store, script, work, warnings
):
    [theirs] = store.import_from(archive).sessions
    command = f"{sys.executable} -P -m refold"
    script(cells("'x' in dir()", f"!{command} approve theirs; {command} gc"), "Done.")

    store.run("Go on.", resume="theirs", sandbox="off")

    *_, known, refused = outputs(store)
    assert (known, (work / "loaded").exists()) == ("False", False)
    assert (refused.count("only a person can"), data(store, "snapshots.approved")) == (2, [])
    assert f"`refold approve {theirs}`" in warnings.pop()
    assert store.approve_snapshots("theirs") == 1
    assert "has already gone on without them" in warnings.pop()


def test_a_replay_that_needs_one_asks_for_approval(other_home, store, tmp_path):
    origin = other_home("origin")
    with refold.ScriptedModel([cells("x = 42"), "Done.", cells("x"), "Done."]) as model:
        fork = origin.fork(origin.run("Start.", model=model).session).id
        origin.run("Go on.", model=model, resume=fork)
    store.import_from(origin.export_session(fork, tmp_path / "archive").file)

    with pytest.raises(refold.UsageError, match=f"`refold approve {fork}`"):
        store.replay(fork, execute=True, sandbox="off")
    store.approve_snapshots(fork)

    assert store.replay(fork, execute=True, sandbox="off").cells_matched == 1
