"""What a person has told the agent, which is what the guard holds refinements to."""

from collections.abc import Iterable, Iterator

from ..events import (
    GoalChanged,
    InstructionsTouched,
    MessageReceived,
    RefineRequested,
    Segment,
    Setup,
    SystemRendered,
)
from ..log.records import Record
from ..prompts import instructions_heading


def standing_rules(
    setup: Setup, history: Iterable[Record], touches: list[InstructionsTouched]
) -> Iterator[tuple[str, str]]:
    """Each rule's source and text. `touches` is every cell's edit to an instruction file."""
    yield from (("standing rule", rule) for rule in setup.rules)
    if setup.append_system_prompt:
        yield "standing rule", setup.append_system_prompt
    renderings: list[dict[str, str]] = []
    for record in history:
        match record.fact:
            case MessageReceived(text=text) if record.header.actor != "host":
                yield "the user said", text
            case RefineRequested(trigger="command", instructions=str(text)):
                yield "the user asked /refine", text
            case GoalChanged(status="active", text=text):
                yield "the user's goal", text
            case SystemRendered(segments=segments):
                renderings.append(instruction_files(segments))
    last = renderings[-1] if renderings else {}
    deleted = {t.path: "" for t in touches if t.project == setup.project and t.path not in last}
    versions = (file for files in (*renderings, deleted) for file in files.items())
    untouched = {_before_any_cell(path, text, touches): path for path, text in versions}
    yield from ((path, text) for text, path in untouched.items() if text)


def instruction_files(segments: Iterable[Segment]) -> dict[str, str]:
    """The text of each instruction file in a system prompt, without its heading."""
    return {s.path: s.text.removeprefix(instructions_heading(s.path)) for s in segments if s.path}


def _before_any_cell(path: str, text: str, touches: list[InstructionsTouched]) -> str:
    for touch in reversed(touches):
        if (touch.path, touch.after) == (path, text):
            text = touch.before
    return text
