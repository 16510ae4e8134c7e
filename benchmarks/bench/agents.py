"""The rows that run an agent, each beside a stock kernel that does the same cells."""

import json
import statistics
import sys
import threading
import time
from collections.abc import Iterator

from fixtures import COMMAND, Fixture, Row, mebibytes, new_fixture

from refold import ScriptedReply

BARE_START = """
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel()
client.execute_interactive("x = 1")
client.stop_channels()
manager.shutdown_kernel(now=True)
"""
BARE_CELLS = """
import json, time
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel()
seconds = []
for n in range(60):
    began = time.perf_counter()
    client.execute_interactive(f"x = {n}")
    seconds.append(time.perf_counter() - began)
client.stop_channels()
manager.shutdown_kernel(now=True)
print(json.dumps(seconds))
"""
FAN_OUT = "for child in [await rlm('Run a cell.') for _ in range({})]: await child.result()"
RUN = (*COMMAND, "-p", "Work.")


def has_result(request) -> bool:
    return b'"role":"tool"' in request.body


def one_cell(request):
    return "Done." if has_result(request) else ScriptedReply(cells=["x = 1"])


def fanning_out(children: int, child=one_cell):
    def turn(request):
        if b"You are the subagent" in request.body:
            return child(request)
        return "Done." if has_result(request) else ScriptedReply(cells=[FAN_OUT.format(children)])

    return turn


def beside_bare_start(fixture: Fixture, runs: int) -> tuple[float, float]:
    """In turns, so that both meet the same load. The first pair only warms the caches."""
    pairs = [
        (fixture.seconds(*RUN), fixture.seconds(sys.executable, "-c", BARE_START))
        for _ in range(runs + 1)
    ]
    ours, bare = zip(*pairs[1:], strict=True)
    return statistics.median(ours), statistics.median(bare)


def start(runs: int, scale: int) -> Iterator[Row]:
    sizes = []
    with (
        new_fixture() as fixture,
        fixture.model(lambda r: sizes.append(len(r.body)) or one_cell(r)),
    ):
        ours, bare = beside_bare_start(fixture, runs)
        fixture.expect_cells(runs + 1)
        yield Row("start", "`-p` with one cell, whole process", ours, "s", 0.45, baseline=bare)
        yield Row("request", "First request", sizes[0] / 1000, "kB", 7)
        for flag in ("--version", "--help"):
            seconds = statistics.median(fixture.seconds(*COMMAND, flag) for _ in range(runs))
            yield Row(flag[2:], f"`{flag}`", seconds, "s", 0.15)


def children(runs: int, scale: int) -> Iterator[Row]:
    with new_fixture() as fixture, fixture.model(fanning_out(16 * scale)):
        ours, bare = beside_bare_start(fixture, runs)
        fixture.expect_cells((runs + 1) * (16 * scale + 1))
    measure = f"{16 * scale} children that each run a cell"
    yield Row("children", measure, ours, "s", 1.25 * scale, baseline=bare)


def turn_times(fixture: Fixture, turns: int) -> list[float]:
    """Milliseconds from each reply to the next request, as the model sees them."""
    arrivals, replies = [], []

    def turn(request):
        arrivals.append(time.perf_counter())
        reply = ScriptedReply(cells=[f"x = {len(arrivals)}"]) if len(arrivals) <= turns else "Done."
        replies.append(time.perf_counter())
        return reply

    with fixture.model(turn):
        fixture.output(*RUN)
    return [1000 * (end - began) for began, end in zip(replies, arrivals[1:], strict=False)]


def turns(runs: int, scale: int) -> Iterator[Row]:
    ours, bare, last = [], [], 2_000 * scale
    with new_fixture() as fixture:
        for _ in range(runs):
            ours += turn_times(fixture, 60)[10:]
            printed = fixture.output(sys.executable, "-c", BARE_CELLS).splitlines()[-1]
            bare += [1000 * seconds for seconds in json.loads(printed)[10:]]
        long = turn_times(fixture, last + 20)
        fixture.expect_cells(60 * runs + last + 20)
    measure = "From a reply to the next request, with one trivial cell"
    turn, cell = statistics.median(ours), statistics.median(bare)
    yield Row("turn", measure, turn, "ms", 1.25, baseline=cell, best_of=min)
    early, late = statistics.median(long[5:45]), statistics.median(long[last - 20 :])
    measure = f"The same at turn {last:,}, against turn 10"
    yield Row("late_turn", measure, late, "ms", 1.25, baseline=early)


def memory(runs: int, scale: int) -> Iterator[Row]:
    yield Row("memory", "Memory (PSS), one session", held_memory(1, lambda step: step), "MiB", 92)
    used = held_memory(16, lambda step: fanning_out(16, step))
    yield Row("memory_16", "Memory (PSS), with 16 children", used, "MiB", 450)


def held_memory(agents: int, script) -> float:
    """While that many agents, each having run a cell, all wait for the model."""
    all_there, measured = threading.Barrier(agents + 1, timeout=120), threading.Event()

    def step(request):
        if has_result(request):
            all_there.wait()
            measured.wait()
        return one_cell(request)

    with new_fixture() as fixture, fixture.model(script(step)):
        process = fixture.start(*RUN)
        try:
            all_there.wait()
            return mebibytes(process.pid)
        finally:
            measured.set()
            fixture.output(process=process)
