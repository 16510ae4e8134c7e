"""Tells a check that can't run from one that fails, by trying it on the untouched task."""

import difflib
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

from ....core.events.session import Setup
from ....core.experiments.tasks import Task
from ....core.harness.diffs import ReadBlob
from ....core.text import one_line
from ...tasks import runners
from ..home import Home
from .checks import CheckRun, run_check, setup_for_task
from .workspaces import put_files, workspace_for

# What shells and Python print. Their exit statuses can't tell a missing program from a script
# that the agent is to write.
_NOT_FOUND = re.compile(
    r"^(?P<by>\S+): (?:(?:line )?\d+: |failed to run command )?\W?(?<!/)"
    r"(?:(?P<name>[\w.+-]+)\W?: (?:command )?not found"
    r"|(?<=[\u2018'])(?P<wrapped>[\w.+-]+)\W: No such file or directory)$"
    r"|^(?P<shell>\S+): (?:line )?\d+: (?P<path>/(?:usr|bin|opt)/\S+): (?:No such file|not found)",
    re.MULTILINE,
)
_SHELL_SYNTAX = re.compile(
    r"^(\S+): (?:-c: )?(?:line )?\d+: (?:[Ss]yntax error|unexpected EOF)", re.MULTILINE
)
_PYTHON_SYNTAX = re.compile(
    r'File "([^"\n]+)", line \d+\n(?:.*\n){0,3}?(?:E +)?(?:Syntax|Indentation|Tab)Error'
)
# Errors that no work of the agent's can put right, by the file that raised them.
_OWN_MISTAKE = re.compile(
    r'File "([^"\n]+)", line \d+, in \S+\n(?:    .*\n){0,3}(?:NameError|UnboundLocalError): '
)
_TAKES_NAMES = re.compile(rb"import \*|\bexec\(|\beval\(|globals\(\)")
_NOT_EXECUTABLE = re.compile(r"^\S+: (?:line )?\d+: (\S+): Permission denied", re.MULTILINE)
_ABSENT = re.compile(
    r"No module named '?(\w+)|can't open file '(?:[^'\n]*/)?([^'\n]+)'"
    r"|^(?:ba)?sh: (?:line \d+: )?(?:cd: )?(?:\S*/)?([^\s/]+)/?: No such file or directory",
    re.MULTILINE,
)
_WIDENS_PATH = re.compile(r"\bPATH=|\bsource |(?:^|[;&] *)\. ", re.MULTILINE)


class Finding(NamedTuple):
    why: str
    # Otherwise it only looks wrong, and the agent's work might put it right.
    broken: bool = True


async def try_check(
    home: Home, task: Task, setup: Setup, read_blob: ReadBlob | None = None
) -> Finding | None:
    """`read_blob` is for a task whose files are not in the log."""
    read = read_blob or home.log.get_blob
    usage = runners.usage_of(task, read)

    async def run_on(with_files: bool) -> CheckRun:
        with workspace_for(home, id_ := home.world.new_id()[:16]) as workspace:
            put_files(workspace, task.files if with_files else {}, read)
            return await run_check(
                home, task, read, usage, setup_for_task(setup, task, workspace), id_, ""
            )

    run = await run_on(True)
    if run.ended.status == "timeout":
        took = f"it takes over {task.check_seconds:g} s"
        # The task may be to fix code that hangs.
        if task.files and (await run_on(False)).ended.status != "timeout":
            return Finding(f"{took} on the untouched task", broken=False)
        return Finding(f"{took} with no code of the task's to run")
    if fault := next(chain(faults(task, usage, run), _mistakes(read, task, run)), None):
        return Finding(f"{fault}: {one_line(run.output[-300:], 300)}".removesuffix(": "))
    return next((Finding(why, broken=False) for why in _doubts(task, run)), None)


def faults(task: Task, usage: runners.Usage, run: CheckRun) -> Iterator[str]:
    """Signs that the check itself is at fault. Only on the untouched task are they proof."""
    if run.bad_reward:
        yield run.bad_reward
    if len(run.scores) > 1 or not all(0 <= score <= 1 for score in run.scores):
        yield "it must print one line from `score: 0` to `score: 1`"
    output, own = run.ended.output, {PurePosixPath(name).name for name in task.check_files}

    def is_own(program: str) -> bool:
        return PurePosixPath(program).name in {"bash", "sh", "env", "timeout", *own}

    for found in _NOT_FOUND.finditer(output):
        name = found["name"] or found["wrapped"] or found["path"]
        if is_own(found["by"] or found["shell"]) and not _may_be_absent(name, task, usage, run):
            yield f"there is no program {name}"
    if any(run.scores):
        return
    if any(map(is_own, _SHELL_SYNTAX.findall(output) + _PYTHON_SYNTAX.findall(output))):
        yield "it has a syntax error"
    for name in filter(is_own, _NOT_EXECUTABLE.findall(output) * (run.ended.exit_status == 126)):
        yield f"{name} is not executable"
    yield from _misspellings(task, output)
    if usage.runs_tests:
        yield from _runner_faults(task, run)
    if task.workdir and not run.scores and run.ended.status == "passed":
        yield "it wrote no /logs/verifier/reward.txt or reward.json"


def _mistakes(read_blob: ReadBlob, task: Task, run: CheckRun) -> Iterator[str]:
    """An undefined name in a grader, unless it takes names from the agent's code."""
    raised_in = {PurePosixPath(path).name for path in _OWN_MISTAKE.findall(run.ended.output)}
    for name, file in task.check_files.items():
        if PurePosixPath(name).name in raised_in and not _TAKES_NAMES.search(read_blob(file.blob)):
            yield f"{name} uses a name that it never defines"


def _misspellings(task: Task, output: str) -> Iterator[str]:
    """Names in the command that are a letter away from a runner, or from one of its own files."""
    known = {"pytest", "unittest", *(PurePosixPath(name).name for name in task.check_files)}
    unused = {PurePosixPath(name).stem: name for name in known if name not in task.check}
    for name in _absent(task, output):
        stem = PurePosixPath(name).stem
        for meant in difflib.get_close_matches(stem, unused, cutoff=0.8):
            is_slip = abs(len(meant) - len(stem)) <= 1 and name in task.check
            if is_slip and PurePosixPath(name).suffix == PurePosixPath(unused[meant]).suffix:
                yield f"there is no {name}, but there is {unused[meant]}"


def _absent(task: Task, output: str) -> list[str]:
    """What the check missed, and the task neither has nor asks for."""
    names = map("".join, _ABSENT.findall(output))
    return [n for n in names if not any(n in text for text in (task.prompt, *task.files))]


def _may_be_absent(program: str, task: Task, usage: runners.Usage, run: CheckRun) -> bool:
    """Whether the agent is to provide it, or the check has another to fall back on."""
    text = "\n".join([task.check, *usage.scripts.values()])
    if _WIDENS_PATH.search(text) and program in task.prompt:
        return True
    fallback = re.search(rf"{re.escape(program)}[^;\n]*\|\|(?! *(?:exit|echo|false|\{{))", text)
    return bool(fallback) and run.ended.exit_status != 127


def _runner_faults(task: Task, run: CheckRun) -> Iterator[str]:
    output, report = run.ended.output, run.report
    if re.search(r"No module named '?pytest\b", output):
        yield "pytest is not installed"
    if re.search(r"-m unittest(?: discover)?: error: ", output):
        yield "unittest can't start"
    launched = {line.runner for line in report.of("launched")}
    # A conftest.py fails to load while the code that it imports is unwritten or wrong.
    refused = run.ended.exit_status == 4 or "pytest: error:" in output or "_pytest/config" in output
    excused = task.editable or "conftest" in output
    if launched - {"unittest"} and not report.of("started") and refused and not excused:
        yield "pytest can't start"
    nothing = report.of("finished") and not (report.outcomes or report.of("skipped"))
    # The agent may be the one to write the tests that the check names.
    absent = re.findall(r"file or directory not found: (?:\S*/)?([^\s/]+)", output)
    awaited = task.editable or any(name in task.prompt for name in absent)
    has_tests = any(map(runners.is_test, task.check_files))
    if nothing and run.ended.exit_status in (4, 5) and has_tests and not awaited:
        yield "it finds none of the tests in its check_files"


def _doubts(task: Task, run: CheckRun) -> Iterator[str]:
    if task.partial and not run.scores and run.ended.status == "passed":
        yield "it prints no score on the untouched task, which counts as 0"
    for name in _absent(task, run.ended.output):
        yield f"it needs {name}, which the task neither has nor asks for"
