"""Real processes, real kernels, and a real `kill -9`."""

import os
import random
import shutil
import signal
import threading
import time

import psutil
import pytest

from support.cli import eventually, is_gone
from support.scripts import cells, data, memory, proposing, results

MARK = "print(end='x', file=open('ran', 'a'), flush=True)\n"


def wait_for_cell(work):
    eventually(lambda: (work / "ran").exists() and (work / "ran").read_text())


def kill(host):
    """Kills the host alone, and waits for everything under it to end."""
    try:
        family = psutil.Process(host.pid).children(recursive=True)
    except psutil.NoSuchProcess:
        family = []
    host.kill()
    host.wait()
    eventually(lambda: all(is_gone(process.pid) for process in family))
    return family


@pytest.mark.parametrize(
    "busy",
    [
        f"{MARK}import time; time.sleep(600)",
        f"{MARK}import itertools; sum(itertools.repeat(0))",
        "%%bash\nset -m; sleep 600 & echo -n x >> ran; wait",
    ],
    ids=["sleep", "C loop", "bash job"],
)
def test_a_cell_that_was_killed_is_not_run_again(cli, script, store, work, busy):
    model = script(cells(busy, "print('second')"), "checked")
    host = cli.start("-p", "work")
    wait_for_cell(work)
    recorded = list(store.events())

    assert len(kill(host)) >= 2

    assert store.sessions()[0].status == "interrupted"
    assert cli("-p", "-c").out == "checked\n"
    assert (work / "ran").read_text() == "x"
    unknown, skipped = results(model.requests[1])
    assert "Outcome unknown" in unknown
    assert "Not run" in skipped
    assert list(store.events())[: len(recorded)] == recorded


@pytest.mark.parametrize("purpose", ["turn", "refine"])
def test_a_request_that_was_killed_is_sent_again(cli, script, store, purpose):
    arrived, over = threading.Event(), threading.Event()

    def hang(request):
        arrived.set()
        over.wait(60)

    if purpose == "turn":
        model, prompt = script("first", hang, "second"), "more"
    else:
        model, prompt = script("first", refine=[hang, proposing(memory("m", "c"))]), "/refine"
    store.run("work")
    host = cli.start("-p", "-c", prompt)
    assert arrived.wait(60)
    kill(host)
    over.set()

    resumed = cli("-p", "-c")

    assert model.requests[1].body == model.requests[2].body
    assert ("second" if purpose == "turn" else "applied") in resumed.out
    assert len(store.refinements()) == (purpose == "refine")


def test_kills_at_seeded_moments_lose_nothing_and_repeat_nothing(cli, script, store, work):
    def reply(request):
        done = len(results(request))
        note = "print({0}, file=open('ran', 'a'), flush=True); import time; time.sleep(0.01)"
        return cells(note.format(done), note.format(done + 1)) if done < 80 else "finished"

    model, chance, seen = script(reply), random.Random(2), []
    for attempt in range(3):
        host = cli.start("-p", "work") if attempt == 0 else cli.start("-p", "-c")
        target = len(seen) + chance.randint(1, 30)
        eventually(lambda: len(list(store.events())) > target or host.poll() is not None)  # noqa: B023
        time.sleep(chance.random() / 50)
        kill(host)
        earlier, seen = seen, list(store.events())
        assert seen[: len(earlier)] == earlier

    assert cli("-p", "-c").out == "finished\n"
    ran = (work / "ran").read_text().split()
    assert len(ran) == len(set(ran)) > 0
    messages = model.requests[-1].json["messages"]
    calls = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    assert [m["tool_call_id"] for m in messages if m["role"] == "tool"] == calls
    replay = store.replay(store.sessions()[0].id)
    assert replay.matched == replay.requests
    assert store.verify().ok


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_output_and_can_be_resumed(cli, script, store, work, stop):
    model = script(cells(f"print('so far')\n{MARK}import time; time.sleep(600)"), "resumed")
    host = cli.start("-p", "work")
    wait_for_cell(work)

    os.kill(host.pid, stop)

    assert host.wait() == 130
    assert "refold -p -r" in host.stderr.read()
    assert is_gone(data(store, "kernel.started")[0]["pid"])
    assert cli("-p", "-c").out == "resumed\n"
    [told] = results(model.requests[1])
    assert told.startswith("so far\n")
    assert "Interrupted, as the run was stopped" in told


def test_a_second_process_on_a_live_session_is_refused(cli, script, work):
    script(
        cells(f"{MARK}import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)"), "done"
    )
    host = cli.start("-p", "--name", "live", "work")
    wait_for_cell(work)

    line = cli.refusal("-p", "-r", "live", "me too", status=1)

    assert f"already running in process {host.pid}" in line
    [session] = cli.rows("list")
    assert (session["status"], session["pid"]) == ("running", host.pid)
    (work / "go").touch()
    assert host.communicate()[0] == "done\n"


def test_a_refine_after_a_kill_leaves_the_task_unfinished(cli, script, store, work):
    script(cells(f"{MARK}import time; time.sleep(600)"), "finished", refine=['{"edits": []}'] * 2)
    host = cli.start("-p", "work")
    wait_for_cell(work)
    kill(host)

    for _ in range(2):
        cli("-p", "-c", "/refine")
        assert store.sessions()[0].status == "interrupted"

    assert cli("-p", "-c").out == "finished\n"
    assert store.sessions()[0].status == "done"


def test_without_its_lock_a_live_session_can_be_taken_over_and_its_first_run_stops(
    cli, script, store, home, work
):
    script(
        cells(f"{MARK}import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)"), "taken"
    )
    host = cli.start("-p", "work")
    wait_for_cell(work)

    shutil.rmtree(home / "locks")

    assert store.sessions()[0].status == "interrupted"
    assert cli("-p", "-c").out == "taken\n"
    (work / "go").touch()
    assert "another process wrote" in host.communicate()[1]
    assert (host.returncode, (work / "ran").read_text()) == (1, "x")
    assert store.verify().ok
