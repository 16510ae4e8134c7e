"""What each command says and does at a point whose snapshot and checkpoint were thinned away."""

import refold
from support.scripts import assert_sound, by_agent, cells, data, outputs, settings

LESSON = "rlm.harness.create_memory('Units', 'Use metres.')"


def step(number, more=""):
    """No two runs of it leave the same variables."""
    write = f"_ = open('f', 'w').write('step {number}')"
    return cells(f"import os; n, x = {number}, os.urandom(2_000); {write}\n{more}")


def test_a_thinned_tree_replays_forks_diffs_exports_and_rewinds(
    store, home, script, work, warnings, tmp_path, monkeypatch
):
    def edit_by_hand(_):
        (work / "own").write_text("mine")
        return step(7)

    monkeypatch.delenv("REFOLD_CHECKPOINTS")
    settings(home, retention={"sessionMegabytes": 0.001})
    spawn = "print(await (await rlm('Go.', name='kid')).result())"
    root = [step(1), step(2, LESSON), step(3), step(4, spawn), step(5, "print(open('k').read())")]
    root += [step(6), edit_by_hand, *map(step, range(8, 12)), "Done."]
    script(by_agent(root=root, kid=[cells("_ = open('k', 'w').write('by the kid')"), "Wrote."]))
    store.run("Work.", name="root")
    ends = [None, *(event.position for event in store.events("root", types=["cell.finished"]))]
    dropped = {state for drop in data(store, "blobs.dropped") for state in drop["snapshots"]}
    saved = store.events("root", types=["kernel.snapshotted"])
    assert [one.data["cell"] for one in saved if one.id not in dropped] == [1, 2, 9, 10, 11]

    replay = store.replay("root", execute=True)
    assert (replay.cells_matched, replay.cells) == (11, 11)
    assert {one.name for one in replay.divergences} == {"x", "own"}
    assert warnings[-1].endswith("after cell 3, the snapshot was dropped")

    assert store.changes("root", end=ends[5]).paths == ("f", "k")
    store.export_session("root", tmp_path / "archive")
    with refold.open_store(tmp_path / "other") as other:
        other.import_from(tmp_path / "archive")
        (other.home / "models.json").write_text((home / "models.json").read_text())
        fifth = list(other.events("root", types=["cell.finished"]))[4].position
        other.fork("root", at=fifth, into=tmp_path / "imported")
        assert ((tmp_path / "imported" / "f").read_text(), other.verify().ok) == ("step 5", True)

    def forked(at):
        notes = store.fork("root", at=at, into=(folder := tmp_path / f"fork {at}")).notes
        return {path.name: path.read_text() for path in folder.iterdir()}, " ".join(notes)

    files, said = forked(ends[8])
    assert (files, "may lack edits of yours" in said) == ({"f": "step 8", "k": "by the kid"}, True)
    assert f"whose variables are kept is #{ends[2]}" in said
    files, said = forked(ends[5])
    assert (files, "yours" in said) == ({"f": "step 5", "k": "by the kid"}, False)
    assert forked(ends[2]) == ({"f": "step 2"}, "")

    rewound = store.rewind("root", ends[8])
    assert (rewound.snapshot, (work / "f").read_text()) == (None, "step 8")
    assert any("retention.sessionMegabytes" in note for note in rewound.notes)
    store.rewind("root", ends[2])
    assert sorted(path.name for path in work.iterdir()) == ["f", "own"]
    script(cells("print(n)"), "Done.")
    store.run("Look.", resume="root")
    assert outputs(store, "root")[-1] == "2"
    assert_sound(store)
