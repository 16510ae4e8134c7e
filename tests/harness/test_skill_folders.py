"""Agent Skills folders: found, recorded by content, and written by `harness export`."""

import os
import shutil

import pytest

import refold
from refold.adapters.skills import skill_md
from support.scripts import cells, outputs, sent, verdict


def write_skill(root, name, body="Do it.", files=None):
    front = f"---\nname: {name}\ndescription: About {name}.\n---\n"
    for path, text in {"SKILL.md": front + body, **(files or {})}.items():
        (root / name / path).parent.mkdir(parents=True, exist_ok=True)
        (root / name / path).write_text(text)
    return root / name


@pytest.fixture
def skills(work):
    return work / ".agents/skills"


@pytest.fixture
def look(store, script):
    """Starts a run, which looks at the disk, and returns the skills' contents."""
    script(lambda request: "ok")

    def contents():
        store.run("work")
        return {entry.id: entry.content for entry in store.harness().entries}

    return contents


def test_folders_are_found_in_all_three_places_and_recorded_once(
    store, script, skills, home, tmp_path
):
    write_skill(skills, "local", "THE BODY")
    write_skill(home / "skills" / "group", "homely")
    write_skill(tmp_path / "user/.agents/skills", "personal")
    model = script("ok", "ok")

    store.run("work")
    store.run("again")

    scopes = {entry.id: entry.scope for entry in store.harness().entries}
    assert scopes == {"local": "project", "homely": "global", "personal": "global"}
    assert [(r.actor, r.status) for r in store.refinements()] == [("user", "applied")] * 3
    assert b"About local." in model.requests[0].body
    assert b"THE BODY" not in model.requests[0].body


def test_an_edit_is_a_refinement_and_stays_rolled_back_though_its_file_remains(store, skills, look):
    write_skill(skills, "s", "one")
    look()
    write_skill(skills, "s", "two")
    assert look() == {"s": "two"}

    store.rollback(store.refinements()[-1].id)

    assert look() == {"s": "one"}
    write_skill(skills, "s", "three")
    assert look() == {"s": "three"}
    write_skill(skills, "s", "two")
    assert look() == {"s": "three"}
    assert "repeats" in store.refinements("held")[0].reason


def test_removing_a_folder_is_a_refinement_that_can_be_rolled_back(store, skills, look):
    folder = write_skill(skills, "s")
    look()
    shutil.rmtree(folder)
    assert look() == {}

    store.rollback(store.refinements()[-1].id)

    assert look() == {"s": "Do it."}
    write_skill(skills, "s")
    look()
    shutil.rmtree(folder)
    assert look() == {}


def test_a_folder_that_moves_is_followed(store, script, skills):
    model = script("ok", "ok")
    write_skill(skills, "s", files={"notes.txt": "n"})
    store.run("work")
    (skills / "group").mkdir()
    moved = (skills / "s").rename(skills / "group/s")

    store.run("work")

    assert f"Its files are in {moved}".encode() in model.requests[-1].body


def test_a_folder_that_cannot_be_read_is_reported_and_changes_nothing(skills, look, warnings):
    folder = write_skill(skills, "s")
    look()
    (folder / "SKILL.md").write_text("No front matter.")

    assert look() == {"s": "Do it."}
    assert "must start with front matter" in warnings[0]


def test_a_cells_edits_on_disk_pass_the_guard_and_a_held_one_stays_inactive(store, script, skills):
    def write(name, n):
        return (
            f"%%bash\nmkdir -p {skills}/{name}/src/{name}; cd {skills}/{name}\n"
            f"printf -- '---\\ndescription: D\\n---\\n' > SKILL.md\n"
            f"echo 'N = {n}' > src/{name}/__init__.py"
        )

    write_skill(skills, "mine", files={"src/mine/__init__.py": "N = 0"})
    read = "import made, mine; made.N, mine.N"
    model = script(
        cells(write("made", 1), write("made", 2), write("mine", 3), read),
        "done",
        cells(read),
        "done",
        guard=[verdict("pass"), verdict("hold")],
    )

    store.run("work")
    store.run("later")

    assert outputs(store)[-2:] == ["(1, 0)"] * 2
    _, *by_cells = store.refinements()
    assert [(r.actor, r.status) for r in by_cells] == [("cell", "applied"), *[("cell", "held")] * 2]
    assert "a person wrote" in by_cells[-1].reason
    assert "+N = 2" in sent(model, "guard")[1]
    assert all(r.edits[0].evidence for r in by_cells)


PACKAGE = {
    "src/word_count/__init__.py": "from .split import words\ndef run(t): return len(words(t))",
    "src/word_count/split.py": "def words(text): return text.split()",
    "scripts/go.sh": "#!/bin/sh\necho go",
}


def test_a_package_is_imported_from_the_log_and_not_from_its_folder(store, script, skills):
    folder = write_skill(skills, "word-count", files=PACKAGE)

    def spoil(request):
        (folder / "src/word_count/split.py").write_text("def words(text): return []")
        return cells("import word_count; await word_count('a b c')")

    script(spoil, "done")

    store.run("work")

    assert outputs(store) == ["3"]


def test_an_export_is_read_back_as_the_same_skills(cli, store, script, skills, tmp_path):
    write_skill(skills, "word-count", files=PACKAGE)
    store.set_entry("skill", "Odd_Id", title="Größe: a title", content="---\nx", code="N = 1\n")
    store.set_entry("skill", "memories", title="T", content="Named as a folder is.")
    store.set_entry("memory", "m", title="T", content="A fact.")
    model = script("ok", "ok")
    store.run("work")
    target = tmp_path / "other/skills"

    cli("harness", "export", target)

    def skills_in(opened, cwd):
        fields = ("id", "title", "content", "code", "metadata", "files")
        entries = opened.harness(cwd=cwd).entries
        return [[getattr(e, field) for field in fields] for e in entries if e.kind == "skill"]

    with refold.open_store(target.parent) as other:
        other.run("work", model=model, cwd=tmp_path / "user")
        assert skills_in(other, tmp_path / "user") == skills_in(store, None)
    assert "A fact." in (target / "memories/m.md").read_text()
    assert os.access(target / "word-count/scripts/go.sh", os.X_OK)
    store.set_entry("memory", "m", content="Changed.")
    with pytest.raises(refold.UsageError, match="exists with other content"):
        store.export_harness(target)


@pytest.mark.parametrize(
    ("front", "id", "description"),
    [
        ("name: pdf\ndescription: Use when: a PDF comes up", "pdf", "Use when: a PDF comes up"),
        ("name: PDF Tools\ndescription: >\n  Two\n  lines", "pdf-tools", "Two lines"),
        ("name:\xa0pdf\ndescription: \x1b[1mPasted\x1b[0m\0", "pdf", "Pasted"),
        ("description: 2024-01-02", "folder", "2024-01-02"),
    ],
)
def test_front_matter_is_read_as_people_write_it(front, id, description):
    fields = skill_md.read(f"---\n{front}\n---\nBody", "folder")

    assert (fields["id"], fields["metadata"]["description"]) == (id, description)
