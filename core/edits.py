"""Turns the edits that someone asks for into changes to the harness as it now is."""

from collections.abc import Mapping

from .entries import MAX_EDITS, Change, Edit, Scope, form_problem
from .events import Actor, Review, SkillFolder
from .harness import Harness, short_id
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
    review: Review = "guard"
    folder: SkillFolder | None = None
    # What the checks need from outside: the edits' ids that name an installed module, and the
    # text of their files by blob.
    installed: tuple[str, ...] = ()
    texts: Mapping[str, str] = {}


class InvalidEditError(Exception):
    pass


def named(change: Edit | Change) -> str:
    return f"{change.kind} {one_line(change.id, 100)!r}"


def changes_of(state: Harness, command: Propose) -> tuple[Change, ...]:
    if command.unreadable:
        raise InvalidEditError(command.unreadable)
    if not 0 < len(command.edits) <= MAX_EDITS:
        raise InvalidEditError(f"a refinement has 1 to {MAX_EDITS} edits")
    changes: dict[tuple[str, str], Change] = {}
    for edit in command.edits:
        try:
            if (edit.kind, edit.id) in changes:
                raise InvalidEditError("the same refinement already edits it")
            changes[edit.kind, edit.id] = _change(state, command, edit)
        except InvalidEditError as error:
            raise InvalidEditError(f"can't {edit.action} {named(edit)}: {error}") from None
    return tuple(changes.values())


def _change(state: Harness, command: Propose, edit: Edit) -> Change:
    key, level = (command.scope, edit.kind, edit.id), command.scope.level
    before, revision = state.entry(key), state.revisions.get(key)
    elsewhere = None if before else state.lookup(command.in_view, edit.kind, edit.id)
    if revision and command.based_on is not None and revision.applied_at > command.based_on:
        raise InvalidEditError(f"{short_id(revision.refinement)} changed it in the meantime")
    if edit.action == "create" and before:
        raise InvalidEditError(f"it already exists in the {level} scope; update it instead")
    if edit.action in ("update", "delete") and not before and not elsewhere:
        raise InvalidEditError("there is no such entry")
    if edit.action == "delete" and elsewhere:
        lives_in = elsewhere.revision.scope.level
        raise InvalidEditError(f"it is in the {lives_in} scope, not the {level} scope")
    copied = elsewhere if edit.action == "update" else None
    after = None if edit.action == "delete" else edit.applied_to(copied.entry if copied else before)
    if after and (problem := form_problem(after)):
        raise InvalidEditError(problem)
    source = copied.revision.scope if copied else None
    return Change(*key, before, after, edit.reason, edit.evidence, source)
