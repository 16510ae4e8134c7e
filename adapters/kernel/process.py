"""The processes behind one kernel: a supervisor, the kernel, and whatever its cells start."""

import asyncio
import json
import os
import shutil
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from .inside import layout
from .launcher import STOP_SECONDS, Launcher, python_path
from .output import Output

_CHANNELS = ("shell", "iopub", "stdin", "control", "hb")

# Takes what a socket is for, as `layout` names it, and the socket.
OnConnection = Callable[[bytes, socket.socket], None]


class KernelProcess:
    def __init__(self, launcher: Launcher, on_connection: OnConnection) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_connection = on_connection
        # Resolves to how the kernel ended.
        self.ended: asyncio.Future[str] = self._loop.create_future()
        self._all_ended: asyncio.Future[None] = self._loop.create_future()
        self._interrupted: asyncio.Future[None] = self._loop.create_future()
        # What was ended at a limit, until a cell's output has said so.
        self.notices: list[str] = []
        sandbox = launcher.sandbox
        with ExitStack() as undo, ExitStack() as childs_ends:
            self.folder = Path(tempfile.mkdtemp(prefix="k", dir=sandbox.folder))
            undo.callback(shutil.rmtree, self.folder, ignore_errors=True)
            self.key = os.urandom(16).hex()
            self.shell_address = _write_connection_file(self.folder, self.key)
            self.host_socket = undo.enter_context(socket.socket(socket.AF_UNIX))
            self.host_socket.bind(str(self.folder / layout.HOST_SOCKET))
            self.host_socket.listen(socket.SOMAXCONN)
            self._lifeline, lifeline = socket.socketpair()
            self._handover, handover = socket.socketpair(type=socket.SOCK_DGRAM)
            for ours, theirs in ((self._lifeline, lifeline), (self._handover, handover)):
                undo.enter_context(ours).setblocking(False)
                childs_ends.enter_context(theirs)
            reading, writing = os.pipe()
            childs_ends.callback(os.close, writing)
            self._output = Output(reading)
            self.recent_output = self._output.recent
            undo.callback(self._output.close)
            changed, later = python_path(sandbox)
            spec = {
                "environment": {name: sandbox.environment.get(name) for name in changed},
                "path": later,
                "folder": str(self.folder),
                "workspace": str(sandbox.workspace),
                "python": str(sandbox.packages.python),
                "site": str(sandbox.packages.site),
                "environments": sandbox.environments,
                "fallbacks": sandbox.fallbacks,
            }
            self.server = launcher.launch(spec, [lifeline.fileno(), writing, handover.fileno()])
            self._release = undo.pop_all()
        self._loop.add_reader(self._lifeline, self._on_report)
        self._loop.add_reader(self._handover, self.take_handovers)

    def take_output(self) -> tuple[str, str]:
        self.take_handovers()
        return self._output.take()

    def take_handovers(self) -> None:
        with suppress(OSError):
            while True:
                purpose, descriptors, _, _ = socket.recv_fds(self._handover, 64, 1)
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                    if purpose == layout.OUTPUT:
                        self._output.add_cell(descriptor)
                    else:
                        self._on_connection(purpose, socket.socket(fileno=descriptor))

    def interrupt(self) -> asyncio.Future[None]:
        """Resolves once the running cell has been signalled, and its subprocesses are gone."""
        self._interrupted = self._loop.create_future()
        self._send(layout.INTERRUPT)
        return self._interrupted

    def kill(self) -> None:
        self._send(layout.KILL)

    async def stop(self, *, wait: bool = True) -> None:
        """End every process, and free all that they used."""
        try:
            with suppress(OSError):
                self._lifeline.shutdown(socket.SHUT_WR)
            if wait:
                await asyncio.wait([self._all_ended], timeout=STOP_SECONDS)
        finally:
            self._loop.remove_reader(self._lifeline)
            self._loop.remove_reader(self._handover)
            self._release.close()

    def _send(self, request: bytes) -> None:
        with suppress(OSError):
            self._lifeline.send(request)

    def _on_report(self) -> None:
        report = b""
        with suppress(OSError):
            report = self._lifeline.recv(4096)
        if not report:
            self._loop.remove_reader(self._lifeline)
            self._all_ended.set_result(None)
        for line in report.decode(errors="replace").splitlines() or ["was killed"]:
            if line.startswith(layout.OVER_LIMIT):
                self.notices.append(f"\n[Sandbox: {line.removeprefix(layout.OVER_LIMIT)}]")
            elif line == layout.INTERRUPTED and not self._interrupted.done():
                self._interrupted.set_result(None)
            elif line != layout.INTERRUPTED and not self.ended.done():
                self.ended.set_result(line)


def _write_connection_file(folder: Path, key: str) -> str:
    """Returns the address of the shell channel, which alone the host uses."""
    ports = {f"{channel}_port": number for number, channel in enumerate(_CHANNELS, start=1)}
    place = {"transport": "ipc", "ip": str(folder / "k"), "key": key}
    with (folder / layout.CONNECTION_FILE).open("x") as file:
        json.dump({**place, **ports}, file)
    return f"ipc://{place['ip']}-{ports['shell_port']}"
