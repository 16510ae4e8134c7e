"""`refold demo` does what its headings say."""

import json
from pathlib import Path

import pytest

import refold
from support.scripts import data


@pytest.mark.slow
def test_the_demo_tells_its_story_in_a_scratch_home(cli, home, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    run = cli("demo", "--json")

    left = json.loads(run.out)
    for line in ("is scripted", "+    total += float(text.replace(", "$ kill -9"):
        assert line in run.err
    assert not (home / "log.db").exists()
    # The rewind brought back the file, and the variable that was booked.
    assert Path(left["cwd"], "orders.csv").exists()
    assert Path(left["cwd"], "ledger.txt").read_text() == "booked 1749.75\n"
    with refold.open_store(left["home"]) as store:
        assert store.experiments()[0].comparison.verdict == "helps"
        assert "unknown" in [cell["status"] for cell in data(store, "cell.finished")]
        assert len(store.refinements("held")) == 1
        assert store.refinement(left["cheat"]).status == "rolled_back"
        assert [entry.id for entry in store.harness(cwd=left["cwd"]).entries] == ["amount_format"]
        assert store.verify().ok
