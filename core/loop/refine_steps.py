"""Takes /refine one step further: start it, write the next part's prompt, or submit the draft."""

from itertools import dropwhile, islice, takewhile

from msgspec.structs import replace

from ..events import RefineFinished, RefineRequested, RefineStarted
from ..harness.checks import refused_here
from ..harness.edits import Origin, Propose, already_so
from ..harness.state import harness_digest
from ..log.lineage import history
from ..messages import ModelChoice
from ..refine import refiner
from ..session.refining import Reading
from .workbench import Workbench


def advance(bench: Workbench, model: ModelChoice) -> None:
    request, reading = bench.state.refines.queue[0], bench.state.refines.reading
    if reading and reading.complete:
        _submit(bench, request, reading)
        return
    harness = bench.harness.catch_up()
    entries = harness.visible(bench.state.scopes)
    if reading is None:
        bench.stage(RefineStarted(request.refinement, harness.version, harness_digest(entries)))
        return
    # Labels are positions, which only committed events have.
    bench.commit()
    unread = history(bench.writer.log, bench.session.stream)
    if reading.read_to:
        unread = islice(dropwhile(lambda record: record.id != reading.read_to, unread), 1, None)
    unread = takewhile(lambda record: record.id != reading.end, unread)
    refused = refiner.refusals(harness, refused_here(harness, bench.state.setup.project))
    bench.stage(refiner.next_prompt(request, reading, entries, refused, unread, model))


def _submit(bench: Workbench, request: RefineRequested, reading: Reading) -> None:
    draft, state = reading.draft, bench.state
    command = Propose(
        refinement=request.refinement,
        origin=Origin("refiner", state.setup.project, state.id),
        scope=request.scope,
        in_view=state.scopes,
        edits=draft.edits,
        summary=draft.summary,
        rationale=draft.rationale,
        expected_outcome=draft.expected_outcome,
        based_on=reading.harness_version,
        unreadable=draft.problem,
        review=state.setup.review,
    )
    harness = bench.harness.catch_up()
    edits = tuple(edit for edit in draft.edits if not already_so(harness, command, edit))
    if not edits and not draft.problem:
        bench.stage(RefineFinished(request.refinement, "unchanged", draft.summary))
        return
    command = replace(command, edits=edits)
    bench.refine(command, reading.last_reply, lambda made: [RefineFinished(made.id, "proposed")])
