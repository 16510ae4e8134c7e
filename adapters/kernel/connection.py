"""One live kernel: its process, its Jupyter shell channel, and its requests to the host."""

import asyncio
from typing import Any

from ...core.errors import KernelError
from ...core.ports import OnHostCall
from ..timeouts import first_of
from .host_channel import HostChannel
from .process import KernelProcess

START_SECONDS = 120


class KernelConnection:
    def __init__(self, process: KernelProcess, on_host_call: OnHostCall) -> None:
        self.process = process
        self.channel = HostChannel(on_host_call)
        self.reply: asyncio.Future[Any] | None = None
        self._session: Any = None
        self._shell: Any = None

    async def open(self) -> dict[str, Any]:
        """Wait for the kernel, and return its greeting."""
        process, ready = self.process, self.channel.ready
        await self.channel.listen(process.host_socket)
        # Imported while the kernel starts, and never by a run that needs no cell.
        import zmq.asyncio

        from .inside.messages import UndatedSession

        await first_of(ready, process.ended, seconds=START_SECONDS)
        printed = process.take_output()[1]
        if process.ended.done() or not ready.done():
            how = process.ended.result() if process.ended.done() else "took too long"
            if process.server.ended:
                printed += process.server.printed.take()
            raise KernelError(
                f"the kernel {how} while starting ({printed.strip().rpartition(chr(10))[2]}); "
                "run `refold doctor`, then resume with -c"
            )
        process.server.used = True
        self._session = UndatedSession(key=process.key.encode())
        self._shell = zmq.asyncio.Context.instance().socket(zmq.DEALER)
        self._shell.connect(process.shell_address)
        return ready.result()

    @property
    def idle(self) -> bool:
        return self.reply is None or self.reply.done()

    def send(self, code: str, **metadata: object) -> asyncio.Future[Any]:
        content = {"code": code, "silent": False, "allow_stdin": False, "stop_on_error": False}
        self._session.send(self._shell, "execute_request", content, metadata=metadata)
        reply = self.reply = asyncio.create_task(self._receive())
        return reply

    async def _receive(self) -> Any:
        _, parts = self._session.feed_identities(await self._shell.recv_multipart())
        return self._session.deserialize(parts)

    async def close(self) -> None:
        try:
            if self.reply:
                self.reply.cancel()
                await asyncio.gather(self.reply, return_exceptions=True)
            if self._shell:
                self._shell.close(linger=0)
            await self.channel.close()
        finally:
            await self.process.stop(wait=self.channel.ready.done())
