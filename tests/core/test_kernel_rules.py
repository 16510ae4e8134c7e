"""What is recorded of cells, snapshots and checkpoints. No process runs."""

from refold.core.events.kernel import (
    CallRefused,
    CellStarted,
    KernelRestored,
    KernelSnapshotted,
)
from refold.core.events.workspace import CheckpointFailed
from refold.core.ports import CellResult, FileCapture, Restored
from refold.core.session.cells import FinishCell
from refold.core.session.rules.kernel import AnswerHostCall, FinishRestore
from refold.core.session.rules.workspace import RecordCheckpoint
from support.given import after, kinds, then
from support.session_events import CALLED


def test_a_snapshot_that_fails_to_load_is_passed_over():
    snapshot = KernelSnapshotted(1, ("chunk",), 1, 1, {}, "3")

    [refused] = then([snapshot], FinishRestore(Restored(error="bad"), "3"))

    assert after(snapshot, refused).snapshots.saved == ()


def test_calls_are_skipped_if_the_restore_lost_variables():
    assert kinds(then(CALLED, FinishRestore(Restored(), "3"))) == [KernelRestored]
    assert kinds(then(CALLED, FinishRestore(Restored(lost={"x": "why"}), "3"))) == [
        CallRefused,
        KernelRestored,
    ]


def test_cells_that_differ_only_in_noise_have_one_fingerprint():
    def fingerprint(status, output):
        given = [*CALLED, CellStarted(1, "c1", "x = 1")]
        return then(given, FinishCell(CellResult(status, output)))[0].fingerprint

    assert fingerprint("error", "at 0x7f00aa") == fingerprint("error", "at 0x7f00bb")
    assert fingerprint("error", "one") != fingerprint("error", "two")
    assert fingerprint("ok", "one") is None


def test_a_cells_host_calls_are_numbered():
    given = [*CALLED, CellStarted(4, "c1", "")]
    [first] = then(given, AnswerHostCall("goal.get", {}))

    [second] = then([*given, first], AnswerHostCall("goal.get", {}))

    assert (second.cell, first.sequence, second.sequence) == (4, 1, 2)


def test_a_capture_that_failed_is_no_checkpoint():
    assert then([], RecordCheckpoint("cell", "e@1", FileCapture(error="full"))) == [
        CheckpointFailed("full")
    ]
