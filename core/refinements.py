"""The harness's one door: every change is decided here, whoever asks for it."""

from .entries import MAX_EDITS, Change, Edit, Scope, form_problem
from .errors import ConflictError, RefoldError, UsageError
from .events import (
    Actor,
    Check,
    Fact,
    RefinementApplied,
    RefinementChecked,
    RefinementFailed,
    RefinementProposed,
)
from .harness import Harness, Refinement, Revision, short_id
from .text import one_line
from .values import Value


class Origin(Value, frozen=True):
    """Who asks, and from where."""

    actor: Actor
    project: str | None
    session: str | None = None


class Propose(Value, frozen=True):
    refinement: str
    origin: Origin
    scope: Scope
    # The scopes that the proposer sees: updating an entry of another one copies it into `scope`.
    in_view: tuple[Scope, ...]
    edits: tuple[Edit, ...]
    summary: str = ""
    rationale: str = ""
    expected_outcome: str = ""
    # The harness version that the edits were written against, if they took time to write.
    based_on: int | None = None
    # Why the proposal could not be read at all.
    unreadable: str | None = None


class RollBack(Value, frozen=True):
    refinement: str
    origin: Origin
    target: str


class _InvalidEditError(Exception):
    pass


def decide(state: Harness, command: Propose | RollBack) -> list[Fact]:
    """A person's bad edit is refused. An agent's is recorded as failed, for the audit."""
    if isinstance(command, RollBack):
        return _roll_back(state, command)
    id_ = command.refinement
    try:
        changes, problem = _changes(state, command), None
    except _InvalidEditError as error:
        if command.origin.actor == "user":
            raise UsageError(str(error)) from None
        changes, problem = (), str(error)
    summary = command.summary or ", ".join(f"{e.action} {e.kind} {e.id}" for e in command.edits)
    proposed = RefinementProposed(
        refinement=id_,
        scope=command.scope,
        summary=one_line(summary, 300),
        changes=changes,
        rationale=command.rationale,
        expected_outcome=command.expected_outcome,
        session=command.origin.session,
        project=command.origin.project,
    )
    checked = RefinementChecked(id_, (Check("form", problem is None, problem or ""),))
    return [
        proposed,
        checked,
        RefinementFailed(id_, problem) if problem else RefinementApplied(id_),
    ]


def _changes(state: Harness, command: Propose) -> tuple[Change, ...]:
    if command.unreadable:
        raise _InvalidEditError(command.unreadable)
    if not 0 < len(command.edits) <= MAX_EDITS:
        raise _InvalidEditError(f"a refinement has 1 to {MAX_EDITS} edits")
    changes: dict[tuple[str, str], Change] = {}
    for edit in command.edits:
        try:
            if (edit.kind, edit.id) in changes:
                raise _InvalidEditError("the same refinement already edits it")
            changes[edit.kind, edit.id] = _change(state, command, edit)
        except _InvalidEditError as error:
            name = f"{edit.kind} {one_line(edit.id, 100)!r}"
            raise _InvalidEditError(f"can't {edit.action} {name}: {error}") from None
    return tuple(changes.values())


def _change(state: Harness, command: Propose, edit: Edit) -> Change:
    key, level = (command.scope, edit.kind, edit.id), command.scope.level
    before = state.entry(key)
    seen = state.lookup(command.in_view, edit.kind, edit.id)
    revision = state.revisions.get(key)
    if revision and command.based_on is not None and revision.applied_at > command.based_on:
        raise _InvalidEditError(f"{short_id(revision.refinement)} changed it in the meantime")
    if edit.action == "create" and before:
        raise _InvalidEditError(f"it already exists in the {level} scope; update it instead")
    if edit.action in ("update", "delete") and not before and not seen:
        raise _InvalidEditError("there is no such entry")
    if edit.action == "delete":
        if not before and seen:
            lives_in = seen.revision.scope.level
            raise _InvalidEditError(f"it is in the {lives_in} scope, not the {level} scope")
        after = None
    else:
        after = edit.applied_to(
            before or (seen.entry if seen and edit.action == "update" else None)
        )
        if problem := form_problem(after):
            raise _InvalidEditError(problem)
    return Change(command.scope, edit.kind, edit.id, before, after, edit.reason, edit.evidence)


def _roll_back(state: Harness, command: RollBack) -> list[Fact]:
    target = state.find(command.target)
    name = short_id(target.id)
    if target.rolled_back_by:
        undone_by = short_id(target.rolled_back_by)
        raise RefoldError(
            f"{name} is already rolled back; to restore it, run `refold rollback {undone_by}`"
        )
    if target.status != "applied":
        raise RefoldError(f"{name} is {target.status}, so there is nothing to roll back")
    if later := standing_on(state, target):
        names = ", ".join(map(short_id, reversed(later)))
        raise ConflictError(
            f"can't roll back {name}: later edits to the same entries still stand; "
            f"first roll back {names}",
            later,
        )
    changes = tuple(
        Change(change.scope, change.kind, change.id, before=change.after, after=change.before)
        for change in target.proposal.changes
    )
    proposed = RefinementProposed(
        refinement=command.refinement,
        scope=target.proposal.scope,
        summary=f"Roll back {name}",
        changes=changes,
        session=command.origin.session,
        project=command.origin.project,
        reverts=(target.id,),
    )
    checked = RefinementChecked(command.refinement, (Check("no_conflict", passed=True),))
    return [proposed, checked, RefinementApplied(command.refinement)]


def standing_on(state: Harness, target: Refinement) -> tuple[str, ...]:
    """The later refinements that keep an entry from being as `target` left it, oldest first."""
    found = {
        revision.refinement: revision.applied_at
        for change in target.proposal.changes
        for revision in _net_revisions(state.revisions[change.key], since=target.applied_at or 0)
    }
    return tuple(sorted(found, key=found.__getitem__))


def _net_revisions(newest: Revision, since: int) -> list[Revision]:
    """The revisions after `since`, less every detour that came back to an earlier content."""
    path: list[Revision] = []
    place: dict[str, int] = {}
    for revision in reversed([r for r in newest.lineage() if r.applied_at >= since]):
        if revision.digest in place:
            while len(path) > place[revision.digest] + 1:
                del place[path.pop().digest]
        else:
            place[revision.digest] = len(path)
            path.append(revision)
    return path[1:]
