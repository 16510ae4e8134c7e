"""`blame` and `impact`: follows an entry back to its authors, and a refinement forward."""

from collections.abc import Iterator
from functools import cached_property

from ...core.entries import Kind, Scope
from ...core.errors import UsageError
from ...core.events import CellFinished, CellStarted, ModelReplied, ModelRequested, tags_of
from ...core.harness import Harness, Refinement
from ...core.streams import session_of, split_event_id
from ...projections import blame, impact
from ...projections.impact import Exposure
from ...projections.views import BlameLine, Impact
from .auditing import undamaged
from .home import Home

_COPYING = tags_of(CellStarted, CellFinished, ModelReplied)


def blame_of(home: Home, scopes: tuple[Scope, ...], kind: Kind, id: str) -> Iterator[BlameLine]:
    harness = home.harness()
    live = harness.lookup(scopes, kind, id)
    if live is None:
        raise UsageError(
            f"no {kind} {id!r} is in view here; see `refold harness list`, or add --session"
        )
    for field in blame.FIELDS:
        for number, (text, revision) in enumerate(blame.blame(live.revision, field), start=1):
            author = harness.refinements[revision.refinement]
            change = next(c for c in author.proposal.changes if c.key == (revision.scope, kind, id))
            evidence = tuple(filter(None, map(home.log.position_of, change.evidence)))
            yield BlameLine(field, number, text, author.id, author.actor, author.time, evidence)


class Tracer:
    """Reads the log's record of exposure once, for any number of questions."""

    def __init__(self, home: Home, harness: Harness) -> None:
        self._log = home.log
        self._harness = harness
        self._exposure = Exposure(harness, map(undamaged, home.log.scan(types=impact.TYPES)))
        self._requests: dict[str, list[tuple[int, int, str | None]]] = {}

    def followers(self, target: Refinement) -> tuple[dict[str, str], dict[str, str]]:
        return self._exposure.followers(target, self._cell_of)

    def requests(self, target: Refinement) -> dict[int, str]:
        """The position of each request that had it in view, with that request's stream."""
        found = {
            position: window.stream
            for window in self._exposure.windows(target.id)
            for version, position, prompt in self._requests_in(window.stream)
            if prompt is None and window.after < version < window.before
        }
        for shown in self._exposure.prompts.get(target.id, ()):
            calls = self._requests_in(shown.stream)
            found |= {position: shown.stream for _, position, prompt in calls if prompt == shown.id}
        return dict(sorted(found.items()))

    def impact(self, target: Refinement, *, copies: bool = True) -> Impact:
        """Finding the copies takes a pass over the whole log, so it can be left out."""
        requests, cells = self.requests(target), self._exposure.cells.get(target.id, {})
        derived, exposed = self.followers(target)
        streams = [*requests.values(), *(split_event_id(cell)[0] for cell in cells)]
        quoted = self._log.positions_quoting(_COPYING, impact.quotes(target)) if copies else []
        return Impact(
            refinement=target.id,
            requests=tuple(requests),
            sessions=tuple(dict.fromkeys(filter(None, map(session_of, streams)))),
            cells=tuple(filter(None, map(self._log.position_of, cells))),
            derived=tuple(derived),
            exposed=tuple(exposed),
            reasons=derived | exposed,
            copies=tuple(quoted),
        )

    def _requests_in(self, stream: str) -> list[tuple[int, int, str | None]]:
        if stream not in self._requests:
            records = map(undamaged, self._log.read(stream, types=tags_of(ModelRequested)))
            self._requests[stream] = [
                (r.version, r.position, r.fact.prompt)
                for r in records
                if isinstance(r.fact, ModelRequested)
            ]
        return self._requests[stream]

    @cached_property
    def _cell_of(self) -> dict[str, str]:
        streams = self._exposure.streams_with_uses()
        by_refiner = (r for r in self._harness.refinements.values() if r.actor != "cell")
        cited = {
            event for r in by_refiner for change in r.proposal.changes for event in change.evidence
        }
        records = (
            self._log.record(event) for event in cited if split_event_id(event)[0] in streams
        )
        return {r.id: cell for r in records if r and (cell := impact.cell_finished_by(r))}
