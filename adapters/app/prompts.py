"""Reads what a prompt asks of which session, and has it carried out: here, or by the daemon."""

from collections.abc import Sequence

from ...core.errors import UsageError
from ...core.options import MAX_PROMPT
from ...core.session.commands import (
    Heartbeat,
    Prompt,
    Rollback,
    SetGoal,
    UserMessage,
    is_setting,
    read_prompt,
)
from ...projections.sessions import SessionRow
from ...projections.views import RunResult
from . import imported_sessions, templates
from .home import Home
from .message_images import ImageSource, store_images, text_for
from .options import Folder, RunOptions, StartOptions


async def run(home: Home, prompt: str | None, resume: str | None, options: RunOptions) -> RunResult:
    goal, cwd, images = options.get("goal"), options.get("cwd"), options.get("images") or ()
    blobs: list[bytes] = []
    command, resumed = read_request(home, prompt, resume, goal, cwd, images, blobs)
    if isinstance(command, Rollback | Heartbeat):
        return at_once(home, command, resumed)
    from . import run
    from .experiments import held_out_trial

    if resumed:
        from . import slash_checks
        from .live.takeover import is_paused, take_over

        command = command and slash_checks.checked(home, resumed, command, options)
        # Taking a stopped session over would resume its schedules.
        if not (command and is_setting(command) and is_paused(home, resumed)):
            await take_over(home, resumed)
    return await run.run(home, command, resumed, options, new_trial=held_out_trial, blobs=blobs)


def start(home: Home, prompt: str | None, resume: str | None, options: StartOptions) -> str:
    from .live import start

    prompt = text_for(prompt or "", options.get("images"))
    command, _ = read_request(home, prompt, resume, options.get("goal"), options.get("cwd"))
    return start.start(home, prompt if command else "/continue", resume, options)


def read_request(
    home: Home,
    prompt: str | None,
    resume: str | None,
    goal: str | None,
    cwd: Folder | None = None,
    images: Sequence[ImageSource] = (),
    later: list[bytes] | None = None,
) -> tuple[Prompt | None, SessionRow | None]:
    prompt = text_for(prompt or "", images)
    if len(prompt) > MAX_PROMPT:
        raise UsageError(
            f"the prompt is over {MAX_PROMPT:,} characters; put the text in a file, and name it"
        )
    prompt = prompt and templates.expand(home, prompt, resume, cwd)
    asked = read_prompt(prompt) if prompt and prompt.strip() else None
    if goal is not None and not goal.strip():
        raise UsageError("--goal is empty")
    asked = asked or (SetGoal(goal.strip()) if goal else None)
    if resume is None and asked is None:
        raise UsageError("there is no task; give a prompt, or resume a session with -c or -r")
    if resume is None and not isinstance(asked, UserMessage | SetGoal | Rollback):
        command = str(prompt).split()[0]
        raise UsageError(f"{command} needs a session; add -c for the latest, or -r SESSION")
    resumed = imported_sessions.to_resume(home, resume)
    stored = store_images(home, asked, images, later)
    return UserMessage(prompt, stored) if stored else asked, resumed


def at_once(home: Home, asked: Rollback | Heartbeat, resumed: SessionRow | None) -> RunResult:
    """Carries out a command that needs no run."""
    session = resumed.id if resumed else None
    if isinstance(asked, Heartbeat):
        from .live import schedule

        return RunResult(session, "done", schedule.heartbeat(home, str(session), asked))
    if (
        home.is_temporary
        and home.harness().find(asked.target).proposal.session not in home.index.current()
    ):
        raise UsageError("with --no-session that rollback would not be kept; use `refold rollback`")
    from . import harness

    made = harness.undo(home, asked.target, cascade=asked.cascade, session=session).rollback
    return RunResult(session, "done", "", refinement=made)
