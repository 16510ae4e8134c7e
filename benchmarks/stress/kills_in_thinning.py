"""Thinning that is killed drops nothing that must be kept, and frees the rest later."""

import json
import math
from typing import ClassVar

from operation import Landing, Operation
from scratch import ScratchHome, expect

import refold

# It fails unless the variables are those that the cell before left. The bytes don't compress.
_CELL = """
import random
assert {n} == 1 or x == random.Random(n).randbytes(10_000)
n = {n}; x = random.Random(n).randbytes(10_000)
_ = open("file", "wb").write(x[::-1])
if n % 11 == 0: rlm.harness.create_memory(f"Shelf {{n}}", f"It holds {{x[:24].hex()}}.")
"""
_SNAPSHOT, _CHECKPOINT = "kernel.snapshotted", "workspace.checkpointed"


def _blobs(state: refold.Event) -> set[str]:
    return {*state.data.get("chunks", ()), *state.data.get("packs", ())}


class Thinning(Operation):
    # The steps add up over a run's thinnings, so it never outlives one.
    _AIMS: ClassVar = {"thinning:Thinner._thin": 40}

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.model = refold.ScriptedModel(self._turn, compact=lambda _: "Cells were run.")
        self._cells, self._last_cell = 0, 3

    def _turn(self, _request):
        if self._cells >= self._last_cell:
            return "Done."
        self._cells += 1
        return refold.ScriptedReply(cells=[_CELL.format(n=self._cells)])

    def begin(self, scratch: ScratchHome) -> None:
        self._scratch = scratch
        # What must be kept passes this too, after some prompts.
        settings = {"retention": {"sessionMegabytes": 0.2}}
        (scratch.home / "settings.json").write_text(json.dumps(settings))
        scratch.run("-p", *scratch.flags, "--name", "root", "Work.")

    def kill(self) -> Landing | None:
        self._last_cell = math.inf
        prompt = ["Go on."] * (self._chance.random() < 0.4)
        has_ended = self._scratch.store.sessions()[0].status == "done"
        killed = self._run_until_killed("-p", "-r", "root", *(["Work."] if has_ended else prompt))
        expect(killed, "a run that has no end has ended")
        return Landing(True, "left it half done" if self._audit() else "")

    def finish(self) -> None:
        self._last_cell = self._cells + 4
        self._scratch.run("-p", "-r", "root")
        expect(not self._audit(), "blobs that were given up are still there")

    def _audit(self) -> set[str]:
        """Gives the blobs that were given up, and are not yet removed."""
        scratch, drops = self._scratch, self._scratch.events("blobs.dropped")
        given_up = {state for drop in drops for state in drop.data["snapshots"]}
        points = scratch.events("message.received", "refinement.proposed", "refinement.applied")
        snapshots, checkpoints = scratch.events(_SNAPSHOT), scratch.events(_CHECKPOINT)
        needed = [*snapshots[-3:], checkpoints[0], checkpoints[-1]]
        for point in points:
            for states in (snapshots, checkpoints):
                needed += [state for state in states if state.position < point.position][-1:]
        lost = [state.position for state in needed if state.id in given_up]
        expect(not lost, f"the states at {lost} had to be kept")
        stored = scratch.store.services.log.blobs.inventory().keys()
        kept = {b for s in snapshots + checkpoints if s.id not in given_up for b in _blobs(s)}
        expect(kept <= stored, "a state that is kept lacks a blob")
        failed = [e.data for e in scratch.events("cell.finished") if e.data["status"] == "error"]
        expect(not failed + scratch.events("snapshot.refused"), f"variables were lost: {failed}")
        return {blob for drop in drops for blob in drop.data["dropped"]} & stored - kept
