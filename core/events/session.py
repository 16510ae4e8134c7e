"""A session and its runs."""

from typing import Literal

from ..entries import Scope, checkout_owner
from ..values import Value
from .base import Fact
from .model import EntryVersion

Review = Literal["guard", "manual", "off"]
# "budget" is a limit reached, "paused" a goal that waits, and "stopped" an end that was asked for.
RunStatus = Literal["done", "failed", "interrupted", "budget", "paused", "stopped"]
LimitName = Literal["turns", "tokens", "goal_tokens", "seconds", "continuations", "cost"]
# "request" is a stop or an interrupt from its inbox, and "slips" a model that kept slipping.
EndReason = Literal["crash", "request", "slips"] | LimitName
SandboxMode = Literal["auto", "on", "off"]


class SandboxOptions(Value, frozen=True):
    """What was asked for. Each kernel.started says what there was."""

    mode: SandboxMode = "auto"
    network: bool = True
    write: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    # Whether it shares nothing of its project's: git folders, installed packages, MCP servers.
    apart: bool = False
    # A second path of the workspace, such as a Harbor task's /app.
    workdir: str = ""


class Trial(Value, frozen=True):
    """The held-out tasks on which the guard tries each refinement."""

    tasks: str
    repeats: int = 5
    # Whether a person asked for no sandbox.
    unconfined: bool = False


class Plugin(Value, frozen=True):
    """A person's own refiner or guard."""

    # MODULE:FUNCTION
    name: str
    # Where the module is, and the digest of its source and of what it imports from there.
    # Both are None for a callable that no other process can import.
    folder: str | None = None
    digest: str | None = None


class Setup(Value, frozen=True):
    """What a resumed session keeps, unless it is given again."""

    workspace: str
    # The project's folder.
    project: str
    model: str
    name: str | None = None
    thinking: str | None = None
    append_system_prompt: str | None = None
    rules: tuple[str, ...] = ()
    review: Review = "guard"
    sandbox: SandboxOptions = SandboxOptions()
    cell_timeout: float = 600.0
    max_depth: int = 2
    fallbacks: tuple[str, ...] = ()
    # None leaves it to the settings.
    checkpoints: bool | None = None
    trial: Trial | None = None
    # None for the built-in ones.
    refiner: Plugin | None = None
    guard: Plugin | None = None
    # None leaves it to the provider.
    temperature: float | None = None
    # In place of the base prompt.
    system_prompt: str | None = None
    # Whether the model is given the instruction files. The guard always is.
    context_files: bool = True
    # Whether a cell ran the command, so that its prompt and rules are no person's words.
    by_agent: bool = False
    # Of the project's scope. Empty where that is the folder's path.
    owner: str = ""

    @property
    def project_owner(self) -> str:
        return self.owner or self.project

    @property
    def checkout_owner(self) -> str:
        """`scopes_of` gives for it all the project's scopes that the session sees."""
        return checkout_owner(self.project_owner, self.project)


class InheritedScope(Value, frozen=True):
    """Another session's scope, which is read up to a harness event and never written."""

    scope: Scope
    until: str
    # What that session had left out of its own harness.
    without: tuple[str, ...] = ()


class SessionStarted(Fact, frozen=True, tag="session.started"):
    actor = "user"
    session: str
    root: str
    setup: Setup
    parent: str | None = None
    # The last event of the history that this session continues.
    continues: str | None = None
    # The harness event that its harness is pinned to; None for the live harness.
    harness_pin: str | None = None
    # Refinements left out of its harness.
    without: tuple[str, ...] = ()
    # The one scope that all its writes go to; None where each write chooses.
    write_scope: Scope | None = None
    # For a subagent: how many ancestors it has, and the subagent entry that it acts as.
    depth: int = 0
    spec: str | None = None
    # Refinements that count as applied at the pin, though they were held or undone.
    trying: tuple[str, ...] = ()
    # Widest first. They lie between the project's scope and its own.
    inherits: tuple[InheritedScope, ...] = ()
    # EXPERIMENT/ATTEMPT, if it works on a task of an experiment.
    attempt: str | None = None
    # In an ablation: the only global and project entries that it has. Its prompt holds them all.
    only: tuple[EntryVersion, ...] | None = None


class SessionConfigured(Fact, frozen=True, tag="session.configured"):
    actor = "user"
    setup: Setup


class UnsandboxedAllowed(Fact, frozen=True, tag="unsandboxed.allowed"):
    """A person let the UI start sessions with no sandbox on a machine where none works."""

    actor = "user"
    machine: str


class TemplateApproved(Fact, frozen=True, tag="template.approved"):
    """A person has read a prompt template that an agent could have written."""

    actor = "user"
    # Of its name and its text.
    digest: str


class RunStarted(Fact, frozen=True, tag="run.started"):
    actor = "user"
    # False for a run that only carries out a slash command.
    converse: bool


class RunSuspended(Fact, frozen=True, tag="run.suspended"):
    """Only its process knows this, and after a crash the budget still has to."""

    # All of the open run's so far.
    seconds: float


class RunFinished(Fact, frozen=True, tag="run.finished"):
    status: RunStatus
    error: str | None = None
    # After a crash, up to the last event of its tree.
    seconds: float = 0.0
    reason: EndReason | None = None


class ContextLoaded(Fact, frozen=True, tag="context.loaded"):
    """The value of `context` in the kernel, and what the model is told of its shape."""

    actor = "user"
    blob: str
    form: Literal["text", "json", "pickle"]
    shape: str

    def blobs(self) -> tuple[str, ...]:
        return (self.blob,)


Event = (
    SessionStarted
    | SessionConfigured
    | UnsandboxedAllowed
    | TemplateApproved
    | RunStarted
    | RunSuspended
    | RunFinished
    | ContextLoaded
)
