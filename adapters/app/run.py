"""Runs one command of a session to its end, and says how it ended."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from ...core.events.harness import RefineRequested
from ...core.log.records import Record
from ...core.messages import DeltaKind, Purpose
from ...core.ports import Game, OnDelta
from ...core.runtime import inboxes
from ...core.runtime.journals import Journals
from ...core.session import commands
from ...core.session.commands import SessionCommand
from ...core.session.rules.slash import changes_nothing, report
from ...core.session.state import Session
from ...projections.sessions import SessionRow
from ...projections.views import RunResult, event_view
from ...projections.warnings import warning_of
from . import impact_cache
from .bootstrap import Bootstrap, NewTrial
from .home import Home
from .options import RunOptions
from .pins import Pinned

if TYPE_CHECKING:
    from ...core.runtime.tree import Tree
    from ...core.runtime.wakeups import Waker


async def run(
    home: Home,
    command: SessionCommand | None,
    resumed: SessionRow | None,
    options: RunOptions,
    *,
    pinned: Pinned | None = None,
    game: Game | None = None,
    new_trial: NewTrial | None = None,
    on_record: Callable[[Record], None] | None = None,
    blobs: Sequence[bytes] = (),
) -> RunResult:
    """`blobs` are those that `command` names. They are stored only if the run starts."""
    asked_for: list[str] = []

    def on_commit(record: Record) -> None:
        asked_for.extend(refinements_asked_in(record))
        if warning := warning_of(record.fact):
            home.warn(warning)
        if on_record:
            on_record(record)
        if on_event := options.get("on_event"):
            on_event(event_view(record))

    def show(kind: DeltaKind, text: str) -> None:
        if kind != "output" and (on_delta := options.get("on_delta")):
            on_delta(kind, text)
        elif kind == "output" and (on_output := options.get("on_output")):
            on_output(text)

    def deltas_of(session: str, purpose: Purpose) -> OnDelta:
        shown = session == bootstrap.session and purpose != "ask"
        return show if shown else lambda *_: None

    async with AsyncExitStack() as stack:
        bootstrap = Bootstrap(
            stack, home, resumed, options, on_commit, pinned=pinned, game=game, new_trial=new_trial
        )
        if resumed and bootstrap.resumed:
            state = bootstrap.resumed.state
            if changes_nothing(state, command):
                return answer_without_run(state, command)
            if command is None and not _has_work(home, state):
                home.warn(f"session {resumed.id} has nothing left to finish; give it a prompt")
                error = state.run.error
                return RunResult(resumed.id, "failed" if error else "done", state.answer, error)
            queued = state.refines.queue if command is None else ()
            asked_for += [request.refinement for request in queued if request.trigger == "command"]
        await bootstrap.try_checks()
        tree = bootstrap.tree(command, deltas_of, blobs=blobs)
        return await run_tree(home, tree, command, asked_for)


async def run_tree(
    home: Home, tree: "Tree", command: SessionCommand | None, asked_for: list[str]
) -> RunResult:
    """Runs a tree that has begun `command`. `asked_for` grows as its events are committed."""
    # Pending stops were meant for a run that has ended.
    tree.top.dismiss(tree.top.stop_requests())
    began_at = home.log.last_position()
    await tree.run()
    impact_cache.keep_up(home.log, began_at)
    return _result_of(home, tree.top.journals, asked_for, command)


async def wake(home: Home, tree: "Tree", waker: "Waker") -> None:
    """Runs the agents of an idle tree that have new messages."""
    began_at = home.log.last_position()
    await waker.run(tree)
    impact_cache.keep_up(home.log, began_at)


def refinements_asked_in(record: Record) -> list[str]:
    """The refinement that a /refine asks for, if this is its event."""
    fact = record.fact
    return (
        [fact.refinement] if isinstance(fact, RefineRequested) and fact.trigger == "command" else []
    )


def answer_without_run(state: Session, command: SessionCommand | None) -> RunResult:
    error = state.last_btw.error if state.last_btw and isinstance(command, commands.Btw) else None
    return RunResult(state.id, "failed" if error else "done", report(state, command) or "", error)


def _has_work(home: Home, state: Session) -> bool:
    return state.unfinished or bool(inboxes.pending(home.log, state.id, state.inbox))


def _result_of(
    home: Home, journals: Journals, asked_for: list[str], command: SessionCommand | None
) -> RunResult:
    state, status = journals.state, journals.state.run.status or "done"
    if command and commands.is_setting(command):
        return answer_without_run(state, command)
    made = journals.harness.state.refinements.get(asked_for[-1]) if asked_for else None
    error = state.run.error or (made.reason if made and made.status == "failed" else None)
    answer = state.answer if command is None or commands.converses(command) else ""
    return RunResult(
        session=state.id,
        status="failed" if error and status == "done" else status,
        answer=answer or report(state, command) or "",
        error=error,
        refinement=home.view(made) if made else None,
    )
