"""Chooses what goes into a session's archive, and what stays behind."""

from collections import defaultdict
from collections.abc import Iterable

from ...core.events import SessionConfigured, SessionStarted
from ...core.harness import state as harness
from ...core.harness.entries import Key, Scope, scopes_of
from ...core.harness.lens import scopes_seen
from ...core.harness.state import Harness
from ...core.log.lineage import harness_of, history
from ...core.log.records import Record
from ...core.log.snapshot_access import drops_in
from ...core.log.streams import session_of, store_of
from ...core.ports import Log
from ...core.values import Value
from ...projections.sessions import SessionRow, Sessions
from .prime_entries import PRIME_STORE


class Contents(Value, frozen=True):
    # In the order of the log.
    records: list[Record]
    sessions: tuple[str, ...]
    refinements: tuple[str, ...]
    # The chunks that its snapshots name, and that were given up.
    dropped: set[str]


def contents_for(log: Log, sessions: Sessions, wanted: SessionRow) -> Contents:
    records = tree_of(log, sessions, wanted)
    ids = dict.fromkeys(filter(None, (session_of(record.stream) for record in records)))
    scopes = scopes_in(records)
    by_store: defaultdict[str, list[Record]] = defaultdict(list)
    for record in records:
        by_store[store_of(record.stream)].append(record)
    related: dict[str, None] = {}
    tried = [id_ for r in records if isinstance(r.fact, SessionStarted) for id_ in r.fact.trying]
    # This store's comes last, to add what has become here of the others' refinements.
    for store in [*sorted(by_store.keys() - {log.store_id}), log.store_id]:
        stream = list(harness_of(log, store))
        seen = _last_seen(stream, by_store[store])
        state = harness.fold(Harness(), stream)
        chosen = _related(state, scopes, set(ids), seen, {*related, *tried})
        related |= dict.fromkeys(id_ for id_ in state.refinements if id_ in chosen)
        kept = {r.version for r in stream if r.data().get("refinement") in chosen}
        needed = stream[: max([seen, *kept])]
        records += [r if r.version in kept else r.with_body(b"") for r in needed]
    records.sort(key=lambda record: record.position)
    return Contents(records, tuple(ids), tuple(related), _dropped(log, records))


def _dropped(log: Log, records: list[Record]) -> set[str]:
    drops = drops_in(log)
    named = [(record.id, blob) for record in records for blob in record.header.blobs]
    return {blob for _, blob in named} - {b for event, b in named if not drops.excuse(event, b)}


def scopes_in(records: Iterable[Record]) -> set[Scope]:
    """Every scope that the sessions ever had in view."""
    scopes: set[Scope] = set()
    for record in records:
        if isinstance(fact := record.fact, SessionStarted | SessionConfigured):
            project = fact.setup.project
            scopes.update(
                scopes_seen(fact, project)
                if isinstance(fact, SessionStarted)
                else scopes_of(project)
            )
    return scopes


def tree_of(log: Log, sessions: Sessions, wanted: SessionRow) -> list[Record]:
    """The session and its descendants, each with its history and the children of that."""
    records: dict[str, Record] = {}
    whole, pending = {wanted.id}, [wanted]
    while pending:
        row = pending.pop()
        past = list(history(log, row.stream))
        records |= {record.id: record for record in past}
        ends = {session_of(record.stream): record.header.time for record in past}
        for other in sessions.values():
            child = other.parent == row.id or (
                other.parent is not None and other.started <= ends.get(other.parent, "")
            )
            branch = other.continues == row.stream and store_of(other.stream) == PRIME_STORE
            if (child or branch) and other.id not in whole:
                whole.add(other.id)
                pending.append(other)
    return sorted(records.values(), key=lambda record: record.position)


def _last_seen(stream: list[Record], sessions: list[Record]) -> int:
    """The version of a store's harness when the last of its `sessions` events happened."""
    if not sessions:
        return 0
    last = sessions[-1]
    earlier = (
        record.version
        for record in stream
        if record.position < last.position and record.header.time <= last.header.time
    )
    read = (getattr(record.fact, "harness_version", 0) for record in sessions)
    return max([*earlier, *read])


def _related(
    state: Harness, scopes: set[Scope], sessions: set[str], seen: int, known: set[str]
) -> set[str]:
    """What the sessions proposed, and the whole history of each entry that they saw or wrote.

    Later edits are part of it, or an import would revive what has since been rolled back.
    """
    editors: defaultdict[Key, list[str]] = defaultdict(list)
    pending = []
    for refinement in state.refinements.values():
        proposal, applied_at = refinement.proposal, refinement.applied_at
        keys = [change.key for change in proposal.changes if applied_at and change.scope in scopes]
        for key in keys:
            editors[key].append(refinement.id)
        in_view = keys and ((applied_at or 0) <= seen or proposal.scope.level == "session")
        if in_view or proposal.session in sessions or refinement.id in known:
            pending.append(refinement.id)
    chosen: set[str] = set()
    while pending:
        if (id_ := pending.pop()) not in chosen:
            chosen.add(id_)
            for change in state.refinements[id_].proposal.changes:
                pending += editors.pop(change.key, ())
    return chosen
