"""No cell can hold a session up."""

import json

import pytest

from support.scripts import data, raw_call

SETUP = "import asyncio, os, subprocess, time; kept = 1"


def limited(code, seconds=0.3):
    return raw_call(json.dumps({"code": code, "timeout": seconds}))


def test_the_time_limit_stops_a_cell_and_keeps_its_kernel_and_output(run, store):
    stuck = [
        "while True: pass",
        "time.sleep(600)",
        "await asyncio.sleep(600)",
        "await asyncio.sleep(0)\nwhile True: pass",
        "async def spin():\n    while True: pass\nawait asyncio.gather(spin())",
    ]

    _, *stopped, after = run(SETUP, *(limited(f"print('so far')\n{c}", 1) for c in stuck), "kept")

    assert all(text.startswith("so far\n") and "its time limit" in text for text in stopped)
    assert after == "1\n"
    assert len(data(store, "kernel.started")) == 1
    assert [c["status"] for c in data(store, "cell.finished")[1:-1]] == ["timeout"] * len(stuck)


@pytest.mark.parametrize("start", ["%%bash\n{}", "os.system({!r})"])
def test_a_subprocess_is_stopped_with_its_children_and_earlier_ones_go_on(run, store, start):
    script = "trap '' INT; setsid sleep 601 & sleep 602 & echo started; wait"
    *_, stopped, left = run(
        f"{SETUP}; server = subprocess.Popen(['sleep', '600'])",
        limited(start.format(script), 1.5),
        "import psutil\n"
        "[p.cmdline() for p in psutil.Process().parent().children(recursive=True)"
        " if p.name() == 'sleep' and p.status() != 'zombie']",
    )

    assert stopped.startswith("started\n")
    assert left == "[['sleep', '600']]\n"
    assert len(data(store, "kernel.started")) == 1


def test_a_c_loop_is_killed_and_the_kernel_restored(run, store):
    _, killed, after = run(SETUP, limited("print('so far'); sum(range(10**15))", 1), "kept")

    assert killed.startswith("so far\nThe kernel didn't stop, and was killed.")
    assert after == "1\n"
    assert len(data(store, "cell.started")) == 3


def test_background_output_is_labelled(run):
    _, later = run(
        f"""{SETUP}; import threading
def wait():
    while not os.path.exists("go"): time.sleep(0.01)
def from_a_thread(): wait(); print("thread")
async def from_a_task(): await go.wait(); print("task")
go = asyncio.Event(); task = asyncio.create_task(from_a_task())
thread = threading.Thread(target=from_a_thread); thread.start()
process = subprocess.Popen("until [ -e go ]; do sleep 0.01; done; echo process", shell=True)
""",
        "os.mkdir('go'); go.set(); await task; thread.join(); process.wait(); print('own')",
    )

    own, background = later.split("[Background output, from what earlier cells left running:]")
    assert own == "own\n"
    assert sorted(background.split()) == ["process", "task", "thread"]
