"""Which snapshots and checkpoints thinning gives up."""

from collections import Counter
from itertools import pairwise

from msgspec.structs import replace

from refold.core.events.harness import RefinementApplied
from refold.core.events.kernel import CellFinished, CellStarted, KernelSnapshotted
from refold.core.events.model import MessageReceived
from refold.core.events.rewind import SessionRewound
from refold.core.events.session import SessionStarted
from refold.core.events.workspace import FilesChanged, WorkspaceCheckpointed
from refold.projections.retention import Retention
from support.given import SETUP, Given, edit, record

# Every blob takes one byte.
SIZES = type("Sizes", (), {"get": lambda *_: 1})()


class Log:
    def __init__(self):
        self.positions, self.versions = {}, Counter()
        self.retention = Retention(self.positions.get)

    def add(self, *facts, to="a"):
        stream = {"store": "store", "harness": "s/harness"}.get(to, f"s/session/{to}")
        for fact in facts:
            self.versions[stream] += 1
            made = record(fact, self.versions[stream], stream=stream)
            self.positions[made.id] = len(self.positions) + 1
            self.retention.follow([replace(made, position=self.positions[made.id])])
        return made.id

    def cells(self, numbers, to="a", thinnable=True):
        """Gives the event of each one's end. A cell's states are recorded after that."""
        ends = {}
        for n in numbers:
            ends[n] = self.add(CellStarted(n, "c", ""), CellFinished(n, "c", "ok", ""), to=to)
            files = WorkspaceCheckpointed("cell", ends[n], (f"f{n}",), 1, 1, thinnable=thinnable)
            variables = KernelSnapshotted(n, (f"v{n}",), 1, 1, {}, "", thinnable=thinnable)
            self.add(files, variables, to=to)
        return ends

    def thin(self, limit, session="a"):
        states, _ = self.retention.thinning(session, SIZES, limit)
        freed = self.retention.freed_by(session, states)
        self.add(fact := self.retention.dropping(freed, states), to="store")
        return set(fact.dropped)

    def left(self, kind):
        whole = self.retention.named() - self.retention.freed_by("a", ())
        return sorted(int(blob[1:]) for blob in whole if blob[0] == kind)


def test_nothing_goes_up_to_the_limit():
    log = Log()
    log.cells(range(1, 21))

    assert (log.thin(40), len(log.thin(39))) == (set(), 11)


def test_the_gaps_grow_with_age_however_often_it_thins():
    log = Log()
    for cell in range(1, 257):
        log.cells([cell])
        log.thin(80)
        assert len(log.left("v")) + len(log.left("f")) <= 80
    log.thin(60)

    gaps = [later - earlier for earlier, later in pairwise(log.left("v"))]
    assert gaps == sorted(gaps, reverse=True)
    assert (log.left("v")[0] <= 64, gaps[0] >= 16, gaps[-3:]) == (True, True, [1, 1, 1])


def test_what_must_be_kept_stays_though_it_passes_the_limit():
    log = Log()
    ends = log.cells(range(1, 6))
    log.add(MessageReceived("Next"), FilesChanged(("f6",), (), 1))
    ends |= log.cells(range(6, 31))
    log.add(SessionStarted("b", "b", SETUP, continues=ends[13]), to="b")
    log.add(SessionRewound(ends[21]))
    log.cells(range(31, 41))

    log.thin(1)

    assert log.left("v") == [5, 10, 11, 12, 13, 18, 19, 20, 21, 30, 38, 39, 40]
    assert log.left("f") == [1, 5, 6, 12, 13, 20, 21, 30, 40]
    assert log.retention.thinning("a", SIZES, 1) == (frozenset(), 21)


def test_a_refinement_keeps_the_states_around_its_cell_and_those_at_its_approval():
    log = Log()
    log.cells(range(1, 5))
    proposal = replace(Given().propose(edit()).proposal, session="a")
    log.add(CellStarted(5, "c", ""))
    log.add(proposal, to="harness")
    end = log.add(CellFinished(5, "c", "ok", ""))
    log.add(WorkspaceCheckpointed("refinement", end, ("f5",), 1, 1, thinnable=True))
    # A large snapshot is recorded after the next cell has begun.
    log.add(CellStarted(6, "c", ""), KernelSnapshotted(5, ("v5",), 1, 1, {}, "", thinnable=True))
    log.cells(range(7, 11))
    log.add(RefinementApplied(proposal.refinement), to="harness")
    log.cells(range(11, 21))

    log.thin(1)

    assert (log.left("v"), log.left("f")) == ([4, 5, 10, 18, 19, 20], [1, 4, 5, 10, 20])


def test_what_an_earlier_release_stored_is_left_to_gc():
    log = Log()
    log.cells(range(1, 7), thinnable=False)
    log.cells(range(7, 13))

    log.thin(1)

    assert log.left("v") == [1, 2, 3, 4, 5, 6, 10, 11, 12]
    assert log.retention.needed() == {"f1", "f12", "v10", "v11", "v12"}


def test_a_blob_goes_only_when_every_session_has_given_it_up():
    log = Log()
    for session in "ab":
        log.cells(range(1, 6), to=session)

    assert (log.thin(1, "a"), log.thin(1, "b")) == (set(), {"v1", "v2", "f2", "f3", "f4"})
