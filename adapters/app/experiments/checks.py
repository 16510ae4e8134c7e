"""Runs a task's check in a workspace, and gathers what it printed, wrote and reported."""

import re
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ....core.errors import RefoldError
from ....core.events.autonomy import GateFinished
from ....core.events.session import Setup
from ....core.experiments.tasks import Task
from ....core.harness.diffs import ReadBlob
from ....core.log.streams import session_stream
from ....core.text import head_and_tail
from ...files import as_storage_error, make_folder
from ...kernel.gates import run_gate
from ...tasks import harbor, runners
from .. import bootstrap
from ..home import Home
from .workspaces import fresh_sandbox, put_files

ANSWER_VARIABLE = "REFOLD_ANSWER"
# An environment variable has room for 128 KiB.
_MAX_ANSWER = 30_000
# Past this the middle is lost, and a second score with it.
MAX_OUTPUT = 200_000
_MAX_DETAIL = 2_000
_SCORE_LINE = re.compile(
    r"^[ \t]*score[ \t]*[:=][ \t]*(-?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|-?nan|-?inf)[ \t\r]*$",
    re.IGNORECASE | re.MULTILINE,
)


class CheckRun(NamedTuple):
    ended: GateFinished
    report: runners.Report
    # Those that it printed, or its reward. A check that only passes or fails gives 1 or none.
    scores: list[float]
    # Why its reward is no score.
    bad_reward: str = ""

    @property
    def output(self) -> str:
        return head_and_tail(self.ended.output.strip(), _MAX_DETAIL)


def setup_for_task(setup: Setup, task: Task, workspace: Path) -> Setup:
    """An experiment's set-up, as one attempt at `task` and its check have it."""
    network = setup.sandbox.network and not task.offline
    sandbox = replace(setup.sandbox, workdir=task.workdir, network=network)
    return replace(setup, workspace=str(workspace), sandbox=sandbox)


async def run_check(
    home: Home,
    task: Task,
    read_blob: ReadBlob,
    usage: runners.Usage,
    setup: Setup,
    session: str,
    reply: str,
) -> CheckRun:
    """Raises RefoldError if it could not be started."""
    workspace = Path(setup.workspace)
    # The agent's sandbox showed neither.
    tests, logs = workspace.with_name("tests"), workspace.with_name("logs")
    is_harbor = task.kind == harbor.KIND
    with as_storage_error("make", tests):
        for folder in (tests, logs / "verifier") if is_harbor else ():
            make_folder(folder)
    put_files(tests if is_harbor else workspace, task.check_files, read_blob)
    stream = session_stream(home.log.store_id, session)
    secrets = bootstrap.cell_environment(home)[1]
    with fresh_sandbox(home, setup, workspace) as sandbox:
        sandbox.mounts |= {harbor.TESTS: tests, harbor.LOGS: logs} if is_harbor else {}
        sandbox.environment[ANSWER_VARIABLE] = reply[-_MAX_ANSWER:].replace("\0", "")
        with as_storage_error("make", reports := sandbox.folder / "runner"):
            command = runners.watched(task.check, reports) if usage.runs_tests else task.check
        ended = await run_gate(stream, sandbox, secrets, command, task.check_seconds, MAX_OUTPUT)
        run = CheckRun(ended, runners.read_report(reports), [])
    if ended.seconds is None:
        raise RefoldError(f"the check didn't run: {run.output}")
    if is_harbor:
        try:
            reward = harbor.read_reward(logs)
        except ValueError as error:
            return run._replace(bad_reward=str(error))
        return run._replace(scores=[] if reward is None else [reward])
    if ended.status != "passed":
        return run
    printed = _SCORE_LINE.findall(ended.output) if task.partial else ["1"]
    return run._replace(scores=[*map(float, printed)])
