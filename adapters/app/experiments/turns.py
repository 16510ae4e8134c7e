"""Keeps attempts, with their checks, from meeting on a machine's ports."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, ParamSpec, TypeVar

from ....core.events.session import Setup
from ...sandbox.loopback import has_own_loopback, turn_at_ports
from ..options import RunOptions
from .attempts import attempt
from .driver import PARALLEL, Runner
from .experiment_streams import ExperimentStream
from .preflight import after_preflight, try_task

P = ParamSpec("P")
T = TypeVar("T")

ONE_AT_A_TIME = (
    "attempts share a machine's ports, so they run one at a time on it; with bubblewrap, "
    "--sandbox-network off gives each its own"
)
OR_PARALLEL = f"{ONE_AT_A_TIME}, and if no task serves on a port, --parallel N is safe"


def local_runner(
    stream: ExperimentStream, access: RunOptions, asked: int | None
) -> tuple[Runner, int]:
    """What runs attempts on this machine once the checks are tried, and how many at a time."""
    setup = stream.state.plan.setup
    parallel = asked or usual_parallel(setup)
    run = in_turn(partial(attempt, stream, access), setup, asked)
    trier = in_turn(partial(try_task, stream), setup, asked)
    return after_preflight(stream, run, parallel, trier), parallel


def usual_parallel(setup: Setup) -> int:
    return PARALLEL if has_own_loopback(setup.sandbox) else 1


def in_turn(
    run: Callable[P, Awaitable[T]], setup: Setup, parallel: int | None
) -> Callable[P, Coroutine[Any, Any, T]]:
    """`run`, for this machine. Other experiments and Ray's other workers wait for it too.

    `parallel` is what a person asked for. Above 1, it says that these attempts can share.
    """

    async def run_in_turn(*args: P.args, **named: P.kwargs) -> T:
        if has_own_loopback(setup.sandbox):
            return await run(*args, **named)
        async with turn_at_ports(shared=(parallel or 1) > 1):
            return await run(*args, **named)

    return run_in_turn
