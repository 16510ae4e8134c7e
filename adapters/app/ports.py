"""Builds the ports and the policy of a tree, which takes most of a run's imports."""

import os
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from functools import partial

from ...core.events.session import Setup
from ...core.messages import Purpose
from ...core.ports import OnDelta
from ...core.runtime.supervisor import Policy, Ports
from ...core.secrets import Secrets
from ...core.session.calls import RetryPolicy
from ...core.session.compaction import CompactionPolicy
from ..checkpoints.workspace_files import WorkspaceFiles
from ..config.settings import Settings
from ..diagnostics import Diagnostics, bind
from ..kernel.gates import run_gate
from ..kernel.ipython import IPythonKernel
from ..kernel.launcher import Launcher
from ..sandbox.places import protected
from ..sandbox.sandbox import Sandbox
from ..skills.disk import WorkspaceDisk
from ..skills.watches import Watches
from ..workspace.watch import WorkspaceWatch
from .home import Home
from .models import ConnectedModels
from .setup import claim_name
from .surroundings import surroundings_of


def ports_for(
    stack: AsyncExitStack,
    home: Home,
    root: str,
    setup: Setup,
    settings: Settings,
    secrets: Secrets,
    launcher: Launcher,
    models: ConnectedModels,
    deltas_of: Callable[[str, Purpose], OnDelta],
) -> Ports:
    """Those that every tree has. What it opens is closed with `stack`."""
    sandbox, watches = launcher.sandbox, Watches(home.log, root)
    disk = WorkspaceDisk(home.config, sandbox, home.log.put_blob, secrets, home.warn, watches)
    files = None
    if _keeps_checkpoints(setup, settings):
        files = stack.enter_context(closing(_files(home, setup, sandbox, secrets)))
    watch = None
    if not setup.sandbox.apart:
        mounted = sandbox.read_only
        watch = WorkspaceWatch(home.path, home.log, root, setup, mounted, secrets, home.warn)
    return Ports(
        models=models,
        new_kernel=partial(IPythonKernel, launcher, home.log.blobs, secrets, Diagnostics(secrets)),
        disk=disk,
        run_gate=partial(run_gate, launcher.stream, sandbox, secrets),
        deltas_of=deltas_of,
        surroundings=partial(surroundings_of, sandbox, setup),
        files=files,
        watch=watch,
        claim_name=partial(claim_name, home),
        enter_session=lambda session: bind(session=session),
    )


def _keeps_checkpoints(setup: Setup, settings: Settings) -> bool:
    usual = settings.checkpoints and os.environ.get("REFOLD_CHECKPOINTS") != "0"
    return usual if setup.checkpoints is None else setup.checkpoints


def _files(home: Home, setup: Setup, sandbox: Sandbox, secrets: Secrets) -> WorkspaceFiles:
    cache = home.path / "cache" / "checkpoints" / home.log.store_id
    held = protected(setup).paths
    return WorkspaceFiles(
        sandbox.workspace, home.config, cache, sandbox, home.log.blobs, secrets, home.warn, held
    )


def policy_of(settings: Settings, *, single_run: bool) -> Policy:
    retry, compaction = settings.retry, settings.compaction
    return Policy(
        retry=RetryPolicy(
            retry.max_retries if retry.enabled else 0,
            retry.base_delay_ms / 1000,
            retry.primary_after_ms / 1000,
        ),
        compaction=CompactionPolicy(
            compaction.enabled, compaction.reserve_tokens, compaction.keep_recent_tokens
        ),
        harness_tokens=settings.harness.prompt_tokens,
        refine_every=settings.auto_refine.turn_interval if settings.auto_refine.enabled else None,
        max_live_children=settings.subagents.max_live,
        max_model_calls=settings.subagents.max_model_calls,
        single_run=single_run,
    )
