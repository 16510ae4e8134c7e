"""IPython, with everything that it shows written as plain text to standard output.

Python, C code and subprocesses then share one pipe, so their output stays in order and
outlives a crash of the kernel.
"""

import inspect
import os
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from ipykernel.displayhook import ZMQShellDisplayHook
from ipykernel.zmqshell import ZMQDisplayPublisher, ZMQInteractiveShell
from IPython.core.alias import Alias
from IPython.core.error import UsageError
from IPython.core.magic import MAGIC_NO_VAR_EXPAND_ATTR
from IPython.utils.text import LSString, SList
from traitlets import Type

from .expansion import environment_for, expand_arguments, expand_command
from .images import Images
from .jobs import RUN_SCRIPT
from .streams import Streams
from .transform import to_python

# Nobody is at a terminal, so programs must not page, colour or ask.
_UNATTENDED = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "MPLBACKEND": "Agg",
    # Or a Python program shows nothing until it ends, and nothing at all if it is killed.
    "PYTHONUNBUFFERED": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
}
# These hand their arguments to a shell, as aliases such as %ls do.
_SHELL_MAGICS = ("sx", "system", "sc", "pip", "uv", "conda", "mamba", "micromamba")


class ExitStatusError(Exception):
    """A shell script failed. Its own output says why, so a traceback would only be noise."""

    def _render_traceback_(self) -> list[str]:
        return [f"[exit status {self}]"]


class ScriptInterrupt(KeyboardInterrupt):
    """A shell script was stopped. Where Python was waiting for it says nothing."""

    def _render_traceback_(self) -> list[str]:
        return ["[the shell command was stopped]"]


class _ResultHook(ZMQShellDisplayHook):
    shell: Any

    def start_displayhook(self) -> None:
        pass

    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: Any, md_dict: Any = None) -> None:
        self.shell.show(format_dict)

    @staticmethod
    def semicolon_at_end_of_expression(expression: str) -> bool:
        """The tokenizer, unlike the compiler, doesn't take a lone CR for a line end."""
        return bool(
            ZMQShellDisplayHook.semicolon_at_end_of_expression(expression.replace("\r", "\n"))
        )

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
    after_script: Callable[[], None]

    def show(self, bundle: dict[str, Any]) -> None:
        if text := bundle.get("text/markdown") or bundle.get("text/plain"):
            print(text)
        self.images.add(bundle)

    def init_environment(self) -> None:
        os.environ.update(_UNATTENDED)

    def init_completer(self) -> None:
        """Nobody presses Tab here, so it is made only if a library asks for it."""

    @cached_property
    def Completer(self) -> Any:  # type: ignore[override]
        super().init_completer()  # type: ignore[no-untyped-call]
        return vars(self)["Completer"]

    def init_magics(self) -> None:
        super().init_magics()  # type: ignore[no-untyped-call]
        self.register_magic_function(self._bash_magic, "cell", "bash")
        self.register_magic_function(self._cd_magic, "line", "cd")

    def payloadpage_page(self, strg: Any, *args: Any, **kwargs: Any) -> None:
        self.show(strg if isinstance(strg, dict) else {"text/plain": strg})

    def ask_exit(self) -> None:
        raise UsageError("the kernel stays up; to finish, reply without a tool call")

    def transform_cell(self, raw_cell: str) -> str:
        def is_magic(name: str) -> bool:
            return name not in self.user_ns and self.find_line_magic(name) is not None

        return to_python(raw_cell, is_magic) + "\n"

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        line = self._arguments(magic_name, self.find_line_magic(magic_name), line)
        return super().run_line_magic(magic_name, line, _stack_depth + 1)

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        magic = self.find_cell_magic(magic_name)
        line = self._arguments(magic_name, magic, line)
        if magic_name == "writefile" and not cell:
            # IPython refuses an empty body, and so an empty __init__.py.
            return magic(line, cell)
        return super().run_cell_magic(magic_name, line, cell)  # type: ignore[no-untyped-call]

    def var_expand(self, cmd: str, depth: int = 0, formatter: Any = None) -> str:
        """IPython's expansion is off: it takes the shell's own `$name` and braces for Python."""
        return cmd

    def _arguments(self, name: str, magic: object, line: str) -> str:
        for_a_shell = name in _SHELL_MAGICS or isinstance(magic, Alias)
        if for_a_shell or getattr(magic, MAGIC_NO_VAR_EXPAND_ATTR, False):
            return line
        return expand_arguments(line, self._variables())

    def _variables(self) -> Mapping[str, Any]:
        """Those in scope where a cell's code called us, less the names that every kernel has."""
        frame, hidden = inspect.currentframe(), self.user_ns_hidden
        while frame and frame.f_globals is not self.user_ns:
            frame = frame.f_back
        scope = ChainMap(frame.f_locals if frame else {}, self.user_ns)
        return {n: v for n, v in scope.items() if n not in hidden or hidden[n] is not v}

    def system(self, cmd: str) -> None:
        """`!command`. IPython's own would run it on a terminal of its own."""
        self._run_command(cmd, None)

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> SList | LSString:
        """`lines = !command`. Into a file and not a pipe, so that `server &` can't hang it."""
        with tempfile.TemporaryFile(dir=self.scratch) as file:
            try:
                self._run_command(cmd, file)
            except BaseException:
                # Nothing is assigned, and the output says why.
                file.seek(0)
                sys.stdout.writelines(line.decode(errors="backslashreplace") for line in file)
                raise
            file.seek(0)
            output = file.read()
        return (
            SList(map(os.fsdecode, output.splitlines())) if split else LSString(os.fsdecode(output))
        )

    def _run_command(self, command: str, output: IO[bytes] | None) -> None:
        variables = self._variables()
        command = expand_command(command, variables)
        self._run_script(command, environment=environment_for(command, variables), output=output)

    def _bash_magic(self, line: str, cell: str) -> None:
        """Run the cell as a bash script. The line has bash's options, then `-s` and arguments."""
        words = shlex.split(line)
        at = words.index("-s") if "-s" in words else len(words)
        if any(word.startswith("--") for word in words[:at]):
            self.find_cell_magic("script")(f"bash {line}", cell)
        else:
            self._run_script(cell, words[:at], words[at + 1 :])

    def _cd_magic(self, line: str) -> None:
        """Change the working folder. IPython's own only prints an error, and the cell goes on."""
        words = shlex.split(line)
        folder, earlier = " ".join(word for word in words if word != "-q"), self.user_ns["_dh"]
        os.chdir(earlier[-2:][0] if folder == "-" else os.path.expanduser(folder or "~"))
        earlier.append(Path.cwd())
        if "-q" not in words:
            print(earlier[-1])

    def _run_script(
        self,
        script: str,
        options: Sequence[str] = (),
        arguments: Sequence[str] = (),
        environment: Mapping[str, str] | None = None,
        output: IO[bytes] | None = None,
    ) -> None:
        """From a file and not a pipe, so a command can't eat the script, nor `server &` hang."""
        if "\0" in script:
            raise UsageError("a shell script can't hold a NUL character")
        sys.stdout.flush()
        with tempfile.NamedTemporaryFile(dir=self.scratch) as file:
            file.write(script.encode(errors="surrogateescape"))
            file.flush()
            # Evaluated, so that bash's messages name lines and no temporary file.
            evaluate = ["-c", RUN_SCRIPT, "bash", file.name]
            try:
                status = subprocess.call(
                    ["bash", *options, *evaluate, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=environment,
                )
            except KeyboardInterrupt:
                raise ScriptInterrupt from None
        self.after_script()
        self.push({"_exit_code": status}, interactive=False)
        if status:
            raise ExitStatusError(status)

    def _showtraceback(self, etype: Any, evalue: Any, stb: list[str]) -> None:
        self.streams.reset()
        print("\n".join(line.rstrip("\n") for line in stb).strip("\n"), file=sys.stderr)

    @contextmanager
    def _tee(self, channel: str) -> Iterator[None]:
        """IPython would keep a copy of all output in memory."""
        yield
