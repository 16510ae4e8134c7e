"""What a refinement went on to shape: requests, cells, and later refinements.

A rollback or a promotion can carry a refinement's text under its own id. That is still followed.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from ..core.entries import Change
from ..core.events import (
    CellFinished,
    EntryVersion,
    HarnessRendered,
    HarnessUpdated,
    HostCalled,
    PromptRendered,
    SessionStarted,
    tags_of,
)
from ..core.harness import Harness, Refinement, Revision, short_id
from ..core.records import Record
from ..core.streams import split_event_id
from ..core.values import Value

TYPES = tags_of(SessionStarted, HarnessRendered, HarnessUpdated, PromptRendered, HostCalled)
_MIN_QUOTE = 12


class Window(Value, frozen=True):
    """A stretch of one session, by version, in whose turns a refinement was in view."""

    stream: str
    after: int
    before: int = sys.maxsize


class Exposure:
    """Where each refinement was in view and in use. Built once, and then asked about any."""

    def __init__(self, harness: Harness, records: Iterable[Record]) -> None:
        self._harness = harness
        self._revisions: dict[tuple[str, str, str, str], Revision] = {
            (revision.refinement, scope.level, kind, id_): revision
            for (scope, kind, id_), newest in harness.revisions.items()
            for revision in newest.lineage()
        }
        # By stream: from each version on, the refinements in view.
        self._views: defaultdict[str, list[tuple[int, frozenset[str]]]] = defaultdict(list)
        # By refinement: the prompt.rendered events that showed it, and the cells that used it.
        self.prompts: defaultdict[str, list[Record]] = defaultdict(list)
        self.cells: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._shown_to_refiner: defaultdict[str, set[str]] = defaultdict(set)
        self._used_by_cell: defaultdict[str, set[str]] = defaultdict(set)
        for record in records:
            self._note(record)

    def _note(self, record: Record) -> None:
        match fact := record.fact:
            case HarnessRendered() | HarnessUpdated():
                shown = self._behind(
                    s.entry for s in fact.segments if s.entry and s.source == "entry"
                )
                kept = self._in_view(record.id) if isinstance(fact, HarnessUpdated) else frozenset()
                self._views[record.stream].append((record.version, kept | shown))
            case SessionStarted(continues=str(origin)):
                self._views[record.stream].append((record.version, self._in_view(origin)))
            case PromptRendered(refinement=str(served)):
                for refinement in self._behind(fact.entries):
                    self.prompts[refinement].append(record)
                    self._shown_to_refiner[served].add(refinement)
            case HostCalled(used=used) if record.header.cause:
                self._used_by_cell[record.header.cause].update(used)
                for refinement in used:
                    self.cells[refinement][record.header.cause] = None

    def _behind(self, entries: Iterable[EntryVersion]) -> frozenset[str]:
        found = set()
        for entry in entries:
            revision = self._revisions.get((entry.refinement, entry.scope, entry.kind, entry.id))
            found |= {entry.refinement, revision.author if revision else entry.refinement}
        return frozenset(found)

    def _in_view(self, event: str) -> frozenset[str]:
        stream, version = split_event_id(event)
        views = reversed(self._views.get(stream, ()))
        return next((shown for since, shown in views if since <= version), frozenset())

    def windows(self, refinement: str) -> Iterator[Window]:
        for stream, views in self._views.items():
            opened = None
            for version, shown in views:
                if refinement in shown and opened is None:
                    opened = version
                elif refinement not in shown and opened is not None:
                    yield Window(stream, opened, version)
                    opened = None
            if opened is not None:
                yield Window(stream, opened)

    def streams_with_uses(self) -> set[str]:
        return {split_event_id(cell)[0] for cell, used in self._used_by_cell.items() if used}

    def followers(
        self, target: Refinement, cell_of: Mapping[str, str]
    ) -> tuple[dict[str, str], dict[str, str]]:
        """The derived and the exposed refinements, oldest first, each with the reason.

        `cell_of` gives the cell.started event for each cited cell.finished.
        """
        tainted = {target.id}
        derived: dict[str, str] = {}
        exposed: dict[str, str] = {}
        by_effect = sorted(
            self._harness.refinements.values(), key=lambda r: r.applied_at or r.proposed_at
        )
        for later in by_effect:
            if later is target or later.proposal.reverts or later.status == "failed":
                continue
            if why := self._derivation(later, tainted, cell_of):
                derived[later.id] = why
                tainted.add(later.id)
            elif seen := self._written_under(later) & tainted:
                exposed[later.id] = f"was written with {_first(seen)} in view"
        return derived, exposed

    def _derivation(
        self, later: Refinement, tainted: set[str], cell_of: Mapping[str, str]
    ) -> str | None:
        if later.proposal.promotes in tainted:
            return f"promotes {short_id(later.proposal.promotes)}"
        for change in later.proposal.changes:
            if (
                built_on := {
                    id_ for r in self._bases(later, change) for id_ in (r.refinement, r.author)
                }
                & tainted
            ):
                return f"edits {change.kind} {change.id} as {_first(built_on)} left it"
            for event in change.evidence:
                if used := self._used_by_cell.get(cell_of.get(event, event), set()) & tainted:
                    return f"cites a cell that used {_first(used)}"
        return None

    def _bases(self, later: Refinement, change: Change) -> list[Revision]:
        if made := self._revisions.get((later.id, change.scope.level, change.kind, change.id)):
            return [revision for revision in (made.previous, made.basis) if revision]
        # It was never applied, so its basis is what stood when it was proposed.
        newest = self._harness.revisions.get(
            (change.copied_from or change.scope, change.kind, change.id)
        )
        return (
            [r for r in newest.lineage() if r.applied_at < later.proposed_at][:1] if newest else []
        )

    def _written_under(self, later: Refinement) -> frozenset[str]:
        if later.actor == "cell" and later.cause:
            return self._in_view(later.cause)
        return frozenset(self._shown_to_refiner.get(later.id, ()))


def cell_finished_by(record: Record) -> str | None:
    return record.header.cause if isinstance(record.fact, CellFinished) else None


def quotes(refinement: Refinement) -> list[str]:
    """For each text that it added, its longest new line, by which a copy can be recognised."""
    found = []
    for change in refinement.proposal.changes:
        for field in ("content", "code"):
            old, new = (
                (getattr(e, field, None) or "").splitlines() for e in (change.before, change.after)
            )
            found.append(
                max((line.strip() for line in sorted(set(new) - set(old))), key=len, default="")
            )
    return [line for line in dict.fromkeys(found) if len(line) >= _MIN_QUOTE]


def _first(refinements: Iterable[str]) -> str:
    return short_id(min(refinements))
