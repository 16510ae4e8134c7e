"""Makes a dropped checkpoint again, from the last that is kept and the changes since."""

from itertools import pairwise

from msgspec.structs import replace

from ...projections.checkpoints import Checkpoint, Checkpoints
from ..store.blobs import Blobs
from . import packs
from .changes import add_up


def checkpoint_at(known: Checkpoints, position: int, blobs: Blobs) -> Checkpoint | None:
    """As `known.at` gives, had none been dropped. For that it may store one more pack."""
    kept, dropped = known.at(position), known.dropped_at(position)
    if not (kept and dropped):
        return kept
    edits = known.edits_between(kept, last := dropped[-1])
    totals = add_up(edits, blobs.get)
    pack = {path: stretches[-1].after for path, stretches in totals.stretches.items()}
    by_others = any(
        one.fact.packs != following.fact.packs and not known.edits_between(one, following)
        for one, following in pairwise([kept, *dropped])
    )
    unstored = totals.skipped or totals.unnamed or any(record.erased for record in edits)
    held = (*kept.fact.packs, *([blobs.put(packs.encode(pack))] if pack else ()))
    return replace(
        last, fact=replace(last.fact, packs=held), lacks_edits=bool(by_others or unstored)
    )
