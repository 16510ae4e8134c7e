"""The harness as a fold of its stream.

Invariants: entries change only at refinement.applied, by all of that refinement's changes;
an entry's version never goes down, even across a delete.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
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
    RefinementHeld,
    RefinementProposed,
    RefinementRejected,
    RefinementReviewed,
)
from .records import Record
from .values import Value, digest_of, sha256

Status = Literal["applied", "held", "rejected", "failed", "rolled_back"]


class Revision(Value, frozen=True, eq=False, dict=True):
    """One state of one entry. A deleted entry is a revision with no `entry`."""

    scope: Scope
    entry: Entry | None
    version: int
    refinement: str
    # The version of the harness stream that applied it.
    applied_at: int
    previous: "Revision | None"
    # What its content was made from: the previous revision, the one that a rollback restored,
    # or the one in another scope that was copied.
    basis: "Revision | None"
    # The refinement that wrote this content. Rollbacks and promotions only carry it.
    author: str
    folder: str | None

    @cached_property
    def digest(self) -> str:
        return digest_of([self.scope.level, self.entry])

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

    @property
    def refinements(self) -> tuple[str, ...]:
        """Those that a use of this entry is a use of."""
        return tuple(dict.fromkeys((self.revision.refinement, self.revision.author)))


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
    # The last version of the harness stream that changed its status; None while the guard thinks.
    decided_at: int | None = None
    # Whether a person made it, or has judged it.
    reviewed: bool = False

    @property
    def id(self) -> str:
        return self.proposal.refinement

    @property
    def fate(self) -> str:
        return self.status.replace("_", " ")


class Harness(Value, frozen=True):
    version: int = 0
    revisions: Mapping[Key, Revision] = {}
    refinements: Mapping[str, Refinement] = {}
    # For each skill folder, the refinement that last recorded it, whatever became of that.
    folders: Mapping[str, str] = {}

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

    def by_person(self, live: LiveEntry) -> bool:
        """Whether a person wrote any of it. An agent's edit, once approved, doesn't end that."""
        revision: Revision | None = live.revision
        while revision and revision.entry:
            if self.refinements[revision.author].actor == "user":
                return True
            revision = revision.basis
        return False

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
    folders = dict(state.folders)
    for record in batch:
        fact, header = record.fact, record.header
        if isinstance(fact, RefinementProposed):
            refinements[fact.refinement] = Refinement(
                fact, header.actor, header.time, header.cause, record.version
            )
            if fact.folder:
                folders[fact.folder.path] = fact.refinement
        elif known := refinements.get(getattr(fact, "refinement", "")):
            refinement = refinements[known.id] = _progressed(known, record)
            if isinstance(fact, RefinementApplied):
                changes = refinement.proposal.changes
                revisions.update([(c.key, _revise(revisions, c, refinement)) for c in changes])
                _mark_reverted(refinements, refinement)
    return Harness(batch[-1].version, revisions, refinements, folders)


def _progressed(known: Refinement, record: Record) -> Refinement:
    at, by_person = record.version, record.header.actor == "user"
    match record.fact:
        case RefinementChecked(checks=checks):
            return replace(known, checks=known.checks + checks)
        case RefinementApplied():
            return replace(
                known, status="applied", reason="", applied_at=at, decided_at=at, reviewed=by_person
            )
        case RefinementHeld(reason=reason):
            return replace(known, reason=reason, decided_at=at)
        case RefinementFailed(reason=reason):
            return replace(known, status="failed", reason=reason, decided_at=at)
        case RefinementRejected(reason=reason):
            return replace(known, status="rejected", reason=reason, decided_at=at, reviewed=True)
        case RefinementReviewed():
            return replace(known, reviewed=True)
    return known


def _revise(revisions: Mapping[Key, Revision], change: Change, by: Refinement) -> Revision:
    proposal = by.proposal
    basis = previous = revisions.get(change.key)
    if proposal.reverts:
        basis = _restored(previous, proposal.reverts, change.after)
    elif change.copied_from:
        source = revisions.get((change.copied_from, change.kind, change.id))
        basis = _latest_as(source, change.after) or source
    only_moves = proposal.reverts or proposal.promotes or change.before == change.after
    carried = basis and basis.entry == change.after and only_moves
    return Revision(
        scope=change.scope,
        entry=change.after,
        version=previous.version + 1 if previous else 1,
        refinement=by.id,
        applied_at=by.applied_at or 0,
        previous=previous,
        basis=basis,
        author=basis.author if basis and carried else by.id,
        folder=proposal.folder.path if proposal.folder else basis.folder if basis else None,
    )


def _restored(
    newest: Revision | None, undone: tuple[str, ...], entry: Entry | None
) -> Revision | None:
    """What stood before the oldest undone revision. A later one may have had the same content."""
    oldest = [r for r in newest.lineage() if r.refinement in undone][-1:] if newest else []
    return _latest_as(oldest[0].previous if oldest else newest, entry)


def _latest_as(newest: Revision | None, entry: Entry | None) -> Revision | None:
    return next((r for r in newest.lineage() if r.entry == entry), None) if newest else None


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
