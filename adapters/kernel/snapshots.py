"""Moves snapshots between a kernel and the blobs, in threads, and never unpickles one.

A snapshot is searched for secrets as it arrives. The kernel is told which of its own bytes were
one, and sends it again without the variables that hold those. So it learns no secret from this.
"""

import asyncio
import io
import json
import socket
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, NamedTuple, TypeVar

import msgspec

from ...core.errors import RefoldError
from ...core.events.kernel import KernelSnapshotted, SnapshotFailed
from ...core.ports import KernelListener
from ...core.secret_forms import LONGEST_NEEDED
from ...core.secrets import Secrets
from ...core.text import encodable
from ...core.values import Value, map_strings, sha256
from ..blocking_timeouts import SocketFile
from ..store.blobs import Blobs
from .inside.layout import FRAME, KNOWN_CHUNK, MAX_CHUNK_BYTES, MAX_SNAPSHOT_BYTES, SUMMARY

# A fork can deadlock on a lock that another thread held.
STALL_SECONDS = 300
# Long enough for a snapshot's event to share the commit of the cell that follows.
_COMMIT_SECONDS = 0.05
_MAX_ROUNDS = 10
# One is enough to leave a variable out, and the kernel searches for each.
_MAX_EXCERPTS_A_ROUND = 50
_EDGE = 4 * LONGEST_NEEDED
# How many chunks of a large snapshot are searched at once, and how many written.
_AHEAD = 3
# Other threads only repay their cost on the large chunks of a very large snapshot.
_SEARCHED_IN_PLACE = 200

T = TypeVar("T")
R = TypeVar("R")


class _Summary(Value, frozen=True):
    variables: int = 0
    unsaved: dict[str, str] = {}
    error: str | None = None


class _Chunk(NamedTuple):
    """With its two ends, since a secret may lie across it and a new neighbour."""

    size: int
    head: bytes
    tail: bytes


class _Part(NamedTuple):
    name: str
    is_new: bool
    # Of a chunk that is not new, only its start.
    data: bytes
    # The end of what came before it.
    before: bytes


@dataclass
class _Offer:
    cell: int
    python: str
    large: bool
    connection: socket.socket
    superseded: bool = False


class SnapshotTransfers:
    """Saves one snapshot at a time. Of those that wait, only the newest is kept."""

    def __init__(self, blobs: Blobs, secrets: Secrets) -> None:
        self._blobs = blobs
        self._secrets = secrets
        # The chunks of the newest snapshot, which are known to be on disk and in use.
        self._known: dict[str, _Chunk] = {}
        self._searched_for = ""
        # What this kernel has sent that was a secret.
        self._excerpts: set[bytes] = set()
        self._saving: _Offer | None = None
        self._waiting: _Offer | None = None
        self._worker: asyncio.Task[None] | None = None
        self._uncommitted: asyncio.TimerHandle | None = None
        self._shield = ExitStack()

    def offer(
        self, cell: int, python: str, large: bool, connection: socket.socket, to: KernelListener
    ) -> None:
        if self._waiting:
            self._waiting.connection.close()
        if self._saving and self._saving.large and not large:
            self._abandon(self._saving)
        self._waiting = _Offer(cell, python, large, connection)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work(to))

    async def settle(self, *, large_too: bool) -> None:
        newest = self._waiting or self._saving
        if self._worker and newest and (large_too or not newest.large):
            await asyncio.wait([self._worker])

    async def close(self) -> None:
        if self._waiting:
            self._waiting.connection.close()
        self._waiting = None
        if self._saving:
            self._abandon(self._saving)
        await self.settle(large_too=True)
        if self._uncommitted:
            self._uncommitted.cancel()
        self._shield.close()
        self._excerpts = set()

    async def send(self, chunks: Sequence[str], connection: socket.socket) -> None:
        """Raises StorageError if a chunk is missing or damaged."""

        def send_all() -> None:
            file = SocketFile(connection, STALL_SECONDS)
            with connection, suppress(OSError), io.BufferedWriter(file) as stream:
                stream.writelines(map(self._blobs.get, chunks))

        self._known = {}
        await asyncio.to_thread(send_all)

    def _abandon(self, offer: _Offer) -> None:
        offer.superseded = True
        with suppress(OSError):
            offer.connection.shutdown(socket.SHUT_RDWR)

    async def _work(self, listener: KernelListener) -> None:
        while offer := self._waiting:
            self._saving, self._waiting = offer, None
            with offer.connection, ExitStack() as shield:
                fact = await asyncio.to_thread(self._receive, offer, shield)
                self._saving = None
                if isinstance(fact, KernelSnapshotted) or not offer.superseded:
                    listener.note(fact)
                    self._shield.enter_context(shield.pop_all())
                    self._commit_soon(listener.commit)

    def _commit_soon(self, commit: Callable[[], None]) -> None:
        def now() -> None:
            self._uncommitted = None
            with self._shield:
                commit()

        loop = asyncio.get_running_loop()
        self._uncommitted = self._uncommitted or loop.call_later(_COMMIT_SECONDS, now)

    def _receive(self, offer: _Offer, shield: ExitStack) -> KernelSnapshotted | SnapshotFailed:
        try:
            if offer.large:
                # Large saves can follow each other with no gap.
                self._blobs.let_thinning_pass()
            shield.enter_context(self._blobs.in_use())
            if (wanted := self._secrets.fingerprint()) != self._searched_for:
                self._known, self._searched_for = {}, wanted
            with io.BufferedReader(SocketFile(offer.connection, STALL_SECONDS)) as stream:
                if offer.large:
                    self._ask(offer)
                for _ in range(_MAX_ROUNDS):
                    if fact := self._store(offer, stream):
                        return fact
                    self._ask(offer)
            return SnapshotFailed(offer.cell, "it holds a secret that can't be left out")
        except (OSError, ValueError, KeyError, RecursionError, RefoldError) as error:
            return SnapshotFailed(offer.cell, str(error))

    def _ask(self, offer: _Offer) -> None:
        known = {name: chunk.size for name, chunk in self._known.items()} if offer.large else {}
        request = {"known": known, "without": [excerpt.hex() for excerpt in self._excerpts]}
        # It may have failed already, and then its summary says why.
        with suppress(ConnectionError):
            offer.connection.sendall(json.dumps(request).encode() + b"\n")

    def _store(self, offer: _Offer, stream: IO[bytes]) -> KernelSnapshotted | SnapshotFailed | None:
        """None if it held a secret. No chunk with any part of that is stored."""
        arrival = _Arrival(stream, self._known)
        found: set[bytes] = set()
        # A new chunk waits until the start of the next has been searched.
        waiting: _Part | None = None

        def searched(part: _Part) -> tuple[_Part, list[bytes]]:
            excerpts = self._secrets.excerpts(part.before + part.data)
            return part, [*islice(excerpts, _MAX_EXCERPTS_A_ROUND)]

        def clean(results: Iterable[tuple[_Part, list[bytes]]]) -> Iterator[_Part]:
            nonlocal waiting
            for part, excerpts in results:
                found.update(excerpts[: _MAX_EXCERPTS_A_ROUND - len(found)])
                if waiting and not found:
                    yield waiting
                waiting = part if part.is_new else None

        def put(part: _Part) -> None:
            self._blobs.put_hashed(part.name, part.data)

        with ThreadPoolExecutor(2 * _AHEAD) as pool:
            parts = arrival.parts()
            first = map(searched, islice(parts, _SEARCHED_IN_PLACE))
            for _ in _map_ahead(pool, put, clean(chain(first, _map_ahead(pool, searched, parts)))):
                pass
        summary = arrival.summary
        if summary.error is not None:
            return SnapshotFailed(offer.cell, summary.error)
        if found:
            self._excerpts |= found
            return None
        # The kernel goes on when it hears that nothing more is wanted.
        with suppress(OSError):
            offer.connection.shutdown(socket.SHUT_WR)
        if waiting:
            put(waiting)
        self._known = arrival.chunks
        held = (tuple(arrival.names), arrival.size, summary.variables, summary.unsaved)
        return KernelSnapshotted(offer.cell, *held, offer.python, thinnable=True)


class _Arrival:
    """One snapshot as it is read."""

    def __init__(self, stream: IO[bytes], known: dict[str, _Chunk]) -> None:
        self._stream, self._known = stream, known
        self.names: list[str] = []
        self.chunks: dict[str, _Chunk] = {}
        self.size, self.summary = 0, _Summary()

    def parts(self) -> Iterator[_Part]:
        tail = b""
        while (frame := _read_frame(self._stream))[0] != SUMMARY:
            kind, data = frame
            name = data.decode() if kind == KNOWN_CHUNK else sha256(data)
            is_new = kind != KNOWN_CHUNK and name not in self._known and name not in self.chunks
            chunk = self.chunks[name] = (
                _Chunk(len(data), data[:_EDGE], data[-_EDGE:])
                if is_new
                else self.chunks.get(name) or self._known[name]
            )
            self.names.append(name)
            self.size += chunk.size
            if self.size > 2 * MAX_SNAPSHOT_BYTES:
                raise ValueError("it is over the limit of a snapshot's size")
            yield _Part(name, is_new, data if is_new else chunk.head, tail)
            tail = (tail + chunk.tail)[-_EDGE:]
        self.summary = msgspec.convert(map_strings(json.loads(frame[1]), encodable), _Summary)


def _map_ahead(pool: Executor, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Unlike `pool.map`, it holds only a few items at a time."""
    running: deque[Future[R]] = deque()
    for item in items:
        running.append(pool.submit(work, item))
        if len(running) > _AHEAD:
            yield running.popleft().result()
    yield from (future.result() for future in running)


def _read_frame(stream: IO[bytes]) -> tuple[bytes, bytes]:
    head = stream.read(struct.calcsize(FRAME))
    if len(head) == struct.calcsize(FRAME):
        kind, size = struct.unpack(FRAME, head)
        if size <= 2 * MAX_CHUNK_BYTES and len(data := stream.read(size)) == size:
            return kind, data
    raise ValueError("the process that was saving it ended")
