"""What a lost kernel can be restored from, and what the model must then be told.

Invariants: a session whose kernel held anything takes no turn and runs no cell until that is
restored or given up; snapshots are tried newest first, and each once.
"""

from msgspec.structs import replace

from .. import prompts
from ..events.kernel import (
    CellFinished,
    CellStarted,
    KernelRestored,
    KernelSnapshotted,
    KernelStopped,
    SnapshotRefused,
)
from ..events.model import MessageReceived, NoticeGiven
from ..log.records import Record
from ..ports import Restored
from ..values import Value

KEPT = 3
# Cells since a snapshot. Only a history with none, such as an imported one, has more.
_MAX_UNSAVED = 1_000


class Saved(Value, frozen=True):
    event: str
    fact: KernelSnapshotted


class Snapshots(Value, frozen=True):
    # Newest first.
    saved: tuple[Saved, ...] = ()
    # The cells that finished since the oldest of those, each with the names that it bound.
    finished: tuple[tuple[int, tuple[str, ...]], ...] = ()
    has_state: bool = False
    to_restore: bool = False
    # Why newer snapshots were passed over.
    refusals: tuple[str, ...] = ()
    notice: str | None = None
    # Whether a prompt has come since the last cell, whose snapshot a rewind would then need.
    prompted: bool = False


def restored(state: Snapshots, loaded: Restored, python: str | None) -> KernelRestored:
    """The outcome of loading the newest snapshot, or of having none."""
    newest = state.saved[0] if state.saved else None
    later = [(n, names) for n, names in state.finished if not newest or n > newest.fact.cell]
    lost = {**(newest.fact.unsaved if newest else {}), **loaded.lost}
    stale = []
    for cell, names in later:
        stale += [name for name in names if name in loaded.names]
        lost |= {name: f"set by cell {cell}" for name in names if name not in loaded.names}
    cells = tuple(cell for cell, _ in later)
    text = prompts.kernel_restored(
        newest.fact if newest else None,
        lost,
        cells,
        [*dict.fromkeys(stale)],
        state.refusals,
        python,
    )
    return KernelRestored(newest.event if newest else None, lost, cells, text)


def rewound(then: Snapshots) -> Snapshots:
    return Snapshots(then.saved, then.finished, then.has_state, to_restore=then.has_state)


def evolve(state: Snapshots, record: Record) -> Snapshots:
    match fact := record.fact:
        case CellStarted():
            return replace(state, has_state=True, prompted=False)
        case CellFinished() if fact.status not in ("died", "unknown"):
            return replace(
                state, finished=(*state.finished[-_MAX_UNSAVED:], (fact.cell, fact.bound))
            )
        case KernelSnapshotted():
            saved = (Saved(record.id, fact), *state.saved)[:KEPT]
            oldest = saved[-1].fact.cell if len(saved) == KEPT else 0
            finished = tuple([cell for cell in state.finished if cell[0] > oldest])
            return replace(state, saved=saved, finished=finished)
        case MessageReceived(relation="user"):
            return replace(state, prompted=True)
        case KernelStopped() if state.has_state:
            return replace(state, to_restore=True)
        case SnapshotRefused():
            saved = tuple(one for one in state.saved if one.event != fact.snapshot)
            return replace(state, saved=saved, refusals=(*state.refusals, fact.error))
        case KernelRestored():
            return replace(state, to_restore=False, refusals=(), notice=fact.text)
        case NoticeGiven(topic="kernel"):
            return replace(state, notice=None)
    return state
