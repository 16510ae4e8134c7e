"""What all commands share."""

import signal
import sys
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from ...core.errors import ConflictError, RefoldError
from ..terminal.screen import Line, Output, Stderr

if TYPE_CHECKING:
    from ...projections.views import Refinement
    from ..app.home import Home
    from ..app.store import Store
    from ..providers.selection import Catalog

T = TypeVar("T")

KINDS = click.Choice(["prompt", "memory", "skill", "subagent"])
SANDBOX_MODES = click.Choice(["auto", "on", "off"])

session_option = click.option(
    "--session", metavar="SESSION", help="Use this session's view of the harness."
)
refinement_argument = click.argument("id", metavar="REFINEMENT")


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


def command(
    *example_lines: str, group: click.Group | None = None
) -> Callable[[Callable[..., None]], click.Command]:
    """Declares a command, with --json. A suffix `_command` is no part of the command's name."""
    json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
    declare = (group.command if group else click.command)(epilog=examples(*example_lines))
    return lambda function: json_option(declare(function))


def session_arguments(function: Callable[..., None]) -> Callable[..., None]:
    """What `refold` and `refold start` both take, for `read_input`."""
    resume = click.option(
        "-r", "--resume", metavar="SESSION", help="Resume a session, by id or name."
    )
    latest = click.option(
        "-c", "--continue", "latest", is_flag=True, help="Resume this folder's latest session."
    )
    words = click.argument("words", nargs=-1, metavar="[PROMPT] [@FILE]...")
    return words(latest(resume(function)))


def run_until_signal(running: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine to its end, or until a signal cancels it."""
    import asyncio

    async def until_signalled() -> T:
        task = asyncio.create_task(running)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup, a hang-up is meant to be survived.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await task

    # A plug-in or Ray may print, and stdout is for the results.
    with redirect_stdout(sys.stderr):
        return asyncio.run(until_signalled())


def store() -> "Store":
    """The store in REFOLD_HOME, open until the command ends."""
    from ..app.store import open_store

    return click.get_current_context().with_resource(open_store(on_warning=Stderr().warn))


def home() -> "Home":
    """As `store`, for a run: the `Store` imports every use case."""
    from ..app.home import Home

    return click.get_current_context().with_resource(closing(Home(home_path(), Stderr().warn)))


def home_path() -> Path:
    """For a command that doesn't read the log, and so need not import the store."""
    from ..config.paths import path_of
    from ..config.settings import default_home

    return path_of(default_home()).absolute()


def model_catalog() -> "Catalog":
    from ..config.settings import read_models, read_settings
    from ..providers.selection import Catalog

    path, warn = home_path(), Stderr().warn
    return Catalog(path, read_settings(path, warn), read_models(path, warn))


def out() -> Output:
    return Output(sys.stdout)


def report(as_json: bool, data: Any, lines: Iterable[Line]) -> None:
    if as_json:
        out().json(data)
    else:
        out().show(lines)


def report_all(
    as_json: bool, items: list[T], lines: Callable[[list[T]], Iterable[Line]], if_none: str
) -> None:
    screen = out()
    if as_json:
        for item in items:
            screen.json(item)
    elif items:
        screen.show(lines(items))
    else:
        Stderr().say(if_none)


@contextmanager
def conflicts_as_json(as_json: bool) -> Iterator[None]:
    try:
        yield
    except ConflictError as conflict:
        if as_json:
            out().json({"refinement": None, "rolled_back": [], "conflicts": conflict.conflicts})
        raise


def report_change(as_json: bool, change: Callable[[], "Refinement"]) -> None:
    from ..terminal.refinements import refinement_lines

    with conflicts_as_json(as_json):
        made = change()
    report(as_json, {"refinement": made.id, "status": made.status}, refinement_lines(made))
    if made.status == "failed":
        raise RefoldError(made.reason)
