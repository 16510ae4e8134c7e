"""Reads the refiner's reply. Anything short of one whole, valid proposal is no proposal."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from ..harness.entries import ENTRY_FIELDS, Edit, Kind, id_from_title
from ..json_input import admitted, finite, parsing
from ..messages import StopReason
from ..text import abridged
from ..values import Value

MAX_REPLY = 1_000_000
_MAX_OPENINGS = 50
_OBJECT_START = re.compile(r'\{\s*"')
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}]', re.DOTALL)
_LEADING_THOUGHTS = re.compile(r"\s*<think>.*?</think>", re.DOTALL)


class _WrittenEdit(Value, frozen=True):
    action: Literal["create", "update", "delete"]
    kind: Kind
    id: str | None = None
    title: str | None = None
    content: str | None = None
    path: str | None = None
    metadata: dict[str, Any] | None = None
    reference: dict[str, Any] | None = None
    arguments: dict[str, Any] | None = None
    code: str | None = None
    reason: str | None = None
    evidence: tuple[int | str, ...] | None = None


class _WrittenProposal(Value, frozen=True):
    edits: tuple[_WrittenEdit, ...]
    summary: str | None = None
    rationale: str | None = None
    expected_outcome: str | None = None


class Proposal(Value, frozen=True):
    edits: tuple[Edit, ...] = ()
    summary: str = ""
    rationale: str = ""
    expected_outcome: str = ""
    # Set when a reply could not be read.
    problem: str | None = None


def json_object_in(text: str, stop: StopReason, key: str) -> Any:
    """The one JSON object with `key` in a model's reply, which may wrap it in prose or a fence."""
    if stop != "end":
        raise ValueError("it was cut off at the output limit" if stop == "length" else "it refused")
    if len(text) > MAX_REPLY:
        raise ValueError(f"it is longer than {MAX_REPLY:,} characters")
    thoughts = _LEADING_THOUGHTS.match(text)
    found = _objects_with(key, text[thoughts.end() if thoughts else 0 :])
    if len(found) != 1:
        raise ValueError(f'it has {len(found) or "no"} JSON objects with "{key}", and needs one')
    return found[0]


def _objects_with(key: str, text: str) -> list[Any]:
    """Braces in prose are passed over. An object inside a broken answer must never count."""
    decoder = json.JSONDecoder(strict=False, parse_float=finite, parse_constant=finite)
    found, prose, at, problem = [], "", 0, "a quote or a brace is out of place"
    for _ in range(_MAX_OPENINGS):
        opening = _OBJECT_START.search(text, at)
        if opening is None:
            break
        try:
            with parsing():
                data, end = decoder.raw_decode(text, opening.start())
            data = admitted(data)
        except ValueError as error:
            closed, problem = _end_of_braces(text, opening.start()), str(error)
            if closed is None:
                raise _invalid(problem) from None
            prose, at = prose + text[at:closed], closed
        else:
            prose, at = prose + text[at : opening.start()], end
            if key in data and data not in found:
                found.append(data)
    if re.search(rf'[{{,]\s*"{key}"\s*:', prose + text[at:]):
        raise _invalid(problem)
    return found


def _invalid(problem: str) -> ValueError:
    return ValueError(f"its JSON is invalid or cut off ({problem})")


def _end_of_braces(text: str, start: int) -> int | None:
    depth = 0
    for token in _STRING_OR_BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth == 0:
            return token.end()
    return None


def read_proposal(text: str, stop: StopReason, labels: Mapping[int, str]) -> Proposal:
    try:
        written = msgspec.convert(json_object_in(text, stop, "edits"), _WrittenProposal)
    except ValueError as error:
        return Proposal(problem=abridged(f"the refiner's reply can't be used: {error}"))
    known = {str(position): event for position, event in labels.items()}
    return Proposal(
        edits=tuple(_edit(edit, known) for edit in written.edits),
        summary=written.summary or "",
        rationale=written.rationale or "",
        expected_outcome=written.expected_outcome or "",
    )


def _edit(written: _WrittenEdit, known: Mapping[str, str]) -> Edit:
    cited = dict.fromkeys(str(label).strip("[#] ") for label in written.evidence or ())
    return Edit(
        action=written.action,
        kind=written.kind,
        id=written.id or id_from_title(written.title or ""),
        reason=written.reason or "",
        evidence=tuple(known[label] for label in cited if label in known),
        unseen=tuple(label for label in cited if label not in known),
        **{name: getattr(written, name) for name in ENTRY_FIELDS},
    )


def merged(draft: Proposal, later: Proposal) -> Proposal:
    """The draft from earlier parts of a trajectory, amended by the reply to a later part."""
    if later.problem:
        return later
    if not later.edits:
        return draft if draft.edits else later
    drafted = {(edit.kind, edit.id): edit for edit in draft.edits}
    amended = [_amended(drafted.pop((e.kind, e.id), None), e) for e in later.edits]
    return msgspec.structs.replace(later, edits=(*drafted.values(), *filter(None, amended)))


def _amended(earlier: Edit | None, edit: Edit) -> Edit | None:
    if earlier is None or earlier.action == "delete":
        return edit
    if edit.action == "delete":
        return None if earlier.action == "create" else edit
    kept = {name: getattr(earlier, name) for name in ENTRY_FIELDS if getattr(edit, name) is None}
    evidence = tuple(dict.fromkeys(earlier.evidence + edit.evidence))
    return msgspec.structs.replace(
        edit, action=earlier.action, evidence=evidence, unseen=earlier.unseen + edit.unseen, **kept
    )
