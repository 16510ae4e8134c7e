"""Collects what a kernel and its subprocesses print, in order and in bounded memory."""

import asyncio
import os

MAX_OUTPUT_BYTES = 16_000_000
_HALF = MAX_OUTPUT_BYTES // 2
_CHUNK = 1 << 16
# More than a pipe holds, yet a bound, because a background process may print without end.
_MAX_DRAIN_READS = 32


class Output:
    """Reads the one pipe behind the kernel's stdout and stderr."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0
        os.set_blocking(descriptor, False)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(descriptor, self._read)

    def take(self) -> str:
        """All that was printed since the last call."""
        for _ in range(_MAX_DRAIN_READS):
            if not self._read():
                break
        self._trim()
        gap = f"\n[{self._dropped:,} bytes were not kept]\n".encode() if self._dropped else b""
        text = (self._head + gap + self._tail).decode(errors="backslashreplace")
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0
        return text

    def close(self) -> None:
        self._loop.remove_reader(self._descriptor)
        os.close(self._descriptor)

    def _read(self) -> bool:
        try:
            chunk = os.read(self._descriptor, _CHUNK)
        except BlockingIOError:
            return False
        if not chunk:
            self._loop.remove_reader(self._descriptor)
        (self._head if len(self._head) < _HALF else self._tail).extend(chunk)
        self._trim()
        return bool(chunk)

    def _trim(self) -> None:
        excess = max(0, len(self._tail) - _HALF)
        self._dropped += excess
        del self._tail[:excess]
