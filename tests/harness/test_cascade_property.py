"""After any cascade, what it rolled back is out of the next request and no longer imports."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refold
from support.scripts import cells, outputs

NAMES = ("s_a", "s_b", "s_c")
# A cell writes, or deletes, one skill in one scope, perhaps after running another.
WRITES = st.tuples(
    st.sampled_from(NAMES),
    st.sampled_from(["session", "project", "global"]),
    st.sampled_from([None, *NAMES]),
    st.sampled_from(["write", "write", "write", "delete"]),
)
HELPERS = """
import importlib
bound = {}
def run(name):
    try:
        bound[name] = importlib.import_module(name).run
        return bound[name]()
    except ImportError:
        return None
def run_bound(name):
    try:
        return bound[name]() if name in bound else None
    except ImportError:
        return None
def change(name, scope, uses, verb, mark):
    uses and run(uses)
    fields = dict(content=mark, code=f"def run(): return {mark!r}", scope=scope)
    if verb == "delete":
        return rlm.harness.delete_skill(name, scope=scope)
    try:
        rlm.harness.update_skill(name, **fields)
    except ValueError:
        rlm.harness.create_skill("T", id=name, **fields)
"""


def marks_in(text):
    return set(re.findall(r"MARK\d+", text))


def marks_of(refinements):
    return {edit.after["content"] for r in refinements for edit in r.edits if edit.after}


@pytest.fixture
def new_home(tmp_path_factory):
    return lambda: tmp_path_factory.mktemp("home")


@settings(max_examples=8)
@given(
    st.lists(WRITES, min_size=5, max_size=10), st.lists(st.integers(0, 99), min_size=3, max_size=5)
)
def test_a_cascade_leaves_no_segment_in_view_and_no_skill_to_import(new_home, writes, picks):
    home, undone, standing = new_home(), [], []
    check = f"print([run_bound(n) for n in {NAMES}], '|', [run(n) for n in {NAMES}])"

    def cascade(pick):
        def step(request):
            with refold.open_store(home) as person:
                applied = [r for r in person.refinements("applied") if r.actor == "cell"]
                if applied:
                    person.rollback(applied[pick % len(applied)].id, cascade=True)
                undone.append(marks_of(person.refinements("rolled_back")))
                live = person.harness(session=person.sessions()[0].id).entries
                standing.append({entry.content for entry in live})
            return cells(check)

        return step

    changes = [f"change(*{write}, 'MARK{n}')" for n, write in enumerate(writes)]
    steps = [cells(HELPERS), *map(cells, changes), cells(check), *map(cascade, picks), "done"]
    with refold.ScriptedModel(steps) as model, refold.open_store(home) as store:
        assert store.run("work", model=model, review="off").answer == "done"
        printed = outputs(store)

    following = zip(model.requests[-len(picks) :], printed[-len(picks) :], strict=True)
    for (request, output), gone, live in zip(following, undone, standing, strict=True):
        # The agent's own cells and their outputs stay in the conversation.
        told = [m for m in request.json["messages"] if m["role"] in ("system", "user")]
        by_old_names, by_import = map(marks_in, output.split("|"))
        assert not gone & (marks_in(str(told)) | by_old_names | by_import)
        assert live == by_import >= by_old_names
        assert live <= marks_in(str(told))
