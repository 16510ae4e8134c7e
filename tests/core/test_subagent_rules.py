"""How subagents start, and what their parent hears. No process runs."""

import pytest
from msgspec.structs import replace

from refold.core.errors import UsageError
from refold.core.events.kernel import (
    HostCalled,
)
from refold.core.session.rules import subagents
from refold.core.session.rules.runs import (
    Ending,
)
from refold.core.session.rules.subagents import Spawn, StartSubagent
from support.given import SETUP, after, then
from support.session_events import (
    ANSWERED,
    CHILD,
)


def test_a_subagent_gets_a_free_name_and_its_parents_set_up():
    [spawned] = then([], Spawn("c", "Help."))
    parent = after(spawned)

    start, task = then([], StartSubagent("c", parent))

    assert (start.parent, start.depth, start.setup) == ("s1", 1, replace(SETUP, name="agent-1"))
    assert task.default_actor() == "host"
    with pytest.raises(UsageError, match="you have a subagent named"):
        then([spawned], Spawn("d", "Help.", "agent-1"))


def test_subagents_go_no_deeper_than_the_limit():
    with pytest.raises(UsageError, match="at most 2 deep"):
        then([], Spawn("c", "Help."), start=replace(CHILD, depth=2))


def test_a_parent_hears_of_a_childs_end_unless_the_child_has_reported():
    reported = HostCalled(1, 1, "message.send", {"role": "parent"})

    assert subagents.notice_of(after(*ANSWERED, start=CHILD), Ending()).text == "Done."
    assert subagents.notice_of(after(*ANSWERED, reported, start=CHILD), Ending()) is None
    assert (
        subagents.notice_of(
            after(*ANSWERED, reported, start=CHILD), Ending("failed", "Why.")
        ).ending
        == "failed"
    )
