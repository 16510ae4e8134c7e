"""The processes behind one kernel: a supervisor, the kernel, and whatever its cells start."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from .inside.layout import CONNECTION_FILE, HOST_SOCKET, MODULE
from .output import Output

# A socket's path has room for about 100 bytes.
_MAX_TEMP_PATH = 60
_STOP_SECONDS = 5
_CHANNELS = ("shell", "iopub", "stdin", "control", "hb")


class KernelProcess:
    def __init__(self, stream: str, workspace: Path, environment: Mapping[str, str]) -> None:
        self._loop = asyncio.get_running_loop()
        # Resolves to how the kernel ended, once it and all its descendants have.
        self.ended: asyncio.Future[str] = self._loop.create_future()
        with ExitStack() as undo, ExitStack() as childs_ends:
            self.folder = _private_folder()
            undo.callback(shutil.rmtree, self.folder, ignore_errors=True)
            _write_connection_file(self.folder)
            self.host_socket = undo.enter_context(socket.socket(socket.AF_UNIX))
            self.host_socket.bind(str(self.folder / HOST_SOCKET))
            self.host_socket.listen()
            self._lifeline, their_lifeline = socket.socketpair()
            undo.enter_context(self._lifeline)
            childs_ends.enter_context(their_lifeline)
            reading, writing = os.pipe()
            childs_ends.callback(os.close, writing)
            self.output = Output(reading)
            undo.callback(self.output.close)
            # -P keeps the workspace's own modules from shadowing the kernel's while it starts.
            self._supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", str(MODULE), stream, str(self.folder)],
                cwd=workspace,
                env=environment,
                stdin=their_lifeline.fileno(),
                stdout=writing,
                stderr=writing,
                start_new_session=True,
            )
            self._release = undo.pop_all()
        self._loop.add_reader(self._lifeline, self._on_report)

    def interrupt(self) -> None:
        self._signal(signal.SIGINT)

    async def stop(self) -> None:
        """End every process, and free all that they used."""
        try:
            with suppress(OSError):
                self._lifeline.shutdown(socket.SHUT_WR)
            await asyncio.wait([self.ended], timeout=_STOP_SECONDS)
        finally:
            # The supervisor is not reaped yet, so its id still names our group and no other.
            self._signal(signal.SIGKILL)
            self._supervisor.wait()
            self._loop.remove_reader(self._lifeline)
            self._release.close()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._supervisor.pid, number)

    def _on_report(self) -> None:
        self._loop.remove_reader(self._lifeline)
        report = b""
        with suppress(OSError):
            report = self._lifeline.recv(256)
        self.ended.set_result(report.decode() or "was killed")


def _private_folder() -> Path:
    temp = tempfile.gettempdir()
    parent = temp if len(os.fsencode(temp)) <= _MAX_TEMP_PATH else "/tmp"
    return Path(tempfile.mkdtemp(prefix="refold-", dir=parent))


def _write_connection_file(folder: Path) -> None:
    ports = {f"{channel}_port": number for number, channel in enumerate(_CHANNELS, start=1)}
    connection = {"transport": "ipc", "ip": str(folder / "k"), "key": os.urandom(16).hex(), **ports}
    (folder / CONNECTION_FILE).write_text(json.dumps(connection))
