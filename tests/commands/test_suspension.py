"""Time spent suspended counts against no limit."""

import asyncio
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

from refold.adapters import awake_clock
from refold.adapters.blocking_timeouts import SocketFile, run_program
from refold.adapters.timeouts import Timeout, first_of
from support.cli import eventually
from support.scripts import data, raw_call, settings

LIMIT = 3


@pytest.mark.parametrize(
    ("monotonic", "wall", "counted"),
    [(0.5, 0.5, 0.5), (3600, 3600, 0.25), (0.125, 3600, 0.125), (0.125, -3600, 0.125)],
    ids=["awake", "stopped", "asleep", "clock set back"],
)
def test_the_clock_leaves_out_a_long_gap(monkeypatch, monotonic, wall, counted):
    times = [(0, 0)]
    clock = awake_clock.AwakeClock(lambda: times[-1])
    monkeypatch.setattr(clock, "_keep_looking", lambda: None)
    clock.now()

    times.append((monotonic, wall))

    awake, paused = clock.now(), clock.paused_between(0, wall)
    assert (awake, paused) == (counted, max(0, wall - counted))


def test_a_limit_is_reached_only_after_the_pause():
    async def wait():
        never = asyncio.get_running_loop().create_future()

        async def within_timeout():
            with suppress(TimeoutError):
                async with Timeout(0.01):
                    await asyncio.shield(never)
            return False

        with awake_clock.AWAKE.paused():
            waits = [*map(asyncio.create_task, (first_of(never, seconds=0.01), within_timeout()))]
            early, _ = await asyncio.wait(waits, timeout=0.1)
        return early, await asyncio.gather(*waits)

    assert asyncio.run(wait()) == (set(), [False, False])


def test_a_program_and_a_socket_reach_their_limits_only_after_the_pause():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        with awake_clock.AWAKE.paused():
            threading.Timer(0.05, theirs.sendall, [b"late"]).start()
            assert SocketFile(ours, 0.01).read(4) == b"late"
            done = run_program(["sh", "-c", "sleep 0.05; wc -c"], 0.01, bytes(1_000_000))
        assert (done.returncode, int(done.stdout)) == (0, 1_000_000)

        with pytest.raises(TimeoutError):
            SocketFile(ours, 0.01).read(4)
    with pytest.raises(TimeoutError, match=r"took over 0\.01 s"):
        run_program(["sleep", "60"], 0.01)


def test_a_program_without_input_gets_no_pipe_to_read():
    assert run_program(["sh", "-c", "test -c /dev/stdin"], 30).returncode == 0


def test_a_program_that_took_too_long_is_gone_though_its_child_holds_the_output(tmp_path):
    with pytest.raises(TimeoutError):
        run_program(["sh", "-c", "sleep 30 & echo $$ $! > ids; wait"], 0.3, cwd=tmp_path)
    program, child = map(int, (tmp_path / "ids").read_text().split())
    try:
        with pytest.raises(ProcessLookupError):
            os.kill(program, 0)
    finally:
        os.kill(child, signal.SIGTERM)


def test_a_snapshot_s_alarm_counts_a_stop_once():
    program = """
import os, time
from refold.adapters.kernel.inside.snapshot_save import _alarm
with _alarm(0.01, TimeoutError, 20):
    os.system(f"kill -STOP {os.getpid()}; sleep 0.3; kill -CONT {os.getpid()}")
    print("went on", flush=True)
    time.sleep(60)
"""
    done = run_program([sys.executable, "-P", "-c", program], 30)

    assert (done.stdout, done.stderr.split()[-1]) == (b"went on\n", b"TimeoutError")


def test_a_crash_does_not_turn_a_suspension_into_time_spent(cli, script, store):
    def suspend_and_kill(_):
        process.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        process.send_signal(signal.SIGCONT)
        try:
            eventually(lambda: data(store, "run.suspended"))
        finally:
            process.kill()
        return "Never heard."

    script(suspend_and_kill, "Done.")
    process = cli.start("-p", "Work.", "--name", "job", "--autonomous-timeout-ms", "600000")
    process.wait()

    began, *_, last = (event.time for event in store.events(types=["run.started", "run.suspended"]))

    store.run("", resume="job")

    crash = data(store, "run.finished")[0]
    assert crash["reason"] == "crash"
    assert crash["seconds"] < store.services.world.seconds_between(began, last) - 1


def test_a_stopped_run_goes_on_in_a_model_call_a_cell_and_a_gate(cli, script, store, home, work):
    def suspend():
        top = psutil.Process(process.pid)
        top.suspend()
        below = top.children(recursive=True)
        for one in below:
            with suppress(psutil.NoSuchProcess):
                one.suspend()
        time.sleep(LIMIT + 0.1)
        top.resume()
        # refold has time to find its limit passed.
        time.sleep(0.1)
        for one in below:
            with suppress(psutil.NoSuchProcess):
                one.resume()

    def waiting(name):
        return f"touch {name}; until [ -e {name}.go ]; do sleep 0.05; done"

    def slow(request):
        suspend()
        return raw_call(f'{{"code": "!{waiting("cell")}", "timeout": {LIMIT}}}')

    settings(home, timeouts={"firstTokenMs": LIMIT * 1000})
    script(slow, "done")
    gate = ("--autonomous-gate", waiting("gate"), "--autonomous-gate-timeout-ms", f"{LIMIT}000")
    process = cli.start("-p", "work", *gate, "--autonomous-timeout-ms", f"{3 * LIMIT}000")
    for name in ("cell", "gate"):
        eventually(lambda name=name: (work / name).exists() or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()
        suspend()
        (work / f"{name}.go").touch()

    assert process.wait() == 0, process.stderr.read()
    assert data(store, "model.failed") == []
    [cell], [gate] = data(store, "cell.finished"), data(store, "gate.finished")
    assert (cell["status"], gate["status"]) == ("ok", "passed")
