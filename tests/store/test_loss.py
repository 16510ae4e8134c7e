"""A log that has lost events, or has no room left, never reads as a shorter, healthy one."""

import resource
import shutil
import subprocess
import sys

import pytest

import refold
from support.tampering import sql

SET = ("harness", "set", "memory", "m", "--title", "T", "--content", "C")
COMMANDS = (["list"], ["log"], ["harness", "list"], SET)


def write_and_die():
    """Leaves every event but the first in the write-ahead log alone."""
    program = (
        "import os, refold\n"
        "store = refold.open_store()\n"
        "for id in 'abcdef': store.set_entry('memory', id, title='T', content='C')\n"
        "os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == -9


def entries(home):
    with refold.open_store(home) as store:
        return len(store.harness().entries)


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0xFF
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [lambda wal: wal.unlink(), lambda wal: flip(wal, 0), lambda wal: flip(wal, -9)],
    ids=["deleted", "header", "last frame"],
)
def test_a_lost_write_ahead_log_is_refused_and_the_evidence_kept(cli, home, damage):
    write_and_die()
    wal = home / "log.db-wal"
    damage(wal)
    evidence = {path: path.read_bytes() for path in (home / "log.db", wal) if path.exists()}

    for command in COMMANDS:
        assert f"delete {home / 'log.mark'}" in cli.refusal(*command, status=1)

    report = cli.json("verify", status=1)
    assert f"from #{report['events'] + 1} on are missing" in report["problems"][0]["message"]
    assert {path: path.read_bytes() for path in evidence} == evidence


def test_a_backup_restored_on_purpose_works_once_the_mark_is_deleted(cli, store, home, tmp_path):
    cli(*SET)
    shutil.copy(home / "log.db", tmp_path / "backup")
    write_and_die()
    assert entries(home) == 7
    shutil.copy(tmp_path / "backup", home / "log.db")
    with pytest.raises(refold.StorageError, match="If you just restored one"):
        store.harness()

    (home / "log.mark").unlink()

    store.set_entry("memory", "n", title="T", content="C")
    assert entries(home) == 2
    assert store.verify().ok


@pytest.mark.parametrize("mark", [b"", b"\0" * 29, b"9" * 19 + b" 00000000\n"])
def test_a_garbled_mark_claims_nothing(home, mark):
    write_and_die()
    (home / "log.mark").write_bytes(mark)

    assert entries(home) == 6


def test_a_mark_that_cannot_be_written_fails_no_commit(store, home):
    store.set_entry("memory", "a", title="T", content="C")
    (home / "log.mark").unlink()
    (home / "log.mark").mkdir()

    store.set_entry("memory", "b", title="T", content="C")

    assert entries(home) == 2


@pytest.fixture
def used(script, home):
    script("one", "two")
    with refold.open_store(home) as store:
        store.set_entry("memory", "a", title="T", content="C")
        store.run("older")
        return store.run("newer", name="mine").session


@pytest.mark.parametrize(
    "rows",
    ["originator_id LIKE '%/harness'", "originator_id LIKE '%{}'", "topic = 'session.started'"],
)
def test_deleted_rows_are_refused_and_verify_names_the_first(cli, used, home, rows):
    [(first,)] = sql(home, f"SELECT min(rowid) FROM stored_events WHERE {rows.format(used)}")
    sql(home, f"DELETE FROM stored_events WHERE {rows.format(used)}")

    for command in (*COMMANDS, ["-p", "-c"]):
        assert "missing" in cli.refusal(*command, status=1)
    assert f"#{first} " in cli.json("verify", status=1)["problems"][0]["message"]


def test_a_session_whose_start_was_altered_is_not_passed_over(cli, used, home):
    where = f"topic = 'session.started' AND originator_id LIKE '%{used}'"
    sql(home, f"UPDATE stored_events SET topic = 'notice.given' WHERE {where}")
    shutil.rmtree(home / "cache", ignore_errors=True)

    assert "damaged" in cli("list", status=1).out
    for command in (["-p", "-c", "go on"], ["log", "mine"]):
        assert f"session {used} is missing or altered" in cli.refusal(*command, status=1)


def test_a_deleted_log_is_noticed_in_a_home_that_never_ran_a_session(cli, home):
    cli(*SET)
    (home / "log.db").unlink()

    assert "log.db is missing" in cli.refusal("harness", "list", status=1)


@pytest.mark.parametrize("killed", [False, True])
def test_a_full_disk_can_be_read_but_not_written(cli, home, killed):
    write_and_die()
    if not killed:
        assert entries(home) == 6

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))

    assert cli("log", "--type", "refinement.applied", preexec_fn=no_room).out.count("\n") == 6
    assert "ok" in cli("verify", preexec_fn=no_room).out
    assert "No sessions" in (listed := cli("list", preexec_fn=no_room)).out + listed.err
    assert "full" in cli.refusal(*SET, status=1, preexec_fn=no_room)
    assert entries(home) == 6
