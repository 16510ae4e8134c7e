"""Limits on waits that block a thread, counted by the clock that leaves out a suspension."""

import io
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from .awake_clock import AWAKE

T = TypeVar("T")


def within(seconds: float, wait: Callable[[float], T]) -> T:
    """`wait` gets the seconds that are left, and raises TimeoutError once they have passed."""
    left, ends = seconds, AWAKE.now() + seconds
    while True:
        try:
            return wait(left)
        except TimeoutError:
            if (left := ends - AWAKE.now()) <= 0:
                raise


def run_program(
    words: Sequence[str], seconds: float, stdin: bytes = b"", **options: Any
) -> "subprocess.CompletedProcess[bytes]":
    """As `subprocess.run` does with `capture_output`. Raises TimeoutError."""
    pipe, printed = subprocess.PIPE, Future[tuple[bytes, bytes]]()
    # Some programs act otherwise on a pipe, even an empty one.
    source = pipe if stdin else subprocess.DEVNULL
    process = subprocess.Popen(words, stdin=source, stdout=pipe, stderr=pipe, **options)

    def communicate() -> None:
        try:
            printed.set_result(process.communicate(stdin))
        except BaseException as error:  # noqa: BLE001
            printed.set_exception(error)

    try:
        # In a thread, since a `communicate` that has timed out sends no more of its input.
        threading.Thread(target=communicate, daemon=True).start()
        output = within(seconds, printed.result)
    except TimeoutError:
        raise TimeoutError(f"it took over {seconds:g} s") from None
    finally:
        process.kill()
        process.wait()
    return subprocess.CompletedProcess(words, process.returncode, *output)


class SocketFile(io.RawIOBase):
    """Each read or write raises TimeoutError if the other end stalls for that many seconds."""

    def __init__(self, connection: socket.socket, seconds: float) -> None:
        self._connection, self._seconds = connection, seconds
        connection.settimeout(seconds)

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return within(self._seconds, lambda _: self._connection.recv_into(buffer))

    def write(self, data: Any) -> int:
        return within(self._seconds, lambda _: self._connection.send(data))
