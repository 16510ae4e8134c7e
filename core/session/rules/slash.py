"""What a message or a slash command does, given directly or through the inbox."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import assert_never

from msgspec.structs import replace

from ... import notices, prompts
from ...errors import UsageError
from ...events import Event
from ...events.autonomy import AutonomySet
from ...events.harness import RefineRequested
from ...events.model import CompactRequested, MessageReceived
from ...events.session import RunStarted, SessionConfigured
from ...events.tree import MessageSent, MessageTaken
from ...harness import view
from ...harness.invocation import invocation
from ...harness.state import Harness
from ...log.records import Record
from ...values import Value
from .. import btw, cells, inbox
from ..budget import Spend
from ..cells import SkipCalls
from ..commands import (
    Btw,
    ChangeGoal,
    Compact,
    Continue,
    Heartbeat,
    Refine,
    Rename,
    Rollback,
    SessionCommand,
    SetAutonomy,
    SetEffort,
    SetGoal,
    SetModel,
    UserMessage,
    converses,
    is_setting,
    read_prompt,
)
from ..limits import autonomy_for, refuse_unpriced
from ..state import Session
from . import subagents, task


class ApplyCommand(Value, frozen=True):
    """It opens a run, unless one is open or the command only changes a setting."""

    command: SessionCommand
    harness: Harness
    new_id: str
    # What the whole tree has taken from its budget, and those of its models that have no price.
    spent: Spend = Spend()
    unpriced: tuple[str, ...] = ()
    # The inbox event that gave it.
    sent: Record | None = None
    # For one that is given directly: the inbox, whose older commands must not undo it later.
    queued: Sequence[Record] = ()
    # The session's model, if the command has images and that model takes none.
    text_only_model: str | None = None
    # For a side question, which must not see what has been rolled back since the last turn.
    show: view.ShowHarness | None = None


class Dismiss(Value, frozen=True):
    """Consume an event of the inbox without showing it to the agent."""

    message: str
    refusal: str | None = None


Command = ApplyCommand | Dismiss | inbox.SettleWithdrawals


def decide(state: Session, command: Command) -> list[Event]:
    if isinstance(command, Dismiss):
        return [MessageTaken(command.message, command.refusal)]
    if isinstance(command, inbox.SettleWithdrawals):
        return [*inbox.decide(command)]
    asked, sent = command.command, command.sent
    check_receiver(asked, is_subagent=state.start.parent is not None)
    opens_run = not (state.run.open or is_setting(asked))
    return [
        *([RunStarted(converse=converses(asked))] if opens_run else []),
        *([MessageTaken(sent.id)] if sent and not isinstance(asked, UserMessage) else []),
        *(
            MessageTaken(older.id, _not_carried_out(older, "a later command replaced it"))
            for older in command.queued
            if is_setting(asked)
            and not isinstance(asked, Btw)
            and type(command_in(older)) is type(asked)
        ),
        *_applied(state, command),
    ]


def check_receiver(command: SessionCommand, *, is_subagent: bool) -> None:
    if is_subagent and isinstance(command, SetModel | SetEffort | Rename | SetAutonomy):
        raise UsageError("a subagent has its name and its settings from its parent; tell that")
    if is_subagent and isinstance(command, SetGoal) and command.tokens:
        raise UsageError("a subagent spends its root session's budget; give --budget to that one")


def _applied(state: Session, given: ApplyCommand) -> list[Event]:
    match command := given.command:
        case UserMessage():
            return _received(state, command, given, given.sent)
        case Refine(resumes=True):
            return []
        case Refine(level, instructions, feedback=feedback, score=score):
            id_, scope = f"r-{given.new_id}", state.scope_for(level)
            return [RefineRequested(id_, scope, instructions, feedback=feedback, score=score)]
        case Compact(instructions):
            skipped = cells.decide(state.kernel, SkipCalls("the user sent a new message first"))
            return [*skipped, CompactRequested("command", instructions)]
        case SetGoal(text, tokens):
            goal = task.decide(state, task.StartGoal(text, tokens, given.spent, given.new_id))
            return [*_received(state, UserMessage(text), given, None), *goal]
        case ChangeGoal(status):
            return task.decide(state, task.SetGoalStatus(status)) if status else []
        case Continue():
            return task.decide(state, task.ResumeGoal())
        case SetModel(model, thinking):
            thinking = thinking or state.setup.thinking
            return [SessionConfigured(replace(state.setup, model=model, thinking=thinking))]
        case SetEffort(level):
            setup = replace(state.setup, thinking=command.thinking)
            return [SessionConfigured(setup)] if level and setup != state.setup else []
        case Btw(question):
            if state.conversation.last is None:
                raise UsageError("/btw needs a conversation; send a message first")
            news = view.decide(state.view, given.show) if given.show else ()
            return [btw.prompt_for(question, news)]
        case Rename(name):
            renamed = replace(state.setup, name=name)
            return [SessionConfigured(renamed)] if renamed != state.setup else []
        case SetAutonomy(options):
            autonomy = autonomy_for(options, state.task.autonomy, given.new_id)
            refuse_unpriced(autonomy.limits, given.unpriced)
            return [AutonomySet(autonomy)]
        case _:
            assert_never(command)


def _received(
    state: Session, said: UserMessage, given: ApplyCommand, sent: Record | None
) -> list[Event]:
    text, harness = said.text, given.harness
    relation = sent.fact.relation if sent and isinstance(sent.fact, MessageSent) else "user"
    by_person = sent is None or sent.header.actor == "user"
    return [
        *cells.decide(state.kernel, SkipCalls("a new message came first")),
        MessageReceived(
            text, sent.id if sent else None, relation, said.images, given.text_only_model
        ),
        *(invocation(text, harness, state.scopes) if by_person else ()),
        *(task.decide(state, task.ResumeGoal()) if by_person else ()),
    ]


def command_in(record: Record) -> SessionCommand | None:
    """Only a person's message can be a slash command."""
    if not isinstance(sent := record.fact, MessageSent):
        return None
    if sent.undelivered:
        return UserMessage(prompts.notice(f"Your message {sent.text.replace('<', '&lt;')}"))
    try:
        command = read_prompt(sent.text) if record.header.actor == "user" else None
    except UsageError:
        command = None
    if command is None or isinstance(command, UserMessage | Rollback | Heartbeat):
        return UserMessage(notices.message(sent), sent.images)
    return command


def is_btw(record: Record) -> bool:
    """Whether it is a side question that is to be answered at once."""
    return isinstance(command_in(record), Btw) and not inbox.is_follow_up(record)


def refusal_of(record: Record, error: UsageError) -> Dismiss:
    return Dismiss(record.id, _not_carried_out(record, str(error)))


def _not_carried_out(record: Record, why: str) -> str:
    text = record.fact.text if isinstance(record.fact, MessageSent) else ""
    return f"{inbox.quoted(text)} was not carried out: {why}"


def leading_commands(unread: Iterable[Record]) -> Iterator[Record]:
    """Those at the head of an inbox that need no turn: settings, and then at most one other."""
    for record in unread:
        if (command := command_in(record)) is None or converses(command):
            return
        yield record
        if not is_setting(command):
            return


def needs_run(state: Session, *, took_commands: bool, has_messages: bool) -> bool:
    """Whether an agent that was woken takes turns, once the leading commands are carried out."""
    resumes = state.start.parent is not None and subagents.was_stopped(state)
    return has_messages or resumes or not took_commands


def leading_settings(unread: Iterable[Record]) -> list[Record]:
    return [*takewhile(lambda r: (asked := command_in(r)) and is_setting(asked), unread)]


def urgent(state: Session, unread: Iterable[Record]) -> list[Record]:
    """New limits can't wait for a cell to end, as it may be waiting for subagents that spend.

    A change of model that was sent before them keeps its place.
    """
    steering = [(r, command_in(r)) for r in unread if not inbox.is_follow_up(r)]
    limits = [r.version for r, asked in steering if isinstance(asked, SetAutonomy)]
    if not limits or state.task.gate_running:
        return []
    kinds = SetModel | SetAutonomy
    return [r for r, asked in steering if isinstance(asked, kinds) and r.version <= limits[-1]]


def only_asks(command: object) -> bool:
    """Whether it only asks how something stands."""
    return command in (SetEffort(""), ChangeGoal(None))


def changes_nothing(state: Session, command: SessionCommand | None) -> bool:
    return only_asks(command) or (isinstance(command, ChangeGoal) and not state.task.goal_is_open)


def report(state: Session, command: SessionCommand | None) -> str | None:
    """How the setting that `command` names now stands."""
    match command:
        case SetModel(_, str(level)):
            return f"The model is {state.setup.model}, and its thinking level is {level}."
        case SetModel():
            return f"The model is {state.setup.model}."
        case SetEffort():
            level = state.setup.thinking or "the provider's default"
            return f"The effort is {level}."
        case Btw():
            return state.last_btw.answer if state.last_btw else None
        case Rename():
            return f"The session is named {state.setup.name}."
        case SetAutonomy():
            return f"Autonomous mode is {'on' if state.task.autonomy.unattended else 'off'}."
        case ChangeGoal():
            goal = state.task.goal
            return f"The goal is {goal.status}: {goal.text}" if goal else "There is no goal."
    return None
