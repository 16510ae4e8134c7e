"""The progress of /refine: requests wait in line, and the first reads the trajectory in parts.

Invariant: every refine.requested gets exactly one refine.finished.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from ..events import (
    ModelFailed,
    ModelReplied,
    PromptRendered,
    RefineFinished,
    RefineRequested,
    RefineStarted,
)
from ..log.records import Record
from ..messages import text_of
from ..refine.proposals import Proposal, merged, read_proposal
from ..values import Value


class Reading(Value, frozen=True):
    """How far the refiner has come with the first request in line."""

    harness_version: int
    # Events of the session: the one that the trajectory ends before, and the last one shown.
    end: str
    read_to: str | None = None
    read_all: bool = False
    labels: Mapping[int, str] = {}
    # The prompt.rendered event that has no reply yet.
    open_prompt: str | None = None
    last_reply: str | None = None
    draft: Proposal = Proposal()

    @property
    def complete(self) -> bool:
        return self.open_prompt is None and (self.read_all or bool(self.draft.problem))


class Refining(Value, frozen=True):
    queue: tuple[RefineRequested, ...] = ()
    reading: Reading | None = None
    # Where the last reading ended, and the turns since.
    last_end: str | None = None
    turns: int = 0


def evolve(state: Refining, record: Record) -> Refining:
    match fact := record.fact:
        case ModelReplied(prompt=None):
            return replace(state, turns=state.turns + 1)
        case RefineRequested():
            return replace(state, queue=(*state.queue, fact), turns=0)
        case RefineStarted() if state.queue:
            # An automatic refinement fires again and again, so each reads only what is new.
            since = state.last_end if state.queue[0].trigger == "auto" else None
            reading = Reading(fact.harness_version, end=record.id, read_to=since)
            return replace(state, reading=reading, last_end=record.id)
        case RefineFinished():
            queue = tuple(r for r in state.queue if r.refinement != fact.refinement)
            return replace(state, queue=queue, reading=None)
    return replace(state, reading=_read_on(state.reading, record)) if state.reading else state


def _read_on(state: Reading, record: Record) -> Reading:
    match fact := record.fact:
        case PromptRendered(purpose="refine"):
            labels = {**state.labels, **fact.labels}
            state = replace(state, read_to=fact.read_to, read_all=fact.read_to is None)
            return replace(state, open_prompt=record.id, labels=labels)
        case ModelReplied(purpose="refine"):
            part = read_proposal(text_of(fact.parts), fact.stop, state.labels)
            draft = merged(state.draft, part)
            return replace(state, open_prompt=None, last_reply=record.id, draft=draft)
        case ModelFailed(purpose="refine", retry_in=None):
            draft = Proposal(problem=f"the refiner gave no reply: {fact.error}")
            return replace(state, open_prompt=None, last_reply=record.id, draft=draft)
    return state
