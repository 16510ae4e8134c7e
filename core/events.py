"""Every fact that the log can hold. docs/log-format.md describes the same types.

A tag is never reused, and a field never changes its meaning. A new field needs a default,
which is how an old body is upgraded on read.
"""

from typing import Any, ClassVar, Literal

import msgspec

from .entries import Change, Kind, Level, Scope
from .messages import Image, ModelChoice, Part, Purpose, StopReason, Tool, Usage
from .values import SparseValue, Value

# "file" is a change on disk that can't be put down to a person or to one cell.
Actor = Literal["user", "model", "cell", "refiner", "file", "import", "host"]
Review = Literal["guard", "manual", "off"]
RunStatus = Literal["done", "failed", "interrupted"]
CellStatus = Literal["ok", "error", "interrupted", "timeout", "died", "unknown"]
SandboxMode = Literal["auto", "on", "off"]


class Fact(msgspec.Struct, frozen=True, tag_field="type"):
    """Something that happened."""

    actor: ClassVar[Actor] = "host"

    def blobs(self) -> tuple[str, ...]:
        """The blobs that this fact names."""
        return ()


class Unreadable(Fact, frozen=True, tag="unreadable"):
    """Stands in for a body that is damaged, or of a type that this version doesn't know."""

    problem: str
    damaged: bool
    # A harness event with no body. An export leaves it so; in the store's own stream it is damage.
    omitted: bool = False


# The store


class StoreCreated(Fact, frozen=True, tag="store.created"):
    store: str


class BlobsDropped(Fact, frozen=True, tag="blobs.dropped"):
    """Snapshot chunks that earlier events name, and that are no longer kept."""

    actor = "user"
    dropped: tuple[str, ...]
    snapshots: tuple[str, ...]


class SnapshotsApproved(Fact, frozen=True, tag="snapshots.approved"):
    """A person allowed these imported kernel.snapshotted events to be loaded, which runs code."""

    actor = "user"
    snapshots: tuple[str, ...]


# Imports


class BodiesSupplied(Fact, frozen=True, tag="bodies.supplied"):
    """An archive brought bodies that an earlier one left out. Each is kept as a blob."""

    actor = "import"
    # A body's digest is its blob's id.
    bodies: tuple[str, ...]
    # The blobs that those bodies name.
    named: tuple[str, ...] = ()

    def blobs(self) -> tuple[str, ...]:
        return (*self.bodies, *self.named)


class SourceRead(Fact, frozen=True, tag="source.read"):
    """A line of another program's session file, whole. What it means here follows it."""

    actor = "import"
    line: int
    # Tells it from the file's other lines when the file is imported again.
    fingerprint: str
    # Its JSON object, or its text if it is damaged.
    entry: Any = None
    # Holds the entry's JSON in its place, when that is large.
    entry_blob: str | None = None

    def blobs(self) -> tuple[str, ...]:
        return (self.entry_blob,) if self.entry_blob else ()


# A session and its runs


class Sandbox(Value, frozen=True):
    """What was asked for. Each kernel.started says what there was."""

    mode: SandboxMode = "auto"
    network: bool = True
    write: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    env: tuple[str, ...] = ()


class Setup(Value, frozen=True):
    """What a resumed session keeps, unless it is given again."""

    workspace: str
    project: str
    model: str
    name: str | None = None
    thinking: str | None = None
    append_system_prompt: str | None = None
    rules: tuple[str, ...] = ()
    review: Review = "guard"
    sandbox: Sandbox = Sandbox()
    cell_timeout: float = 600.0


class SessionStarted(Fact, frozen=True, tag="session.started"):
    actor = "user"
    session: str
    root: str
    setup: Setup
    parent: str | None = None
    # The last event of the history that this session goes on from.
    continues: str | None = None
    # The harness event that its harness is pinned to; None for the live harness.
    harness_pin: str | None = None
    # Refinements left out of its harness.
    without: tuple[str, ...] = ()
    # The one scope that all its writes go to; None where each write chooses.
    write_scope: Scope | None = None


class SessionConfigured(Fact, frozen=True, tag="session.configured"):
    actor = "user"
    setup: Setup


class RunStarted(Fact, frozen=True, tag="run.started"):
    actor = "user"
    # False for a run that only carries out a slash command.
    converse: bool


class RunFinished(Fact, frozen=True, tag="run.finished"):
    status: RunStatus
    error: str | None = None


# What the model is shown


class EntryVersion(Value, frozen=True):
    scope: Level
    kind: Kind
    id: str
    version: int
    refinement: str


class Segment(SparseValue, frozen=True):
    """Text written for the model, with where it came from."""

    source: str
    text: str
    path: str | None = None
    entry: EntryVersion | None = None


class SystemRendered(Fact, frozen=True, tag="system.rendered"):
    segments: tuple[Segment, ...]
    tools: tuple[Tool, ...]


class HarnessRendered(Fact, frozen=True, tag="harness.rendered"):
    """Replaces the system prompt's harness block, and takes every earlier update out of view."""

    segments: tuple[Segment, ...]
    # The version of the harness stream that was read, and the digest of the entries in scope.
    harness_version: int
    harness_digest: str


class HarnessUpdated(Fact, frozen=True, tag="harness.updated"):
    """Adds a message with the entries that changed, so the request's prefix stays as it was."""

    segments: tuple[Segment, ...]
    harness_version: int
    harness_digest: str


class MessageReceived(Fact, frozen=True, tag="message.received"):
    actor = "user"
    text: str


class NoticeGiven(Fact, frozen=True, tag="notice.given"):
    topic: str
    text: str


class ContextCompacted(Fact, frozen=True, tag="context.compacted"):
    """Puts `text` in the place of every message before the event `kept_from`, or of all."""

    text: str
    kept_from: str | None


class PromptRendered(Fact, frozen=True, tag="prompt.rendered"):
    """The whole input of a model call outside the conversation."""

    purpose: Purpose
    system: str
    text: str
    # The event id that each [#123] in the text stood for.
    labels: dict[int, str] = {}
    # The refinement that the call serves.
    refinement: str | None = None
    # The entries that the text shows.
    entries: tuple[EntryVersion, ...] = ()
    # The last event that the text covers, if it is one part of a trajectory and more follow.
    read_to: str | None = None


# Model calls


class ModelRequested(Fact, frozen=True, tag="model.requested"):
    purpose: Purpose
    # The prompt.rendered event; None for a turn, whose input is the conversation.
    prompt: str | None
    model: ModelChoice
    # The last harness.rendered or harness.updated event, which fixes the entry versions in view.
    harness_view: str | None
    request_digest: str
    encoder: str
    wire_digest: str


class ModelReplied(Fact, frozen=True, tag="model.replied"):
    actor = "model"
    purpose: Purpose
    prompt: str | None
    author: str
    parts: tuple[Part, ...]
    stop: StopReason
    usage: Usage
    cost: float | None


class ModelFailed(Fact, frozen=True, tag="model.failed"):
    purpose: Purpose
    prompt: str | None
    error: str
    status: int | None = None
    # Seconds until the next attempt; None when there won't be one.
    retry_in: float | None = None
    # The host stopped waiting, so the provider's outcome is unknown.
    abandoned: bool = False


# The kernel


class KernelStarted(Fact, frozen=True, tag="kernel.started"):
    python: str
    pid: int
    sandbox: str | None = None


class KernelStopped(Fact, frozen=True, tag="kernel.stopped"):
    reason: str


class KernelSnapshotted(Fact, frozen=True, tag="kernel.snapshotted"):
    """The namespace as `cell` left it. With no chunks, it is that of a new kernel."""

    cell: int
    chunks: tuple[str, ...]
    size: int
    variables: int
    # Each name that is not in it, with the reason.
    unsaved: dict[str, str]
    python: str
    # Whether a provider's key in it was overwritten.
    masked: bool = False

    def blobs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.chunks))


class SnapshotFailed(Fact, frozen=True, tag="snapshot.failed"):
    cell: int
    error: str


class SnapshotRefused(Fact, frozen=True, tag="snapshot.refused"):
    """A kernel.snapshotted event that didn't load, or that came from elsewhere unapproved."""

    snapshot: str
    error: str


class KernelRestored(Fact, frozen=True, tag="kernel.restored"):
    # The kernel.snapshotted event; None if there was none to load.
    snapshot: str | None
    # Each name that is gone, with the reason.
    lost: dict[str, str]
    # The cells that finished after the snapshot.
    later_cells: tuple[int, ...]
    # What the model is to be told, once its calls have their results.
    text: str


class CellStarted(Fact, frozen=True, tag="cell.started"):
    actor = "model"
    cell: int
    call_id: str
    code: str
    # Seconds, where the model asked for a limit of its own.
    timeout: float | None = None


class CellFinished(Fact, frozen=True, tag="cell.finished"):
    actor = "cell"
    cell: int
    call_id: str
    status: CellStatus
    # As the model sees it. Where that is only the head and tail, the whole is in `full_output`.
    output: str
    full_output: str | None = None
    seconds: float | None = None
    # The names that it gave a new value.
    bound: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()

    def blobs(self) -> tuple[str, ...]:
        named = (self.full_output, *(image.blob for image in self.images))
        return tuple(dict.fromkeys(filter(None, named)))


class CallRefused(Fact, frozen=True, tag="call.refused"):
    """The result of a tool call that never became a cell."""

    call_id: str
    reason: Literal["invalid", "skipped"]
    output: str


class HostCalled(Fact, frozen=True, tag="host.called"):
    actor = "cell"
    cell: int
    sequence: int
    method: str
    arguments: dict[str, Any]
    answer: Any = None
    # Holds the answer's JSON in its place, when that is large.
    answer_blob: str | None = None
    error: str | None = None
    # The refinements whose entries it read, or whose skill it ran.
    used: tuple[str, ...] = ()

    def blobs(self) -> tuple[str, ...]:
        return (self.answer_blob,) if self.answer_blob else ()


class InstructionsTouched(Fact, frozen=True, tag="instructions.touched"):
    """A cell changed an instruction file. An absent file is an empty text."""

    actor = "cell"
    project: str
    path: str
    before: str
    after: str


# /refine, in the session's stream


class RefineRequested(Fact, frozen=True, tag="refine.requested"):
    actor = "user"
    refinement: str
    scope: Scope
    instructions: str | None
    trigger: Literal["command", "cell", "auto"] = "command"
    why: str = ""


class RefineStarted(Fact, frozen=True, tag="refine.started"):
    """Fixes the harness that the refiner works from. Its trajectory ends before this event."""

    refinement: str
    harness_version: int
    harness_digest: str


class RefineFinished(Fact, frozen=True, tag="refine.finished"):
    refinement: str
    outcome: Literal["proposed", "unchanged", "cancelled"]
    detail: str = ""


# The guard's model, in the session's stream


class GuardRequested(Fact, frozen=True, tag="guard.requested"):
    refinement: str


class GuardStarted(Fact, frozen=True, tag="guard.started"):
    """Follows the prompts, one for each part of the standing rules, that must all pass."""

    refinement: str


class GuardFinished(Fact, frozen=True, tag="guard.finished"):
    refinement: str


# The harness stream


class SkillFolder(Value, frozen=True):
    path: str
    # Of the folder's content; None once it is gone.
    digest: str | None


class RefinementProposed(Fact, frozen=True, tag="refinement.proposed"):
    refinement: str
    scope: Scope
    summary: str
    changes: tuple[Change, ...]
    rationale: str = ""
    expected_outcome: str = ""
    # Where it was made.
    session: str | None = None
    project: str | None = None
    # The refinements that it rolls back.
    reverts: tuple[str, ...] = ()
    promotes: str | None = None
    # The skill folder that it records.
    folder: SkillFolder | None = None

    def blobs(self) -> tuple[str, ...]:
        entries = (entry for c in self.changes for entry in (c.before, c.after) if entry)
        return tuple(sorted({blob for entry in entries for blob in (entry.files or {}).values()}))


class Check(Value, frozen=True):
    name: str
    passed: bool
    detail: str = ""
    # For the guard's model: what it answered, if it did, and the rule that it holds to be broken.
    verdict: Literal["pass", "hold"] | None = None
    rule: str | None = None


class RefinementChecked(Fact, frozen=True, tag="refinement.checked"):
    refinement: str
    checks: tuple[Check, ...]


class RefinementApplied(Fact, frozen=True, tag="refinement.applied"):
    refinement: str


class RefinementFailed(Fact, frozen=True, tag="refinement.failed"):
    refinement: str
    reason: str


class RefinementHeld(Fact, frozen=True, tag="refinement.held"):
    refinement: str
    reason: str


class RefinementRejected(Fact, frozen=True, tag="refinement.rejected"):
    refinement: str
    reason: str


class RefinementReviewed(Fact, frozen=True, tag="refinement.reviewed"):
    """A person looked at an applied refinement, and let it stand."""

    refinement: str


def tags_of(*fact_types: type[Fact]) -> tuple[str, ...]:
    return tuple(tag_of(fact_type) for fact_type in fact_types)


def tag_of(fact_type: type[Fact]) -> str:
    return str(fact_type.__struct_config__.tag)


FACTS = {tag_of(kind): kind for kind in Fact.__subclasses__() if kind is not Unreadable}
