"""Starts the kernels of one root session, by forking them from a server in its sandbox."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..sandbox.enclosure import Enclosure
from .inside.layout import MODULE
from .output import Capture, Pipe

MAX_STARTING = 4
_STOP_SECONDS = 5


class Launcher:
    def __init__(self, stream: str, enclosure: Enclosure) -> None:
        self.enclosure = enclosure
        self.starting = asyncio.Semaphore(MAX_STARTING)
        self._stream = stream
        # On macOS, system libraries may not be used across a fork.
        self.warm = sys.platform == "linux" and os.environ.get("REFOLD_FORK_SERVER") != "0"
        self._server: ForkServer | None = None
        self._servers: list[ForkServer] = []

    def launch(self, order: dict[str, Any], descriptors: Sequence[int]) -> "ForkServer":
        if self._server is None or self._server.ended:
            self._server = ForkServer(self._stream, self.enclosure, warm=self.warm)
            self._servers.append(self._server)
        self._server.order(order, descriptors)
        return self._server

    def go_cold(self) -> None:
        """From now on, each kernel does its own imports."""
        if self.warm:
            self.warm, self._server = False, None

    async def close(self) -> None:
        await asyncio.gather(*(server.stop() for server in self._servers))


class ForkServer:
    def __init__(self, stream: str, enclosure: Enclosure, *, warm: bool) -> None:
        self.warm = warm
        self.printed = Capture(limit=4_000)
        self._used = False
        self._orders, theirs = socket.socketpair()
        reading, writing = os.pipe()
        self._output = Pipe(reading, self.printed)
        # -P keeps the workspace's own modules from shadowing the kernel's while it starts.
        words = [sys.executable, "-P", "-m", str(MODULE), stream, "warm" if warm else "cold"]
        try:
            self._process = subprocess.Popen(
                enclosure.command(words),
                cwd=enclosure.workspace,
                env=enclosure.environment,
                stdin=theirs.fileno(),
                stdout=writing,
                stderr=writing,
                start_new_session=True,
            )
        except BaseException:
            self._orders.close()
            self._output.close()
            raise
        finally:
            theirs.close()
            os.close(writing)

    @property
    def ended(self) -> bool:
        self._output.drain()
        return self._output.closed.done()

    def order(self, order: dict[str, Any], descriptors: Sequence[int]) -> None:
        socket.send_fds(self._orders, [json.dumps(order).encode()], descriptors)

    def note_ready(self) -> None:
        self._used = True

    async def stop(self) -> None:
        try:
            self._orders.close()
            # One that has started no kernel may still be importing, and has nothing to clean up.
            if self._used:
                await asyncio.wait([self._output.closed], timeout=_STOP_SECONDS)
        finally:
            # It is not reaped yet, so its id still names our group and no other.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._output.close()
