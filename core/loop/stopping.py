"""Carries out the stops and interrupts that come to an agent's inbox."""

from typing import TYPE_CHECKING

from ..events import MessageTaken, RunFinished, RunStarted, StopRequested
from ..log.records import Record
from ..session import mail
from ..session.effects import FinishRun
from . import spawning

if TYPE_CHECKING:
    from .agent import Agent


def requests_to(agent: "Agent") -> list[Record]:
    return mail.pending_stops(agent.bench.writer.log, agent.state.id, agent.state.consumed)


def take(agent: "Agent", requests: list[Record]) -> None:
    for request in requests:
        agent.bench.stage(MessageTaken(request.id), cause=request.id)


def drop_stale(agent: "Agent") -> None:
    """Before a person's new run: those that wait were meant for one that has ended."""
    take(agent, requests_to(agent))


def obey(agent: "Agent") -> None:
    if not (requests := requests_to(agent)):
        return
    take(agent, requests)
    stops = any(request.fact == StopRequested("stopped") for request in requests)
    ending = FinishRun("stopped" if stops else "interrupted", _why(stops))
    if agent is agent.tree.top:
        agent.tree.halt(FinishRun("interrupted", "its parent stopped"), top=ending)
    else:
        agent.tree.chore(lambda child: _stop_child(child, ending), agent)


def _why(stops: bool) -> str:
    return f"it was {'stopped' if stops else 'interrupted'} on request"


async def _stop_child(child: "Agent", ending: FinishRun) -> None:
    tree, bench = child.tree, child.bench
    if tree.is_busy(child) or spawning.was_stopped(child.state):
        finished = RunFinished(ending.status, ending.error)
        # First, or the parent could find its children settled and end without having heard.
        tree.tell_parent(child, spawning.notice_of(child.state, finished))
        await tree.stop([child], ending)
        if child.state.run.error != ending.error and not tree.is_busy(child):
            # It was still waiting for its turn.
            bench.stage(RunStarted(converse=True), finished)
    bench.commit()
