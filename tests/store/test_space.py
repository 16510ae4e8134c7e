"""A home stays bounded by itself, says what takes its space, and is copied while it is in use."""

import json
import os
import stat
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import refold
from refold.adapters.app import thinning
from refold.adapters.kernel.inside.snapshot_save import FINE_CHUNK_BYTES
from refold.adapters.store.sqlite.blobs import FileBlobs
from support.scripts import assert_sound, cells, data, outputs

KEY = "sk-live-4fJ9xQ2mZp7Lw0Rt5Yb8Kd3N"
STORED = Path(__file__).parents[1] / "promises" / "stored" / "format-1.tar.xz"


def limit(home, megabytes):
    settings = json.loads((home / "settings.json").read_text())
    settings["retention"] = {"sessionMegabytes": megabytes}
    (home / "settings.json").write_text(json.dumps(settings))


def work_cells(count):
    """Each leaves 10 kB of new variables, and of new files, that don't compress."""
    code = "import random; n = {}; x = random.Random(n).randbytes(10_000)"
    code += "; _ = open('f', 'wb').write(b'text %d ' % n + x[::-1])"
    return [cells(code.format(n)) for n in range(count)]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_session_past_its_limit_is_thinned_and_stays_whole(
    kind, request, home, script, work, tmp_path, monkeypatch
):
    monkeypatch.delenv("REFOLD_CHECKPOINTS")
    if kind == "postgres":
        request.getfixturevalue("postgres").serve(home)
    limit(home, 0.15)
    script(*work_cells(14), "Done.", cells("print(n)"), "Done.")
    with refold.open_store(home) as store:
        session = store.run("Work.").session
        log, drops = store.services.log, list(store.events(types=["blobs.dropped"]))
        states = list(store.events(types=["kernel.snapshotted", "workspace.checkpointed"]))
        named = {blob for e in states for blob in e.data.get("chunks") or e.data.get("packs") or ()}

        assert 50_000 < sum(log.blobs.sizes(named).values()) <= 150_000 * 1.05
        assert {(event.actor, event.data["automatic"]) for event in drops} == {("host", True)}
        assert store.changes(session).paths == ("f",)

        third = list(store.events(types=["cell.finished"]))[2].position
        store.fork(session, at=third, into=tmp_path / "copy")
        assert (tmp_path / "copy" / "f").read_bytes().startswith(b"text 2 ")
        assert store.redact("text 13 ").checkpoints
        store.export_session(session, tmp_path / "archive")
        store.run("Look.", resume=session)
        assert outputs(store, session)[-1] == "13"
        assert_sound(store)
    with refold.open_store(tmp_path / "other") as other:
        other.import_from(tmp_path / "archive")
        assert other.verify().ok


def test_thinning_that_must_wait_or_is_cut_short_is_finished_later(
    store, home, script, warnings, work, monkeypatch
):
    monkeypatch.delenv("REFOLD_CHECKPOINTS")
    monkeypatch.setattr(thinning, "CLOSING_SECONDS", 0)
    limit(home, 0.001)
    script(*work_cells(6), *["Done."] * 3)
    with store.services.writer().log.blobs.in_use():
        session = store.run("Work.").session
    assert data(store, "blobs.dropped") == []
    monkeypatch.setattr(thinning, "CLOSING_SECONDS", 30)

    def fail(*_):
        raise refold.StorageError("the disk failed")

    with monkeypatch.context() as patch:
        patch.setattr(FileBlobs, "drop", fail)
        store.run("Again.", resume=session)
    [drop] = data(store, "blobs.dropped")
    assert store.services.log.blobs.sizes(drop["dropped"])
    assert "the disk failed" in warnings[-1]

    store.run("Again.", resume=session)

    assert store.services.log.blobs.sizes(drop["dropped"]) == {}
    assert "over retention.sessionMegabytes" in warnings[-1]
    first_cell = next(store.events(types=["cell.started"])).position
    store.rewind(session, first_cell - 1)
    assert (os.listdir(work), store.verify().ok) == ([], True)


def test_an_earlier_release_s_states_wait_for_gc(home, script, work):
    with tarfile.open(STORED) as archive:
        archive.extractall(home.parent, filter="data")
    (home / "settings.json").write_text("{}")
    limit(home, 0.001)
    script(*work_cells(5), "Done.")
    with refold.open_store(home) as store:
        before, old = store.services.log.blobs.inventory(), {one.id for one in store.events()}

        store.run("More.", resume="values", cwd=work)

        thinned = [one for one in data(store, "blobs.dropped") if one.get("automatic")]
        assert thinned
        assert old.isdisjoint(id for one in thinned for id in one["snapshots"])
        assert before.keys() <= store.services.log.blobs.inventory().keys()


def test_one_changed_byte_costs_one_small_chunk_and_doctor_shows_the_space(store, script, cli):
    make = "import random; big = bytearray(random.Random(1).randbytes(1_500_000))"
    script(cells(make), "Done.", cells("big[-1] ^= 1; small = 1"), "Done.")
    session = store.run("Work.", name="large").session
    before = store.services.log.blobs.inventory()

    store.run("More.", resume=session)

    after = store.services.log.blobs.inventory()
    assert 0 < sum(after[blob].size for blob in after.keys() - before) < FINE_CHUNK_BYTES + 1_000
    shown = cli("doctor").out
    assert "MB: snapshots 1." in shown
    assert f"MB in session {session} (large)" in shown


def test_a_backup_taken_during_a_run_restores_and_resumes(store, home, script, cli, tmp_path):
    file, made = tmp_path / "backup.tar", []

    def back_up(_):
        made.append(cli.json("backup", file))
        return "Done."

    limit(home, 0.03)
    script(*work_cells(6), back_up)
    (home / "auth.json").write_text(json.dumps({"groq": {"type": "api_key", "key": KEY}}))
    (home / "AGENTS.md").write_text("Be brief.")
    (home / "NOTES.md").write_text(f"The key is {KEY}")
    session = store.run("Work.").session

    (restored := tmp_path / "restored").mkdir()
    subprocess.run(["tar", "-xf", file, "-C", restored], check=True)

    assert [stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (file, restored)] == [0, 0]
    assert {"auth.json", "NOTES.md"} <= set(made[0]["left_out"])
    assert KEY.encode() not in file.read_bytes()
    assert (restored / "AGENTS.md").read_text() == "Be brief."
    script(cells("print(n >= 4)"), "Done.")
    (restored / "models.json").write_text((home / "models.json").read_text())
    with refold.open_store(restored) as copy:
        checked = copy.verify()
        assert (checked.ok, checked.events) == (True, made[0]["events"])
        assert store.verify(checked.head).ok
        copy.run("Look.", resume=session)
        assert outputs(copy)[-1] == "True"


def test_a_backup_waits_for_an_erasure_and_never_leaves_a_bad_file(store, home, tmp_path):
    file = tmp_path / "backup.tar"
    with pytest.raises(refold.UsageError, match="nothing to back up"):
        store.backup(file)
    store.set_entry("memory", "m", title="T", content="A private word.")
    store.redact("private word")
    for path, why in ((home / "x.tar", "inside the home"), (home.parent, "exists")):
        with pytest.raises(refold.UsageError, match=why):
            store.backup(path)

    with ThreadPoolExecutor() as pool, store.services.locks.turn("imports"):
        made = pool.submit(store.backup, file)
        with pytest.raises(TimeoutError):
            made.result(0.1)
    assert made.result().blobs
    assert b"private word" not in file.read_bytes()

    file.unlink()
    next(home.glob("blobs/*/*")).write_bytes(b"damaged")
    with pytest.raises(refold.StorageError, match="damaged"):
        store.backup(file)
    assert sorted(os.listdir(tmp_path)) == ["home", "user", "work"]
