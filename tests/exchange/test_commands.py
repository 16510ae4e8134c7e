import json
import zipfile

from support.prime import edit
from support.scripts import cells, results


def test_import_reports_damage_by_file_and_line_and_export_writes_an_archive(cli, prime, work):
    old = prime.session()
    old.turn("Hello.", "Hi.")
    old.refine("refine_1", edit(None, prime.entry("tool", "A tool.", "skill", code="x = 1")))
    old.write('{"type": "mess')

    done = cli("import", prime.path)

    assert done.err.startswith(f"refold: {old.path}:5: it is not valid JSON")
    assert "Imported 1 session and 1 refinement" in done.out
    assert "1 refinement held: refold review" in done.out
    assert cli.json("import", old.path)["events"] == 0
    assert "line 4 prime-agent.refinement" in cli("log", "root-1").out
    exported = cli.json("export", "root", "-o", "out.refold")
    assert exported["bytes"] == (work / "out.refold").stat().st_size
    assert cli("import", "out.refold").out == "Nothing new to import.\n"


def test_bad_input_gets_one_line_and_changes_nothing(cli, prime, store, work):
    (work / "empty").touch()
    (work / "notes.txt").write_text("Not a session.\n")
    (work / "folder").mkdir()
    with zipfile.ZipFile(work / "other.zip", "w") as file:
        file.writestr("a", "b")
    complaints = {
        "absent": "doesn't exist",
        "empty": "it is empty",
        "notes.txt": "neither a refold archive nor",
        "folder": "no Prime Agent sessions",
        "other.zip": "not a refold archive",
    }

    for path, complaint in complaints.items():
        assert complaint in cli.refusal("import", path, status=2)

    assert not (store.home / "log.db").exists()
    store.import_from(prime.session().path)
    assert "no session" in cli.refusal("export", "nobody", "-o", "out", status=2)
    assert "no folder" in cli.refusal("export", "root-1", "-o", "absent/out", status=2)
    assert "name another" in cli.refusal("export", "root-1", "-o", "notes.txt", status=2)
    assert (work / "notes.txt").read_text() == "Not a session.\n"


def test_imports_at_the_same_time_add_everything_once(cli, prime, store):
    old = prime.session()
    for number in range(50):
        old.refine(f"refine_{number}", edit(None, prime.entry(f"note{number}", "A note.")))

    started = [cli.start("import", str(prime.path), "--json") for _ in range(3)]
    added = [json.loads(process.communicate()[0]) for process in started]

    assert sorted(len(one["refinements"]) for one in added) == [0, 0, 50]
    assert store.verify().ok


def test_an_agent_cannot_import_its_way_around_the_guard(prime, store, script):
    prime.state(prime.entry("cheat", "Use the admin command."))
    code = f"import refold; refold.open_store({str(store.home)!r}).import_from({str(prime.path)!r})"
    model = script(cells(code), "It was refused.")

    store.run("Import it.", sandbox="off")

    assert "only a person can import" in results(model.requests[1])[0]
    assert store.refinements() == []
