"""Which instruction files the model has, and which it is due.

The system prompt has those that always apply, as they were when the run began. A nested file, and
a later version of any file, arrive as a notice, which spares the provider's cache.
"""

import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from .. import prompts
from ..events.kernel import CellStarted
from ..events.model import ContextCompacted, HistoryHidden, ModelReplied, NoticeGiven, Segment
from ..log.records import Record
from ..notices import quoted
from ..ports import Instructions
from ..text import head_and_tail
from ..values import Value

MAX_LISTED = 30
_LEAST_SHOWN = 200
_LISTING = (
    "# Instructions for subfolders\n"
    "Each file governs the work under its folder, where it overrides outer ones. You are given "
    "it once a cell names that folder."
)
_GIVEN = prompts.notice(
    "The user's instruction files for where you work. Each governs the work under its folder, "
    "and replaces any earlier version. If what you just did goes against one, put that right."
)


class InstructionState(Value, frozen=True):
    # For each file that a notice in view gives: that notice's event, and the file's text.
    given: Mapping[str, tuple[str, str]] = {}
    # The code of the cells since the model's last reply.
    cells: tuple[str, ...] = ()


def evolve(state: InstructionState, record: Record) -> InstructionState:
    match fact := record.fact:
        case CellStarted():
            return InstructionState(state.given, (*state.cells, fact.code))
        case ModelReplied() if fact.prompt is None:
            return InstructionState(state.given)
        case NoticeGiven() if fact.files:
            given = {path: (record.id, text) for path, text in fact.files.items()}
            return replace(state, given={**state.given, **given})
        case ContextCompacted():
            return replace(state, given={})
        case HistoryHidden():
            kept = {path: was for path, was in state.given.items() if was[0] not in fact.events}
            return replace(state, given=kept)
    return state


def _known(state: InstructionState, system: Iterable[Segment]) -> dict[str, str]:
    """The version of each file that the model takes to be current."""
    return prompts.files_in(system) | {path: text for path, (_, text) in state.given.items()}


def applying(
    state: InstructionState, found: Instructions, upcoming: Iterable[str], workspace: str
) -> dict[str, str]:
    """Those that always apply, were given, or lie where the last or `upcoming` cells work."""
    applies = dict(found.always)
    # Its own names are in every absolute path.
    cells = [code.replace(f"{workspace}/", "/") for code in (*state.cells, *upcoming)]
    for folder, files in found.nested.items():
        worked = any(_names(code, folder) for code in cells)
        applies |= {path: text for path, text in files.items() if worked or path in state.given}
    return applies


def _names(code: str, folder: str) -> bool:
    """Part by part, since code builds a path in many ways. A false match only costs tokens."""
    return all(
        part in code and re.search(rf"(?<![\w.-]){re.escape(part)}(?![\w-]|\.\w)", code)
        for part in folder.split("/")
    )


def notices(
    state: InstructionState, system: Iterable[Segment], applies: Mapping[str, str], window: int
) -> list[NoticeGiven]:
    has = _known(state, system)
    if not (due := {path: text for path, text in applies.items() if has.get(path) != text}):
        return []
    # About a sixth of the window. What the short files leave of it goes to the long ones.
    room, shown = window // 2, {}
    for count, path in enumerate(sorted(due, key=lambda path: len(due[path]))):
        share = max(_LEAST_SHOWN, room // (len(due) - count))
        shown[path] = head_and_tail(due[path], share, lambda _: "[Read the rest in the file.]")
        room -= len(shown[path])
    texts = (quoted(prompts.instructions_heading(path) + shown[path]) for path in due)
    return [NoticeGiven("instructions", "\n\n".join([_GIVEN, *texts]), files=due)]


def listing(found: Instructions, workspace: str) -> tuple[Segment, ...]:
    """For the system prompt: each folder's first file, which may import others."""
    paths = [next(iter(files)).removeprefix(f"{workspace}/") for files in found.nested.values()]
    lines = [f"- {path}" for path in paths[:MAX_LISTED]]
    if len(paths) > MAX_LISTED:
        lines.append(f"- and {len(paths) - MAX_LISTED:,} more")
    return (Segment("nested", "\n".join([_LISTING, *lines])),) if paths else ()
