"""Tries an experiment's checks before its first attempt, so that no model is paid for nothing."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from itertools import zip_longest
from typing import ParamSpec, TypeVar

from ....core.errors import RefoldError
from ....core.events.experiments import Slot
from ....core.experiments import state as experiments
from ....core.experiments.tasks import Task
from ....core.text import counted
from ...config.text_files import Warn
from .broken_checks import Finding, try_check
from .experiment_streams import ExperimentStream

MAX_TRIED = 500
_MAX_WARNINGS = 5
# What differs between the checks that one template makes.
_PARTICULARS = re.compile(r"""\d+|'[^']*'|"[^"]*\"""")

# Tries the check of that slot's task, here or elsewhere.
Trier = Callable[[Slot], Awaitable[Finding | None]]
P = ParamSpec("P")
T = TypeVar("T")


async def try_task(stream: ExperimentStream, slot: Slot) -> Finding | None:
    return await try_check(stream.home, stream.task(slot), stream.state.plan.setup)


def after_preflight(
    stream: ExperimentStream,
    runner: Callable[P, Awaitable[T]],
    parallel: int,
    trier: Trier,
) -> Callable[P, Awaitable[T]]:
    """`runner`, which raises RefoldError instead if any check is broken."""
    lock, passed, failure = asyncio.Lock(), False, None

    async def run(*args: P.args, **named: P.kwargs) -> T:
        nonlocal passed, failure
        async with lock:
            if not (passed or failure):
                try:
                    await try_all(_to_try(stream), trier, parallel, stream.home.warn)
                    passed = True
                except RefoldError as error:
                    failure = error
        if failure:
            raise failure
        return await runner(*args, **named)

    return run


def distinct_checks(tasks: Iterable[Task]) -> list[str]:
    """A task for each. One of each form comes first, since a fault is seldom in one alone."""
    distinct: dict[object, Task] = {}
    for task in (task for task in tasks if task.check):
        files = (frozenset(task.files), frozenset(task.check_files.items()))
        key = (task.check, task.partial, task.check_seconds, task.editable, files)
        distinct.setdefault(key, task)
    forms: dict[str, str] = {}
    for task in distinct.values():
        text = " ".join([task.check, *sorted(task.check_files)])
        forms.setdefault(_PARTICULARS.sub("", text), task.id)
    return [*dict.fromkeys([*forms.values(), *(task.id for task in distinct.values())])]


def _to_try(stream: ExperimentStream) -> dict[Slot, str]:
    """The training and the test tasks by turns. A set that is under way has only what is due."""
    state = stream.state
    scored = [slot for slot in state.results if state.score(slot) is not None]
    due = [slot for lane in experiments.due(state) for slot in lane]

    def of_set(arm: str, tasks: Iterable[Task], is_test: bool) -> list[Slot]:
        if any(stream.is_test(slot) == is_test for slot in scored):
            wanted = {slot.task for slot in due if stream.is_test(slot) == is_test}
            tasks = (task for task in tasks if task.id in wanted)
        return [Slot(arm, id_, 1) for id_ in distinct_checks(tasks)]

    first = of_set(state.plan.arms[0].name, stream.tasks.values(), is_test=False)
    test = of_set(experiments.BASELINE, stream.test_tasks.values(), is_test=True)
    slots = (slot for pair in zip_longest(first, test) for slot in pair if slot)
    return {s: f"{'test task' if stream.is_test(s) else 'task'} {s.task}" for s in slots}


async def try_all(
    names: Mapping[T, str],
    trier: Callable[[T], Awaitable[Finding | None]],
    parallel: int,
    warn: Warn,
    refusal: type[RefoldError] = RefoldError,
) -> None:
    """Raises `refusal` if a check is broken. `names` has what to try, each with its task's name."""
    slots = list(names)
    if len(slots) > MAX_TRIED:
        warn(f"trying {MAX_TRIED} of {len(slots):,} checks first, and any other if it looks broken")
    pending, findings = iter(slots[:MAX_TRIED]), dict[T, Finding]()

    async def work() -> None:
        for slot in pending:
            if finding := await trier(slot):
                findings[slot] = finding
            if any(found.broken for found in findings.values()):
                return

    workers = [asyncio.create_task(work()) for _ in range(min(parallel, len(slots)))]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
    for slot in (slot for slot in slots if slot in findings and findings[slot].broken):
        raise refusal(f"the check of {names[slot]} can't run, since {findings[slot].why}")
    for slot, finding in [*findings.items()][:_MAX_WARNINGS]:
        warn(f"the check of {names[slot]} may be wrong: {finding.why}")
    if len(findings) > _MAX_WARNINGS:
        warn(f"{counted(len(findings) - _MAX_WARNINGS, 'other check')} may be wrong too")
