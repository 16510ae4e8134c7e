"""Requests from a cell to the host. Each has its own connection, so threads and forks are safe."""

import json
import os
import socket
from pathlib import Path
from typing import Any

from .layout import HOST_SOCKET, MAX_REQUEST_BYTES


class HostError(ValueError):
    """The host refused a request."""

    def _render_traceback_(self) -> list[str]:
        return [f"HostError: {self}"]


class Host:
    def __init__(self, folder: Path, handover: socket.socket) -> None:
        self._address = str(folder / HOST_SOCKET)
        self._handover = handover

    def call(self, method: str, **arguments: Any) -> Any:
        request = json.dumps({"method": method, "arguments": arguments}, allow_nan=False).encode()
        if len(request) >= MAX_REQUEST_BYTES:
            raise HostError(f"{method}: the request is over {MAX_REQUEST_BYTES:,} bytes")
        with socket.socket(socket.AF_UNIX) as connection:
            # A cell may have set a default timeout for its own sockets.
            connection.settimeout(None)
            connection.connect(self._address)
            connection.sendall(request + b"\n")
            with connection.makefile("rb") as stream:
                reply = json.load(stream)
        if reply["error"] is not None:
            raise HostError(reply["error"])
        return reply["answer"]

    def hand_over(self, purpose: str, descriptor: int) -> None:
        """Give the host a descriptor. It gets there even if this process dies first."""
        try:
            socket.send_fds(self._handover, [purpose.encode()], [descriptor])
        finally:
            os.close(descriptor)

    def open(self, purpose: str) -> socket.socket:
        """A connection for bulk data."""
        ours, theirs = socket.socketpair()
        for end in (ours, theirs):
            end.settimeout(None)
        self.hand_over(purpose, theirs.detach())
        return ours
