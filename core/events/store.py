"""Facts of the store itself, and of imports."""

from typing import Any

from .base import Fact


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
