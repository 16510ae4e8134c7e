"""IPython, with everything that it shows written as plain text to standard output.

Python, C code and subprocesses then share one pipe, so their output stays in order and
outlives a crash of the kernel.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ipykernel.displayhook import ZMQShellDisplayHook
from ipykernel.zmqshell import ZMQDisplayPublisher, ZMQInteractiveShell
from IPython.core.error import UsageError
from traitlets import Type

from .images import Images
from .streams import Streams

# Nobody is at a terminal, so programs must not page, colour or ask.
_UNATTENDED = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "MPLBACKEND": "Agg",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
}


class ExitStatusError(Exception):
    """A shell script failed. Its own output says why, so a traceback would only be noise."""

    def _render_traceback_(self) -> list[str]:
        return [f"[exit status {self}]"]


class _ResultHook(ZMQShellDisplayHook):
    shell: Any

    def start_displayhook(self) -> None:
        pass

    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: Any, md_dict: Any = None) -> None:
        self.shell.show(format_dict)

    def cull_cache(self) -> None:
        with warnings.catch_warnings(action="ignore"):
            super().cull_cache()  # type: ignore[no-untyped-call]

    def log_output(self, format_dict: Any) -> None:
        pass

    def finish_displayhook(self) -> None:
        pass


class _Publisher(ZMQDisplayPublisher):
    shell: Any

    def publish(self, data: Any, *args: Any, **kwargs: Any) -> None:
        self.shell.show(data)


class Shell(ZMQInteractiveShell):
    displayhook_class = Type(_ResultHook)
    display_pub_class = Type(_Publisher)
    scratch: Path
    streams: Streams
    images: Images

    def show(self, bundle: dict[str, Any]) -> None:
        if text := bundle.get("text/markdown") or bundle.get("text/plain"):
            print(text)
        self.images.add(bundle)

    def init_environment(self) -> None:
        os.environ.update(_UNATTENDED)

    def init_magics(self) -> None:
        super().init_magics()  # type: ignore[no-untyped-call]
        self.register_magic_function(self._bash_magic, "cell", "bash")

    def payloadpage_page(self, strg: Any, *args: Any, **kwargs: Any) -> None:
        self.show(strg if isinstance(strg, dict) else {"text/plain": strg})

    def ask_exit(self) -> None:
        raise UsageError("the kernel stays up; to finish, reply without a tool call")

    def system(self, cmd: str) -> None:
        """`!command`. IPython's own would run it on a terminal of its own."""
        status = self.user_ns["_exit_code"] = self._run_script(self.var_expand(cmd, depth=1), [])
        if status:
            print(f"[exit status {status}]")

    def _bash_magic(self, line: str, cell: str) -> None:
        """Run the cell as a bash script."""
        if any(word.startswith("--") for word in line.split()):
            self.run_cell_magic("script", f"bash {line}", cell)
        elif status := self._run_script(cell, line.split()):
            raise ExitStatusError(status)

    def _run_script(self, script: str, options: list[str]) -> int:
        """From a file and not a pipe, so a command can't eat the script, nor `server &` hang."""
        sys.stdout.flush()
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=self.scratch) as file:
            file.write(script)
            file.flush()
            # Evaluated, so that bash's messages name lines and no temporary file.
            command = ["bash", *options, "-c", 'eval "shift; $(<"$1")"', "bash", file.name]
            return subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode

    def _showtraceback(self, etype: Any, evalue: Any, stb: list[str]) -> None:
        self.streams.mend()
        print("\n".join(line.rstrip("\n") for line in stb).strip("\n"), file=sys.stderr)

    @contextmanager
    def _tee(self, channel: str) -> Iterator[None]:
        """IPython would keep a copy of all output in memory."""
        yield
