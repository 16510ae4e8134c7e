"""The harness as a fold of its stream.

Invariants: entries change only at refinement.applied, by all of that refinement's changes;
an entry's version never goes down, even across a delete.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from msgspec.structs import asdict, replace

from .entries import KINDS, Change, Entry, Key, Kind, Scope
from .errors import UsageError
from .events import (
    Check,
    EntryVersion,
    RefinementApplied,
    RefinementChecked,
    RefinementFailed,
    RefinementProposed,
)
from .records import Record
from .values import Value, digest_of, sha256

Status = Literal["applied", "held", "rejected", "failed", "rolled_back"]


class Revision(Value, frozen=True):
    """One state of one entry. A deleted entry is a revision with no `entry`."""

    scope: Scope
    entry: Entry | None
    version: int
    refinement: str
    # The version of the harness stream that applied it.
    applied_at: int
    digest: str
    previous: "Revision | None"

    def lineage(self) -> Iterator["Revision"]:
        """This revision and those before it, newest first."""
        revision: Revision | None = self
        while revision is not None:
            yield revision
            revision = revision.previous


class LiveEntry(Value, frozen=True):
    entry: Entry
    revision: Revision

    @property
    def identity(self) -> EntryVersion:
        entry, at = self.entry, self.revision
        return EntryVersion(at.scope.level, entry.kind, entry.id, at.version, at.refinement)

    def data(self) -> dict[str, Any]:
        return asdict(self.entry) | asdict(self.identity)


class Refinement(Value, frozen=True):
    proposal: RefinementProposed
    actor: str
    time: str
    cause: str | None
    # Versions of the harness stream.
    proposed_at: int
    applied_at: int | None = None
    status: Status = "held"
    checks: tuple[Check, ...] = ()
    reason: str = ""
    rolled_back_by: str | None = None

    @property
    def id(self) -> str:
        return self.proposal.refinement


class Harness(Value, frozen=True):
    version: int = 0
    revisions: Mapping[Key, Revision] = {}
    refinements: Mapping[str, Refinement] = {}

    def entry(self, key: Key) -> Entry | None:
        revision = self.revisions.get(key)
        return revision.entry if revision else None

    def lookup(self, scopes: tuple[Scope, ...], kind: Kind, entry_id: str) -> LiveEntry | None:
        """The entry of that name in the narrowest of `scopes` that has one."""
        for scope in reversed(scopes):
            revision = self.revisions.get((scope, kind, entry_id))
            if revision and revision.entry:
                return LiveEntry(revision.entry, revision)
        return None

    def visible(self, scopes: tuple[Scope, ...]) -> list[LiveEntry]:
        """The entries in `scopes` that no narrower one shadows, by kind and id."""
        names = {(KINDS.index(kind), id_) for scope, kind, id_ in self.revisions if scope in scopes}
        found = (self.lookup(scopes, KINDS[kind], id_) for kind, id_ in sorted(names))
        return [live for live in found if live]

    def find(self, prefix: str) -> Refinement:
        """The refinement whose id is, or alone starts with, `prefix`."""
        if exact := self.refinements.get(prefix):
            return exact
        starts = (prefix, f"r-{prefix}")
        matches = [id_ for id_ in self.refinements if prefix and id_.startswith(starts)]
        if not matches:
            raise UsageError(f"no refinement {prefix!r}; `refold refinements` lists them")
        if len(matches) > 1:
            raise UsageError(f"{prefix!r} starts {len(matches)} refinement ids; give more of it")
        return self.refinements[matches[0]]


def harness_digest(entries: Iterable[LiveEntry]) -> str:
    """Covers what the entries say and where they live, and no counter or time."""
    return sha256("".join(live.revision.digest for live in entries).encode())


def short_id(refinement: str) -> str:
    return refinement[:10] if refinement.startswith("r-") else refinement


def fold(state: Harness, records: Iterable[Record]) -> Harness:
    """`state` after `records`. It takes a batch so that the maps are copied once, not per event."""
    batch = list(records)
    if not batch:
        return state
    revisions, refinements = dict(state.revisions), dict(state.refinements)
    for record in batch:
        match record.fact:
            case RefinementProposed(refinement=id_) as proposal:
                header = record.header
                refinements[id_] = Refinement(
                    proposal, header.actor, header.time, header.cause, record.version
                )
            case RefinementChecked(refinement=id_, checks=checks) if id_ in refinements:
                known = refinements[id_]
                refinements[id_] = replace(known, checks=known.checks + checks)
            case RefinementFailed(refinement=id_, reason=reason) if id_ in refinements:
                refinements[id_] = replace(refinements[id_], status="failed", reason=reason)
            case RefinementApplied(refinement=id_) if id_ in refinements:
                applied = replace(refinements[id_], status="applied", applied_at=record.version)
                refinements[id_] = applied
                for change in applied.proposal.changes:
                    previous = revisions.get(change.key)
                    revisions[change.key] = _revise(previous, change, id_, record.version)
                _mark_reverted(refinements, applied)
    return Harness(batch[-1].version, revisions, refinements)


def _revise(previous: Revision | None, change: Change, refinement: str, at: int) -> Revision:
    version = previous.version + 1 if previous else 1
    digest = digest_of([change.scope.level, change.after])
    return Revision(change.scope, change.after, version, refinement, at, digest, previous)


def _mark_reverted(refinements: dict[str, Refinement], rollback: Refinement) -> None:
    """Rolling back a rollback puts its targets in force again, and so on down the chain."""
    pending = [rollback]
    while pending:
        reverter = pending.pop()
        in_force = reverter.status == "applied"
        for target in reverter.proposal.reverts:
            if target in refinements:
                refinements[target] = replace(
                    refinements[target],
                    status="rolled_back" if in_force else "applied",
                    rolled_back_by=reverter.id if in_force else None,
                )
                pending.append(refinements[target])
