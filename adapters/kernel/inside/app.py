"""Starts ipykernel with refold's shell and names."""

import atexit
import gc
import os
import platform
import sys
from pathlib import Path
from typing import Any, NoReturn

from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from traitlets import Type
from traitlets.config import Config

from .host import Host
from .layout import CONNECTION_FILE, READY
from .names import ready_names
from .shell import Shell
from .skills import Skills


class Kernel(IPythonKernel):
    session: Any
    shell: Any
    shell_class = Type(Shell)
    names: dict[str, object]
    skills: Skills

    async def execute_request(self, stream: Any, ident: Any, parent: Any) -> None:
        """Always replies, and with nothing from the cell, so no cell can keep the host waiting."""
        if parent["metadata"].get("finish"):
            self._finish()
        status = "error"
        try:
            self.skills.before_cell(parent["metadata"]["skills"])
            status = await self._run(parent["metadata"]["cell"], parent["content"]["code"])
        except BaseException as error:  # noqa: BLE001
            os.write(2, f"{type(error).__name__}\n".encode())
        finally:
            _flush_streams()
            self.session.send(stream, "execute_reply", {"status": status}, parent, ident=ident)

    async def _run(self, cell: int, code: str) -> str:
        # Tracebacks then name a cell by its number in the session, across kernels.
        self.shell.execution_count = cell
        for name in self.names.keys() - self.shell.user_ns.keys():
            self.shell.push({name: self.names[name]}, interactive=False)
        # A magic only counts on the first line, and models often start with a blank one.
        code = code.lstrip() if code.lstrip().startswith("%%") else code
        reply = await self.do_execute(code, silent=False)  # type: ignore[no-untyped-call]
        return str(reply["status"])

    def _finish(self) -> NoReturn:
        """End as a script would: files that cells left open get flushed and closed."""
        try:
            atexit._run_exitfuncs()
            self.shell.reset(new_session=False)
            gc.collect()
        finally:
            os._exit(0)


def _open_streams() -> None:
    # One object for both, so that they can't overtake each other.
    sys.stdout = sys.stderr = open(  # noqa: SIM115
        1, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
    )


def _flush_streams() -> None:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except Exception:  # noqa: BLE001 - the cell closed one, or put something else in its place
        _open_streams()


def serve(folder: Path) -> None:
    host = Host(folder)
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "nocolor"
    config.InteractiveShell.xmode = "Plain"
    config.InteractiveShell.cache_size = 10
    config.PlainTextFormatter.max_seq_length = 0
    Shell.scratch = folder
    Kernel.skills = Skills(host, lambda: app.shell.user_ns)
    Kernel.names = ready_names(host, Kernel.skills)
    # Keeps the user's IPython profile and start-up files out of the agent's kernel.
    os.environ["IPYTHONDIR"] = str(folder / "ipython")
    app: Any = IPKernelApp.instance(
        config=config,
        kernel_class=Kernel,
        connection_file=str(folder / CONNECTION_FILE),
        outstream_class=None,
    )
    # The debugger costs a third of the start-up time, and nothing here can attach to it.
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    app.initialize([])
    del sys.modules["debugpy"]
    _open_streams()
    # The workspace comes before installed packages, but can't shadow the standard library.
    installed = (at for at, entry in enumerate(sys.path) if entry.endswith("-packages"))
    sys.path.insert(next(installed, len(sys.path)), "")
    sys.meta_path.append(Kernel.skills)
    # From here on, exit handlers are the cells' own, and garbage is too.
    atexit._clear()
    gc.freeze()
    host.call(READY, python=platform.python_version(), pid=os.getpid())
    app.start()
