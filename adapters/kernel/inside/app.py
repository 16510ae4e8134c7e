"""Starts ipykernel with refold's shell and names."""

import atexit
import builtins
import functools
import gc
import getpass
import os
import platform
import socket
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from ...deferred_imports import deferred
from .messages import UndatedSession

# The debugger costs a third of the start-up time, and nothing here can attach to it.
sys.modules["debugpy"] = None  # type: ignore[assignment]

with deferred(
    "jupyter_client:write_connection_file",
    "tornado.log:app_log,gen_log",
    "packaging.version:Version",
    "IPython.core.completer:provisionalcompleter,rectify_completions",
):
    import ipykernel.debugger  # noqa: F401 - or each kernel would, as it starts
    from ipykernel.kernelapp import IPKernelApp

from traitlets.config import Config  # noqa: E402

from . import imports  # noqa: E402
from .compiler import Compiler  # noqa: E402
from .context import Context  # noqa: E402
from .host import Host  # noqa: E402
from .images import ShowFigures  # noqa: E402
from .kernel import CellKernel  # noqa: E402
from .layout import CONNECTION_FILE, READY  # noqa: E402
from .shell import Shell  # noqa: E402

# What a kernel would otherwise import for itself, as it starts or in its first cell.
_LATER_IMPORTS = (
    *("tornado.platform.asyncio", "bdb", "faulthandler", "unicodedata", "encodings.utf_8_sig"),
    *("IPython.extensions.storemagic", "IPython.core.oinspect", "IPython.core.logger"),
)


class _App(IPKernelApp):
    """Without what the host never uses: subshells, heartbeats, a command line and config files."""

    # Its default would import the rest of jupyter_client.
    blocking_class: Any = None

    def init_control(self, context: Any) -> None:
        super().init_control(context)  # type: ignore[no-untyped-call]
        self.shell_channel_thread = None

    def parse_command_line(self, argv: Any = None) -> None:
        pass

    def load_config_file(self, *args: Any, **kwargs: Any) -> None:
        pass

    def write_connection_file(self, **kwargs: Any) -> None:
        """The host wrote it."""

    def init_pdb(self) -> None:
        """It would load IPython's debugger, which nobody can type to."""

    def init_heartbeat(self) -> None:
        pass

    def init_path(self) -> None:
        """It would add the workspace while the kernel still imports."""

    def init_code(self) -> None:
        """It would run PYTHONSTARTUP and the profile's start-up files, which cells can write."""


def preload() -> None:
    """All of a kernel's start that needs no thread or socket, and is the same for each."""
    for name in _LATER_IMPORTS:
        import_module(name)
    # It compiles the tokenizer's patterns, which takes as long as all those imports.
    _shell().transform_cell("x = 1")


@functools.cache
def _shell() -> Any:
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "nocolor"
    config.InteractiveShell.xmode = "Plain"
    config.InteractiveShell.cache_size = 10
    config.PlainTextFormatter.max_seq_length = 0
    return Shell.instance(config=config, compiler_class=Compiler)


def serve(spec: dict[str, Any], handover: socket.socket) -> None:
    folder = Path(spec["folder"])
    host, shell = Host(folder, handover), _shell()
    Shell.scratch = folder
    app: Any = _App.instance(
        profile_dir=shell.profile_dir,
        kernel_class=CellKernel,
        session=UndatedSession(),
        connection_file=str(folder / CONNECTION_FILE),
        outstream_class=None,
    )
    app.initialize([])
    shell.kernel = app.kernel
    # Its handler would drop the debug records, but only after they were made.
    app.log.setLevel("WARNING")
    del sys.modules["debugpy"]
    builtins.input = getpass.getpass = _no_input
    _restore_environment(spec["environment"])
    imports.arrange(spec["python"], spec["site"], spec["path"])
    sys.meta_path.insert(0, ShowFigures())
    app.kernel.prepare(host, folder, spec)
    # From here on, exit handlers are the cells' own, and garbage is too.
    atexit._clear()
    gc.freeze()
    greeting = {"python": platform.python_version(), "pid": os.getpid()}
    app.kernel.namespace.set_context(Context(*host.fetch(READY, **greeting)))
    app.start()


def _restore_environment(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})


def _no_input(*_: object, **__: object) -> NoReturn:
    raise EOFError("nobody can type here; to ask the user, reply without a tool call")
