"""The harness's one door: every change is decided here, whoever asks for it."""

from ..errors import UsageError
from ..events import (
    Check,
    Fact,
    RefinementApplied,
    RefinementChecked,
    RefinementFailed,
    RefinementHeld,
    RefinementProposed,
)
from ..text import one_line
from . import checks, importing, rollbacks, verdicts
from .edits import InvalidEditError, Propose, changes_of
from .entries import Change
from .importing import Import
from .rollbacks import RollBack
from .state import Harness

Command = Propose | RollBack | Import | verdicts.Command


def decide(state: Harness, command: Command) -> list[Fact]:
    if isinstance(command, Propose):
        return _propose(state, command)
    if isinstance(command, RollBack):
        return rollbacks.decide(state, command)
    if isinstance(command, Import):
        return importing.decide(state, command)
    return verdicts.decide(state, command)


def _propose(state: Harness, command: Propose) -> list[Fact]:
    """A person's bad edit is refused. An agent's is recorded as failed, for the audit.

    An agent's good edit is left undecided if it is the guard's model that must decide.
    """
    id_, by_person = command.refinement, command.origin.actor == "user"
    form: tuple[Check, ...]
    try:
        changes = changes_of(state, command)
    except InvalidEditError as error:
        changes, form = (), (Check("form", False, str(error)),)
    else:
        rules = checks.FORM_FOR_ALL if by_person else checks.FORM
        form = (Check("form", True), *checks.run(rules, state, command, changes))
    if failed := [check for check in form if not check.passed]:
        if by_person and not command.folder:
            raise UsageError(failed[0].detail)
        kept = () if any(check.name == "secrets" for check in failed) else changes
        checked = RefinementChecked(id_, form)
        return [_proposed(command, kept), checked, RefinementFailed(id_, failed[0].detail)]

    if by_person:
        rules = checks.POLICY_FOR_FOLDERS if command.folder else {}
    else:
        rules = {} if command.review == "off" else checks.POLICY
    policy = checks.run(rules, state, command, changes)
    facts: list[Fact] = [_proposed(command, changes), RefinementChecked(id_, form + policy)]
    if problem := next((check.detail for check in policy if not check.passed), None):
        return [*facts, RefinementHeld(id_, problem)]
    if by_person or command.review == "off":
        return [*facts, RefinementApplied(id_)]
    if command.review == "manual":
        return [*facts, RefinementHeld(id_, "it is waiting for a person's review")]
    return facts


def _proposed(command: Propose, changes: tuple[Change, ...]) -> RefinementProposed:
    edits = changes or command.edits
    summary = command.summary or ", ".join(f"{e.action} {e.kind} {e.id}" for e in edits)
    return RefinementProposed(
        refinement=command.refinement,
        scope=command.scope,
        summary=one_line(summary, 300),
        changes=changes,
        rationale=command.rationale,
        expected_outcome=command.expected_outcome,
        session=command.origin.session,
        project=command.origin.project,
        folder=command.folder,
    )
