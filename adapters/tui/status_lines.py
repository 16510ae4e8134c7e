"""The status line, the line that says what an agent is doing, and /usage."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from rich.cells import cell_len

from ...core.events.autonomy import GateStarted
from ...core.events.kernel import CellStarted
from ...core.events.model import ModelRequested
from ...core.rounding import percent
from ...core.session.budget import goal_tokens_used
from ...core.session.usage import Bill
from ...core.text import counted, one_line
from ...projections.transcript import AgentTranscript, Transcript
from ..terminal.events import dollars
from ..terminal.jobs import duration
from ..terminal.screen import Line, Span, escaped, table

_PURPOSES = {"compact": "Compacting", "refine": "Refining", "guard": "The guard is judging"}
_NEARLY = 0.8
_GAP = " · "


def status_line(tree: Transcript, agent: AgentTranscript, width: int) -> Line:
    """Where the room is short, the words are too."""
    for brief in (False, True):
        parts = list(_gauges(tree, agent, brief))
        room = width - sum(cell_len(escaped(part.text)) + len(_GAP) for part in parts)
        if room >= len(agent.model):
            break
    model = agent.model if room >= len(agent.model) else agent.model.rpartition("/")[2]
    first = Span(one_line(model or "no model", max(room, 12)), "cyan" if model else "red")
    return [first, *(span for part in parts for span in (Span(_GAP, "dim"), part))]


def _gauges(tree: Transcript, agent: AgentTranscript, brief: bool) -> Iterator[Span]:
    if effort := agent.setup.thinking:
        yield Span(effort if brief else f"effort {effort}")
    label = "ctx" if brief else "context"
    if agent.context and agent.window:
        share, whole = agent.context / agent.window, "" if brief else f" of {_short(agent.window)}"
        yield Span(f"{label} {percent(share)}{whole}", "yellow" if share > _NEARLY else "")
    else:
        yield Span(f"{label} -")
    bill = tree.bill()
    if bill.cost is not None or not bill.calls:
        yield Span(_money(bill.cost or 0))
    else:
        yield Span(f"{'-' if bill.tokens is None else _short(bill.tokens)} tokens")
    if limits := list(_limits(tree)):
        # The first, until another is half spent.
        share, told = max(limits, key=lambda limit: max(limit[0], 0.5))
        style = "yellow" if share > _NEARLY else ""
        yield Span(f"budget {percent(share)}" if brief else f"budget {told}", style)
    else:
        yield Span("no budget", "dim")
    asked = agent.setup.sandbox
    mode = ("on" if agent.kernel.sandbox else "off") if agent.kernel else asked.mode
    offline = "" if asked.network else ", offline"
    yield Span(f"sandbox {mode}{offline}", "yellow" if mode == "off" else "")
    task = tree.top.task
    if task.autonomy.unattended:
        yield Span("auto" if brief else "autonomous", "magenta")
    if task.goal and task.goal_is_open:
        yield Span("goal" if brief else f"goal {task.goal.status}", "magenta")


def _limits(tree: Transcript) -> Iterator[tuple[float, str]]:
    """Each limit's share that is spent, and the same in words."""
    task, spent = tree.top.task, tree.spent()
    limits, run = task.autonomy.limits, tree.top.run
    running = max(0, _since(run.started_at) - run.suspended) if run else 0
    for taken, most, words, unit in (
        (spent.cost, limits.cost, _money, ""),
        (spent.tokens, limits.tokens, _short, " tokens"),
        (goal_tokens_used(limits, spent), limits.goal_tokens, _short, " goal tokens"),
        (spent.turns, limits.turns, _short, " turns"),
        (task.continuations, limits.continuations, _short, " continuations"),
        (task.seconds + running, limits.seconds, duration, ""),
    ):
        if most is not None:
            yield taken / most if most else 0, f"{words(taken)}/{words(most)}{unit}"


def activity(tree: Transcript, agent: AgentTranscript) -> str:
    match fact := agent.doing and agent.doing.fact:
        case CellStarted() if agent.doing:
            return f"Running cell {fact.cell} · {duration(_since(agent.doing.header.time))}"
        case GateStarted():
            doing = f"Running the gate `{one_line(fact.command, 30)}`"
        case ModelRequested():
            doing = _PURPOSES.get(fact.purpose, "Working")
        case _ if any(other.parent == agent.id and other.run for other in tree.agents.values()):
            doing = "Waiting for subagents"
        case _:
            doing = "Working"
    return f"{doing} · {duration(_since(agent.run.started_at))}" if agent.run else doing


def usage_lines(tree: Transcript) -> Iterator[Line]:
    def row(first: str, second: str, bill: Bill) -> Line:
        counts = (
            "-" if n is None else f"{n:,}" for n in (bill.calls, bill.tokens, bill.cache_read)
        )
        return [first, second, *counts, dollars(bill.cost)]

    agents, columns = tree.agents.values(), ("CALLS", "TOKENS", "CACHED", "COST")
    totals = defaultdict[tuple[str, str], Bill](Bill)
    for key, bill in (item for agent in agents for item in agent.bills.items()):
        totals[key] += bill
    lines = [*(row(*key, bill) for key, bill in totals.items()), row("all", "", tree.bill())]
    yield from table(("PURPOSE", "MODEL", *columns), lines)
    if len(agents) > 1:
        each = (row(name_of(a), a.status, a.bill) for a in agents)
        yield from ([], *table(("AGENT", "STATUS", *columns), each))
    yield []
    if (top := tree.top).context and top.window:
        yield [f"Context: {top.context:,} of {counted(top.window, 'token')}, at the last turn"]
    yield ["Budget: ", ", ".join(told for _, told in _limits(tree)) or "none"]


def name_of(agent: AgentTranscript) -> str:
    return agent.setup.name or agent.id[:8] or "new session"


def _since(time: str) -> float:
    return max(0, (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds())


def _short(count: float) -> str:
    size, suffix = (10**6, "M") if count >= 10**6 else (1000, "k") if count >= 1000 else (1, "")
    return f"{count / size:.1f}".removesuffix(".0") + suffix


def _money(cost: float) -> str:
    return f"${cost:.4f}" if 0 < cost < 0.01 else f"${cost:,.2f}"
