"""What the model is shown. No process runs."""

from msgspec.structs import replace

from refold.core.events.kernel import (
    KernelRestored,
)
from refold.core.events.model import (
    CompactRequested,
    NoticeGiven,
)
from refold.core.ports import Instructions
from refold.core.session.compaction import CompactionPolicy
from refold.core.session.rules.compaction import AdvanceCompaction, RequestCompaction
from refold.core.session.rules.context import (
    GiveInstructions,
    HideMessages,
    PrepareTurn,
    RenderSystem,
)
from refold.core.surroundings import Surroundings
from support.given import record, then
from support.session_events import ANSWERED, MODEL, RUNNING


def test_the_system_prompt_is_recorded_only_when_it_changes():
    render = RenderSystem(Surroundings("Linux"), None, Instructions(), None, lambda event: event)
    [rendered] = then([], render)

    assert then([rendered], render) == []
    assert then([rendered], replace(render, files=Instructions({"/AGENTS.md": "Be brief."}))) != []


def test_an_instruction_file_is_given_once_in_each_version():
    give = GiveInstructions({"/a/AGENTS.md": "One."}, 8_000)
    [notice] = then(RUNNING, give)

    assert then([*RUNNING, notice], give) == []
    assert then([*RUNNING, notice], replace(give, files={"/a/AGENTS.md": "Two."})) != []


def test_the_model_hears_of_a_restore_once():
    given = [*RUNNING, KernelRestored(None, {}, (), "It is back.")]

    assert then(given, PrepareTurn()) == [NoticeGiven("kernel", "It is back.")]
    assert then([*given, NoticeGiven("kernel", "It is back.")], PrepareTurn()) == []


def test_only_messages_in_view_are_hidden():
    message = record(RUNNING[1], 3).id

    assert then(RUNNING, HideMessages(frozenset({message, "other@1"}), ""))[0].events == (message,)
    assert then(RUNNING, HideMessages(frozenset({"other@1"}), "")) == []


def test_a_compaction_is_requested_once_and_summarizes_before_it_cuts():
    given, advance = (
        [*ANSWERED, CompactRequested("cell")],
        AdvanceCompaction(MODEL, CompactionPolicy()),
    )

    assert then(given, RequestCompaction("window")) == []
    assert then(ANSWERED, advance) == []
    assert then(given, advance)[0].purpose == "compact"
