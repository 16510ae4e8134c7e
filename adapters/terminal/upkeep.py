"""Entries, imports and tidy's proposals."""

import json
from collections.abc import Iterable, Iterator

from ...core.harness.state import short_id
from ...core.text import counted, one_line
from ...projections.views import Edit, Entry, Refinement
from .refinements import HELD, edit_lines, headline, scope_name
from .screen import Line, Span, table


def entry_table(entries: list[Entry]) -> list[Line]:
    rows = ([e.kind, e.id, _place(e), one_line(f"{e.title}: {e.content}", 80)] for e in entries)
    return table(("KIND", "ID", "SCOPE", "TEXT"), rows)


def _place(entry: Entry) -> str:
    return scope_name(entry) + ", disabled" * entry.disabled


def entry_lines(entry: Entry) -> Iterator[Line]:
    origin = f"  {_place(entry)}, version {entry.version}, {short_id(entry.refinement)}"
    yield [Span(f"{entry.kind} {entry.id}", "bold"), Span(origin, "dim")]
    yield [Span("title: ", "dim"), entry.title]
    extras = {name: getattr(entry, name) for name in ("path", "metadata", "reference", "arguments")}
    for name, value in (extras | {"files": sorted(entry.files or ())}).items():
        if value:
            yield [Span(f"{name}: ", "dim"), json.dumps(value, ensure_ascii=False)]
    yield from ([], [entry.content])
    if entry.code is not None:
        yield from ([], [Span("code:", "dim")], [entry.code])


def diff_lines(edits: Iterable[Edit]) -> Iterator[Line]:
    for edit in edits:
        yield from (*edit_lines(edit), [])


def import_lines(made: Refinement | None) -> Iterator[Line]:
    if made is None:
        yield ["Nothing to import."]
    elif made.status == "planned":
        yield [
            "This was a dry run.",
            f" It would not be applied: {made.reason}" * bool(made.reason),
        ]
    else:
        yield headline(made, made.summary)
        if made.status == "held":
            yield [Span("Reason: ", "dim"), made.reason]
            yield [HELD]


def proposal_lines(proposals: list[Refinement]) -> Iterator[Line]:
    for proposal in proposals:
        yield headline(proposal, proposal.summary)
        yield from (["  ", one_line(line, 300)] for line in proposal.rationale.splitlines())
        if proposal.status == "failed":
            yield ["  ", Span(proposal.reason, "red")]
    yield []
    yield [f"{counted(len(proposals), 'proposal')}. Nothing has changed yet; run `refold review`."]
