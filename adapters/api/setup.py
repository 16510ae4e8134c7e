"""What a run is set up with: the options given, over what its session already has."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import msgspec
from msgspec.structs import replace

from ...core.entries import Scope
from ...core.errors import UsageError
from ...core.events import Review, Setup
from ...core.ports import OnDelta
from ...projections.views import Event
from ..config.settings import THINKING_LEVELS, Models, read_models, read_settings
from ..config.workspace import project_of, workspace_at
from ..providers.selection import Catalog, Endpoint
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
    review: Review | None = None
    on_event: Callable[[Event], None] | None = None
    on_delta: OnDelta | None = None


def catalog_for(home: Home, options: RunOptions) -> Catalog:
    models = read_models(home.path, home.warn)
    if options.model is not None and not isinstance(options.model, str):
        scripted = msgspec.convert(options.model.models_json(), Models)
        models = Models(models.providers | scripted.providers)
    return Catalog(home.path, read_settings(home.path, home.warn), models)


def setup_for(home: Home, catalog: Catalog, options: RunOptions, kept: Setup | None) -> Setup:
    """What was given, over what the session already has."""
    if options.thinking not in (None, *THINKING_LEVELS):
        raise UsageError(f"thinking is one of {', '.join(THINKING_LEVELS)}")
    if options.review not in (None, *get_args(Review)):
        raise UsageError(f"review is one of {', '.join(get_args(Review))}")
    if isinstance(options.rules, str):
        raise UsageError("rules is a list of strings")
    wanted = options.model if isinstance(options.model, str | None) else options.model.name
    model = catalog.name_of(wanted, options.provider) if wanted or options.provider else None
    if kept is None:
        default = model or catalog.name_of(None)
        kept = Setup("", "", default, thinking=catalog.settings.default_thinking_level)
    workspace = str(workspace_at(options.cwd or kept.workspace))
    appended = options.append_system_prompt
    return Setup(
        workspace=workspace,
        # A `git init` by the agent must not cut its session off from the project's entries.
        project=kept.project if workspace == kept.workspace else str(project_of(Path(workspace))),
        model=model or kept.model,
        name=kept.name if options.name is None else options.name,
        thinking=options.thinking or kept.thinking,
        append_system_prompt=kept.append_system_prompt if appended is None else appended.strip(),
        rules=tuple(rule.strip() for rule in options.rules if rule.strip()) or kept.rules,
        # A run that an agent starts has no rules but that agent's, so a person must judge it.
        review="manual" if home.calling_agent() else options.review or kept.review,
    )


def check_name(home: Home, name: str) -> None:
    if not name.strip() or len(name) > MAX_NAME or not name.isprintable():
        raise UsageError(f"a session's name is 1 to {MAX_NAME} printable characters")
    if any(row.setup.name == name for row in home.index.current().values()):
        raise UsageError(f"a session is already named {name!r}; resume it with -r, or use another")


def adopted(home: Home, catalog: Catalog, options: RunOptions, imported: Setup) -> Setup:
    """An imported session's set-up, with this machine's folder and model where its own are gone."""
    kept = replace(imported, name=None, review="manual" if imported.review == "manual" else "guard")
    gone = not os.path.isdir(kept.workspace)
    here = workspace_at(options.cwd if gone else kept.workspace)
    if gone and not options.cwd:
        home.warn(f"its workspace {kept.workspace} is not here, so it goes on in {here}")
    # Its project's entries came with it, under the path that the project had.
    has_entries = home.harness().visible((Scope("project", kept.project),))
    project = kept.project if has_entries else str(project_of(here))
    thinking = kept.thinking if kept.thinking in THINKING_LEVELS else None
    kept = replace(kept, workspace=str(here), project=project, thinking=thinking)
    if not options.model and not options.provider:
        try:
            catalog.endpoint(catalog.name_of(kept.model), None)
        except UsageError:
            kept = replace(kept, model=catalog.name_of(None))
            home.warn(f"its model {imported.model} is not set up, so it goes on with {kept.model}")
    return kept


def guard_endpoint(catalog: Catalog) -> Endpoint | None:
    """None where the guard uses the session's own model."""
    wanted = catalog.settings.guard.model
    try:
        return catalog.endpoint(catalog.name_of(wanted), None) if wanted else None
    except UsageError as error:
        raise UsageError(f"{catalog.home / 'settings.json'}: guard.model: {error}") from None
