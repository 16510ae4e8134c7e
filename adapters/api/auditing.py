"""Reads that check the log as they go: events, replay and verification."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from ...core import session
from ...core.errors import UsageError
from ...core.events import ModelRequested, Unreadable
from ...core.lineage import history, inherited
from ...core.records import Record, damaged_log
from ...projections import integrity, replay, sessions
from ...projections.integrity import Problem, Verification
from ...projections.replay import RebuiltRequest, Replay
from ..providers.apis import encode_as
from .home import Home


def undamaged(record: Record) -> Record:
    if isinstance(record.fact, Unreadable) and record.fact.damaged:
        raise damaged_log(f"event #{record.position} {record.fact.problem}")
    return record


def records(home: Home, session: str | None, types: Sequence[str], after: int) -> Iterator[Record]:
    if not home.log.store_id and session is None:
        return
    stream = home.session(session).stream if session is not None else None
    if stream and not after:
        yield from (r for r in home.stream(stream) if not types or r.header.type in types)
        return
    for record in home.log.scan(after=after, types=types):
        if not types and record.position != after + 1:
            raise damaged_log(f"event #{after + 1} is missing")
        after = record.position
        if stream in (None, record.stream):
            yield undamaged(record)


def record_at(home: Home, position: int) -> Record:
    record = home.log.record_at(position) if home.log.store_id else None
    if record is None:
        last = home.log.last_position()
        if 0 < position < last:
            raise damaged_log(f"event #{position} is missing")
        raise UsageError(
            f"no event #{position}; the log has #1 to #{last}" if last else "no events"
        )
    return undamaged(record)


def _encoder(home: Home) -> replay.Encode:
    return partial(encode_as, home.log.get_blob)


def request_at(home: Home, position: int) -> RebuiltRequest:
    wanted = record_at(home, position)
    if not isinstance(wanted.fact, ModelRequested):
        raise UsageError(f"event #{position} is a {wanted.header.type}, not a model.requested")
    states = replay.walk(history(home.log, wanted.stream))
    state = next(state for state, record in states if record.position == position)
    return replay.rebuild(state, position, wanted.fact, _encoder(home))


def replay_of(home: Home, wanted: str) -> Replay:
    harness_records = list(home.harness_records())
    try:
        row = sessions.find(home.index.current(), wanted)
    except UsageError as no_session:
        try:
            refinement = home.harness().find(wanted)
        except UsageError:
            if wanted.startswith("r-"):
                raise
            raise no_session from None
        writer = refinement.proposal.session if refinement.actor != "user" else None
        own = history(home.log, home.session(writer).stream) if writer else ()
        return replay.replay_refinement(refinement, own, harness_records, _encoder(home))
    past = session.fold(session.Session(), inherited(home.log, row.stream))
    return replay.replay_session(past, home.log.read(row.stream), harness_records, _encoder(home))


def verify(home: Home, head: str | None) -> Verification:
    result = integrity.verify(home.log.scan(), home.log.blobs.fault, head)
    faults = tuple(Problem(None, fault) for fault in home.log.file_faults())
    return replace(result, ok=result.ok and not faults, problems=result.problems + faults)
