"""What a large variable costs: the time to save it, and the disk for each change."""

import os
import random
import time
from collections.abc import Iterator
from pathlib import Path

from agents import RUN, has_result
from fixtures import Row, new_fixture

import refold
from refold import ScriptedReply
from refold.adapters.files import sync

SAVED_BYTES = 2_000_000_000
CHANGED_BYTES, CHANGES = 20_000_000, 60


def snapshots_in(store: refold.Store) -> list[refold.Event]:
    return list(store.events(types=["kernel.snapshotted"]))


def seconds_to_write(path: Path, data: bytes) -> float:
    began = time.perf_counter()
    path.write_bytes(data)
    sync(path)
    return time.perf_counter() - began


def save(runs: int, scale: int) -> Iterator[Row]:
    """From the cell's last line until `refold -p` has exited. Random bytes don't compress."""
    data = os.urandom(SAVED_BYTES)
    cell = "import time; big = open('big', 'rb').read(); print(time.time())"
    with (
        new_fixture() as fixture,
        fixture.model(lambda r: "Done." if has_result(r) else ScriptedReply(cells=[cell])),
    ):
        source = fixture.work / "big"
        before = seconds_to_write(source, data)
        fixture.output(*RUN)
        ended = time.time()
        source.unlink()
        after = seconds_to_write(source, data)
        with refold.open_store(fixture.home) as store:
            finished, saved = store.events(
                types=["cell.finished", "kernel.snapshotted", "snapshot.failed"]
            )
    if saved.data.get("size", 0) < SAVED_BYTES:
        raise SystemExit(f"the large variable was not saved: {saved.data}")
    measure = f"Saving a {SAVED_BYTES / 1e9:g} GB snapshot, against writing and syncing its bytes"
    ours = ended - float(finished.data["output"])
    yield Row("save", measure, ours, "s", 3, baseline=min(before, after))


def bytes_on_disk(folder: Path) -> int:
    return 512 * sum(path.lstat().st_blocks for path in folder.rglob("*"))


def change(runs: int, scale: int) -> Iterator[Row]:
    """The home is measured between two runs, and the second changes a byte in each turn."""
    make = f"import random; big = bytearray(random.Random(0).randbytes({CHANGED_BYTES}))"
    places = random.Random(0).sample(range(CHANGED_BYTES), CHANGES * scale)
    cells = [f"big[{place}] ^= 1" for place in places]
    with new_fixture() as fixture:
        with fixture.model(lambda r: "Done." if has_result(r) else ScriptedReply(cells=[make])):
            fixture.output(*RUN)
        before, sent = bytes_on_disk(fixture.home), []

        def turn(request):
            # As a real model's delay does. A snapshot that a newer one replaced would cost nothing.
            deadline = time.monotonic() + 10
            while len(snapshots_in(store)) <= len(sent) and time.monotonic() < deadline:
                time.sleep(0.03)
            sent.append(cells[len(sent) :][:1])
            return ScriptedReply("Done.", cells=sent[-1])

        with refold.open_store(fixture.home) as store, fixture.model(turn):
            fixture.output(*RUN, "--continue")
            saved = len(snapshots_in(store)) - 1
        grown = bytes_on_disk(fixture.home) - before
    if saved != len(cells):
        raise SystemExit(f"{saved} of {len(cells)} changes were saved")
    measure = f"Disk a turn, for one changed byte in a {CHANGED_BYTES // 10**6} MB variable"
    yield Row("change", measure, grown / len(cells) / 1000, "kB", 150)
