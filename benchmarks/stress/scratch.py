"""Where the abuse happens: a scratch home, and every process that is started from it."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

import refold

PATIENCE = 90
_PR_SET_CHILD_SUBREAPER = 36


class BrokenPromiseError(Exception):
    pass


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise BrokenPromiseError(otherwise)


def eventually(condition: Callable[[], object], otherwise: str, seconds: float = PATIENCE):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        expect(time.monotonic() < deadline, f"after {seconds} s, {otherwise}")
        time.sleep(0.01)
    return found


def adopt_orphans() -> None:
    """A daemon then stays below this process, so what is ours to count and to kill is known."""
    if sys.platform != "linux" or ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise SystemExit("This needs Linux.")


def our_processes() -> dict[int, psutil.Process]:
    alive = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                alive[process.pid] = process
    return alive


def expect_no_process_left() -> None:
    eventually(lambda: not our_processes(), "a process is still there")
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


class ScratchHome:
    def __init__(self, folder: Path, home: Path, model: refold.ScriptedModel) -> None:
        self.folder, self.home, self.work = folder, home, folder / "work"
        self.work.mkdir()
        home.mkdir(mode=0o700)
        (home / "models.json").write_text(json.dumps(model.models_json()))
        os.environ.update(REFOLD_HOME=str(home), XDG_CACHE_HOME=str(folder / "cache"))
        self.store = refold.open_store(home, on_warning=lambda _: None)
        # For each new session.
        self.flags: tuple[str, ...] = ()

    def use_sandbox(self, name: str) -> None:
        self.flags = ("--sandbox", "off" if name == "off" else "on")
        if name == "landlock":
            # As on a machine that forbids the namespaces that bubblewrap needs.
            (programs := self.folder / "bin").mkdir()
            (programs / "bwrap").symlink_to(shutil.which("false"))
            # Ours too, as a daemon's worker takes the environment of whoever sends to it.
            os.environ["PATH"] = f"{programs}:{os.environ['PATH']}"

    def events(self, *types: str) -> list[refold.Event]:
        return list(self.store.events(types=types))

    def start(self, *arguments: str, program: Sequence[str] = ("-m", "refold")) -> subprocess.Popen:
        with (self.folder / "printed.txt").open("w") as printed:
            return subprocess.Popen(
                [sys.executable, "-P", *program, *arguments],
                cwd=self.work,
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=printed,
            )

    def ending_of(self, process: subprocess.Popen, seconds: float = PATIENCE) -> tuple[int, str]:
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise BrokenPromiseError(f"{process.args[4:]} didn't end in {seconds} s") from None
        printed = (self.folder / "printed.txt").read_text()
        expect("\nTraceback" not in f"\n{printed}", f"a traceback:\n{printed[-3000:]}")
        return status, printed

    def run(self, *arguments: str) -> None:
        status, printed = self.ending_of(self.start(*arguments))
        expect(status == 0, f"{arguments} ended with {status}:\n{printed[-1000:]}")

    def verified(self, head: str | None = None) -> str:
        """The log's head. The earlier one, if given, must still be a prefix of it."""
        found = self.store.verify(head)
        expect(found.ok, f"verify found {found.problems}")
        return found.head

    def expect_replay(self) -> None:
        for session in self.store.sessions():
            if session.status == "deleted":
                continue
            divergence = self.store.replay(session.id).divergence
            expect(divergence is None, f"a replay diverged: {divergence}")


@contextmanager
def new_scratch(model: refold.ScriptedModel, disk: Path | None = None) -> Iterator[ScratchHome]:
    """Its folder is kept if anything goes wrong."""
    folder = Path(tempfile.mkdtemp(prefix="refold-stress-"))
    with model, patch.dict(os.environ):
        scratch = ScratchHome(folder, (disk or folder) / "home", model)
        try:
            with scratch.store:
                yield scratch
            expect_no_process_left()
        except BaseException:
            print(f"The evidence is in {folder}")
            while left := our_processes():
                for process in left.values():
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            raise
    shutil.rmtree(folder)
