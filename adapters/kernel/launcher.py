"""Starts the kernels of one root session, by forking them from a server in its sandbox."""

import asyncio
import json
import os
import signal
import site
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..sandbox.sandbox import Sandbox
from .bytecode import compile_kernel
from .inside.layout import HASH_SEED, LIMITS_VARIABLE, MODULE
from .inside.processes import is_running
from .output import Capture, Pipe

MAX_STARTING = 4
STOP_SECONDS = 5
_REFOLD = Path(__file__).resolve()


class Launcher:
    def __init__(self, stream: str, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.starting = asyncio.Semaphore(MAX_STARTING)
        self.stream = stream
        # On macOS, system libraries may not be used across a fork.
        self.warm = sys.platform == "linux" and os.environ.get("REFOLD_FORK_SERVER") != "0"
        self._server: KernelForkServer | None = None
        self._servers: list[KernelForkServer] = []

    def warm_up(self) -> None:
        """Let the server do its imports meanwhile. If it can't start, `launch` will say so."""
        with suppress(OSError):
            self._running_server()

    def launch(self, spec: dict[str, Any], descriptors: Sequence[int]) -> "KernelForkServer":
        server = self._running_server()
        socket.send_fds(server.socket, [json.dumps(spec).encode()], descriptors)
        return server

    def _running_server(self) -> "KernelForkServer":
        if self._server is None or self._server.ended:
            self._server = KernelForkServer(self.stream, self.sandbox, warm=self.warm)
            self._servers.append(self._server)
        return self._server

    def stop_preloading(self) -> None:
        """From now on, each kernel does its own imports."""
        if self.warm:
            self.warm, self._server = False, None

    async def close(self) -> None:
        await asyncio.gather(*(server.stop() for server in self._servers))


class SandboxedProcess:
    """A process of refold's own in the sandbox. It ends all below it once its socket is closed."""

    def __init__(
        self, stream: str, sandbox: Sandbox, job: str, printed: Capture, **variables: str
    ) -> None:
        self.printed = printed
        self.socket, theirs = socket.socketpair()
        reading, writing = os.pipe()
        self.output = Pipe(reading, printed)
        # -P keeps the workspace's own modules from shadowing the kernel's while it starts.
        words = [sys.executable, "-P", "-m", str(MODULE), stream, job]
        variables[LIMITS_VARIABLE] = " ".join(str(limit or 0) for limit in sandbox.limits)
        try:
            self._process = subprocess.Popen(
                sandbox.command(words),
                cwd=sandbox.workspace,
                env=sandbox.environment | variables,
                stdin=theirs.fileno(),
                stdout=writing,
                stderr=writing,
                start_new_session=True,
            )
        except BaseException:
            self.socket.close()
            self.output.close()
            raise
        finally:
            theirs.close()
            os.close(writing)

    async def end(self, patience: float) -> int:
        """Returns its exit status."""
        try:
            self.socket.close()
            deadline = time.monotonic() + patience
            if patience:
                await asyncio.wait([self.output.closed], timeout=patience)
            # Its output closes a moment before it has an exit status.
            while time.monotonic() < deadline and not self._has_exited():  # noqa: ASYNC110
                await asyncio.sleep(0.001)
        finally:
            # It is not reaped yet, so its id still names our group and no other.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self.output.close()
        return self._process.returncode

    def _has_exited(self) -> bool:
        if sys.platform == "linux":
            without_reaping = os.WEXITED | os.WNOHANG | os.WNOWAIT
            try:
                return bool(os.waitid(os.P_PID, self._process.pid, without_reaping))
            except ChildProcessError:
                return True
        return not is_running(self._process.pid)


class KernelForkServer(SandboxedProcess):
    def __init__(self, stream: str, sandbox: Sandbox, *, warm: bool) -> None:
        seed = sandbox.environment.get("PYTHONHASHSEED") or HASH_SEED
        job = "warm" if warm else "cold"
        # Its own folder keeps the user's IPython profile and start-up files out of the kernels.
        variables = {"PYTHONHASHSEED": seed, "IPYTHONDIR": str(sandbox.folder / "ipython")}
        variables |= python_path(sandbox)[0]
        if sandbox.sandboxed:
            compile_kernel()
        super().__init__(stream, sandbox, job, Capture(limit=4_000), **variables)
        self.used = False

    @property
    def ended(self) -> bool:
        self.output.drain()
        return self.output.closed.done()

    async def stop(self) -> None:
        # One that has started no kernel may still be importing, and has nothing to clean up.
        await self.end(STOP_SECONDS if self.used else 0)


def python_path(sandbox: Sandbox) -> tuple[dict[str, str], list[str]]:
    """The variables that keep an agent's folders off Python's path at the start, and those folders.

    Python runs `sitecustomize`, `usercustomize` and .pth files from there before any of refold.
    """
    environment, workspace = sandbox.environment, sandbox.workspace

    def is_safe(entry: str) -> bool:
        path = Path(os.path.realpath(workspace / entry))
        writable = sandbox.lets_write(path) and sandbox.sandboxed
        return _REFOLD.is_relative_to(path) or not (writable or path.is_relative_to(workspace))

    entries = environment["PYTHONPATH"].split(os.pathsep) if environment.get("PYTHONPATH") else []
    variables = {"PYTHONPATH": os.pathsep.join(filter(is_safe, entries))} if entries else {}
    later = [os.path.normpath(workspace / entry) for entry in entries if not is_safe(entry)]
    if environment.get("PYTHONUSERBASE") == str(sandbox.packages.root):
        variables["PYTHONNOUSERSITE"] = "1"
    elif site.ENABLE_USER_SITE and not is_safe(site.getusersitepackages()):
        variables["PYTHONNOUSERSITE"] = "1"
        later.append(site.getusersitepackages())
    return variables, later
