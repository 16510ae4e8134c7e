"""What every measurement stands on: a scratch home, the instant scripted model, and clocks."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil

import refold

COMMAND = [str(Path(sys.executable).with_name("refold"))]
Step = Callable[[refold.ScriptedRequest], object]


@dataclass
class Row:
    """`value` is ours. With a `baseline`, the target is for their ratio."""

    key: str
    measure: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    baseline: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    # Set where the target is also to be ahead of each peer: max or min.
    best_of: Callable[..., float] | None = None

    @property
    def figure(self) -> float:
        return self.value / self.baseline if self.baseline else self.value

    @property
    def met(self) -> bool:
        ahead = not self.best_of or self.best_of([self.value, *self.peers.values()]) == self.value
        return ahead and (self.at_least or 0) <= self.figure <= (self.at_most or self.figure)


class Fixture:
    """A home, and a workspace that is a small git repository. All settings are the defaults."""

    def __init__(self, folder: Path) -> None:
        self.home, self.work = folder / "home", folder / "work"
        self.home.mkdir(mode=0o700)
        self.work.mkdir()
        (self.work / "README.md").write_text("A project.\n")
        subprocess.run(["git", "init", "-q"], cwd=self.work, check=True)
        own = {"REFOLD_HOME": str(self.home), "XDG_CACHE_HOME": str(folder / "cache")}
        self.environment = os.environ | own | {"IPYTHONDIR": str(folder / "ipython")}

    @contextmanager
    def model(self, turn: Step, **others: Step) -> Iterator[None]:
        def answer(request):
            # It would otherwise keep every request.
            scripted.requests.clear()
            return turn(request)

        others = {"compact": lambda _: "Cells were run.", **others}
        with refold.ScriptedModel(answer, **others) as scripted:
            (self.home / "models.json").write_text(json.dumps(scripted.models_json()))
            yield

    def start(self, *words: str) -> subprocess.Popen:
        return subprocess.Popen(
            words,
            cwd=self.work,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def output(self, *words: str, process: subprocess.Popen | None = None) -> str:
        process = process or self.start(*words)
        printed = process.communicate()[0]
        if process.returncode:
            raise SystemExit(f"{process.args} failed:\n{printed[-2000:]}")
        return printed

    def seconds(self, *words: str) -> float:
        began = time.perf_counter()
        self.output(*words)
        return time.perf_counter() - began

    def expect_cells(self, count: int) -> None:
        """A run whose cells fail still exits with 0, and would be timed as a fast one."""
        with refold.open_store(self.home) as store:
            ended = [event.data["status"] for event in store.events(types=["cell.finished"])]
        if ended != ["ok"] * count:
            raise SystemExit(f"{count} cells should have run, but there were {Counter(ended)}")


@contextmanager
def new_fixture() -> Iterator[Fixture]:
    with tempfile.TemporaryDirectory(prefix="refold-bench-") as folder:
        yield Fixture(Path(folder))


def mebibytes(pid: int) -> float:
    """The proportional set size of a process and all below it."""
    total, top = 0, psutil.Process(pid)
    for process in (top, *top.children(recursive=True)):
        try:
            total += process.memory_full_info().pss
        except psutil.NoSuchProcess:
            continue
    return total / 2**20
