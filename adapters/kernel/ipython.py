"""The kernel port: runs cells in IPython through jupyter_client."""

import asyncio
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ...core.errors import KernelError
from ...core.events import KernelStarted
from ...core.ports import CellResult, OnHostCall
from ..diagnostics import Diagnostics
from .host_channel import HostChannel
from .inside.layout import CONNECTION_FILE
from .process import KernelProcess

START_SECONDS = 120
# How long a cell gets to clean up after an interrupt, and a kernel to close its files.
GRACE_SECONDS = 2


class IPythonKernel:
    def __init__(
        self, stream: str, workspace: Path, environment: Mapping[str, str], diagnostics: Diagnostics
    ) -> None:
        self._workspace = workspace
        self._spawn = partial(KernelProcess, stream, workspace, environment)
        self._diagnostics = diagnostics
        self._process: KernelProcess | None = None
        self._channel: HostChannel | None = None
        self._client: Any = None
        self._reply: asyncio.Future[Any] | None = None

    @property
    def alive(self) -> bool:
        return bool(self._client and self._process and not self._process.ended.done())

    def warm(self) -> None:
        if self._process is None:
            try:
                self._process = self._spawn()
            except OSError as error:
                # `start` tries again, and reports it, if a cell turns out to be needed.
                self._diagnostics.note("kernel.not_warmed", error=str(error))

    async def start(self, on_host_call: OnHostCall) -> KernelStarted:
        if self._channel or (self._process and self._process.ended.done()):
            await self._discard()
        try:
            process = self._process = self._process or self._spawn()
        except OSError as error:
            raise KernelError(f"can't start a kernel in {self._workspace}: {error}") from None
        channel = self._channel = HostChannel(on_host_call)
        await channel.listen(process.host_socket)
        # Imported while the kernel starts, and never by a run that needs no cell.
        from jupyter_client.asynchronous.client import AsyncKernelClient

        await _first_of(channel.ready, process.ended, timeout=START_SECONDS)
        printed = process.output.take().strip()
        if process.ended.done() or not channel.ready.done():
            how = process.ended.result() if process.ended.done() else "took too long"
            await self._discard()
            raise KernelError(
                f"the kernel {how} while starting ({printed.rpartition(chr(10))[2]}); "
                "check that refold's Python can import ipykernel, then resume with -c"
            )
        self._client = AsyncKernelClient()
        self._client.load_connection_file(str(process.folder / CONNECTION_FILE))
        self._client.start_channels(iopub=False, stdin=False, hb=False, control=False)
        self._diagnostics.note("kernel.ready", printed=printed, **channel.ready.result())
        return KernelStarted(**channel.ready.result())

    async def execute(self, cell: int, code: str, skills: str) -> CellResult:
        process, channel = self._process, self._channel
        assert process is not None
        assert channel is not None
        began = time.monotonic()
        reply = self._send(code, metadata={"cell": cell, "skills": skills})
        await _first_of(reply, process.ended, channel.broken)
        if channel.broken.done():
            raise channel.broken.result()
        output, seconds = process.output.take(), round(time.monotonic() - began, 4)
        if reply.done():
            succeeded = reply.result()["content"]["status"] == "ok"
            return CellResult("ok" if succeeded else "error", output, seconds)
        ending = process.ended.result()
        await self._discard()
        return CellResult("died", f"{output.rstrip()}\nThe kernel {ending}.".lstrip(), seconds)

    async def interrupt(self) -> CellResult:
        if self._process is None or self._reply is None:
            return CellResult("interrupted", "")
        self._process.interrupt()
        await _first_of(self._reply, self._process.ended, timeout=GRACE_SECONDS)
        return CellResult("interrupted", self._process.output.take())

    async def close(self) -> None:
        try:
            if self._process and self.alive and self._reply and self._reply.done():
                self._send("", metadata={"finish": True})
                await _first_of(self._process.ended, timeout=GRACE_SECONDS)
        finally:
            await self._discard()

    def _send(self, code: str, metadata: dict[str, object]) -> asyncio.Future[Any]:
        content = {"code": code, "silent": False, "allow_stdin": False, "stop_on_error": False}
        message = self._client.session.msg("execute_request", content, metadata=metadata)
        self._client.shell_channel.send(message)
        reply = self._reply = asyncio.create_task(self._client.get_shell_msg())
        return reply

    async def _discard(self) -> None:
        process, channel, client, reply = self._process, self._channel, self._client, self._reply
        self._process = self._channel = self._client = self._reply = None
        try:
            if reply:
                reply.cancel()
                await asyncio.gather(reply, return_exceptions=True)
            if client:
                client.shell_channel.close()
                client.context.destroy(linger=0)
            if channel:
                await channel.close()
        finally:
            if process:
                await process.stop()


async def _first_of(*futures: asyncio.Future[Any], timeout: float | None = None) -> None:  # noqa: ASYNC109
    await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
