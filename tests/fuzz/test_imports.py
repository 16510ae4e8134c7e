"""An import is refused with nothing written, or leaves a log that every reader can use."""

import json
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given

from refold import RefoldError
from refold.adapters.report.contents import gather
from support import garbage, tampering
from support.garbage import examples, spoilt, written
from support.prime import PrimeHome, call, edit
from support.scripts import cells, memory, proposing


def read_all_of(store, folder):
    assert store.verify().ok
    gather(store, None)
    store.schedules()
    for session in store.sessions():
        # A forged event may well fail its replay, or name what isn't there.
        for read in (store.replay, lambda id: store.export_session(id, folder / "again")):
            with suppress(RefoldError):
                read(session.id)
        store.harness(session=session.id)
    for made in store.refinements():
        with suppress(RefoldError):
            store.replay(made.id)


def imported(store, path):
    try:
        store.import_from(path)
    except RefoldError as refusal:
        assert path.name in str(refusal)  # noqa: PT017
        assert len(str(refusal)) < 2_000  # noqa: PT017
        assert list(store.events()) == []
        return False
    read_all_of(store, path.parent)
    return True


@pytest.fixture
def archive(store, script, tmp_path):
    code = "rlm.harness.create_memory('A', 'b'); await (await rlm('Help.')).result(); 'x' * 20_000"
    script(cells(code), "Helped.", "Done.", "Again.", refine=[proposing(memory("m", "c"))])
    made = store.set_entry("memory", "style", title="Style", content="Be short.")
    session = store.run("Work.", sandbox="off", max_cost=1).session
    store.run("/refine", resume=session)
    store.rollback(made.id)
    store.run("More.", resume=session)
    store.export_session(session, tmp_path / "good")
    return tmp_path / "good"


def resealed(events):
    """With every hash made right again, so that the import gets as far as the content."""
    tips, lines = {}, []
    for stream, header, body in events:
        body = written(body).encode()
        line = written(header | {"previous": tips.get(stream), "digest": tampering.sha(body)})
        tips[stream] = tampering.sha(line.encode())
        lines += [tips[stream].encode(), line.encode(), body]
    return b"\n".join([*lines, b""])


def test_a_spoilt_archive(archive, fresh, tmp_path):
    with zipfile.ZipFile(archive) as opened:
        members = {name: opened.read(name) for name in opened.namelist()}
    lines, file, seen = members["events"].splitlines(), tmp_path / "spoilt", set()
    events = [
        (json.loads(header)["id"].partition("@")[0], json.loads(header), json.loads(body))
        for header, body in zip(lines[1::3], lines[2::3], strict=True)
    ]

    def spoil_event(chance, at):
        _, header, body = events[at]
        if chance.random() < 0.2:
            return at, garbage.spoil_value(chance, header), body
        return at, header, garbage.spoil_value(chance, body)

    def with_event(at, *event):
        data = resealed([*events[:at], (events[at][0], *event), *events[at + 1 :]])
        manifest = json.loads(members["refold.json"]) | {"digest": tampering.sha(data)}
        with zipfile.ZipFile(file, "w") as opened:
            changed = {"events": data, "refold.json": json.dumps(manifest)}
            for name, content in (members | changed).items():
                opened.writestr(name, content)
        with fresh() as store:
            return imported(store, file)

    @examples(30)
    @given(spoilt(spoil_event, range(len(events))))
    def check_events(change):
        seen.add(with_event(*change))

    @examples(20)
    @given(spoilt(garbage.spoil_bytes, [archive.read_bytes()]))
    def check_bytes(data):
        file.write_bytes(data)
        with fresh() as store:
            imported(store, file)

    with fresh() as store:
        assert imported(store, archive)
    taken = next(at for at, event in enumerate(events) if event[1]["type"] == "message.taken")
    for odd in ({"message": "\0"}, {"more": garbage.Written(garbage.nested(256))}):
        assert not with_event(taken, events[taken][1], events[taken][2] | odd)
    asked = next(at for at, event in enumerate(events) if event[1]["type"] == "model.requested")
    _, header, body = events[asked]
    for settings in ({"max_tokens_field": True}, {"fields": 1}):
        with_event(asked, header, body | {"model": body["model"] | {"settings": settings}})
    for at, (_, header, body) in enumerate(events):
        if header["type"] == "model.replied" and body.get("answer"):
            with_event(at, header, body | {"answer": {"edits": 1}})
    check_events()
    check_bytes()
    assert seen == {True, False}


def test_spoilt_files_of_prime_agent(fresh, tmp_path):
    prime = PrimeHome(tmp_path / "prime")
    old, note = prime.session(), prime.entry("note", "Be short.", metadata={"a": 1})
    first = old.message("user", "Work.")
    usage = {"input": 5, "output": 1, "cost": {"total": 0.1}}
    old.reply({"type": "thinking", "thinking": "Hm."}, call("c1", code="1"), usage=usage)
    old.result("c1", "1", details={"status": "ok", "durationMs": 5})
    old.message("user", [{"type": "image", "mimeType": "image/png", "data": "YQ=="}])
    old.add("compaction", summary="So far.", firstKeptEntryId=first)
    old.add("session_info", name="old")
    old.refine("one", edit(None, note))
    old.refine("two", edit(note, prime.updated(note, "Be brief.")), rollbackOf="one")
    child = old.child("child-1")
    child.turn("Help.", "Helped.")
    state = prime.state(prime.entry("tool", "Counts.", "skill", reference={"import": "a"}), note)
    good = {path: path.read_bytes() for path in (old.path, child.path, state)}

    def spoil_one(chance, path):
        if path == state:
            return path, garbage.spoil_file(chance, json.loads(good[path]))
        lines = [json.loads(line) for line in good[path].splitlines()]
        return path, garbage.spoil_file(chance, lines, garbage.as_lines)

    @examples(15)
    @given(spoilt(spoil_one, [old.path, old.path, *good]))
    def check(change):
        for path, data in [*good.items(), change]:
            path.write_bytes(data)
        with fresh() as store:
            assert imported(store, prime.path)
            assert store.import_from(prime.path).events == 0

    check()
