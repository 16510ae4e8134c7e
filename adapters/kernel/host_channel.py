"""The host's end of a kernel's requests: one JSON line in, one out, on a connection each.

Either line may be followed by bulk data. A cell that stops waiting closes its connection.
"""

import asyncio
import json
import socket
import struct
import sys
from contextlib import closing, suppress
from typing import Annotated, Any

import msgspec

from ...core.json_input import admitted, finite, parsing
from ...core.ports import GREETING, HostAnswer, OnHostCall
from ...core.text import abridged
from ...core.values import Value
from .inside.layout import MAX_ATTACHED_BYTES, MAX_REQUEST_BYTES, READY

_MAX_NESTING = 32
_PIECE = 1 << 20


class _Request(Value, frozen=True):
    method: str
    arguments: dict[str, Any]
    attached: Annotated[int, msgspec.Meta(ge=0, le=MAX_ATTACHED_BYTES)] | None = None


class HostChannel:
    def __init__(self, on_call: OnHostCall) -> None:
        loop = asyncio.get_running_loop()
        # Resolves to the kernel's greeting.
        self.ready: asyncio.Future[dict[str, Any]] = loop.create_future()
        self._on_call = on_call
        self._server: asyncio.Server | None = None
        self._serving: set[asyncio.Task[None]] = set()

    async def listen(self, listener: socket.socket) -> None:
        self._server = await asyncio.start_unix_server(
            self._accept, sock=listener, limit=MAX_REQUEST_BYTES
        )

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, writer))
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError, asyncio.IncompleteReadError):
            try:
                request = _read_request(await reader.readline())
            except ValueError as error:
                answer = HostAnswer(error=abridged(f"the host can't read this request: {error}"))
            else:
                answer = await self._answer(request, reader, writer)
            line = msgspec.json.encode({"answer": answer.answer, "error": answer.error})
            writer.write(line + b"\n")
            for start in range(0, len(answer.attached), _PIECE):
                writer.write(answer.attached[start : start + _PIECE])
                await writer.drain()
            await writer.drain()

    async def _answer(
        self, request: _Request, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> HostAnswer:
        arguments, task = request.arguments, asyncio.current_task()
        assert task is not None
        if request.method == READY and not self.ready.done():
            self.ready.set_result(arguments | _peer(writer.get_extra_info("socket")))
            return await self._on_call(GREETING, {})
        if request.attached is not None:
            arguments = arguments | {"attached": await reader.readexactly(request.attached)}

        async def cancel_on_hang_up() -> None:
            with suppress(ConnectionError):
                await reader.read(1)
            task.cancel()

        watcher = asyncio.create_task(cancel_on_hang_up())
        try:
            return await self._on_call(request.method, arguments)
        finally:
            watcher.cancel()


def _peer(connection: socket.socket) -> dict[str, int]:
    """The kernel's id as the host knows it. In a sandbox, it knows itself by another."""
    if sys.platform != "linux":
        return {}
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return {"pid": struct.unpack("iII", credentials)[0]}


def _read_request(line: bytes) -> _Request:
    with parsing(_MAX_NESTING):
        data = json.loads(line, parse_float=finite, parse_constant=finite)
    return msgspec.convert(admitted(data, _MAX_NESTING), _Request)
