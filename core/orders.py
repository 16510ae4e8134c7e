"""Turns what an agent is told, on the command line or by its inbox, into events."""

from msgspec.structs import replace

from . import notices
from .cells import SkipCalls
from .errors import UsageError
from .events import (
    AutonomySet,
    CompactRequested,
    GoalChanged,
    MessageReceived,
    MessageSent,
    MessageTaken,
    NoticeGiven,
    RefineRequested,
)
from .records import Record
from .slash import ChangeGoal, Compact, Order, Refine, Say, SetGoal, Undo, read_prompt
from .workbench import Workbench, new_refinement_id


def order_in(record: Record) -> Order | None:
    """Only a person's message can be a command."""
    if not isinstance(sent := record.fact, MessageSent):
        return None
    try:
        order = read_prompt(sent.text) if record.header.actor == "user" else None
    except UsageError:
        order = None
    return Say(notices.message(sent)) if order is None or isinstance(order, Undo) else order


def deliver(bench: Workbench, record: Record) -> None:
    order = order_in(record)
    if isinstance(order, Say) and isinstance(record.fact, MessageSent):
        _say(bench, MessageReceived(order.text, record.id, record.fact.relation), record)
        return
    bench.stage(MessageTaken(record.id), cause=record.id)
    if order:
        carry_out(bench, order)


def carry_out(bench: Workbench, order: Order) -> None:
    state = bench.state
    match order:
        case Say(text):
            _say(bench, MessageReceived(text))
        case Refine(level, instructions):
            refinement = new_refinement_id(bench.writer.world)
            bench.stage(RefineRequested(refinement, state.scope_for(level), instructions))
        case Compact(instructions):
            bench.do(SkipCalls("the user sent a new message first"))
            bench.session.stage([CompactRequested("command", instructions)], actor="user")
        case SetGoal(text):
            _say(bench, MessageReceived(text))
            set_goal(bench, order)
        case ChangeGoal(status) if status and state.oversight.goal and state.oversight.goal_is_open:
            bench.stage(GoalChanged(status, state.oversight.goal.text))


def set_goal(bench: Workbench, goal: SetGoal) -> None:
    autonomy = bench.state.oversight.autonomy
    if goal.tokens is not None:
        limits = replace(autonomy.limits, goal_tokens=goal.tokens)
        budget = autonomy.budget or bench.writer.world.new_id()[:16]
        bench.stage(AutonomySet(replace(autonomy, budget=budget, limits=limits)))
    bench.stage(GoalChanged("active", goal.text), NoticeGiven("goal", notices.goal(goal.text)))


def resume_goal(bench: Workbench) -> None:
    """One that paused to wait for a person goes on once a person has acted."""
    if (goal := bench.state.oversight.goal) and goal.status == "paused" and goal.reason:
        bench.stage(GoalChanged("active", goal.text))


def _say(bench: Workbench, received: MessageReceived, sent: Record | None = None) -> None:
    by_person = sent is None or sent.header.actor == "user"
    bench.do(SkipCalls("a new message came first"))
    bench.session.stage([received], cause=received.message, actor="user" if by_person else "host")
    if by_person:
        resume_goal(bench)
