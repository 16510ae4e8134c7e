"""Runs refold's own commands in a scratch home, and shows each with its output."""

import io
import os
import runpy
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from ...core.errors import RefoldError
from ..terminal.screen import Output, Span

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_KILL_TIMEOUT_SECONDS = 120
_INTERRUPTED = 130
_LINE_STYLES = {"+": "green", "-": "red", "In [": "cyan", "session ": "dim"}


class _Indented(io.BytesIO):
    """Shows each line that a command writes, as it comes."""

    def __init__(self, screen: Output) -> None:
        super().__init__()
        self._screen = screen
        self._unfinished = b""

    def write(self, data: "ReadableBuffer", /) -> int:
        written = bytes(data)
        *lines, self._unfinished = (self._unfinished + written).split(b"\n")
        for line in (line.decode(errors="replace") for line in lines):
            style = next((s for start, s in _LINE_STYLES.items() if line.startswith(start)), "")
            # The command must not fail for it. The runner's own next line will.
            with suppress(OSError):
                self._screen.say(Span(f"  {line}".rstrip(), style))
        return len(written)


class CommandRunner:
    def __init__(self, screen: Output, home: Path, workspace: Path) -> None:
        self.home = home
        self.workspace = workspace
        self._screen = screen
        self._output = io.TextIOWrapper(_Indented(screen), "utf-8", write_through=True)
        self._environment = {"REFOLD_HOME": str(home), "REFOLD_CHECKPOINTS": "1", "NO_COLOR": "1"}
        self._steps = 0

    def step(self, title: str) -> None:
        self._steps += 1
        self._screen.say()
        self._screen.say(Span(f"{self._steps}. {title}", "bold"))

    def refold(self, *arguments: str, progress: bool = True) -> None:
        """In this process, since starting one for each command would double the demo's time.

        Without `progress`, the command's stderr is shown only if it fails.
        """
        self._prompt("refold", *arguments)
        withheld = io.StringIO()
        try:
            with self._as_a_command(arguments, self._output if progress else withheld):
                runpy.run_module("refold", run_name="__main__")
        except SystemExit as ended:
            if ended.code:
                self._output.write(withheld.getvalue())
            _check_status(ended.code)

    def refold_until_killed(self, *arguments: str, kill_when: Callable[[], bool]) -> None:
        self._prompt("refold", *arguments)
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "refold", *arguments],
            cwd=self.workspace,
            env=os.environ | self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            _kill(process, kill_when)
            self._output.write(process.communicate()[0])
        if process.returncode < 0:
            self._prompt("kill", "-9", str(process.pid))
        else:
            _check_status(process.returncode)

    @contextmanager
    def _as_a_command(self, arguments: tuple[str, ...], stderr: TextIO) -> Iterator[None]:
        argv, stdin, environment = sys.argv, sys.stdin, dict(os.environ)
        with (
            open(os.devnull) as nothing,
            chdir(self.workspace),
            redirect_stdout(self._output),
            redirect_stderr(stderr),
        ):
            sys.argv, sys.stdin = ["refold", *arguments], nothing
            os.environ.update(self._environment)
            try:
                yield
            finally:
                sys.argv, sys.stdin = argv, stdin
                os.environ.clear()
                os.environ.update(environment)

    def _prompt(self, *command: str) -> None:
        self._screen.say(Span(f"$ {shlex.join(command)}", "yellow"))


def _check_status(status: object) -> None:
    if status == _INTERRUPTED:
        raise KeyboardInterrupt
    if status:
        raise RefoldError(f"the demo stopped: that command exited with {status}")


def _kill(process: "subprocess.Popen[str]", when: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    while process.poll() is None and not when() and time.monotonic() < deadline:
        time.sleep(0.02)
    process.kill()
