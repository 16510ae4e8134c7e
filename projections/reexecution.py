"""What `replay --execute` holds a cell to: its recorded output, and its calls to the host."""

import difflib
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from ..core.events.kernel import HostCalled
from ..core.harness.diffs import file_text
from ..core.log.records import Record
from ..core.prompts import BACKGROUND_LABEL
from ..core.values import sha256

MAX_DIFF_LINES = 200
_MAX_LINE = 1_000
# A diff takes quadratic time, so it covers only so many lines from the first difference.
_MAX_COMPARED = 2_000
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]{6,16}\b")
_SANDBOX_HINT = re.compile(r"^\[Sandbox: .*\]\n?", re.MULTILINE)


def comparable(output: str) -> str:
    """Without what differs between two runs of the same code."""
    own = output.partition(f"\n{BACKGROUND_LABEL}\n")[0]
    return _SANDBOX_HINT.sub("", _ADDRESS.sub("0x", own)).rstrip()


def diff(recorded: str, replayed: str, name: str = "") -> str:
    old, new = recorded.split("\n"), replayed.split("\n")
    if old[-1] == new[-1] == "":
        old, new = old[:-1], new[:-1]
    same = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(old))
    end = min(same, len(new)) + _MAX_COMPARED
    then, now = (f"{side} {name}".strip() for side in ("recorded", "replayed"))
    lines = difflib.unified_diff(old[:end], new[:end], then, now, lineterm="")
    return "\n".join(line[:_MAX_LINE] for line in islice(lines, MAX_DIFF_LINES))


def file_diff(name: str, old: tuple[str, bytes] | None, new: tuple[str, bytes] | None) -> str:
    return diff(_shown(old), _shown(new), name)


def _shown(file: tuple[str, bytes] | None) -> str:
    if file is None:
        return "(no such file)"
    kind, data = file
    text = file_text(data)
    shown = f"({len(data):,} bytes, SHA-256 {sha256(data)})" if text is None else text
    return shown if kind == "file" else f"({kind})\n{shown}"


def call_text(method: str, arguments: Mapping[str, Any]) -> str:
    return f"{method} {json.dumps(arguments, sort_keys=True, ensure_ascii=False)}"


class RecordedCalls:
    """The recorded calls, each to be taken once.

    Concurrent calls finish in any order, so they are found by cell, method and arguments.
    """

    def __init__(self, records: Iterable[Record]) -> None:
        self._calls: defaultdict[int, dict[str, deque[Record]]] = defaultdict(dict)
        for record in records:
            if isinstance(fact := record.fact, HostCalled):
                text = call_text(fact.method, fact.arguments)
                self._calls[fact.cell].setdefault(text, deque()).append(record)

    def take(self, cell: int, call: str) -> Record | None:
        """A task that a cell left running may make its call a cell later than it did."""
        waiting = self._calls[cell].get(call) or self._calls[cell - 1].get(call)
        return waiting.popleft() if waiting else None

    def untaken(self, cell: int, before: int) -> list[str]:
        calls = self._calls[cell].items()
        left = [(r.position, text) for text, records in calls for r in records]
        return [text for position, text in sorted(left) if position < before]
