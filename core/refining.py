"""The progress of /refine: requests wait in line, and the first reads the trajectory in parts.

Invariant: every refine.requested gets exactly one refine.finished.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from .events import (
    ModelFailed,
    ModelReplied,
    PromptRendered,
    RefineFinished,
    RefineRequested,
    RefineStarted,
)
from .messages import text_of
from .proposals import Proposal, merged, read_proposal
from .records import Record
from .values import Value


class Reading(Value, frozen=True):
    """How far the refiner has come with the first request in line."""

    harness_version: int
    # Versions of the session's stream: the trajectory's end, and the last one shown so far.
    end: int
    read_to: int = 0
    labels: Mapping[int, str] = {}
    # The prompt.rendered event that has no reply yet.
    open_prompt: str | None = None
    last_reply: str | None = None
    draft: Proposal = Proposal()

    @property
    def complete(self) -> bool:
        return self.open_prompt is None and (self.read_to >= self.end or bool(self.draft.problem))


class Refining(Value, frozen=True):
    queue: tuple[RefineRequested, ...] = ()
    reading: Reading | None = None


def evolve(state: Refining, record: Record) -> Refining:
    match fact := record.fact:
        case RefineRequested():
            return replace(state, queue=(*state.queue, fact))
        case RefineStarted():
            return replace(state, reading=Reading(fact.harness_version, end=record.version - 1))
        case RefineFinished():
            return Refining(tuple(r for r in state.queue if r.refinement != fact.refinement))
    return replace(state, reading=_read_on(state.reading, record)) if state.reading else state


def _read_on(state: Reading, record: Record) -> Reading:
    match fact := record.fact:
        case PromptRendered(purpose="refine"):
            labels = {**state.labels, **fact.labels}
            return replace(state, open_prompt=record.id, read_to=fact.read_to, labels=labels)
        case ModelReplied(purpose="refine"):
            part = read_proposal(text_of(fact.parts), fact.stop, state.labels)
            draft = merged(state.draft, part)
            return replace(state, open_prompt=None, last_reply=record.id, draft=draft)
        case ModelFailed(purpose="refine", retry_in=None):
            draft = Proposal(problem=f"the refiner gave no reply: {fact.error}")
            return replace(state, open_prompt=None, last_reply=record.id, draft=draft)
    return state
