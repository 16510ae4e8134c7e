"""What a child is born with, what it inherits later, and what its parent hears of its end."""

from msgspec.structs import replace

from ..errors import UsageError
from ..events import (
    AgentSpawned,
    ContextLoaded,
    MessageReceived,
    MessageSent,
    RunFinished,
    SessionConfigured,
    Setup,
)
from ..session.state import Session
from .workbench import Workbench

MAX_CHILDREN = 1_000
_MAX_NAME = 300


def name_for(parent: Session, wanted: str | None) -> str:
    if parent.start.depth >= parent.setup.max_depth:
        raise UsageError(
            f"subagents go at most {parent.setup.max_depth} deep (--max-depth); do it yourself"
        )
    taken = {child.name for child in parent.family.children}
    if len(taken) >= MAX_CHILDREN:
        raise UsageError(f"an agent has at most {MAX_CHILDREN:,} subagents; delete some first")
    if wanted is None:
        numbered = (f"agent-{len(parent.family.spawned) + n}" for n in range(1, len(taken) + 2))
        return next(name for name in numbered if name not in taken)
    # It is often a file's path.
    if not (wanted.strip() and wanted.isprintable() and len(wanted) <= _MAX_NAME):
        raise UsageError(f"a name is 1 to {_MAX_NAME} printable characters")
    if wanted in taken:
        raise UsageError(f"you have a subagent named {wanted!r}; rlm.list_subagents() gives it")
    return wanted


def spawn(parent: Workbench, spawned: AgentSpawned, context: ContextLoaded | None) -> Workbench:
    state, child = parent.state, parent.beside(spawned.child)
    parent.stage(spawned, cause=state.kernel.cell_event)
    start = replace(
        state.start,
        session=spawned.child,
        setup=_setup_of(spawned, state.setup),
        parent=state.id,
        continues=None,
        depth=state.start.depth + 1,
        spec=spawned.spec,
    )
    first = [start, *filter(None, [context]), MessageReceived(spawned.task, relation="parent")]
    child.session.stage(first, cause=parent.session.last_event, actor="host")
    parent.writer.commit(parent.session, child.session)
    return child


def follow_parent(child: Workbench, parent: Session) -> None:
    """A parent that is resumed with other rules, or another model, passes them on."""
    setup = _setup_of(parent.family.spawned[child.state.id], parent.setup)
    if setup != child.state.setup:
        child.session.stage([SessionConfigured(setup)], actor="host")


def was_stopped(child: Session) -> bool:
    """Whether it has work left that was not ended by its own failure, or by `refold stop`."""
    return child.unfinished and child.run.status not in ("failed", "stopped")


def notice_of(child: Session, finished: RunFinished) -> MessageSent:
    done = finished.status == "done"
    text = child.answer if done else finished.error or finished.status
    return MessageSent(
        text, "child", child.id, child.setup.name, False, "done" if done else "failed"
    )


def _setup_of(spawned: AgentSpawned, parent: Setup) -> Setup:
    return replace(parent, name=spawned.name, model=spawned.model or parent.model)
