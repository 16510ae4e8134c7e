"""A large snapshot's way from the kernel's chunker into the blobs."""

import asyncio
import json
import random
import socket
import struct

import pytest

from refold.adapters.kernel.inside.layout import FRAME, MAX_SNAPSHOT_BYTES, SUMMARY
from refold.adapters.kernel.inside.snapshot_save import Chunker
from refold.adapters.kernel.snapshots import SnapshotTransfers
from refold.adapters.store.sqlite.blobs import FileBlobs
from refold.core.errors import StorageError
from refold.core.events.kernel import SnapshotFailed
from refold.core.secrets import Secrets

DATA = random.Random(0).randbytes(8_000_000)


class Disk(FileBlobs):
    """The write that holds the bytes `refused` fails, once."""

    def __init__(self, folder, refused=None):
        super().__init__(folder)
        self.refused, self.written = refused, []

    def put_hashed(self, blob, data):
        if self.refused and self.refused in data:
            self.refused = None
            raise StorageError("the disk is full")
        super().put_hashed(blob, data)
        self.written.append(blob)


def send(connection, data):
    """In the largest chunks that there are."""
    with connection, connection.makefile("rb") as requests:
        chunker = Chunker(connection, json.loads(requests.readline())["known"])
        chunker.expect(MAX_SNAPSHOT_BYTES)
        chunker.add(memoryview(data), 0)
        chunker.cut()
        connection.sendall(struct.pack(FRAME, SUMMARY, 2) + b"{}")


def save(disk, *snapshots):
    """Each one's event, with the chunks that were written before it."""
    noted = []

    class Listener:
        def note(self, fact):
            noted.append((fact, [*disk.written]))
            disk.written.clear()

        def commit(self):
            pass

    async def save_each():
        transfers = SnapshotTransfers(disk, Secrets())
        for cell, data in enumerate(snapshots):
            ours, theirs = socket.socketpair()
            transfers.offer(cell, "3", True, ours, Listener())
            sending = asyncio.to_thread(send, theirs, data)
            await asyncio.gather(sending, transfers.settle(large_too=True), return_exceptions=True)
        await transfers.close()

    asyncio.run(save_each())
    return noted


def test_every_chunk_is_written_before_the_event_and_a_change_writes_one(tmp_path):
    disk, changed = Disk(tmp_path), DATA[:4_000_000] + b"changed" + DATA[4_000_007:]

    (first, written), (second, rewritten) = save(disk, DATA, changed)

    assert sorted(written) == sorted(first.chunks)
    assert len(rewritten) == 1
    assert [b"".join(map(disk.get, one.chunks)) for one in (first, second)] == [DATA, changed]


@pytest.mark.parametrize("at", [0, 6_500_000, len(DATA) - 16])
def test_a_write_that_fails_fails_the_snapshot_and_the_next_is_whole(tmp_path, at):
    disk = Disk(tmp_path, refused=DATA[at : at + 16])

    (failed, _), (saved, _) = save(disk, DATA, DATA)

    assert failed == SnapshotFailed(0, "the disk is full")
    assert b"".join(map(disk.get, saved.chunks)) == DATA
