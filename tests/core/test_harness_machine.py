"""Any sequence of edits and rollbacks, on a real SQLite log, agrees with a plain dict."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import refold

SCOPES = st.sampled_from(["global", "project"])
KEYS = st.tuples(SCOPES, st.sampled_from(["memory", "skill"]), st.sampled_from("ab"))


class HarnessAgainstDict(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        self.store = refold.open_store(self.home)
        self.model = {}
        # By refinement: its key, and that key's content before and after.
        self.edits = {}
        self.model_after = {}
        self.digests = {}

    def teardown(self):
        self.store.close()
        shutil.rmtree(self.home)

    def note(self, refinement, key, content):
        self.edits[refinement.id] = (key, self.model.get(key), content)
        self.model = {k: v for k, v in {**self.model, key: content}.items() if v is not None}
        self.model_after[refinement.id] = self.model

    @rule(key=KEYS, content=st.sampled_from("xyz"))
    def set(self, key, content):
        made = self.store.set_entry(*key[1:], title="t", content=content, scope=key[0])
        assert (made.status == "unchanged") == (self.model.get(key) == content)
        if made.status != "unchanged":
            self.note(made, key, content)

    @rule(key=KEYS)
    def delete(self, key):
        if key in self.model:
            self.note(self.store.delete_entry(*key[1:], scope=key[0]), key, None)
        else:
            with pytest.raises(refold.UsageError):
                self.store.delete_entry(*key[1:], scope=key[0])

    @precondition(lambda self: self.edits)
    @rule(pick=st.integers(0, 99), clear_the_way=st.booleans())
    def roll_back(self, pick, clear_the_way):
        target = list(self.edits)[pick % len(self.edits)]
        key, _, after = self.edits[target]
        if self.store.refinement(target).status == "rolled_back":
            with pytest.raises(refold.RefoldError, match="already rolled back"):
                self.store.rollback(target)
            return
        if self.model.get(key) != after:
            with pytest.raises(refold.ConflictError) as refusal:
                self.store.rollback(target)
            later = list(self.edits)[list(self.edits).index(target) + 1 :]
            assert refusal.value.conflicts
            assert all(id in later and self.edits[id][0] == key for id in refusal.value.conflicts)
            if not clear_the_way:
                return
            for conflict in reversed(refusal.value.conflicts):
                self.undo(conflict)
        if self.store.refinement(target).status == "applied":
            self.undo(target)

    def undo(self, target):
        key, before, after = self.edits[target]
        assert self.model.get(key) == after
        self.note(self.store.rollback(target), key, before)
        assert self.store.refinement(target).status == "rolled_back"

    @precondition(lambda self: self.edits)
    @rule(pick=st.integers(0, 99))
    def look_back(self, pick):
        at = list(self.edits)[pick % len(self.edits)]
        past = self.store.harness(at=at)
        assert contents(past) == visible(self.model_after[at])
        assert self.store.replay(at).harness_digest == past.digest

    @invariant()
    def it_agrees_with_the_dict(self):
        assert contents(self.store.harness()) == visible(self.model)

    @invariant()
    def the_digest_stands_for_the_content(self):
        harness = self.store.harness()
        content = frozenset(contents(harness).items())
        assert self.digests.setdefault(content, harness.digest) == harness.digest
        assert len(set(self.digests.values())) == len(self.digests)

    @invariant()
    def a_rebuilt_projection_equals_the_live_one(self):
        with refold.open_store(self.home) as fresh:
            assert fresh.harness() == self.store.harness()
            assert fresh.refinements() == self.store.refinements()


def contents(harness):
    return {(entry.kind, entry.id): (entry.scope, entry.content) for entry in harness.entries}


def visible(model):
    widest_first = sorted(model.items(), key=lambda item: item[0][0] == "project")
    return {(kind, id): (scope, content) for (scope, kind, id), content in widest_first}


TestHarnessAgainstDict = HarnessAgainstDict.TestCase
TestHarnessAgainstDict.settings = settings(max_examples=20, stateful_step_count=25)
