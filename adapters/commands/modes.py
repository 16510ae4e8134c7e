"""`-p` and each `--mode`: a run in this process, with no UI."""

import asyncio
import io
import os
import stat
from typing import Any, cast

import click

from ...core.errors import RefoldError, UsageError
from ...core.events.session import RunFinished, RunStatus
from ...core.session.commands import converses, read_prompt
from ..app import prompts
from ..app.home import Home
from ..app.options import RunOptions
from ..terminal.progress import Progress
from ..terminal.results import print_result
from ..terminal.screen import Output, Stderr
from .common import out, run_until_signal


def run_text(home: Home, prompt: str, resume: str | None, options: RunOptions) -> None:
    progress = Progress(Stderr(), known=home.index.current().values() if resume else ())
    options = {**options, "on_event": progress.event, "on_delta": progress.delta}
    try:
        result = run_until_signal(prompts.run(home, prompt, resume, options))
    except asyncio.CancelledError:
        if progress.session and not home.is_temporary:
            Stderr().say(f"To resume: refold -p -r {progress.session}")
        raise click.Abort from None
    progress.finish(result.status)
    print_result(result, prompt, out())


def run_json(home: Home, prompt: str, resume: str | None, options: RunOptions) -> None:
    from ..terminal.json_lines import JsonLines

    lines = JsonLines(home)
    options = {
        **options,
        "on_event": lines.event,
        "on_delta": lines.delta,
        "on_output": lines.output,
    }
    try:
        result = run_until_signal(prompts.run(home, prompt, resume, options))
    except asyncio.CancelledError:
        lines.end(RunFinished("interrupted"))
        if lines.session and not home.is_temporary:
            Stderr().say(f"To resume: refold --mode json -r {lines.session[:8]}")
        raise click.Abort from None
    except RefoldError as error:
        lines.end(RunFinished("failed", str(error)))
        raise
    printed = io.StringIO()
    try:
        print_result(result, prompt, Output(printed))
    finally:
        command, text = read_prompt(prompt), printed.getvalue().strip()
        if result.session is None:
            Stderr().say(text)
        elif not converses(command):
            lines.command_result(
                result.session, text or result.error or "", success=not result.error
            )
        lines.end(RunFinished(cast(RunStatus, result.status), result.error), result.session)


def run_acp(home: Home, options: dict[str, Any]) -> None:
    from ..acp.agent import serve

    for descriptor in (0, 1):
        kind = os.fstat(descriptor).st_mode
        if not (stat.S_ISFIFO(kind) or stat.S_ISSOCK(kind)):
            raise UsageError(
                "--mode acp talks to an editor over pipes; give this command to the editor"
            )
    try:
        run_until_signal(serve(home, cast(RunOptions, options)))
    except asyncio.CancelledError:
        raise click.Abort from None


def run_rpc(home: Home, resume: str | None, options: dict[str, Any]) -> None:
    from ..rpc.server import serve

    try:
        run_until_signal(serve(home, resume, cast(RunOptions, options), out()))
    except asyncio.CancelledError:
        raise click.Abort from None
