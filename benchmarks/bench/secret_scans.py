"""The share of a run that goes to finding secrets, and to keeping them out of what is stored."""

import random
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from fixtures import Fixture, Row, new_fixture

import refold
from refold import ScriptedReply

RUN = (sys.executable, "-P", str(Path(__file__).with_name("timed_secrets.py")), "-p", "Work.")
FILES, FILES_A_FOLDER = 20_000, 50
# Output is cut at 16 MB a cell before it is searched, so one cell would have less to search.
CELLS, LINES_A_CELL = 10, 100_000
PRINT = f"""
import os
ids, head = os.urandom(8 * {LINES_A_CELL}).hex(), open('.env').read()
line = '12:00:00 INFO worker GET https://api.example.com/v1/items/%s took %6d ms, status 200\\n'
print(head + ''.join([line % (ids[16 * n : 16 * n + 16], n) for n in range({LINES_A_CELL})]))
"""
EDIT = "print(open('.env').read()); open('notes.txt', 'a').write('A line.')"


def write_secrets(workspace: Path) -> None:
    chance = random.Random(0)
    lines = (f"SERVICE_{n}_TOKEN={chance.randbytes(16).hex()}\n" for n in range(10))
    (workspace / ".env").write_text("".join(lines))


def write_files(workspace: Path) -> None:
    """Pieces of refold's own source, of 4 kB each."""
    sources = sorted((Path(refold.__file__).parent / "core").rglob("*.py"))
    text, chance = b"".join(map(Path.read_bytes, sources)), random.Random(0)
    for number in range(FILES):
        path = workspace / f"package{number // FILES_A_FOLDER}" / f"module{number}.py"
        path.parent.mkdir(exist_ok=True)
        start = chance.randrange(len(text) - 4_000)
        path.write_bytes(text[start : start + 4_000])


def seconds(fixture: Fixture, cells: list[str]) -> tuple[float, float]:
    """On secrets, and for the whole process."""
    waiting = iter(cells)

    def turn(request):
        return ScriptedReply(cells=[cell]) if (cell := next(waiting, None)) else "Done."

    with fixture.model(turn):
        began = time.perf_counter()
        printed = fixture.output(*RUN)
        whole = time.perf_counter() - began
    with refold.open_store(fixture.home) as store:
        outputs = [event.data["output"] for event in store.events(types=["cell.finished"])]
    if sum("[redacted secret: SERVICE_0_TOKEN" in output for output in outputs) != len(cells):
        raise SystemExit(f"not every cell's secrets were redacted: {outputs[0][:500]}")
    return float(printed.split()[-1]), whole


def share(key: str, measure: str, runs: int, cells: list[str], workspace: Path | None) -> Row:
    """Each run has a new home, so that it has to search every file."""
    pairs = []
    for _ in range(runs):
        with new_fixture() as fixture:
            fixture.work = workspace or fixture.work
            write_secrets(fixture.work)
            pairs.append(seconds(fixture, cells))
    ours, whole = map(statistics.median, zip(*pairs, strict=True))
    return Row(key, f"Time on secrets, against the run: {measure}", ours, "s", 0.1, baseline=whole)


def secrets(runs: int, scale: int) -> Iterator[Row]:
    runs = min(runs, 3)
    yield share("secrets_output", "100 MB of output", runs, [PRINT] * CELLS, None)
    with new_fixture() as large:
        write_files(large.work)
        yield share("secrets_files", f"a workspace of {FILES:,} files", runs, [EDIT], large.work)
