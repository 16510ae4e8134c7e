"""The envelope of an event, and the hash chain.

A stored event is three lines: its hash, its header, its body. The hash covers the header's
bytes, and the header holds the body's digest and the previous event's hash.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from ..errors import StorageError
from ..events import FACTS, Event
from ..events.base import Unreadable, tag_of
from ..events.store import Erased
from ..values import SparseValue, Value, sha256
from .streams import event_id, harness_stream, store_of
from .upgrades import reader_of

FORMAT = 1


class Header(SparseValue, frozen=True):
    format: int
    id: str
    type: str
    time: str
    actor: str
    cause: str | None
    digest: str
    previous: str | None
    blobs: tuple[str, ...] = ()


class _AnyFormat(Value, frozen=True):
    format: int


class Record(Value, frozen=True):
    """An event with its envelope. `position` is 0 until the event is committed."""

    position: int
    stream: str
    version: int
    hash: str
    header: Header
    fact: Event
    stored: bytes
    # For an erased event, which is stored with no body: what takes its place, which may be nothing.
    cleaned: bytes | None = None

    @property
    def id(self) -> str:
        return self.header.id

    def data(self) -> dict[str, Any]:
        """The body as it is stored, whether or not this version knows its type."""
        try:
            data = msgspec.json.decode(self.body, type=dict[str, Any])
        except (ValueError, RecursionError):
            return {}
        data.pop("type", None)
        return data

    @property
    def body(self) -> bytes:
        return self.stored.split(b"\n", 2)[-1] if self.cleaned is None else self.cleaned

    @property
    def envelope(self) -> bytes:
        """The lines of its hash and its header, as its row is stored once it has no body."""
        return b"".join(line + b"\n" for line in self.stored.split(b"\n", 2)[:2])

    @property
    def erased(self) -> bool:
        return self.cleaned is not None

    @property
    def blobs(self) -> tuple[str, ...]:
        """Those that its body needs. An erased event's header names the ones that it had."""
        return self.fact.blobs() if self.erased else self.header.blobs

    @property
    def omitted(self) -> bool:
        return isinstance(self.fact, Unreadable) and self.fact.omitted

    def with_body(self, body: bytes) -> "Record":
        """The same link of the chain, with its body left out or put back."""
        stored = self.envelope + body
        return unseal(self.position, self.stream, self.version, self.header.type, stored)

    def with_cleaned(self, body: bytes) -> "Record":
        """The same link of the chain, as it reads once it is erased."""
        fact = _fact_in(self.header.type, body) if body else Erased()
        return replace(self, fact=fact, stored=self.envelope, cleaned=body)

    def with_damage(self, problem: str) -> "Record":
        return replace(self, fact=Unreadable(problem, damaged=True))

    @property
    def lacks_only_its_body(self) -> bool:
        return self.fact in (_NO_BODY, _OMITTED)


class Tip(Value, frozen=True):
    """Where a stream ends."""

    version: int = 0
    hash: str | None = None


_NO_EVENTS = Tip()
_NO_BODY = Unreadable("was altered: its body was removed", damaged=True)
_OMITTED = replace(_NO_BODY, damaged=False, omitted=True)
_read_header = msgspec.json.Decoder(Header).decode
_read_body = {tag: reader_of(kind) for tag, kind in FACTS.items()}


def seal(stream: str, tip: Tip, fact: Event, *, time: str, actor: str, cause: str | None) -> Record:
    """The record that follows `tip`."""
    body = msgspec.json.encode(fact)
    version = tip.version + 1
    header = Header(
        format=FORMAT,
        id=event_id(stream, version),
        type=tag_of(type(fact)),
        time=time,
        actor=actor,
        cause=cause,
        digest=sha256(body),
        previous=tip.hash,
        blobs=fact.blobs(),
    )
    line = msgspec.json.encode(header)
    own_hash = sha256(line)
    stored = b"\n".join((own_hash.encode(), line, body))
    return Record(0, stream, version, own_hash, header, fact, stored)


def unseal(position: int, stream: str, version: int, tag: str, stored: bytes) -> Record:
    """The record in a row. Damage gives an `Unreadable` fact, so that the rest can be read."""
    try:
        claimed, line, body = stored.split(b"\n", 2)
    except ValueError:
        (claimed, _, line), body = stored.partition(b"\n"), b""
    own_hash = sha256(line)
    expected_id = event_id(stream, version)
    fact: Event
    try:
        header = _read_header(line)
    except (ValueError, RecursionError):
        _refuse_newer_format(position, line)
        header = Header(FORMAT, expected_id, tag, "", "", None, "", None)
        fact = Unreadable("was altered: its header can't be read", damaged=True)
        return Record(position, stream, version, own_hash, header, fact, stored)
    if claimed != own_hash.encode() or header.type != tag or header.format != FORMAT:
        _refuse_newer_format(position, line)
        fact = Unreadable("was altered: its header doesn't match its hash", damaged=True)
    elif header.id != expected_id:
        fact = Unreadable(f"was reordered: it was recorded as {header.id}", damaged=True)
    elif not body:
        fact = _OMITTED if stream == harness_stream(store_of(stream)) else _NO_BODY
    elif sha256(body) != header.digest:
        fact = Unreadable("was altered: its body doesn't match its digest", damaged=True)
    else:
        fact = _fact_in(tag, body)
    return Record(position, stream, version, own_hash, header, fact, stored)


def _refuse_newer_format(position: int, line: bytes) -> None:
    try:
        found = msgspec.json.decode(line, type=_AnyFormat).format
    except (ValueError, RecursionError):
        return
    if found > FORMAT:
        raise StorageError(
            f"event #{position} has log format {found}, and this refold reads up to {FORMAT}: "
            "a newer version wrote it, so upgrade refold"
        )


def _fact_in(tag: str, body: bytes) -> Event:
    try:
        return _read_body[tag](body)
    except (KeyError, ValueError, RecursionError):
        return Unreadable(f"is a {tag} event, which this refold doesn't understand", damaged=False)


def damage_in(record: Record, *, foreign: bool = False) -> str | None:
    """What is wrong with `record` itself. Only another store's event may lack its body."""
    fact = record.fact
    if isinstance(fact, Unreadable) and (fact.damaged or (fact.omitted and not foreign)):
        return fact.problem
    return None


def fault_in(record: Record, tip: Tip, *, foreign: bool = False) -> str | None:
    """What is wrong with `record` as the event after `tip`, if anything."""
    if damage := damage_in(record, foreign=foreign):
        return f"event #{record.position} {damage}"
    if record.version != tip.version + 1:
        return f"event {event_id(record.stream, tip.version + 1)} is missing or out of order"
    if record.header.previous != tip.hash:
        return f"event {event_id(record.stream, tip.version)} is not the one that was recorded"
    return None


def damaged_log(fault: str) -> StorageError:
    return StorageError(
        f"the log is damaged: {fault}. Run `refold verify` for the extent, and restore a backup"
    )


def intact(
    records: Iterable[Record], tip: Tip = _NO_EVENTS, *, foreign: bool = False
) -> Iterator[Record]:
    """The records of one stream after `tip`, raising at the first break in the chain."""
    version, previous = tip.version, tip.hash
    for record in records:
        follows = record.version == version + 1 and record.header.previous == previous
        is_suspect = not follows or type(record.fact) is Unreadable
        if is_suspect and (fault := fault_in(record, Tip(version, previous), foreign=foreign)):
            raise damaged_log(fault)
        version, previous = record.version, record.hash
        yield record
