"""Checkpoints of a tree's workspace, in its root session's stream."""

from typing import Literal

from .base import Fact

CheckpointReason = Literal["start", "cell", "refinement", "end", "fork"]


class WorkspaceCheckpointed(Fact, frozen=True, tag="workspace.checkpointed"):
    """The files as the event `after` left them. Taken in the background, it comes later."""

    reason: CheckpointReason
    after: str
    # Laid over each other in order, these give every file.
    packs: tuple[str, ...]
    files: int
    size: int
    # The first of the paths that are left out, each with the reason, and how many there are.
    skipped: dict[str, str] = {}
    skipped_count: int = 0
    # The last event after which the previous checkpoint was found to hold still.
    unchanged_to: str | None = None
    # A cell ran while it was taken, so it may hold part of that cell's work.
    overlapped: bool = False

    def blobs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.packs))


class CheckpointFailed(Fact, frozen=True, tag="checkpoint.failed"):
    """No more are tried until the next run."""

    error: str
