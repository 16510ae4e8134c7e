"""A run whose PostgreSQL server restarts, or whose connection to it breaks."""

import itertools
import json
import select
import signal
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

import refold
from refold.adapters.store.postgres import database as connections
from support.postgres import set_store
from support.scripts import assert_sound, cells, data, outputs

CUT_OFF = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = %s"


@pytest.fixture
def database(postgres, home):
    return postgres.serve(home)


def remember(store):
    return store.set_entry("memory", "m", title="T", content="C")


@contextmanager
def losing_commits(port, losses):
    """A relay that hangs up on the client at a commit, and leaves the server unaware of that."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            # A connection's first commit only looks up a type.
            client, at_commit = self.request, itertools.chain([None], losses)
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while sent := (end := select.select([client, server], [], [])[0][0]).recv(1 << 16):
                    lost = end is client and b"COMMIT" in sent and next(at_commit)
                    if lost != "request":
                        (server if end is client else client).sendall(sent)
                    if lost:
                        client.shutdown(socket.SHUT_RDWR)
                        while server.recv(1 << 16):
                            pass
                        return

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=(0.02,)).start()
        try:
            yield relay.server_address[1]
        finally:
            relay.shutdown()


def test_a_commit_of_unknown_outcome_is_recorded_once(postgres, database, store, home, script):
    remember(store)
    count = "n += 1; print(n)"
    model = script(cells("n = 0"), cells(count), cells(count), "done")
    turns = itertools.count()
    losses = (("request", "answer", None)[turn % 3] for turn in turns)

    with losing_commits(postgres.port, losses) as port:
        set_store(home, postgres.url(database).replace(f":{postgres.port}/", f":{port}/"))
        with refold.open_store(home) as relayed:
            seen = []
            assert relayed.run("work", on_event=seen.append).answer == "done"

    assert next(turns) > 9
    assert (outputs(store)[1:], len(model.requests)) == (["1", "2"], 4)
    positions = {event.position: event.type for event in store.events()}
    assert [positions[event.position] for event in seen] == [event.type for event in seen]
    assert (len(data(store, "kernel.started")), store.verify().ok) == (1, True)


def test_a_run_rides_out_a_restart_with_its_lock_its_kernel_and_its_time(
    postgres, database, store, home, script, warnings
):
    def restart(request):
        postgres.stop()
        threading.Event().wait(3)
        postgres.start()
        return cells("print(next(numbers))")

    def look(request):
        with refold.open_store(home) as other:
            return other.sessions()[0].status

    # No snapshot can hold a generator.
    script(cells("numbers = (n for n in range(7, 9))"), restart, look)

    result = store.run("work")

    assert (result.answer, outputs(store)[1]) == ("running", "7")
    assert sum(text.endswith("waiting up to 120 s") for text in warnings) == 1
    began, ended = (event.time for event in store.events(types=["run.started", "run.finished"]))
    counted = data(store, "run.finished")[0]["seconds"]
    assert counted < store.services.world.seconds_between(began, ended) - 1
    assert_sound(store)


def test_an_experiment_rides_out_a_restart(postgres, database, store, work, script):
    def restart(request):
        postgres.stop()
        postgres.start()
        return "4"

    script(restart, "4")
    tasks = (json.dumps({"id": id, "prompt": "2 + 2?", "answer": "4"}) for id in "ab")
    (work / "tasks.jsonl").write_text("\n".join(tasks))

    store.evaluate("tasks.jsonl", sandbox="off", parallel=1)

    assert [attempt["score"] for attempt in data(store, "attempt.finished")] == [1, 1]


def test_a_run_ends_if_another_took_its_session_and_finished(
    postgres, database, store, home, script
):
    def take_over(event):
        if event.type == "model.requested":
            postgres.sql(CUT_OFF, database)
            with refold.open_store(home) as other, ThreadPoolExecutor() as pool:
                pool.submit(other.run, resume="job").result()

    script("theirs", cells("open('late', 'w')"))

    with pytest.raises(refold.StorageError, match=r"^another process took \w+ while"):
        store.run("work", name="job", on_event=take_over)

    assert (len(data(store, "model.replied")), data(store, "cell.started")) == (1, [])
    assert_sound(store)


def test_nothing_is_written_under_a_lock_that_another_has_taken(postgres, database, store, home):
    with store.services.locks.hold("s"), refold.open_store(home) as other:
        postgres.sql(CUT_OFF, database)
        with other.services.locks.hold("s"):
            for _ in range(2):
                with pytest.raises(refold.StorageError, match=r"^another process took s "):
                    remember(store)
            assert other.harness().entries == ()

    assert remember(store).status == "applied"


def test_a_lock_that_kept_everyone_else_out_is_never_taken_again(postgres, database, store):
    remember(store)
    blobs = store.services.log.blobs
    blob = blobs.put(b"needed by now")

    with blobs.in_use(alone=True):
        postgres.sql(CUT_OFF, database)
        with pytest.raises(refold.StorageError, match="run the command again"):
            blobs.drop([blob])

    assert blobs.get(blob) == b"needed by now"


def test_a_restart_during_thinning_stops_only_the_thinning(postgres, database, store):
    remember(store)
    log, thinning = store.services.log, ExitStack()
    log.ride_out_outages(lambda _: postgres.start())
    blob = log.blobs.put(b"needed by now")

    with store.services.locks.hold("s"), ThreadPoolExecutor(1) as thread:
        thread.submit(thinning.enter_context, log.blobs.alone_for_thinning(lambda: None)).result()
        postgres.stop()
        for _ in ("before the run has reconnected", "and after"):
            with pytest.raises(refold.StorageError, match="lost the connection"):
                thread.submit(log.blobs.drop, [blob]).result()
            assert store.services.locks.holder("s")
        thread.submit(thinning.close).result()

        assert thread.submit(log.blobs.put, b"needed by now").result() == blob


@pytest.mark.parametrize("ended_by", ["time", "signal"])
def test_the_wait_has_an_end(postgres, database, store, monkeypatch, ended_by):
    monkeypatch.setattr(connections, "RECONNECT_SECONDS", 0.1 if ended_by == "time" else 3600)
    remember(store)
    log, handled = store.services.log, []
    log.ride_out_outages(lambda _: ended_by == "signal" and signal.raise_signal(signal.SIGTERM))
    before = signal.signal(signal.SIGTERM, lambda number, _: handled.append(number))
    postgres.stop()
    try:
        with pytest.raises(refold.StorageError, match=r"^lost the connection.* resumes a run$"):
            log.last_position()
    finally:
        signal.signal(signal.SIGTERM, before)
        postgres.start()

    assert handled == [signal.SIGTERM] * (ended_by == "signal")
    assert log.last_position()
