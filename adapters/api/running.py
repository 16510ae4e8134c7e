"""Wires one run: the session and its lock, the model, the kernel, and the agent."""

import asyncio
import platform
from collections.abc import Mapping
from contextlib import AsyncExitStack, ExitStack
from datetime import datetime, timedelta

from ...core import loose_ends, prompts
from ...core.agent import Agent, Policy, Ports
from ...core.calls import RetryPolicy
from ...core.cells import MAX_CELL_SECONDS
from ...core.disk_changes import DiskChanges
from ...core.errors import UsageError
from ...core.events import (
    CellFinished,
    CellStarted,
    RefineRequested,
    SessionConfigured,
    SessionStarted,
    SystemRendered,
    tags_of,
)
from ...core.journal import Writer
from ...core.ports import Model
from ...core.records import Record
from ...core.session import Recover
from ...core.slash import Refine, Say
from ...core.workbench import Workbench
from ...projections.sessions import SessionRow
from ...projections.views import RunResult, event_view
from ..config.settings import Settings
from ..diagnostics import Diagnostics
from ..kernel.ipython import IPythonKernel
from ..kernel.launcher import Launcher
from ..providers.credentials import environment_without_keys
from ..providers.selection import Endpoint
from ..sandbox.enclosure import Enclosure
from ..sandbox.places import temp_root
from ..skills.disk import WorkspaceDisk
from ..world import timestamp
from . import trail_cache
from .home import Home
from .options import RunOptions
from .resuming import end_of
from .setup import adopted, catalog_for, check_name, check_options, guard_endpoint, setup_for

# How long after its start a cell that never finished may have been writing files.
_LONGEST_CELL = timedelta(seconds=MAX_CELL_SECONDS)


async def run(
    home: Home, prompt: Say | Refine | None, resumed: SessionRow | None, options: RunOptions
) -> RunResult:
    async with AsyncExitStack() as stack:
        check_options(options)
        catalog = catalog_for(home, options)
        secrets = home.secrets(catalog.models)
        diagnostics = Diagnostics(secrets)
        asked_for: list[str] = []

        def on_commit(record: Record) -> None:
            diagnostics.note("log.appended", position=record.position, type=record.header.type)
            if isinstance(record.fact, RefineRequested) and record.fact.trigger == "command":
                asked_for.append(record.fact.refinement)
            if on_event := options.get("on_event"):
                on_event(event_view(record))

        def connect(endpoint: Endpoint) -> Model:
            from ..providers.transport import HttpModel

            model = HttpModel(
                endpoint, catalog.settings.timeouts, secrets, diagnostics, home.log.get_blob
            )
            stack.push_async_callback(model.close)
            return model

        writer = Writer(home.log, home.world, secrets, on_commit)
        # An imported session is read-only, so it goes on in a new one that refers to it.
        origin = end_of(home, resumed) if resumed and home.is_imported(resumed) else None
        session = resumed.id if resumed and not origin else home.world.new_id()[:16]
        bench, kept = None, None
        if resumed:
            stack.enter_context(home.locks.hold(session))
            bench = Workbench(writer, session, origin)
            if prompt is None and not bench.state.unfinished:
                home.warn(
                    f"session {resumed.id} has nothing left to finish; give a prompt to go on"
                )
                return RunResult(
                    resumed.id,
                    "failed" if bench.state.run.error else "done",
                    bench.state.answer,
                    bench.state.run.error,
                )
            kept = (
                adopted(home, catalog, options, bench.state.setup) if origin else bench.state.setup
            )
            asked_for += [
                r.refinement
                for r in bench.state.refines.queue
                if not prompt and r.trigger == "command"
            ]

        # All that can be wrong with the set-up shows here, before anything is recorded.
        setup = setup_for(home, catalog, options, kept)
        model = connect(catalog.endpoint(setup.model, setup.thinking))
        guard = guard_endpoint(catalog)
        guard_model = connect(guard) if guard else model

        home.log.create(home.world)
        root = resumed.root if resumed else session
        temp = temp_root(home.log.store_id) / root
        environment = environment_without_keys(catalog.models, secrets)
        enclosure = Enclosure(home.path, temp, setup, environment, home.warn)
        stack.callback(enclosure.close)
        disk = WorkspaceDisk(home.path, enclosure, home.log.put_blob, secrets, home.warn)

        if bench is None:
            stack.enter_context(home.locks.hold(session))
            bench = Workbench(writer, session)
        with ExitStack() as naming:
            if setup.name is not None and setup.name != (kept and kept.name):
                naming.enter_context(home.locks.naming())
                check_name(home, setup.name)
            if origin or not resumed:
                bench.stage(SessionStarted(session, root, setup, continues=origin))
            elif secrets.recordable(setup) != kept:
                bench.stage(SessionConfigured(setup))
            changes = DiskChanges(bench, disk)
            if origin:
                bench.stage(*loose_ends.of_imported(bench.state.kernel))
            bench.do(Recover())
            _render_system(bench, disk.instructions())
            launcher = Launcher(bench.session.stream, enclosure)
            stack.push_async_callback(launcher.close)
            kernel = IPythonKernel(launcher, home.log.blobs, secrets, diagnostics)
            stack.push_async_callback(kernel.close)
            ports = Ports(model, guard_model, kernel, changes, options.get("on_delta") or _ignore)
            agent = Agent(bench, ports, _policy(catalog.settings))
            agent.begin(prompt)
            changes.before_run(lambda: _doubt_until(home))
            # The name is taken once it is in the log.
            bench.commit()
        began_at = home.log.last_position()
        await agent.run()
        trail_cache.keep_up(home.log, began_at)
        return _result(home, bench, asked_for, answered=not isinstance(prompt, Refine))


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


def _policy(settings: Settings) -> Policy:
    return Policy(
        RetryPolicy(settings.retry.max_retries, settings.retry.base_delay_ms / 1000),
        settings.harness.prompt_tokens,
        settings.auto_refine.turn_interval if settings.auto_refine.enabled else None,
    )


def _doubt_until(home: Home) -> str | None:
    """Until when a change on disk may be the work of a cell that is running, or was killed."""
    starts = []
    for row in home.index.current().values():
        if row.status == "running" and not home.is_imported(row):
            cells = [*home.log.read(row.stream, types=tags_of(CellStarted, CellFinished))]
            starts += [r.header.time for r in cells[-1:] if isinstance(r.fact, CellStarted)]
    return timestamp(datetime.fromisoformat(max(starts)) + _LONGEST_CELL) if starts else None


def _render_system(bench: Workbench, instructions: Mapping[str, str]) -> None:
    segments = prompts.system_segments(
        bench.state.setup,
        date=bench.state.started_at[:10],
        platform=f"{platform.system()}, Python {platform.python_version()}",
        instructions=instructions,
    )
    rendered = bench.writer.secrets.recordable(SystemRendered(segments, (prompts.IPYTHON,)))
    if (rendered.segments, rendered.tools) != (bench.state.talk.system, bench.state.talk.tools):
        bench.stage(rendered)


def _result(home: Home, bench: Workbench, asked_for: list[str], *, answered: bool) -> RunResult:
    state = bench.state
    made = bench.harness.state.refinements.get(asked_for[-1]) if asked_for else None
    error = state.run.error or (made.reason if made and made.status == "failed" else None)
    return RunResult(
        session=state.id,
        status="failed" if error else "done",
        answer=state.answer if answered else "",
        error=error,
        refinement=home.view(made) if made else None,
    )
