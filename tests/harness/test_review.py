"""A person's review, on a real terminal and by command."""

import os
import pty
import re
import select
import signal
import subprocess
import termios

import pytest

from support.cli import COMMAND, eventually
from support.scripts import cells, memory, proposing, sent, verdict


@pytest.fixture
def made(store, script):
    """Two refinements that the guard held, and two that it passed."""
    model = script(
        lambda request: "ok",
        refine=[proposing(memory(name, f"Lesson {name}.", reason="It paid.")) for name in "abcd"],
        guard=[verdict("hold", "Suspect.", rule="Be fair.")] * 2 + [verdict("pass", "Fine.")] * 2,
    )
    session = store.run("THE PROMPT").session
    return model, [store.run("/refine", resume=session).refinement for _ in range(4)]


class Terminal:
    """One that can't show the UI."""

    def __init__(self, *arguments):
        self._fd, inner = pty.openpty()
        self.process = subprocess.Popen(
            [*COMMAND, *arguments],
            stdin=inner,
            stdout=inner,
            stderr=inner,
            start_new_session=True,
            env=os.environ | {"TERM": "dumb"},
        )
        # Kept open, so that the last output can be read after the process has gone.
        self._inner = inner
        self._unread = b""

    def until(self, text):
        while text.encode() not in self._unread:
            assert select.select([self._fd], [], [], 60)[0], self._unread
            self._unread += os.read(self._fd, 65_536)
        seen, _, self._unread = self._unread.partition(text.encode())
        return seen.decode()

    def press(self, key):
        """Returns what was shown before the key was asked for."""
        shown = self.until("quit")
        eventually(lambda: not termios.tcgetattr(self._inner)[3] & termios.ICANON)
        self.type(key)
        return shown

    def type(self, text):
        os.write(self._fd, text.encode())

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._fd)
        os.close(self._inner)


@pytest.fixture
def terminal(made):
    opened = Terminal("review")
    yield opened
    opened.close()


def test_the_walk_shows_each_case_and_one_key_decides_it(store, terminal):
    first = terminal.press("a")
    terminal.press("r")
    terminal.until("Why?")
    terminal.type("Not true.\n")
    third = terminal.press("i")
    assert "In view of" in terminal.press("b")
    terminal.until("Why?")
    terminal.type("\n")
    terminal.press("?")
    terminal.press("a")

    terminal.until("2 approved, 1 rejected, 1 rolled back, 0 left to review.")
    assert terminal.process.wait(60) == 0
    for text in ("+ Lesson a.", "It paid.", "user: THE PROMPT", "Suspect.", "Be fair."):
        assert text in first
    assert "passed. Fine." in third
    assert [(r.status, r.reason) for r in store.refinements()[:4]] == [
        ("applied", ""),
        ("rejected", "Not true."),
        ("rolled_back", ""),
        ("applied", ""),
    ]


def test_ctrl_c_leaves_the_rest_undecided(store, terminal):
    terminal.press("s")
    terminal.press("\x03")

    assert terminal.process.wait(60) == 130
    assert len(store.awaiting_review()) == 4


def test_a_cascade_shows_its_plan_while_it_can_still_be_stopped(store, terminal):
    for key in "ssc":
        terminal.press(key)

    assert "Exposed, and left for you to check" in terminal.until("Why?")
    terminal.process.send_signal(signal.SIGINT)
    assert (terminal.process.wait(60), store.refinements("rolled_back")) == (130, [])


def test_a_cited_output_is_shown_with_its_cell(cli, store, script):
    def cite_the_output(request):
        [output] = store.events(types=["cell.finished"])
        return proposing(memory("m", "It is 42.", evidence=[output.position]))(request)

    script(cells("6 * 7"), "ok", refine=[cite_the_output])
    store.run("/refine", resume=store.run("go").session)

    assert re.search(r"cell 1: 6 \* 7\n.*output of cell 1 \(ok\): 42", cli("review").out, re.S)


def test_with_no_keys_to_read_review_decides_nothing(cli, made):
    assert "4 left to review" in cli("review").out
    assert [row["id"] for row in cli.rows("review")] == [r.id for r in made[1]]


def test_a_cascade_from_the_walk_lists_what_is_left_to_check(cli, store, made):
    *_, undone, exposed = made[1]

    shown = cli("review", stdin=b"sscq").out

    assert store.refinement(undone.id).status == "rolled_back"
    assert f"Exposed, and left for you to check: 1\n  {exposed.id[:10]}" in shown


def test_approve_reject_and_promote_by_command(cli, store, made, tmp_path):
    model, (first, second, *_) = made
    newer = store.set_entry("memory", "b", title="T", content="Newer.", scope="project")

    assert cli.json("approve", first.id[:10])["status"] == "applied"
    assert cli.json("approve", second.id, status=1)["conflicts"] == [newer.id]
    assert cli.json("reject", second.id, "--reason", "Stale.")["status"] == "rejected"
    cli("promote", first.id, "--scope", "global")

    assert [entry.id for entry in store.harness(cwd=tmp_path).entries] == ["a"]
    store.run("more", resume=first.session)
    assert "Lesson a." in sent(model, "turn")[-1]
    assert (
        b"was rejected by a person, and is not in effect. Reason: Stale." in model.requests[-1].body
    )
