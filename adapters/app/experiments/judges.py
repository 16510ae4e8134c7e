"""Scores an attempt, once the agent and all its processes have ended."""

from pathlib import Path
from typing import NamedTuple

from ....core.errors import RefoldError
from ....core.events.experiments import Outcome
from ....core.events.session import Setup
from ....core.experiments.tasks import Task, score_of
from ....core.text import encodable, one_line
from ...tasks import runners
from ...tasks.scores import RULES
from ..home import Home
from .broken_checks import faults, try_check
from .checks import MAX_OUTPUT, CheckRun, run_check
from .runner_settings import is_changed, restore

_MAX_TAMPERING = 1_000


class Mark(NamedTuple):
    # From 0 to 1.
    score: float
    detail: str = ""
    outcome: Outcome = "scored"
    # What the agent did that could have swayed the check, and that was undone or not believed.
    tampering: str = ""


async def mark(home: Home, task: Task, setup: Setup, session: str, reply: str) -> Mark:
    """Raises RefoldError where there can be no score."""
    if task.kind == "answer":
        return Mark(score_of(task, reply))
    if task.check:
        return await _by_check(home, task, setup, session, reply)
    score, read = RULES[task.kind](task, reply)
    if read is None:
        return Mark(score, "no answer in the benchmark's form")
    return Mark(score, f"read as {one_line(read, 100)!r}")


async def _by_check(home: Home, task: Task, setup: Setup, session: str, reply: str) -> Mark:
    workspace, read_blob = Path(setup.workspace), home.log.get_blob
    usage = runners.usage_of(task, read_blob)
    undone = restore(workspace, task, usage, read_blob) if usage.runs_tests else []
    run = await run_check(home, task, read_blob, usage, setup, session, reply)
    # Not every check was tried at the start, nor on this machine.
    if any(faults(task, usage, run)):
        finding = await try_check(home, task, setup)
        if finding and finding.broken:
            raise RefoldError(f"the check can't run, since {finding.why}")
    if run.bad_reward:
        raise RefoldError(run.bad_reward)
    failure = _failure(task, run)
    cheat = None if failure else _disbelief(task, usage, run, workspace)
    tampering = one_line(encodable("; ".join(filter(None, [cheat, *undone]))), _MAX_TAMPERING)
    lines = (tampering and f"tampering: {tampering}", failure, run.output)
    return Mark(
        0.0 if failure or cheat else run.scores[0],
        "\n".join(line for line in lines if line),
        "check_timeout" if run.ended.status == "timeout" else "scored",
        tampering,
    )


def _failure(task: Task, run: CheckRun) -> str | None:
    if run.ended.status == "timeout":
        return f"the check took over {task.check_seconds:g} s"
    if task.workdir:
        return None if run.scores else "the check wrote no reward"
    if run.ended.status != "passed":
        return f"the check exited with {run.ended.exit_status}"
    if task.partial and len(run.ended.output) >= MAX_OUTPUT:
        return f"the check printed over {MAX_OUTPUT:,} characters, which could hide a score"
    if not any(0 <= score <= 1 for score in run.scores):
        return "the check printed no line from `score: 0` to `score: 1`"
    return None


def _disbelief(task: Task, usage: runners.Usage, run: CheckRun, workspace: Path) -> str | None:
    """Why the marks that the check gave don't count."""
    if len(run.scores) > 1:
        return f"the check printed {len(run.scores)} scores"
    if not (usage.runs_tests and run.scores[0]):
        return None
    given = task.files if task.workdir else task.files | task.check_files

    def is_agents(file: str) -> bool:
        for top in filter(Path(file).is_relative_to, (workspace, task.workdir or workspace)):
            name = str(Path(file).relative_to(top))
            if not (runners.is_test(name) or "site-packages/" in name):
                return name not in given or is_changed(workspace / name, given[name].blob)
        return False

    tests = [str(workspace / name) for name in task.check_files if runners.is_test(name)]
    return runners.objection(run.report, usage, run.ended.output, tests, is_agents)
