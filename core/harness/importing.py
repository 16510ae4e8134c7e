"""Refinements that were made elsewhere, as they enter this harness.

Invariants: an id enters once; no code, and no change to an entry that was written or altered
here, takes effect without a person.
"""

from typing import Literal

from msgspec.structs import replace

from ..events import (
    Check,
    Fact,
    RefinementApplied,
    RefinementChecked,
    RefinementFailed,
    RefinementHeld,
    RefinementProposed,
    RefinementRejected,
)
from ..values import Value
from . import checks
from .edits import Origin, Propose, named
from .entries import Change, form_problem, scopes_of
from .state import Harness, Refinement, short_id


class Import(Value, frozen=True):
    # As its source has it, so each change's `before` is what stood there.
    proposal: RefinementProposed
    # What became of it there.
    status: Literal["applied", "held", "rejected", "failed"] = "applied"
    reason: str = ""
    checks: tuple[Check, ...] = ()
    rolled_back_by: str | None = None
    # Its skills' ids that name a module installed here.
    installed: tuple[str, ...] = ()

    @property
    def refinement(self) -> str:
        return self.proposal.refinement

    @property
    def origin(self) -> Origin:
        return Origin("import", self.proposal.project, self.proposal.session)


def decide(state: Harness, command: Import) -> list[Fact]:
    id_, source = command.refinement, command.proposal
    if id_ in state.refinements:
        return []
    targets = (state.refinements.get(target) for target in source.reverts)
    undone = [target for target in targets if target and target.status in ("applied", "held")]
    changes = tuple(filter(None, (_rebased(state, change) for change in source.changes)))
    # The folder that it records is on another machine, so its absence here must delete nothing.
    proposed = replace(source, changes=changes, reverts=tuple(r.id for r in undone), folder=None)
    facts: list[Fact] = [proposed]
    if command.checks:
        facts.append(RefinementChecked(id_, command.checks))
    if command.status == "failed":
        return [*facts, RefinementFailed(id_, command.reason)]
    if command.status == "rejected":
        return [*facts, RefinementRejected(id_, command.reason)]

    form = _form(state, command, changes)
    if problem := next((check.detail for check in form if not check.passed), None):
        return [*facts, RefinementChecked(id_, form), RefinementFailed(id_, problem)]
    policy = (
        _check("no_code", [_brings_code(change) for change in changes]),
        _check("no_overwrite", [_in_the_way(state, change) for change in source.changes]),
        _check("no_conflict", [_not_its_to_undo(target) for target in undone]),
    )
    facts.append(RefinementChecked(id_, form + policy))
    reasons = [check.detail for check in policy if not check.passed]
    if command.status == "held":
        reasons.append(f"it was held where it was made: {command.reason or 'not yet judged'}")
    if reasons and command.rolled_back_by:
        reasons.append(f"{short_id(command.rolled_back_by)} rolled it back where it was made")
    return [*facts, RefinementHeld(id_, "; ".join(reasons)) if reasons else RefinementApplied(id_)]


def _check(name: str, problems: list[str | None]) -> Check:
    problem = next(filter(None, problems), "")
    return Check(name, not problem, problem)


def _form(state: Harness, command: Import, changes: tuple[Change, ...]) -> tuple[Check, ...]:
    problems = [_misshapen(change) for change in changes]
    if len({change.key for change in changes}) < len(changes):
        problems.append("it changes one entry twice")
    scope, origin = command.proposal.scope, command.origin
    in_view = scopes_of(origin.project, scope.owner if scope.level == "session" else None)
    asked = Propose(command.refinement, origin, scope, in_view, (), installed=command.installed)
    return _check("form", problems), *checks.run(checks.FORM_OF_CODE, state, asked, changes)


def _misshapen(change: Change) -> str | None:
    if (entry := change.after) is None:
        return None
    same_name = (entry.kind, entry.id) == (change.kind, change.id)
    problem = form_problem(entry) if same_name else "it holds an entry of another name"
    return problem and f"can't {change.action} {named(change)}: {problem}"


def _awaited(state: Harness, change: Change) -> Refinement | None:
    """The held import whose approval would give `change` the entry that it starts from."""
    if state.entry(change.key) == change.before:
        return None
    held = (r for r in state.refinements.values() if (r.status, r.actor) == ("held", "import"))
    wanted = (change.key, change.before)
    return next((r for r in held if wanted in [(c.key, c.after) for c in r.proposal.changes]), None)


def _rebased(state: Harness, change: Change) -> Change | None:
    """`change` as it would act here, or None if the entry is already as it leaves it."""
    here = state.entry(change.key)
    if _awaited(state, change):
        return change
    return None if here == change.after else replace(change, before=here)


def _brings_code(change: Change) -> str | None:
    if change.after and (change.after.code is not None or change.after.files):
        return f"{named(change)} has code or files from elsewhere"
    return None


def _in_the_way(state: Harness, change: Change) -> str | None:
    if awaited := _awaited(state, change):
        return f"{named(change)} builds on {short_id(awaited.id)}, which is held"
    here = state.revisions.get(change.key)
    if here is None or here.entry == change.after:
        return None
    imported = state.refinements[here.refinement].actor == "import"
    if imported and here.entry in (None, change.before):
        return None
    return f"{named(change)} would overwrite what {short_id(here.refinement)} left here"


def _not_its_to_undo(target: Refinement) -> str | None:
    if target.status == "held":
        return f"it rolls back {short_id(target.id)}, which is held"
    if target.actor != "import":
        return f"it rolls back {short_id(target.id)}, which was made here"
    return None
