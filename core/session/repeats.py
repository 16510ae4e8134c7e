"""Notices an agent that runs the same failing cell again and again, and learns nothing.

A cell with new code or a new output is progress, and starts every count again. So does a cell
that sleeps, since to wait and look again is no loop.
"""

import re
from collections.abc import Mapping
from itertools import islice

from msgspec.structs import replace

from ..events.kernel import CellFinished
from ..events.model import MessageReceived, NoticeGiven
from ..events.session import RunStarted
from ..log.records import Record
from ..values import Value, digest_of

TOPIC = "repeat"
TELL_AT = (3, 6)
STOP_AT = 8
_REMEMBERED = 12
# In seconds, for a sleep whose length the code doesn't spell out.
_LEAST_WAIT = 0.25
_WAITS = re.compile(r"\bsleep\b(?!\W{1,2}0\s*(\)|;|$))\W{0,2}(?P<seconds>\d{1,6}(\.\d+)?\b)?")
# What differs between two runs that did the same: cell numbers, addresses, times and temp names.
_NOISE = re.compile(
    r"In ?\[\d+\]|history\.output\(\d+\)|0x[0-9a-f]{6,}|\d+\.\d+ ?(ms|s|sec|seconds)\b"
    r"|\d\d:\d\d:\d\d([.,]\d+)?|/tmp\w{6,}|pytest-\d+|ipykernel_\d+/\d+"
)


class Repeats(Value, frozen=True):
    # The latest distinct cells since one failed, each with its failures since the last progress.
    seen: Mapping[str, int] = {}
    # That of the last cell that failed, and whether the agent has been told of it.
    count: int = 0
    told: bool = False


def needs_telling(state: Repeats) -> bool:
    return state.count in TELL_AT and not state.told


def why_stop(state: Repeats) -> str | None:
    if state.count < STOP_AT:
        return None
    return f"the same cell failed {STOP_AT} times in the same way; reply with -c to resume"


def evolve(state: Repeats, record: Record) -> Repeats:
    match fact := record.fact:
        case CellFinished():
            key = fact.fingerprint
            return Repeats() if key is None else _after(state, key, failed=fact.status != "ok")
        case NoticeGiven() if fact.topic == TOPIC:
            return replace(state, told=True)
        case MessageReceived(relation="user" | "parent") | RunStarted():
            return Repeats()
    return state


def with_fingerprint(state: Repeats, code: str, cell: CellFinished) -> CellFinished:
    if (cell.status == "ok" and not state.seen) or _has_waited(code, cell):
        return cell
    return replace(cell, fingerprint=digest_of([code.strip(), _NOISE.sub("", cell.output)])[:16])


def _has_waited(code: str, cell: CellFinished) -> bool:
    """A cell that failed may never have come to its sleep."""
    if (sleep := _WAITS.search(code)) is None or cell.status == "timeout":
        return False
    return cell.status == "ok" or (cell.seconds or 0) >= float(sleep["seconds"] or _LEAST_WAIT)


def _after(state: Repeats, key: str, *, failed: bool) -> Repeats:
    if key not in state.seen:
        if len(state.seen) >= _REMEMBERED and not failed:
            return Repeats()
        kept = dict.fromkeys(islice(state.seen, max(0, len(state.seen) + 1 - _REMEMBERED), None), 0)
        return Repeats(seen={**kept, key: int(failed)}, count=int(failed))
    if not failed:
        return state
    count = state.seen[key] + 1
    return Repeats(seen={**state.seen, key: count}, count=count)
