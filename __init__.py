"""refold: a self-improving agent harness whose only state is an append-only log.

The names in `__all__` are the public API; every submodule is private. They load on first use,
because the kernel imports this package too and must stay light.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from .adapters import editable_installs as _editable_installs
from .adapters.version import __version__ as __version__

_editable_installs.restrict()

if TYPE_CHECKING:
    from .adapters.app.plugin_types import (
        GuardInput,
        ProposedEdit,
        RefinerInput,
        Step,
        Verdict,
    )
    from .adapters.app.store import Store, open_store
    from .adapters.exchange.outcomes import Exported, Imported, SourceProblem
    from .adapters.providers.scripted import ScriptedModel, ScriptedRequest, ScriptedResponse
    from .adapters.providers.scripted_streams import ScriptedReply
    from .adapters.workspace.outcomes import RestoredGit
    from .core.errors import (
        ConflictError,
        RefoldError,
        SessionBusyError,
        StorageError,
        UsageError,
    )
    from .core.templates import Template
    from .projections.ablations import Effect
    from .projections.entry_stats import EntryStats, MeasuredEffect
    from .projections.experiments import ArmResult, Attempt, Comparison, Contrast, Experiment
    from .projections.integrity import Problem, Verification
    from .projections.replay import Divergence, Replay
    from .projections.rewind_points import Prompt
    from .projections.rewind_views import Lesson, Rewind
    from .projections.views import (
        BackgroundJob,
        Backup,
        BlameLine,
        Collected,
        Decision,
        Diagnosis,
        Diff,
        Edit,
        Entry,
        Erasure,
        Event,
        Finding,
        Fork,
        Harness,
        Impact,
        NetChange,
        Project,
        Refinement,
        RunResult,
        Schedule,
        Sent,
        Session,
        SessionSpace,
        Space,
        Withdrawn,
    )

__all__ = [
    "ArmResult",
    "Attempt",
    "BackgroundJob",
    "Backup",
    "BlameLine",
    "Collected",
    "Comparison",
    "ConflictError",
    "Contrast",
    "Decision",
    "Diagnosis",
    "Diff",
    "Divergence",
    "Edit",
    "Effect",
    "Entry",
    "EntryStats",
    "Erasure",
    "Event",
    "Experiment",
    "Exported",
    "Finding",
    "Fork",
    "GuardInput",
    "Harness",
    "Impact",
    "Imported",
    "Lesson",
    "MeasuredEffect",
    "NetChange",
    "Problem",
    "Project",
    "Prompt",
    "ProposedEdit",
    "Refinement",
    "RefinerInput",
    "RefoldError",
    "Replay",
    "RestoredGit",
    "Rewind",
    "RunResult",
    "Schedule",
    "ScriptedModel",
    "ScriptedReply",
    "ScriptedRequest",
    "ScriptedResponse",
    "Sent",
    "Session",
    "SessionBusyError",
    "SessionSpace",
    "SourceProblem",
    "Space",
    "Step",
    "StorageError",
    "Store",
    "Template",
    "UsageError",
    "Verdict",
    "Verification",
    "Withdrawn",
    "open_store",
]

# Searched in this order, cheapest to import first.
_HOMES = (
    "core.errors",
    "core.templates",
    "projections.views",
    "projections.rewind_views",
    "projections.rewind_points",
    "projections.experiments",
    "projections.integrity",
    "projections.replay",
    "adapters.exchange.outcomes",
    "adapters.app.plugin_types",
    "projections.entry_stats",
    "adapters.app.store",
    "adapters.providers.scripted",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for home in _HOMES:
                if found := getattr(import_module(f".{home}", __name__), name, None):
                    return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
