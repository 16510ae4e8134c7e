"""`refold`, which opens the terminal UI, and `refold -p`, which runs an agent to the end."""

import sys
from typing import Any

import click

from ...core.errors import UsageError
from ..terminal.screen import is_interactive
from .common import home, session_arguments
from .run_flags import run_flags


@click.command()
@click.option("-p", "--print", "prints", is_flag=True, help="Run to the end and print the answer.")
@session_arguments
@click.option(
    "--mode",
    type=click.Choice(["text", "json", "rpc", "acp"]),
    default="text",
    help="Print text, print JSON lines, take commands as JSON lines, or serve an editor.",
)
@click.option("--no-session", is_flag=True, help="Keep nothing in the home, not even lessons.")
@click.option("--login", is_flag=True, help="Ask for a provider and log in to it, for editors.")
@run_flags
def run(
    words: tuple[str, ...],
    prints: bool,
    latest: bool,
    resume: str | None,
    mode: str,
    no_session: bool,
    login: bool,
    **options: Any,
) -> None:
    """A self-improving agent whose every step is an event in a log, to replay, audit or roll back.

    Without -p, refold opens the terminal UI. With -p, piped input and @FILEs are added to the
    prompt, the answer goes to stdout, and progress goes to stderr.
    """
    if login:
        _log_in(options["provider"])
        return
    from . import modes
    from .prompt_input import read_input, session_to_resume

    if no_session and (latest or resume is not None):
        raise UsageError("--no-session starts a new session, so it can't go with -c or -r")
    if mode == "text" and not (prints or is_interactive()):
        raise UsageError('this is not a terminal, so add -p, as in `refold -p "fix the tests"`')
    opened = home()
    if no_session:
        from ..app.no_session import temporary_home

        opened = click.get_current_context().with_resource(temporary_home(opened))
    if mode == "acp":
        if words or latest or resume is not None or options["goal"] or options["cwd"]:
            raise UsageError("with --mode acp, the editor gives the prompt, folder and session")
        modes.run_acp(opened, options)
    elif mode == "rpc":
        if words or options["goal"]:
            raise UsageError("with --mode rpc, send the prompt or the /goal as a command on stdin")
        modes.run_rpc(opened, session_to_resume(opened, latest, resume, options), options)
    elif mode == "json":
        modes.run_json(opened, *read_input(opened, words, latest, resume, options))
    elif prints:
        modes.run_text(opened, *read_input(opened, words, latest, resume, options))
    else:
        from ..app.store import Store
        from ..tui.launch import open_chat

        open_chat(Store(opened), *read_input(opened, words, latest, resume, options))


def _log_in(provider: str | None) -> None:
    from .login import login

    if not provider and sys.stdin:
        click.echo("Provider, such as anthropic or openai: ", nl=False, err=True)
        # Not as text, which would read ahead into a key that is piped in.
        provider = sys.stdin.buffer.readline(1_000).decode(errors="replace").strip()
    click.get_current_context().invoke(login, provider=provider or "")
