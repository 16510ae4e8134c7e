"""`start`, `attach`, `send`, `stop`, `status` and `shutdown`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import click

from ...core.text import counted
from ..app.options import StartOptions
from ..terminal.screen import Line, Span, Stderr, is_interactive
from .common import command, out, report, session_arguments, store
from .run_flags import run_flags

if TYPE_CHECKING:
    from ..app.live.control import Status


@command(
    'refold start --name tests --autonomous-gate "make test" "Fix the failing tests"',
    "refold start -r tests --max-cost 20",
)
@session_arguments
@run_flags
def start(
    words: tuple[str, ...], latest: bool, resume: str | None, as_json: bool, **options: Any
) -> None:
    from .prompt_input import read_input

    opened = store()
    prompt, resume, run_options = read_input(opened.services, words, latest, resume, options)
    session = opened.start(prompt, resume=resume, **cast(StartOptions, run_options))
    report(as_json, {"id": session}, [[session]])
    if not as_json:
        Stderr().say(f"To watch it: refold attach {session[:8]}")


@command("refold attach tests", "refold attach tests --json --after 120")
@click.argument("session")
@click.option(
    "--after",
    type=click.IntRange(0, 2**62),
    default=0,
    metavar="POSITION",
    help="Skip the events up to this position.",
)
@click.option("--until-idle", is_flag=True, help="Exit once the session has no work left.")
def attach(session: str, after: int, until_idle: bool, as_json: bool) -> None:
    """On a terminal, `attach` opens the UI. With an option, or in a pipe, it prints plain lines.
    The session keeps running when you leave.
    """
    if is_interactive() and not (after or until_idle or as_json):
        from ..tui.launch import open_attached

        open_attached(store(), session)
        return
    import asyncio

    from ..app.live.feed import follow
    from ..terminal.live_output import LiveOutput

    home = store().services
    row = home.session(session)
    output = LiveOutput(home, row, out())

    async def show() -> None:
        async for item in follow(home, row.id, after, until_idle=until_idle):
            (output.json if as_json else output.text)(item)

    asyncio.run(show())


@command(
    'refold send tests "Leave the fixtures alone"',
    'refold send tests --follow-up "Then update the changelog"',
    'refold send tests "/heartbeat every 10m Check on the build"',
)
@click.argument("session")
@click.argument("words", nargs=-1, metavar="TEXT [@FILE]...")
@click.option("--follow-up", is_flag=True, help="Queue it until the agent has answered.")
def send(session: str, words: tuple[str, ...], follow_up: bool, as_json: bool) -> None:
    """A message steers the next turn of a busy agent, and wakes an idle agent. With no TEXT, the
    message is read from stdin.
    """
    from ..app.live import delivery
    from ..app.live.index import top_of
    from .prompt_input import images_in, message_from

    stderr, opened = Stderr(), store()
    text, home = message_from(words), opened.services
    earlier = delivery.refused(home, top_of(home, home.session(session)))
    sent = opened.send(session, text, follow_up=follow_up, images=images_in(words))
    for refused in earlier:
        stderr.warn(refused.reason)
    report(as_json, sent, [[sent.reply or f"Sent to {sent.session[:8]}."]])


@command("refold withdraw tests")
@click.argument("session")
@click.argument("message", required=False)
def withdraw(session: str, message: str | None, as_json: bool) -> None:
    """MESSAGE is the id that `send --json` printed. The default is your newest queued message.
    The command prints the message's text, and fails if the agent has already read it.
    """
    taken = store().withdraw(session, message)
    report(as_json, taken, [[line] for line in taken.text.split("\n")])


@command("refold stop tests")
@click.argument("session")
def stop(session: str, as_json: bool) -> None:
    """The session stays stopped until you send it a message or resume it."""
    stopped = store().stop(session)
    report(as_json, stopped, [[f"Stopped {stopped.id[:8]}."]])


@command("refold status", "refold status --start")
@click.option("--start", "starts", is_flag=True, help="Start the daemon if it is not running.")
def status(starts: bool, as_json: bool) -> None:
    from ..app.live import control

    found = control.status(store().services, start=starts)
    report(as_json, found, _status_lines(found))


def _status_lines(found: "Status") -> Iterator[Line]:
    from ..terminal.events import session_table

    has = f"{counted(len(found.sessions), 'live session')}, {counted(found.schedules, 'schedule')}"
    if found.running:
        yield [f"The daemon runs as process {found.pid} (refold {found.version}), with {has}."]
    elif found.sessions or found.schedules:
        yield [f"The daemon is not running. `refold status --start` resumes {has}."]
    else:
        yield ["The daemon is not running. It starts when a session needs it."]
    if found.sessions:
        yield from session_table(list(found.sessions))
    for one in found.undelivered:
        yield [Span(f"{one.session[:8]}  ", "dim"), Span(one.reason, "yellow")]


@command("refold shutdown")
def shutdown(as_json: bool) -> None:
    """Runs are interrupted, and every session can be resumed."""
    from ..app.live import control

    ended = control.shut_down(store().services)
    text = f"The daemon is not running now; {counted(len(ended), 'live session')} ended."
    report(as_json, {"sessions": ended}, [[text]])
