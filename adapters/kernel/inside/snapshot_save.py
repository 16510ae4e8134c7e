"""Sends the host a snapshot of the namespace: a small one at once, a large one from a fork.

A snapshot is a line of JSON, then a pickle for each variable that the line names.
"""

import gc
import hashlib
import io
import json
import os
import pickle
import signal
import socket
import struct
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, NoReturn

from . import layout, write_guard
from .host import Host
from .layout import FRAME, KNOWN_CHUNK, MAX_CHUNK_BYTES, MAX_SNAPSHOT_BYTES, NEW_CHUNK, SUMMARY
from .limits import mark_as_snapshot
from .namespace import Namespace
from .pickling import Pickler, describe

SMALL_BYTES = 128_000
# How long a variable's own pickling code may go without a result, in the kernel and in a fork.
_SMALL_SECONDS = 0.25
_STALL_SECONDS = 20
_WINDOW = 2 * MAX_CHUNK_BYTES
FINE_CHUNK_BYTES = 96 << 10
# Each chunk costs a synced file, and a place in every event. So a larger snapshot has larger ones.
# For a snapshot of at least so many bytes, the usual and the largest size of a chunk.
_CHUNK_SIZES = {
    512 << 20: (MAX_CHUNK_BYTES * 2 // 3, MAX_CHUNK_BYTES),
    128 << 20: (256 << 10, 512 << 10),
    0: (64 << 10, FINE_CHUNK_BYTES),
}
_HOLDS_A_SECRET = "it holds a secret, so load it again from its source"


class _NotSmallError(BaseException):
    pass


class _StalledError(BaseException):
    def __str__(self) -> str:
        return f"pickling it took over {_STALL_SECONDS} s"


class _Sink:
    """A file that counts what it is given, and passes it on."""

    def __init__(self, on_write: Callable[[memoryview, int], object]) -> None:
        self.size = 0
        self._on_write = on_write

    def write(self, data: Any) -> None:
        view = pickle.PickleBuffer(data).raw()
        self.size += len(view)
        self._on_write(view, self.size)


class Saver:
    def __init__(self, host: Host, namespace: Namespace) -> None:
        self._host = host
        self._namespace = namespace
        self.forks: list[int] = []
        # Bytes of earlier snapshots that the host took for secrets.
        self._secrets: list[bytes] = []

    def save(self) -> None:
        self.forks = [pid for pid in self.forks if not _has_ended(pid)]
        with suppress(OSError), warnings.catch_warnings(action="ignore"):
            try:
                self._save_small()
            except _NotSmallError:
                self._fork()

    def _save_small(self) -> None:
        with _alarm(_SMALL_SECONDS, _NotSmallError):
            data, summary = self._small()
        connection = self._host.open(layout.SMALL_SNAPSHOT)
        with connection, connection.makefile("rb") as requests:
            while True:
                connection.sendall(_frame(NEW_CHUNK, data) * bool(data) + _summary(summary))
                if self._next_request(requests) is None:
                    return
                try:
                    with _alarm(1, _StalledError, _STALL_SECONDS):
                        data, summary = self._small()
                except (_NotSmallError, _StalledError):
                    data, summary = b"", {"error": "the variables changed while they were saved"}

    def _next_request(self, requests: IO[bytes]) -> dict[str, int] | None:
        """The host's chunks with their sizes, if it wants the snapshot, or wants it again."""
        if not (line := requests.readline()):
            return None
        request = json.loads(line)
        self._secrets = [bytes.fromhex(secret) for secret in request["without"]]
        return dict(request["known"])

    def _small(self) -> tuple[bytes, dict[str, Any]]:
        variables, buffer = self._namespace.variables(), io.BytesIO()
        # Pickling a long string would copy it before the limit could be noticed.
        if any(type(value) is str and len(value) > SMALL_BYTES for value in variables.values()):
            raise _NotSmallError

        def within_limit(_: memoryview, size: int) -> None:
            if size > SMALL_BYTES:
                raise _NotSmallError

        summary = self._write(variables, within_limit, lambda data, _: buffer.write(data))
        if buffer.tell() > MAX_CHUNK_BYTES:
            raise _NotSmallError
        return buffer.getvalue(), summary

    def _fork(self) -> None:
        # A fork stops every thread, and one of them is sending the cell's reply.
        time.sleep(0.001)
        with self._host.open(layout.LARGE_SNAPSHOT) as connection:
            try:
                pid = os.fork()
            except OSError as error:
                connection.sendall(_summary({"error": f"the kernel can't fork: {error}"}))
                return
            if pid == 0:
                self._save_in_fork(connection)
        self.forks.append(pid)

    def _save_in_fork(self, connection: socket.socket) -> NoReturn:
        try:
            mark_as_snapshot()
            gc.disable()
            signal.set_wakeup_fd(-1)
            sys.stdout = sys.stderr = io.StringIO()

            def within_limit(_: memoryview, size: int) -> None:
                restart()
                if size > MAX_SNAPSHOT_BYTES:
                    limit = f"{MAX_SNAPSHOT_BYTES >> 30} GiB"
                    raise pickle.PicklingError(f"a snapshot holds {limit} at most")

            # The host answers when the save before this one is done, or hangs up for a newer one.
            requests = connection.makefile("rb")
            while (known := self._next_request(requests)) is not None:
                chunker, variables = Chunker(connection, known), self._namespace.variables()
                try:
                    with _alarm(1, _StalledError, _STALL_SECONDS) as restart:
                        summary = self._write(variables, within_limit, chunker.add, chunker)
                    chunker.cut()
                except BaseException as error:  # noqa: BLE001
                    summary = {"error": describe(error)}
                connection.sendall(_summary(summary))
        finally:
            os._exit(0)

    def _write(
        self,
        variables: dict[str, Any],
        check: Callable[[memoryview, int], None],
        write: Callable[[memoryview, int], object],
        chunker: "Chunker | None" = None,
    ) -> dict[str, Any]:
        def checked(data: memoryview, size: int) -> None:
            check(data, size)
            if self._holds_a_secret(data):
                raise pickle.PicklingError(_HOLDS_A_SECRET)

        new_pickler = partial(Pickler, namespace=self._namespace, variables=variables)
        sizes, unsaved = try_pickling(variables, new_pickler, checked)
        # Large values first: a pickle refers back by count, so a change shifts all that follows.
        names = sorted(sizes, key=lambda name: sizes[name] < SMALL_BYTES)
        surroundings = self._surroundings(unsaved)
        if names or surroundings:
            signal.setitimer(signal.ITIMER_REAL, 0)
            sink = _Sink(write)
            if chunker:
                chunker.expect(sum(sizes.values()))
            sink.write(json.dumps({"names": names, **surroundings}).encode() + b"\n")
            pickler = new_pickler(sink)
            after_large = False
            for name in names:
                # So a large value shares no chunk with the names or with small values.
                is_large = sizes[name] >= SMALL_BYTES
                if chunker and (is_large or after_large):
                    chunker.cut()
                pickler.dump(variables[name])
                after_large = is_large
        return {"variables": len(names), "unsaved": unsaved}

    def _surroundings(self, unsaved: dict[str, str]) -> dict[str, Any]:
        """What holds a secret goes into `unsaved` instead."""
        found = self._namespace.surroundings()
        for part, label in ((found.get("environment", {}), "os.environ[{!r}]"), (found, "the {}")):
            for name, value in [*part.items()] if self._secrets else ():
                if self._holds_a_secret(memoryview(json.dumps({name: value}).encode())):
                    del part[name]
                    unsaved[label.format(name)] = _HOLDS_A_SECRET
        return found | ({"placeholders": True} if write_guard.armed else {})

    def _holds_a_secret(self, data: memoryview) -> bool:
        """A pickler never cuts a string in two, so each write can be searched by itself."""
        overlap = max(map(len, self._secrets), default=0)
        starts = range(0, len(data), _WINDOW) if self._secrets else ()
        windows = (bytes(data[start : start + _WINDOW + overlap]) for start in starts)
        return any(secret in window for window in windows for secret in self._secrets)


def try_pickling(
    variables: dict[str, Any],
    new_pickler: Callable[[object], Pickler],
    check: Callable[[memoryview, int], None] = lambda *_: None,
) -> tuple[dict[str, int], dict[str, str]]:
    """The size of each variable that can be pickled, and for each other one the reason."""
    sizes: dict[str, int] = {}
    failures: dict[str, str] = {}
    sink = _Sink(check)
    pickler = new_pickler(sink)
    for name, value in variables.items():
        start = sink.size
        try:
            sink.write(b"")
            pickler.dump(value)
            sizes[name] = sink.size - start
        except _NotSmallError:
            raise
        except BaseException as error:  # noqa: BLE001 - a variable's own code can raise anything
            failures[name], sink.size = describe(error), start
            # Its memo now holds objects that were never finished.
            pickler = new_pickler(sink)
    return sizes, failures


class Chunker:
    """Cuts where the content says, so that a change alters only the chunks around it."""

    def __init__(self, connection: socket.socket, known: dict[str, int]) -> None:
        self._connection = connection
        self._known, self._known_sizes = known, set(known.values())
        self._pending = bytearray()
        self.expect(0)

    def expect(self, size: int) -> None:
        from pyfastcdc import FastCDC

        usual, largest = next(sizes for least, sizes in _CHUNK_SIZES.items() if size >= least)
        self._cutter = FastCDC(usual, max_size=largest)

    def add(self, data: memoryview, _: int) -> None:
        while data:
            room = _WINDOW - len(self._pending)
            self._pending += data[:room]
            data = data[room:]
            if len(self._pending) >= _WINDOW:
                self._send(everything=False)

    def cut(self) -> None:
        self._send(everything=True)

    def _send(self, *, everything: bool) -> None:
        chunks = [chunk.data for chunk in self._cutter.cut_buf(self._pending)]
        # The last one ends where the data so far does, which is no cut.
        self._pending = bytearray(chunks.pop() if chunks and not everything else b"")
        for chunk in chunks:
            # The host hashes what it is sent, so only a chunk that it may have is hashed here.
            digest = hashlib.sha256(chunk).hexdigest() if len(chunk) in self._known_sizes else ""
            known = digest in self._known
            kind, data = (KNOWN_CHUNK, digest.encode()) if known else (NEW_CHUNK, chunk)
            # Apart, or the chunk would be copied.
            self._connection.sendall(struct.pack(FRAME, kind, len(data)))
            self._connection.sendall(data)


def _frame(kind: bytes, data: bytes) -> bytes:
    return struct.pack(FRAME, kind, len(data)) + data


def _summary(summary: dict[str, Any]) -> bytes:
    return _frame(SUMMARY, json.dumps(summary).encode())


def _has_ended(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True


@contextmanager
def _alarm(
    seconds: float, error: type[BaseException], times: int = 1
) -> Iterator[Callable[[], None]]:
    """Raise `error` after that long, `times` over, and leave a cell's own alarm as it was.

    However long this process is stopped, that counts once. It gives a way to start again.
    """
    left = times

    def restart() -> None:
        nonlocal left
        left = times
        signal.setitimer(signal.ITIMER_REAL, seconds)

    def ring(*_: object) -> None:
        nonlocal left
        if (left := left - 1) <= 0:
            raise error
        signal.setitimer(signal.ITIMER_REAL, seconds)

    handler = signal.signal(signal.SIGALRM, ring)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield restart
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, *timer)
