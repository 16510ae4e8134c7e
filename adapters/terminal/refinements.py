"""Refinements and harness entries, with their changes as diffs."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

from ...core.harness import short_id
from ...core.text import one_line
from ...projections.views import Edit, Harness, Refinement
from .events import local_time
from .screen import Line, Span, status, table

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def refinement_lines(refinement: Refinement) -> Iterator[Line]:
    session = f" in session {refinement.session[:8]}" if refinement.session else ""
    yield [
        Span(short_id(refinement.id), "bold"),
        " ",
        status(refinement.status),
        "  ",
        refinement.summary,
    ]
    origin = f"{refinement.scope} scope, by {refinement.actor}{session}"
    yield [Span(f"{origin}, {local_time(refinement.time)}", "dim")]
    notes = {
        "Reason": refinement.reason,
        "Rationale": refinement.rationale,
        "Expected": refinement.expected_outcome,
        "Rolled back by": short_id(refinement.rolled_back_by or ""),
    }
    for name, note in notes.items():
        if note:
            yield [Span(f"{name}: ", "dim"), one_line(note, 2_000)]
    for edit in refinement.edits:
        yield []
        yield from edit_lines(edit)


def edit_lines(edit: Edit) -> Iterator[Line]:
    yield [Span(f"{edit.action} {edit.kind} {edit.id}", "bold"), Span(f" ({edit.scope})", "dim")]
    if edit.reason:
        yield [Span(f"because: {one_line(edit.reason, 500)}", "dim")]
    if edit.evidence:
        yield [Span("evidence: " + ", ".join(f"#{at}" for at in edit.evidence), "dim")]
    lines = list(difflib.unified_diff(_as_lines(edit.before), _as_lines(edit.after), lineterm=""))
    one_hunk = sum(line.startswith("@@") for line in lines) == 1
    for line in lines[3 if one_hunk else 2 :]:
        yield [Span(f"{line[0]} {line[1:]}", _DIFF_STYLES.get(line[0], ""))]


def _as_lines(entry: dict[str, Any] | None) -> list[str]:
    if entry is None:
        return []
    extras = ("path", "metadata", "reference", "arguments")
    lines = [f"title: {entry['title']}"]
    lines += [f"{k}: {json.dumps(entry[k], ensure_ascii=False)}" for k in extras if entry[k]]
    lines.append(entry["content"])
    if entry["code"] is not None:
        lines += ["code:", entry["code"]]
    return "\n".join(lines).split("\n")


def refinement_table(refinements: list[Refinement]) -> list[Line]:
    return table(
        ("ID", "STATUS", "SCOPE", "BY", "WHEN", "SUMMARY"),
        (
            [
                short_id(r.id),
                status(r.status),
                r.scope,
                r.actor,
                local_time(r.time),
                one_line(r.summary or r.reason, 70),
            ]
            for r in refinements
        ),
    )


def harness_lines(harness: Harness) -> Iterator[Line]:
    for entry in harness.entries:
        origin = f"  {entry.scope}, version {entry.version}, {short_id(entry.refinement)}"
        yield [Span(f"{entry.kind} {entry.id}", "bold"), Span(origin, "dim")]
        yield ["  ", one_line(f"{entry.title}: {entry.content}", 300)]
    if not harness.entries:
        yield ["The harness has no entries here."]
    yield [Span(f"digest {harness.digest}", "dim")]
