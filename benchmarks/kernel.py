"""Measures what snapshots, restores, kernels and floods of output cost. The model is scripted.

python benchmarks/kernel.py [turns] [change] [kernels] [restore] [flood] [--gigabytes 2.2]
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import psutil

import refold
from refold.adapters.diagnostics import Diagnostics
from refold.adapters.kernel.ipython import IPythonKernel
from refold.adapters.kernel.launcher import Launcher
from refold.adapters.sandbox.sandbox import Sandbox
from refold.core.events.kernel import CellStarted
from refold.core.events.session import Setup
from refold.core.ports import HostAnswer
from refold.core.secrets import Secrets

SMALL = "import json, re\nn = 0\nrows = [{'id': i, 'name': f'row {i}'} for i in range(100)]"
LARGE = {
    "random bytes": "import os; n = 0; big = os.urandom(100_000_000)",
    "a numpy array": "import numpy; n = 0; big = numpy.random.rand(12_500_000)",
    "a list of dicts": (
        "import os; n = 0\nbig = [{'id': i, 'text': os.urandom(90).hex()} for i in range(500_000)]"
    ),
}
SAVING = "n += 1; vars(get_ipython().kernel._saver).pop('save', None);"
NOT_SAVING = "n += 1; vars(get_ipython().kernel._saver).update(save=int);"
FLOODS = {
    "one line": "print('a')",
    "100 MB": "print('a' * 100_000_000)",
    "a million lines": "for n in range(1_000_000): print(n)",
}
# Apart from the model, as a real host is. It waits for no snapshot after a cell that makes none.
SWITCHED_HOST = """
import sys, refold
from refold.adapters.kernel.ipython import IPythonKernel
save = IPythonKernel.save
async def save_if_on(kernel, *, large_too):
    if not (kernel._cell and kernel._cell.code == sys.argv[1]):
        await save(kernel, large_too=large_too)
IPythonKernel.save = save_if_on
with refold.open_store(sys.argv[2]) as store:
    assert store.run("Work.").status == "done"
"""
# In a process of its own, whose peak is then that of the host alone.
HOST = """
import sys, refold
with refold.ScriptedModel([refold.ScriptedReply(cells=[sys.argv[1]]), "Done."]) as model:
    with refold.open_store(sys.argv[2]) as store:
        assert store.run("Work.", model=model).status == "done"
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


@contextmanager
def new_store():
    with tempfile.TemporaryDirectory(dir=".") as home, refold.open_store(home) as store:
        yield store


def run(store, codes, **options):
    steps = [refold.ScriptedReply(cells=[code]) for code in codes]
    with refold.ScriptedModel([*steps, "Done."]) as model:
        result = store.run("Work.", model=model, **options)
    assert result.status == "done", result.error
    return result.session


def times(store, type):
    return [datetime.fromisoformat(e.time).timestamp() for e in store.events(types=[type])]


def turns(_):
    """The median turn with snapshots, less that with none, in blocks that alternate."""

    def taken(think):
        codes, spent, replied = [SMALL, *([SAVING] * 6 + [NOT_SAVING] * 6) * 25], [], []

        def step(_):
            spent.extend(time.perf_counter() - at for at in replied[-1:])
            time.sleep(think)
            replied.append(time.perf_counter())
            code = codes[len(spent) :][:1]
            return refold.ScriptedReply("Done.", cells=code)

        with new_store() as store, refold.ScriptedModel(step) as model:
            (store.home / "models.json").write_text(json.dumps(model.models_json()))
            subprocess.run(
                [sys.executable, "-c", SWITCHED_HOST, NOT_SAVING, store.home], check=True
            )
        # A snapshot can hold up the turn after its own, so a block's first turn doesn't count.
        steady = [(b, ms) for (a, b), ms in zip(pairwise(codes), spent[1:], strict=True) if a == b]
        return [
            1000 * statistics.median(seconds for code, seconds in steady if code == kind)
            for kind in (SAVING, NOT_SAVING)
        ]

    for think in (0.1, 0):
        with_, without = taken(think)
        print(
            f"a turn, less the model's {think * 1000:.0f} ms: {with_:.1f} ms, "
            f"{without:.1f} with no snapshot, so {with_ - without:+.1f} ms"
        )


def change(_):
    for kind, code in LARGE.items():
        with new_store() as store:
            sizes = []

            def note(event, store=store, sizes=sizes):
                if event.type == "kernel.snapshotted":
                    sizes.append(sum(b.size for b in store.services.log.blobs.inventory().values()))

            run(store, [code, "n = ['changed', {}]"], on_event=note)
            first, last = times(store, "cell.finished")[0], times(store, "cell.started")[1]
            assert len(sizes) == 2
            print(
                f"one small change beside 100 MB as {kind}: {sizes[1] - sizes[0]:,} bytes of "
                f"chunks; the next cell began after {(last - first) * 1000:.0f} ms"
            )


def restore(options):
    count = int(options.gigabytes * 1e9)
    digest = "zlib.crc32(big)"
    with new_store() as store:
        session = run(store, [f"import os, zlib\nbig = os.urandom({count}); {digest}"])
        run(store, [digest], resume=session)
        loading = times(store, "kernel.restored")[0] - times(store, "kernel.started")[1]
        before, after = (e.data["output"] for e in store.events(types=["cell.finished"]))
    assert before == after
    print(f"{count / 1e9} GB of random bytes: restored in {loading:.1f} s")


class Listener:
    async def answer(self, method, arguments):
        return HostAnswer({})

    def note(self, fact):
        pass

    def commit(self):
        pass


def kernels(_):
    def memory():
        family = psutil.Process().children(recursive=True)
        return sum(process.memory_full_info().pss for process in family) / 1e6

    async def measure(store, warm, count=12):
        here = os.getcwd()
        temp = store.home.with_name("temp")
        enclosure = Sandbox(store.home, temp, Setup(here, here, ""), os.environ, print)
        launcher, started, seconds, used = Launcher("benchmark", enclosure), [], [], []
        launcher.warm = warm
        try:
            for _ in range(count + 1):
                kernel = IPythonKernel(
                    launcher, store.services.log.blobs, Secrets(), Diagnostics(Secrets())
                )
                started.append(kernel)
                began = time.perf_counter()
                await kernel.start(Listener())
                await kernel.execute(CellStarted(1, "call", "n = 1"), "", 60)
                seconds.append(time.perf_counter() - began)
                await kernel.save(large_too=True)
                used.append(memory())
            each = (used[-1] - used[0]) / count
        finally:
            await asyncio.gather(*(kernel.close() for kernel in started))
            await launcher.close()
            enclosure.close()
        print(
            f"a further kernel, {'forked' if warm else 'cold'}, to the end of its first cell: "
            f"{statistics.median(seconds[1:]):.3f} s and {each:.1f} MB; "
            f"the first {seconds[0]:.2f} s"
        )

    for warm in (True, False):
        with new_store() as store:
            asyncio.run(measure(store, warm))


def flood(_):
    for kind, code in FLOODS.items():
        with new_store() as store:
            began = time.perf_counter()
            peak = subprocess.check_output([sys.executable, "-c", HOST, code, store.home])
        seconds = time.perf_counter() - began
        print(f"printing {kind}: the host peaks at {int(peak) / 1000:.0f} MB, in {seconds:.1f} s")


def main():
    parts = {part.__name__: part for part in (turns, change, kernels, restore, flood)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--gigabytes", type=float, default=2.2)
    options = parser.parse_args()
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = str(Path(scratch, "cache"))
        os.chdir(scratch)
        for name in options.parts or parts:
            parts[name](options)
    print(f"on {os.cpu_count()} cores, with a load of {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
