"""Wires one run: the session and its lock, the model, the kernel, and the agent."""

import asyncio
import platform
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from ...core import prompts
from ...core.agent import Agent
from ...core.calls import RetryPolicy
from ...core.errors import UsageError
from ...core.events import (
    RefineFinished,
    SessionConfigured,
    SessionStarted,
    Setup,
    SystemRendered,
)
from ...core.journal import Writer
from ...core.ports import OnDelta
from ...core.records import Record
from ...core.session import Recover
from ...core.slash import Refine, Say
from ...core.workbench import Workbench
from ...projections.sessions import SessionRow
from ...projections.views import Event, RunResult, event_view
from ..config.settings import THINKING_LEVELS, Models, read_models, read_settings
from ..config.workspace import project_of, read_instructions, workspace_at
from ..diagnostics import Diagnostics
from ..kernel.ipython import IPythonKernel
from ..providers.credentials import environment_without_keys, known_secrets
from ..providers.selection import Catalog
from .home import Folder, Home

if TYPE_CHECKING:
    from ..providers.scripted import ScriptedModel

MAX_NAME = 100


@dataclass(frozen=True)
class RunOptions:
    model: "str | ScriptedModel | None" = None
    provider: str | None = None
    thinking: str | None = None
    cwd: Folder | None = None
    name: str | None = None
    append_system_prompt: str | None = None
    rules: Sequence[str] = ()
    on_event: Callable[[Event], None] | None = None
    on_delta: OnDelta | None = None


async def run(
    home: Home, prompt: Say | Refine | None, resumed: SessionRow | None, options: RunOptions
) -> RunResult:
    async with AsyncExitStack() as stack:
        catalog = _catalog(home, options)
        secrets = known_secrets(catalog.models)
        diagnostics = Diagnostics(secrets)
        refined: list[RefineFinished] = []

        def on_commit(record: Record) -> None:
            diagnostics.note("log.appended", position=record.position, type=record.header.type)
            if isinstance(record.fact, RefineFinished):
                refined.append(record.fact)
            if options.on_event:
                options.on_event(event_view(record))

        writer = Writer(home.log, home.world, secrets, on_commit)
        bench = None
        if resumed:
            stack.enter_context(home.locks.hold(resumed.id))
            bench = Workbench(writer, resumed.id)
            if prompt is None and not bench.state.unfinished:
                home.warn(
                    f"session {resumed.id} has nothing left to finish; give a prompt to go on"
                )
                return _result(home, bench, refined)

        # All that can be wrong with the set-up shows here, before anything is recorded.
        setup = _setup(home, catalog, options, bench.state.setup if bench else None)
        workspace = Path(setup.workspace)
        instructions = read_instructions(home.path, workspace, home.warn)
        endpoint = catalog.endpoint(setup.model, setup.thinking)
        from ..providers.transport import HttpModel

        model = HttpModel(endpoint, catalog.settings.timeouts, secrets, diagnostics)
        stack.push_async_callback(model.close)
        environment = environment_without_keys(catalog.models, secrets) | {"PWD": setup.workspace}
        kernel = IPythonKernel(workspace, environment, diagnostics)
        stack.push_async_callback(kernel.close)

        if bench is None:
            home.log.create(home.world)
            session = home.world.new_id()[:16]
            stack.enter_context(home.locks.hold(session))
            bench = Workbench(writer, session)
            bench.stage(SessionStarted(session, root=session, setup=setup))
        bench.do(Recover())
        _configure(bench, setup, instructions)
        retry = catalog.settings.retry
        policy = RetryPolicy(retry.max_retries, retry.base_delay_ms / 1000)
        await Agent(bench, model, kernel, policy, options.on_delta or _ignore).run(prompt)
        return _result(home, bench, refined, answered=not isinstance(prompt, Refine))


def run_blocking(
    home: Home, prompt: Say | Refine | None, resumed: SessionRow | None, options: RunOptions
) -> RunResult:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise UsageError("an event loop is running here, so use `await store.arun(...)`")
    return asyncio.run(run(home, prompt, resumed, options))


def _ignore(*_: object) -> None:
    pass


def _catalog(home: Home, options: RunOptions) -> Catalog:
    models = read_models(home.path, home.warn)
    if options.model is not None and not isinstance(options.model, str):
        scripted = msgspec.convert(options.model.models_json(), Models)
        models = Models(models.providers | scripted.providers)
    return Catalog(home.path, read_settings(home.path, home.warn), models)


def _setup(home: Home, catalog: Catalog, options: RunOptions, kept: Setup | None) -> Setup:
    """What was given, over what the session already has."""
    if options.thinking not in (None, *THINKING_LEVELS):
        raise UsageError(f"thinking is one of {', '.join(THINKING_LEVELS)}")
    if isinstance(options.rules, str):
        raise UsageError("rules is a list of strings")
    wanted = options.model if isinstance(options.model, str | None) else options.model.name
    model = catalog.name_of(wanted, options.provider) if wanted or options.provider else None
    if kept is None:
        default = model or catalog.name_of(None)
        kept = Setup("", "", default, thinking=catalog.settings.default_thinking_level)
    workspace = str(workspace_at(options.cwd or kept.workspace))
    if options.name is not None and options.name != kept.name:
        _check_name(home, options.name)
    appended = options.append_system_prompt
    return Setup(
        workspace=workspace,
        # A `git init` by the agent must not cut its session off from the project's entries.
        project=kept.project if workspace == kept.workspace else str(project_of(Path(workspace))),
        model=model or kept.model,
        name=options.name or kept.name,
        thinking=options.thinking or kept.thinking,
        append_system_prompt=kept.append_system_prompt if appended is None else appended.strip(),
        rules=tuple(rule.strip() for rule in options.rules if rule.strip()) or kept.rules,
    )


def _check_name(home: Home, name: str) -> None:
    if not name.strip() or len(name) > MAX_NAME or not name.isprintable():
        raise UsageError(f"a session's name is 1 to {MAX_NAME} printable characters")
    if any(row.setup.name == name for row in home.index.current().values()):
        raise UsageError(f"a session is already named {name!r}; resume it with -r, or use another")


def _configure(bench: Workbench, setup: Setup, instructions: dict[str, str]) -> None:
    recordable = bench.writer.secrets.recordable
    if recordable(setup) != bench.state.setup:
        bench.stage(SessionConfigured(setup))
    segments = prompts.system_segments(
        setup,
        date=bench.state.started_at[:10],
        platform=f"{platform.system()}, Python {platform.python_version()}",
        instructions=instructions,
    )
    rendered = recordable(SystemRendered(segments, (prompts.IPYTHON,)))
    if (rendered.segments, rendered.tools) != (bench.state.talk.system, bench.state.talk.tools):
        bench.stage(rendered)


def _result(
    home: Home, bench: Workbench, refined: list[RefineFinished], *, answered: bool = True
) -> RunResult:
    state, last = bench.state, refined[-1] if refined else None
    made = bench.harness.state.refinements.get(last.refinement) if last else None
    error = state.run.error or (last.detail if last and last.outcome == "failed" else None)
    return RunResult(
        session=state.id,
        status="failed" if error else "done",
        answer=state.answer if answered else "",
        error=error,
        refinement=home.view(made) if made else None,
    )
