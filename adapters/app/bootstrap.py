"""Wires adapters to the core, with `ports`: models, sandboxes, kernels, and a whole tree."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from ...core.errors import StorageError, UsageError
from ...core.events.autonomy import Autonomy, Limits
from ...core.events.harness import GuardTried
from ...core.events.session import SessionStarted, Setup
from ...core.log.journal import Writer
from ...core.log.records import Record
from ...core.messages import Purpose
from ...core.ports import Game, Model, OnDelta
from ...core.runtime.journals import Journals
from ...core.runtime.model_steps import check_priced
from ...core.secrets import Secrets
from ...core.session import commands
from ...core.session.commands import Continue, Rename, SessionCommand, SetGoal
from ...core.session.rules.setup import Configure, StartSession
from ...core.session.rules.task import ResumeGoal, StartGoal
from ...core.session.state import Session
from ...core.surroundings import GitStatus
from ...projections.sessions import SessionRow
from ..config import context_files
from ..config.settings import McpServer, read_models
from ..config.text_files import Warn
from ..config.workspace import project_of
from ..diagnostics import Diagnostics
from ..kernel.ipython import IPythonKernel
from ..kernel.launcher import Launcher
from ..mcp.servers import McpServerPool, tokens_in
from ..providers.credentials import environment_without_keys
from ..sandbox.git_status import git_status
from ..sandbox.places import temp_root
from ..sandbox.sandbox import Sandbox
from ..secrets.workspace import SecretFiles
from ..store.blobs import Blobs
from ..store.state_cache import StateCache
from . import unfinished_rewind
from .home import Home
from .imported_sessions import end_of
from .models import ConnectedModels
from .options import RunOptions
from .pins import Pinned
from .plugins.calling import plugins_for
from .setup import adopted, catalog_for, check_options, claim_name, limits_for, setup_for
from .thinning import Thinner

if TYPE_CHECKING:
    from ...core.runtime.tree import Tree

DeltasOf = Callable[[str, Purpose], OnDelta]


class HeldOutTrial(Protocol):
    """The guard's `--trial`. It runs sessions of its own, so it comes from above this module."""

    # That of the session, with the tasks hidden from its cells.
    setup: Setup

    async def try_checks(self) -> None: ...

    async def __call__(self, refinement: str, state: Session, limits: Limits) -> GuardTried: ...


NewTrial = Callable[[Home, Setup, RunOptions], HeldOutTrial]


def cell_environment(home: Home) -> tuple[dict[str, str], Secrets]:
    """For code that runs outside any run: this environment without the keys, and those."""
    models = read_models(home.config, home.warn)
    secrets = home.secrets(models)
    return environment_without_keys(models, secrets), secrets


def open_sandbox(
    home: Home, setup: Setup, temp: Path, environment: Mapping[str, str], warn: Warn | None = None
) -> closing[Sandbox]:
    return closing(Sandbox(home.config, temp, setup, environment, warn or home.warn))


def open_launcher(stack: AsyncExitStack, name: str, sandbox: Sandbox) -> Launcher:
    launcher = Launcher(name, sandbox)
    stack.push_async_callback(launcher.close)
    return launcher


def open_kernel(
    stack: AsyncExitStack, launcher: Launcher, blobs: Blobs, secrets: Secrets
) -> IPythonKernel:
    """One that no tree owns."""
    kernel = IPythonKernel(launcher, blobs, secrets, Diagnostics(secrets))
    stack.push_async_callback(kernel.close)
    return kernel


def model_for(home: Home, setup: Setup, options: RunOptions) -> Model:
    """To check that it is set up, and the plug-ins too. It has no connection until it is called."""
    plugins_for(home, setup, options)
    catalog = catalog_for(home, options)
    secrets = home.secrets(catalog.models)
    models = ConnectedModels(
        catalog, secrets, Diagnostics(secrets), home.log.get_blob, setup.temperature
    )
    return models.get(setup.model, setup.thinking)


class Bootstrap:
    """Making one takes a resumed session's lock and reads that session. `tree` does the rest.

    Everything that it opens is closed with `stack`.
    """

    def __init__(
        self,
        stack: AsyncExitStack,
        home: Home,
        resumed: SessionRow | None,
        options: RunOptions,
        on_commit: Callable[[Record], None],
        *,
        pinned: Pinned | None = None,
        mcp_servers: Mapping[str, McpServer] | None = None,
        game: Game | None = None,
        new_trial: NewTrial | None = None,
    ) -> None:
        """`pinned` sets a new session's harness apart from the live one."""
        self._pinned = None if resumed else pinned
        self._game, self._new_trial = game, new_trial
        self._trials: dict[Setup, HeldOutTrial] = {}
        check_options(options)
        self._stack, self._home, self._options = stack, home, options
        home.log.ride_out_outages(home.warn)
        self._catalog = catalog_for(home, options)
        self._secrets = home.secrets(self._catalog.models)
        self._mcp_servers = {**self._catalog.settings.mcp_servers, **(mcp_servers or {})}
        for token in tokens_in(self._mcp_servers):
            self._secrets.add(token, "MCP token")
        self.diagnostics = Diagnostics(self._secrets)
        thinner = Thinner(home, self._catalog.settings.retention.session_megabytes)
        stack.push_async_callback(thinner.close)

        def committed(record: Record) -> None:
            self.diagnostics.note("log.appended", position=record.position, type=record.header.type)
            thinner.note(record)
            on_commit(record)
            if self._journals:
                self._states.keep_up(self._journals.session)

        self._writer = Writer(home.log, home.world, self._secrets, committed)
        # An imported session is read-only, so it resumes as a new one that refers to it.
        self._origin = end_of(home, resumed) if resumed and home.is_imported(resumed) else None
        self.session = resumed.id if resumed and not self._origin else home.world.new_id()[:16]
        self._root = resumed.root if resumed else self.session
        self._states = StateCache(home.log, self.session)
        self._journals: Journals | None = None
        self.resumed = self._locked_journals() if resumed else None
        if resumed and self.resumed and not self._origin:
            unfinished_rewind.finish(home, resumed, self.resumed)

    async def try_checks(self) -> None:
        """Call it before `tree`, so that a broken check in a new `--trial` costs nothing."""
        if self._options.get("trial") is not None:
            setup = setup_for(self._home, self._catalog, self._options, self._kept_setup())
            if trial := self._trial(setup):
                autonomy = Autonomy(limits=Limits(cost=self._options.get("max_cost")))
                _check_models(setup, self._models(setup), autonomy)
                await trial.try_checks()

    def tree(
        self,
        command: SessionCommand | None,
        deltas_of: DeltasOf,
        *,
        begin: bool = True,
        blobs: Sequence[bytes] = (),
    ) -> "Tree":
        """Records the set-up, and with `begin` opens a run for `command`, which names `blobs`.

        All that can be wrong with the set-up shows before anything is recorded.
        """
        home, options, stack = self._home, self._options, self._stack
        kept = self._kept_setup()
        setup = setup_for(home, self._catalog, options, kept)
        state = self.resumed.state if self.resumed and not self._origin else None
        autonomy = limits_for(state, command, options, home.world.new_id())
        if kept and isinstance(command, Rename):
            setup = replace(setup, name=kept.name)
        # First, as it learns the keys that the kernel's environment must not have.
        models = self._models(setup)
        self._secrets.watch(SecretFiles(self._secrets, Path(setup.workspace)).look)
        for source in filter(None, map(self._secrets.source_in, autonomy.gates)):
            raise UsageError(f"a gate holds a secret ({source}); have it read a variable or a file")
        plugins = plugins_for(home, setup, options)
        trial = self._trial(setup)
        setup = trial.setup if trial else setup
        paths = [str(path) for path in options.get("context") or ()]
        context = context_files.read_context(paths, options.get("context_text"), home.warn)

        self._create_log(setup, models, autonomy)
        at_the_end = stack.enter_context(ExitStack())
        after_kernels = AsyncExitStack()
        sandbox = stack.enter_context(self._sandbox(setup))
        models.refusal = sandbox.refusal
        journals = self.resumed or self._locked_journals()
        stack.push_async_exit(after_kernels)
        launcher = open_launcher(stack, journals.session.stream, sandbox)
        if begin and (command is None or commands.converses(command)):
            launcher.warm_up()
        status = self._git_status(sandbox, at_once=begin and not self.resumed)
        # Only now, so that the kernel does its imports meanwhile.
        from ...core.runtime.host.host_calls import HostCalls
        from ...core.runtime.tree import Tree
        from .ports import policy_of, ports_for

        settings, servers = self._catalog.settings, self._servers(setup)
        ports = ports_for(
            stack, home, self._root, setup, settings, self._secrets, launcher, models, deltas_of
        )
        ports = dataclasses.replace(
            ports, git_status=status, mcp=servers, game=self._game, run_trial=trial, plugins=plugins
        )
        _check_models(setup, models, autonomy)
        with ExitStack() as naming:
            if setup.name is not None and setup.name != (kept and kept.name):
                naming.enter_context(claim_name(home, setup.name))
            if not setup.sandbox.apart:
                self._record_project(Path(setup.workspace), at_the_end)
            for blob in blobs:
                home.log.put_blob(blob)
            if self._origin or not self.resumed:
                start = SessionStarted(self.session, self._root, setup, continues=self._origin)
                journals.do(StartSession(self._pinned.applied_to(start) if self._pinned else start))
            # It settles what a crash left open, by the times of the events so far.
            tree = Tree(journals, ports, policy_of(settings, single_run=begin), HostCalls)
            stack.push_async_callback(tree.close)
            after_kernels.push_async_callback(tree.protection.close)
            journals.do(self._secrets.recordable(Configure(setup, autonomy)))
            if context is not None:
                journals.do(context_files.load_command(context, self._secrets, home.log.put_blob))
            if begin:
                resumes = command is None and journals.state.task_is_open
                tree.top.begin(Continue() if resumes else command)
            else:
                tree.top.disk.before_run()
            if begin and command is None:
                journals.do(ResumeGoal())
            if (goal := (options.get("goal") or "").strip()) and not isinstance(command, SetGoal):
                journals.do(StartGoal(goal, None, tree.spent, home.world.new_id()))
            # The name is taken once it is in the log.
            tree.commit()
        return tree

    def _create_log(self, setup: Setup, models: ConnectedModels, autonomy: Autonomy) -> None:
        """A start that is refused makes none.

        The run's own sandbox can't come first, since its temp folder is named after the log.
        """
        home = self._home
        if not home.log.store_id:
            with self._sandbox(setup, warn=lambda _: None) as sandbox:
                models.refusal = sandbox.refusal
            _check_models(setup, models, autonomy)
        home.log.create(home.world)

    def _sandbox(self, setup: Setup, warn: Warn | None = None) -> closing[Sandbox]:
        temp = temp_root(self._home.log.store_id) / self._root
        return open_sandbox(self._home, setup, temp, self._environment(), warn)

    def _environment(self) -> dict[str, str]:
        return environment_without_keys(self._catalog.models, self._secrets)

    def _record_project(self, workspace: Path, at_the_end: ExitStack) -> None:
        """It is looked at again after the kernels have ended, to know what the agent changed."""
        home, since = self._home, time.time()
        home.projects.record_found()

        @at_the_end.callback
        def look_again() -> None:
            # The session's own failure to write says more than this one would.
            with suppress(StorageError):
                if workspace.is_dir():
                    home.projects.record(project_of(workspace), since=since)

    def _git_status(self, sandbox: Sandbox, *, at_once: bool) -> Callable[[], GitStatus | None]:
        """A new session's first prompt will need it, so git can run during the imports."""
        if not at_once:
            return cache(partial(git_status, sandbox))
        thread = self._stack.enter_context(ThreadPoolExecutor(1, "refold-git-status"))
        return thread.submit(git_status, sandbox).result

    def _servers(self, setup: Setup) -> McpServerPool:
        # MCP servers run outside the sandbox, so they could read a task's check.
        home, wanted = self._home, {} if setup.sandbox.apart else self._mcp_servers
        servers = McpServerPool(
            wanted, setup.workspace, home.path, home.config, self._environment(), self._secrets
        )
        self._stack.push_async_callback(servers.close)
        return servers

    def _kept_setup(self) -> Setup | None:
        if not self.resumed:
            return self._pinned.setup if self._pinned else None
        kept = self.resumed.state.setup
        return adopted(self._home, self._catalog, self._options, kept) if self._origin else kept

    def _trial(self, setup: Setup) -> HeldOutTrial | None:
        if not setup.trial:
            return None
        if not self._new_trial:
            raise UsageError("--trial can't be used here; run the session with `refold -p`")
        if setup not in self._trials:
            self._trials[setup] = self._new_trial(self._home, setup, self._options)
        return self._trials[setup]

    def _locked_journals(self) -> Journals:
        self._stack.enter_context(self._home.locks.hold(self._root))
        self._journals = Journals(
            self._writer, self.session, self._origin, recall=self._states.load
        )
        return self._journals

    def _models(self, setup: Setup) -> ConnectedModels:
        models = ConnectedModels(
            self._catalog,
            self._secrets,
            self.diagnostics,
            self._home.log.get_blob,
            setup.temperature,
        )
        self._stack.push_async_callback(models.close)
        for name in (setup.model, *setup.fallbacks):
            models.learn_keys(name, setup.thinking)
        return models


def _check_models(setup: Setup, models: ConnectedModels, autonomy: Autonomy) -> None:
    named = (models.get(name, setup.thinking) for name in (setup.model, *setup.fallbacks))
    for model in filter(None, (*named, models.guard())):
        check_priced(model, autonomy)
