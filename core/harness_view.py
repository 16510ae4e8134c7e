"""Keeps what the model has been shown of the harness level with the harness itself.

A change arrives as a message at the end, which spares the provider's cache. A rollback
rewrites the block instead, because what it undid must leave the model's view.
"""

from collections.abc import Mapping

from . import prompts
from .entries import Kind, Scope
from .events import (
    EntryVersion,
    Fact,
    HarnessRendered,
    HarnessUpdated,
    NoticeGiven,
    Segment,
)
from .harness import Harness, LiveEntry, Refinement, harness_digest
from .records import Record
from .values import Value


class HarnessView(Value, frozen=True):
    # The last harness.rendered or harness.updated event, and what it recorded.
    event: str | None = None
    harness_version: int = 0
    harness_digest: str = ""
    # Every entry version whose text is in the request, superseded ones too.
    in_view: tuple[EntryVersion, ...] = ()
    # The version that the model takes to be current, for each name.
    current: Mapping[tuple[Kind, str], EntryVersion] = {}


class ShowHarness(Value, frozen=True):
    harness: Harness
    scopes: tuple[Scope, ...]


def decide(state: HarnessView, command: ShowHarness) -> list[Fact]:
    harness = command.harness
    entries = harness.visible(command.scopes)
    digest = harness_digest(entries)
    rollbacks = _rollbacks_since(state.harness_version, command) if state.event else []
    if state.event is None or rollbacks:
        block = (prompts.HARNESS_BLOCK, *map(_segment, entries)) if entries else ()
        notices = [NoticeGiven("rollback", prompts.rolled_back(r.proposal)) for r in rollbacks]
        return [*notices, HarnessRendered(block, harness.version, digest)]
    names = {(live.entry.kind, live.entry.id) for live in entries}
    changed = [
        _segment(live)
        for live in entries
        if state.current.get((live.entry.kind, live.entry.id)) != live.identity
    ]
    removed = [
        Segment("removal", prompts.entry_removed(was), entry=was)
        for name, was in state.current.items()
        if name not in names
    ]
    if not changed and not removed and digest == state.harness_digest:
        return []
    return [HarnessUpdated((prompts.HARNESS_UPDATE, *changed, *removed), harness.version, digest)]


def _segment(live: LiveEntry) -> Segment:
    return Segment("entry", prompts.entry_text(live), entry=live.identity)


def _rollbacks_since(version: int, command: ShowHarness) -> list[Refinement]:
    return [
        refinement
        for refinement in command.harness.refinements.values()
        if refinement.proposal.reverts
        and (refinement.applied_at or 0) > version
        and any(change.scope in command.scopes for change in refinement.proposal.changes)
    ]


def evolve(state: HarnessView, record: Record) -> HarnessView:
    fact = record.fact
    if not isinstance(fact, HarnessRendered | HarnessUpdated):
        return state
    base = state if isinstance(fact, HarnessUpdated) else HarnessView()
    in_view, current = list(base.in_view), dict(base.current)
    for segment in fact.segments:
        if segment.entry and segment.source == "removal":
            current.pop((segment.entry.kind, segment.entry.id), None)
        elif segment.entry:
            current[segment.entry.kind, segment.entry.id] = segment.entry
            in_view.append(segment.entry)
    return HarnessView(
        record.id, fact.harness_version, fact.harness_digest, tuple(in_view), current
    )
