"""Runs refold's own commands in a scratch home, and shows each with its output."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ...core.errors import RefoldError
from ..terminal.screen import Screen, Span

_PATIENCE_SECONDS = 120
_LINE_STYLES = {"+ ": "green", "- ": "red", "In [": "cyan", "session ": "dim"}


class Stage:
    def __init__(self, screen: Screen, home: Path, workspace: Path) -> None:
        self.home = home
        self.workspace = workspace
        self._screen = screen
        self._scenes = 0

    def scene(self, title: str) -> None:
        self._scenes += 1
        self._screen.say()
        self._screen.say(Span(f"{self._scenes}. {title}", "bold"))

    def refold(self, *arguments: str, kill_when: Callable[[], bool] | None = None) -> None:
        self._prompt(shlex.join(("refold", *arguments)))
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "refold", *arguments],
            cwd=self.workspace,
            env={**os.environ, "REFOLD_HOME": str(self.home), "NO_COLOR": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            if kill_when:
                _kill(process, kill_when)
            for line in process.stdout or ():
                style = next((s for start, s in _LINE_STYLES.items() if line.startswith(start)), "")
                self._screen.say("  ", Span(line.rstrip("\n"), style))
        if kill_when and process.returncode < 0:
            self._prompt(f"kill -9 {process.pid}")
        elif process.returncode:
            raise RefoldError(f"the demo stopped: that command exited with {process.returncode}")

    def _prompt(self, command: str) -> None:
        self._screen.say(Span(f"$ {command}", "yellow"))


def _kill(process: "subprocess.Popen[str]", when: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while process.poll() is None and not when() and time.monotonic() < deadline:
        time.sleep(0.02)
    process.kill()
