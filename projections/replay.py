"""Rebuilds requests and harness states from the log, and checks them against what was recorded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Literal

import msgspec
from msgspec.structs import replace

from ..core import answers
from ..core.answer_types import ANSWER_TYPES
from ..core.entries import Scope, scopes_of
from ..core.events.base import Unreadable
from ..core.events.harness import RefineFinished, RefineStarted
from ..core.events.model import (
    EntryVersion,
    HarnessRendered,
    HarnessUpdated,
    ModelReplied,
    ModelRequested,
)
from ..core.harness.fold import fold as fold_harness
from ..core.harness.state import Harness, Refinement, harness_digest, short_id
from ..core.harness.visibility import visibility_of
from ..core.log.branches import targets_in
from ..core.log.records import Record
from ..core.messages import ModelChoice, Request, text_of
from ..core.session import state as session
from ..core.session.rules.model import call_of
from ..core.session.state import Session
from ..core.values import Value, sha256
from .harness_history import HarnessDigests, at_version

# The body that the named encoder makes, or None if this version has no such encoder.
Encode = Callable[[str, ModelChoice, Request], bytes | None]


class RebuiltRequest(Value, frozen=True):
    position: int
    request: Request
    entries: tuple[EntryVersion, ...]
    # None when the encoder that wrote the original is gone.
    body: bytes | None
    mismatch: str | None
    # Whether an erasure changed it, so that it is no longer what was sent.
    erased: bool = False


class Divergence(Value, frozen=True):
    """An event that the rest of the log, or a second run of its cell, doesn't bear out."""

    position: int
    message: str
    # For cells that were run again: from what was recorded to what happened now.
    diff: str | None = None
    kind: Literal["log", "snapshot", "call", "status", "output", "file", "variable"] = "log"
    # Of the file or the variable.
    name: str | None = None
    # Why it says nothing of the cell's work, if it is in `Replay.noise`.
    reason: str | None = None


class Replay(Value, frozen=True):
    """How many recorded requests were rebuilt exactly, and the harness that the log leads to."""

    requests: int
    matched: int
    harness_digest: str
    divergence: Divergence | None
    # Requests whose content matched, but whose bytes can't be checked with today's encoders.
    encoder_changed: int = 0
    # For a refinement: the harness before it, and the text that the refiner was given.
    harness_digest_before: str | None = None
    refiner_saw: tuple[str, ...] = ()
    # Where cells were run again: how many the session has, and how many did as recorded.
    cells: int | None = None
    cells_matched: int | None = None
    # Requests that an erasure changed. They are checked as it left them, and not in `matched`.
    erased: int = 0
    # In the order of the log. `divergence` is the first, though a variable's only if all are.
    divergences: tuple[Divergence, ...] = ()
    # Differences that any second run shows, such as timings. They are no divergences.
    noise: tuple[Divergence, ...] = ()


def walk(
    records: Iterable[Record], start: Session | None = None
) -> Iterator[tuple[Session, Record]]:
    """Each event with the state just before it. Without `start`, they are a whole history."""
    if start is None:
        records = list(records)
        start = session.expecting(targets_in(records))
    state = start
    for record in records:
        yield state, record
        state = session.evolve(state, record)


def rebuild(state: Session, position: int, fact: ModelRequested, encode: Encode) -> RebuiltRequest:
    conversation = state.input_of(fact.prompt)
    request = conversation.request()
    erased, mismatch = not fact.wire_digest, None
    try:
        body = encode(fact.encoder, fact.model, request)
    except (TypeError, ValueError) as error:
        # A model's settings are any JSON, and an archive may come from anyone.
        body, mismatch = b"", f"no request can be made with its recorded settings ({error})"
    if conversation.digest != fact.request_digest:
        mismatch = "the rebuilt request doesn't match its recorded digest"
    elif body and not erased and sha256(body) != fact.wire_digest:
        mismatch = "the rebuilt body doesn't match the digest of the one that was sent"
    call = call_of(state, fact.prompt)
    entries = state.view.in_view if call.sees_harness else ()
    entries += call.prompt.entries if call.prompt else ()
    return RebuiltRequest(position, request, entries, body, mismatch, erased)


def _is_read_from_its_text(reply: ModelReplied) -> bool:
    if (kind := ANSWER_TYPES.get(reply.purpose)) is None:
        return True
    try:
        read = answers.read(kind, text_of(reply.parts), reply.stop)
        return read == msgspec.convert(reply.answer, kind)
    except ValueError:
        return False


class _Checker:
    def __init__(self, harness_records: Sequence[Record], encode: Encode) -> None:
        self._digests, self._encode = HarnessDigests(harness_records), encode
        self._requests = self._matched = self._encoder_changed = self._erased = 0
        self._divergence: Divergence | None = None

    def diverge(self, position: int, message: str) -> None:
        self._divergence = self._divergence or Divergence(position, message)

    def check(self, state: Session, record: Record) -> None:
        match fact := record.fact:
            case ModelRequested():
                rebuilt = rebuild(state, record.position, fact, self._encode)
                self._requests += 1
                self._matched += rebuilt.mismatch is None and not rebuilt.erased
                self._erased += rebuilt.mismatch is None and rebuilt.erased
                self._encoder_changed += rebuilt.body is None
                if rebuilt.mismatch:
                    self.diverge(record.position, rebuilt.mismatch)
            case HarnessRendered() | HarnessUpdated() | RefineStarted():
                if self._digests.at(fact.harness_version, state) != fact.harness_digest:
                    self.diverge(record.position, "the rebuilt harness is not the one it records")
            case ModelReplied(answer=dict()) if not (record.erased or _is_read_from_its_text(fact)):
                self.diverge(record.position, "its answer is not the one in the model's reply")
            case Unreadable(damaged=True):
                self.diverge(record.position, f"it {fact.problem}")

    def result(self, digest: str, before: str | None = None, saw: Iterable[str] = ()) -> Replay:
        counts = (self._requests, self._matched)
        found = Replay(*counts, digest, self._divergence, self._encoder_changed, before, tuple(saw))
        divergences = (self._divergence,) if self._divergence else ()
        return replace(found, erased=self._erased, divergences=divergences)


def replay_session(
    inherited: Session, records: Iterable[Record], harness_records: Sequence[Record], encode: Encode
) -> Replay:
    checker = _Checker(harness_records, encode)
    state, position, time = Session(), 0, ""
    for version, (before, record) in enumerate(walk(records, inherited), start=1):
        if record.version != version:
            checker.diverge(record.position, "an event before it is missing")
        checker.check(before, record)
        state, position, time = before, record.position, record.header.time

    def in_time(record: Record) -> bool:
        # An imported harness can hold later events at earlier positions than the session's.
        seen = record.version <= state.view.harness_version
        return record.position <= position and (seen or record.header.time <= time)

    at_end = fold_harness(
        Harness(visibility=visibility_of(state.start)), takewhile(in_time, harness_records)
    )
    return checker.result(harness_digest(at_end.visible(state.scopes)))


def scopes_around(refinement: Refinement) -> tuple[Scope, ...]:
    """The scopes in which a refinement's effect is seen."""
    scope = refinement.proposal.scope
    project = scope.owner if scope.level == "project" else refinement.proposal.project
    return scopes_of(project, scope.owner if scope.level == "session" else None)


def replay_refinement(
    refinement: Refinement,
    session_records: Iterable[Record],
    harness_records: Sequence[Record],
    encode: Encode,
) -> Replay:
    """`session_records` is the stream of the session whose refiner wrote it, if one did."""
    checker = _Checker(harness_records, encode)
    version = refinement.applied_at or refinement.proposed_at
    before = at_version(harness_records, version - 1)
    after = fold_harness(before, harness_records[version - 1 : version])
    # Its project may have been linked to another since.
    refinement = replace(refinement, proposal=after.refinements[refinement.id].proposal)
    saw: dict[str, None] = {}
    erased = harness_records[refinement.proposed_at - 1].erased
    for state, record in walk(session_records):
        if state.guards.queue[:1] == (refinement.id,) and isinstance(record.fact, ModelRequested):
            checker.check(state, record)
        if not state.refines.queue or state.refines.queue[0].refinement != refinement.id:
            continue
        if isinstance(record.fact, RefineFinished):
            if state.refines.progress and not (erased or _follows_from(refinement, state)):
                checker.diverge(record.position, "its edits are not those in the refiner's reply")
            continue
        if isinstance(record.fact, ModelRequested) and record.fact.purpose != "refine":
            continue
        checker.check(state, record)
        if (reading := state.refines.progress) and reading.open_prompt:
            prompt = state.model_calls[reading.open_prompt].prompt
            saw[prompt.text if prompt else ""] = None

    for change in refinement.proposal.changes if refinement.applied_at else ():
        if before.entry(change.key) != change.before:
            message = f"{short_id(refinement.id)} records another earlier state of {change.id}"
            checker.diverge(harness_records[version - 1].position, message)
    scopes = scopes_around(refinement)
    digests = [harness_digest(state.visible(scopes)) for state in (after, before)]
    return checker.result(digests[0], digests[1], saw)


def _follows_from(refinement: Refinement, state: Session) -> bool:
    changes = refinement.proposal.changes
    edits = state.refines.progress.draft.edits if state.refines.progress else ()
    # An edit that changed nothing was left out, and of one that failed only an excerpt is kept.
    by_name = {(edit.kind, edit.id): edit for edit in edits}
    return refinement.status == "failed" or all(
        (edit := by_name.get((change.kind, change.id)))
        and change.after == (None if edit.action == "delete" else edit.applied_to(change.after))
        for change in changes
    )
