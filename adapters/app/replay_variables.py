"""Compares the variables that each cell left with those in its recorded snapshot."""

from collections.abc import Container, Iterable, Iterator

from ...core.errors import StorageError
from ...core.events.kernel import CellStarted, KernelSnapshotted
from ...core.log.records import Record
from ...projections import noise, reexecution
from ...projections.replay import Divergence
from ..checkpoints import variables
from ..checkpoints.scratch import ScratchWorkspace
from ..checkpoints.variables import Variable

_TOO_LARGE = f"they take over {variables.MAX_BYTES >> 20} MiB"
_ABSENT = Variable("", "(no such variable)")


class VariableComparison:
    """Each name is reported once, at the first cell after which it differs."""

    def __init__(
        self, records: Iterable[Record], scratch: ScratchWorkspace, dropped: Container[str]
    ) -> None:
        saved = [(r.id, r.fact) for r in records if isinstance(r.fact, KernelSnapshotted)]
        self._recorded = {fact.cell: fact for _, fact in saved}
        self._dropped = {fact.cell for event, fact in saved if event in dropped}
        self._scratch = scratch
        self._reported: set[str] = set()
        # The values that differed by noise. A later change to one of them is judged anew.
        self._excused: dict[str, tuple[Variable, Variable]] = {}
        # By cell: why its variables weren't compared.
        self.skipped: dict[int, str] = {}

    def can_compare(self, cell: int) -> bool:
        return cell in self._recorded and self._recorded[cell].size <= variables.MAX_BYTES

    def compare(
        self,
        cell: CellStarted,
        position: int,
        now: KernelSnapshotted | None,
        period: noise.Period,
        excuse: str | None,
    ) -> Iterator[Divergence]:
        """`excuse` is why the cell could not do as it did."""
        then = self._recorded.get(cell.cell)
        if then and not self.can_compare(cell.cell):
            self.skipped[cell.cell], then = _TOO_LARGE, None
        if not (then and now) or then.chunks == now.chunks:
            return
        try:
            old, new = self._read(then), self._read(now)
        except (ValueError, StorageError) as error:
            is_dropped = cell.cell in self._dropped
            self.skipped[cell.cell] = "the snapshot was dropped" if is_dropped else str(error)
            return
        for name in sorted((old.keys() | new.keys()) - {*then.unsaved, *now.unsaved}):
            was, is_now = old.get(name, _ABSENT), new.get(name, _ABSENT)
            if was.digest == is_now.digest or name in self._reported:
                continue
            if self._excused.get(name) == (was, is_now):
                continue
            whole = was.is_whole and is_now.is_whole and was.text != is_now.text
            timed = noise.is_set_from_a_clock(name, cell.code) or (
                whole and noise.same_but_for_readings(was.text, is_now.text, period)
            )
            why = excuse or ("it holds a time, or a temporary name" if timed else None)
            message = f"the variable {name} differs after cell {cell.cell}"
            diff = reexecution.diff(was.text, is_now.text, name)
            if why:
                self._excused[name] = (was, is_now)
            else:
                self._reported.add(name)
            yield Divergence(position, message, diff, "variable", name, why)

    def _read(self, snapshot: KernelSnapshotted) -> dict[str, Variable]:
        data = bytearray()
        for chunk in snapshot.chunks:
            data += self._scratch.blobs.get(chunk)
            if max(snapshot.size, len(data)) > variables.MAX_BYTES:
                raise ValueError(_TOO_LARGE)
        return variables.variables_in(bytes(data), self._scratch.to_real_paths)
