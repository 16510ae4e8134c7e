"""The progress of /refine: requests wait in line, and the first reads the trajectory in parts.

Invariant: every refine.requested gets exactly one refine.finished.
"""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from ..answer_types import WrittenProposal
from ..events.harness import PluginAnswered, RefineFinished, RefineRequested, RefineStarted
from ..events.model import ModelFailed, ModelReplied, PromptRendered
from ..log.records import Record
from ..refine.proposals import Proposal, merged, proposal_of
from ..text import abridged
from ..values import Value


class RefineProgress(Value, frozen=True):
    """How far the refiner has come with the first request in line."""

    harness_version: int
    # Events of the session: the one that the trajectory ends before, and the last one shown.
    end: str
    read_to: str | None = None
    # Where the open prompt's part starts, in case it must be written again for a smaller window.
    read_from: str | None = None
    read_all: bool = False
    labels: Mapping[int, str] = {}
    # The prompt.rendered event that has no reply yet.
    open_prompt: str | None = None
    last_reply: str | None = None
    draft: Proposal = Proposal()
    # The last draft that was sent back for failing a check. It stands if no better one comes.
    faulty: Proposal | None = None

    def amended(self, written: WrittenProposal) -> Proposal:
        return merged(self.draft, proposal_of(written, self.labels))

    @property
    def complete(self) -> bool:
        return self.open_prompt is None and self.read_all


class RefineState(Value, frozen=True):
    queue: tuple[RefineRequested, ...] = ()
    progress: RefineProgress | None = None
    # Where the last reading ended, and the turns since.
    last_end: str | None = None
    turns: int = 0


def evolve(state: RefineState, record: Record) -> RefineState:
    match fact := record.fact:
        case ModelReplied() if fact.prompt is None:
            return replace(state, turns=state.turns + 1)
        case RefineRequested():
            return replace(state, queue=(*state.queue, fact), turns=0)
        case RefineStarted() if state.queue:
            # An automatic refinement fires again and again, so each reads only what is new.
            since = state.last_end if state.queue[0].trigger == "auto" else None
            progress = RefineProgress(fact.harness_version, end=record.id, read_to=since)
            return replace(state, progress=progress, last_end=record.id)
        case RefineFinished():
            queue = tuple(r for r in state.queue if r.refinement != fact.refinement)
            return replace(state, queue=queue, progress=None)
    return replace(state, progress=_read_on(state.progress, record)) if state.progress else state


def _read_on(state: RefineProgress, record: Record) -> RefineProgress:
    match fact := record.fact:
        case PluginAnswered(role="refiner"):
            draft = Proposal(fact.edits, problem=fact.error)
            return replace(state, last_reply=record.id, draft=draft, read_all=True)
        case ModelReplied() | ModelFailed() if state.open_prompt is None:
            # A plug-in's own call.
            return state
        case PromptRendered(purpose="refine", by_plugin=False):
            labels = {**state.labels, **fact.labels}
            state = replace(state, read_from=state.read_to, read_to=fact.read_to, faulty=None)
            return replace(state, read_all=not fact.read_to, open_prompt=record.id, labels=labels)
        case ModelReplied(purpose="refine", answer=None):
            return _given_up(state, record, "the refiner's reply can't be used: it is not valid")
        case ModelReplied(purpose="refine"):
            draft = state.amended(msgspec.convert(fact.answer, WrittenProposal))
            return replace(state, open_prompt=None, last_reply=record.id, draft=draft)
        case ModelFailed(purpose="refine"):
            if fact.answer is not None:
                faulty = state.amended(msgspec.convert(fact.answer, WrittenProposal))
                state = replace(state, faulty=faulty)
            if fact.retry_in is None:
                told = "'s reply can't be used" if fact.kind == "unusable" else " gave no reply"
                return _given_up(state, record, f"the refiner{told}: {fact.error}")
            if fact.kind == "overflow":
                return replace(state, open_prompt=None, read_to=state.read_from, read_all=False)
    return state


def _given_up(state: RefineProgress, record: Record, problem: str) -> RefineProgress:
    draft = state.faulty or Proposal(problem=abridged(problem))
    return replace(state, open_prompt=None, last_reply=record.id, draft=draft, read_all=True)
