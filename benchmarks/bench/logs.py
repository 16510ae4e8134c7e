"""The rows on the log itself. Sessions are grown by the engine's journal, with filler for text."""

import gc
import json
import sqlite3
import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from hashlib import sha256

from fixtures import COMMAND, Fixture, Row, new_fixture
from msgspec.structs import replace

from refold.adapters.store.sqlite.log import LOG_FILE, SqliteLog
from refold.adapters.store.state_cache import StateCache
from refold.adapters.world import SystemWorld
from refold.cli import GC_THRESHOLD
from refold.core.events.kernel import CellFinished, CellStarted, KernelSnapshotted
from refold.core.events.model import ContextCompacted, MessageReceived, ModelReplied, ModelRequested
from refold.core.events.session import RunFinished, RunStarted, SessionStarted, Setup
from refold.core.events.tree import MessageSent
from refold.core.log.journal import Writer, stateless
from refold.core.log.streams import session_stream
from refold.core.messages import ModelChoice, Text, ToolCall, Usage
from refold.core.runtime.journals import Journals
from refold.core.secrets import Secrets

MODEL = ModelChoice("scripted", "script", "openai-completions", 128_000, 16_384)
# The size of every message, here and for the peers.
TEXT = "The quick brown fox jumps over the lazy dog, again. " * 4
EVENTS_IN_A_TURN = 5


def new_writer(fixture: Fixture) -> Writer:
    writer = Writer(SqliteLog(fixture.home), SystemWorld(), Secrets())
    writer.log.create(writer.world)
    return writer


def grow(writer: Writer, fixture: Fixture, session: str, turns: int) -> None:
    """It is compacted every 500 turns. Its requests' digests are filler, so it won't replay."""
    journal = stateless(writer, f"{writer.log.store_id}/session/{session}")
    setup = Setup(str(fixture.work), str(fixture.work), MODEL.name)
    started = SessionStarted(session, session, setup)
    journal.stage([started, RunStarted(True), MessageReceived("Work.")])
    requested = ModelRequested("turn", None, MODEL, None, "0" * 64, "filler", "0" * 64)
    replied = ModelReplied("turn", None, MODEL.author, (Text("Done."),), "end", Usage(), 0)
    for cell in range(1, turns + 1):
        call = ToolCall(f"call_{cell}", "ipython", json.dumps({"code": f"# {TEXT}"}))
        facts = [requested, replace(replied, parts=(call,), usage=Usage(50_000, 60))]
        facts.append(CellStarted(cell, call.id, f"# {TEXT}"))
        facts.append(CellFinished(cell, call.id, "ok", TEXT))
        journal.stage([*facts, KernelSnapshotted(cell, (), 0, 0, {}, "3")])
        if cell % 500 == 0 and cell < turns:
            journal.stage([ContextCompacted(TEXT, None)])
            writer.commit(journal)
    journal.stage([requested, replied, RunFinished("done")])
    writer.commit(journal)


def append(runs: int, scale: int) -> Iterator[Row]:
    """One event in each commit, in blocks that alternate, as the disk's speed drifts."""
    ours, raw, count = [], [], 200
    with new_fixture() as fixture, closing(sqlite3.connect(fixture.work / "raw.db")) as database:
        database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
        database.execute(
            "CREATE TABLE events (stream, version, type, body, UNIQUE (stream, version))"
        )
        writer = new_writer(fixture)
        journal = stateless(writer, f"{writer.log.store_id}/inbox/a")
        for block in range(runs * scale):
            began = time.perf_counter()
            for _ in range(count):
                journal.stage([MessageSent(TEXT)])
                stored = journal.staged[0].stored
                writer.commit(journal)
            middle = time.perf_counter()
            for version in range(block * count, (block + 1) * count):
                row = (journal.stream, version, "message.sent", stored)
                with database:
                    database.execute("INSERT INTO events VALUES (?, ?, ?, ?)", row)
            ours.append(count / (middle - began))
            raw.append(count / (time.perf_counter() - middle))
        writer.log.close()
    rate, baseline = statistics.median(ours), statistics.median(raw)
    measure = "Durable append, against raw SQLite"
    yield Row("append", measure, rate, "/s", at_least=0.7, baseline=baseline, best_of=max)


def opening_seconds(fixture: Fixture, session: str, *, cached: bool = False) -> float:
    """From a closed database to the session's messages, with every event read and checked."""
    began = time.perf_counter()
    with closing(SqliteLog(fixture.home)) as log:
        writer, cache = Writer(log, SystemWorld(), Secrets()), StateCache(log, session)
        bench = Journals(writer, session, recall=cache.load if cached else lambda _: None)
        assert bench.state.conversation.request().messages
        seconds = time.perf_counter() - began
        if cached:
            # As the end of a run does.
            cache.keep_up(bench.session)
    return seconds


def reading_seconds(fixture: Fixture, stream: str) -> float:
    """The standard library reads the same rows, and checks both hashes and the chain."""
    began, previous = time.perf_counter(), None
    with closing(sqlite3.connect(fixture.home / LOG_FILE)) as database:
        query = "SELECT state FROM stored_events WHERE originator_id=? ORDER BY originator_version"
        for (stored,) in database.execute(query, (stream,)):
            claimed, line, body = stored.split(b"\n", 2)
            header = json.loads(line.decode())
            assert header["previous"] == previous
            assert header["digest"] == sha256(body).hexdigest()
            previous = sha256(line).hexdigest()
            assert previous == claimed.decode()
    assert previous
    return time.perf_counter() - began


def sessions(runs: int, scale: int) -> Iterator[Row]:
    size, messages = 100_000 * scale, 1_000 * scale
    with new_fixture() as fixture:
        writer = new_writer(fixture)
        grow(writer, fixture, "short", messages // 2)
        grow(writer, fixture, "long", size // EVENTS_IN_A_TURN)
        stream = session_stream(writer.log.store_id, "long")
        writer.log.close()
        # The command's setting. Beside the peers, the collector keeps its default.
        default = gc.get_threshold()
        gc.set_threshold(GC_THRESHOLD)
        ours, raw = [], []
        for _ in range(runs):
            ours.append(size / opening_seconds(fixture, "long"))
            raw.append(size / reading_seconds(fixture, stream))
        gc.set_threshold(*default)
        rate, baseline = statistics.median(ours), statistics.median(raw)
        measure = "Fold, against only reading the rows and checking their hashes"
        yield Row("fold", measure, rate, "/s", at_least=0.6, baseline=baseline)
        cold = 1000 * statistics.median(opening_seconds(fixture, "short") for _ in range(runs))
        _, *warm = (opening_seconds(fixture, "short", cached=True) for _ in range(runs + 1))
        measure = f"Reopen a session of {messages:,} messages"
        yield Row("reopen", measure, 1000 * statistics.median(warm), "ms", best_of=min)
        yield Row("reopen_cold", "The same with no cache", cold, "ms")
        asked: list[float] = []
        with fixture.model(lambda _: asked.append(time.perf_counter()) or "Done."):
            seconds = []
            for _ in range(runs + 1):
                began = time.perf_counter()
                fixture.output(*COMMAND, "-p", "-r", "long", "Go on.")
                seconds.append(asked[-1] - began)
    measure = f"Resume a session of {size:,} events, up to its request"
    yield Row("resume", measure, statistics.median(seconds[1:]), "s", scale)
    yield Row("resume_cold", "The same with no cache", seconds[0], "s")


def listing(runs: int, scale: int) -> Iterator[Row]:
    with new_fixture() as fixture:
        writer = new_writer(fixture)
        for number in range(1_000 * scale):
            grow(writer, fixture, f"{number:016x}", 1_000 // EVENTS_IN_A_TURN - 1)
        size = writer.log.last_position()
        writer.log.close()
        cold, *warm = (fixture.seconds(*COMMAND, "list") for _ in range(runs + 1))
    yield Row("list", f"`list` on {size:,} events", statistics.median(warm), "s", scale)
    yield Row("list_cold", "The same with no cache", cold, "s")
