"""`replay --execute`: runs a session's cells again, with the log standing in for the host."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ...core import prompts
from ...core.errors import UsageError
from ...core.events import Event
from ...core.events.kernel import (
    CellFinished,
    CellStarted,
    HostCalled,
    KernelRestored,
    KernelSnapshotted,
    KernelStopped,
)
from ...core.events.session import RunStarted, SandboxMode, SandboxOptions
from ...core.events.workspace import WorkspaceCheckpointed
from ...core.log.branches import targets_of
from ...core.log.lineage import history, inherited
from ...core.log.records import Record
from ...core.log.snapshot_access import awaiting_approval, drops_in, why_unloadable
from ...core.ports import GREETING, CellResult, HostAnswer
from ...core.runtime.host.host_calls import greeting, recorded
from ...core.secrets import Secrets
from ...core.session import state as session
from ...core.session.state import Session
from ...core.surroundings import VIRTUALENV
from ...core.text import counted
from ...core.values import map_strings
from ...projections import noise, reexecution
from ...projections.reexecution import RecordedCalls, call_text, comparable
from ...projections.replay import Divergence, Replay, walk
from ...projections.sessions import SessionRow
from ..checkpoints.packs import File
from ..checkpoints.rebuild import checkpoint_at
from ..checkpoints.scratch import ScratchWorkspace
from ..kernel.ipython import IPythonKernel
from ..sandbox.backends import SandboxRequiredError
from ..timeouts import Timeout
from . import bootstrap
from .blocking import to_the_end
from .fork import checkpoints_of
from .home import Home
from .replay import replay_of
from .replay_variables import VariableComparison

# How much longer than its cell once took a call may wait for an answer that isn't on record.
_GRACE_SECONDS = 0.5
_MAX_FILE_DIFFS = 100
_NO_GIT = "the cell ran git, and the copy has no repository"
_STEPS = (HostCalled, CellStarted, CellFinished, KernelRestored)


def execute(home: Home, wanted: str, sandbox: SandboxMode | None) -> Replay:
    if sandbox not in (None, "auto", "on", "off"):
        raise UsageError("sandbox is one of auto, on, off")
    if wanted.startswith("r-") and wanted not in (
        r.setup.name for r in home.index.current().values()
    ):
        raise UsageError("--execute takes a session; `refold show` names that of a refinement")
    row = home.session(wanted)
    if erased := next((r for r in history(home.log, row.stream) if r.erased), None):
        raise UsageError(f"event #{erased.position} was erased, so the cells can't run as they did")
    rebuilt = replay_of(home, row.id)
    if rebuilt.divergence:
        # The record itself can't be trusted, so none of its code is run.
        return replace(rebuilt, cells=0, cells_matched=0)
    ran = to_the_end(lambda: _execute(home, row, sandbox == "off"), "call this in a thread")
    found = sorted(ran.found, key=lambda one: one.position)
    real = tuple(one for one in found if not one.reason)
    return replace(
        rebuilt,
        cells=ran.cells,
        cells_matched=ran.matched,
        divergence=min(real, key=lambda one: one.kind == "variable", default=None),
        divergences=real,
        noise=tuple(one for one in found if one.reason),
    )


async def _execute(home: Home, row: SessionRow, unconfined: bool) -> "_CellReplay":
    environment, secrets = bootstrap.cell_environment(home)
    # Nobody here chose what an imported session was allowed to see.
    allowed = SandboxOptions() if home.is_imported(row) else row.setup.sandbox
    options = replace(allowed, mode="off" if unconfined else "on", network=unconfined)
    setup = replace(row.setup, sandbox=options)
    async with AsyncExitStack() as stack:
        files = stack.enter_context(ExitStack())
        try:
            scratch = ScratchWorkspace(
                files, home.path, home.log.blobs, setup, environment, secrets, home.warn
            )
        except SandboxRequiredError as error:
            why = f"--execute needs the sandbox, but {error.problem}"
            raise UsageError(f"{why}; to run the cells unconfined, add --sandbox off") from None
        launcher = bootstrap.open_launcher(stack, row.stream, scratch.sandbox)
        kernel = bootstrap.open_kernel(stack, launcher, scratch.blobs, secrets)
        replay = _CellReplay(home, row, scratch, kernel, secrets)
        await replay.run()
        return replay


class _CellReplay:
    """Runs the recorded cells in order. As the kernel's listener, it answers calls from the log."""

    def __init__(
        self,
        home: Home,
        row: SessionRow,
        scratch: ScratchWorkspace,
        kernel: IPythonKernel,
        secrets: Secrets,
    ) -> None:
        self._home, self._row, self._scratch = home, row, scratch
        self._kernel, self._secrets = kernel, secrets
        self._records = list(home.stream(row.stream))
        self._checkpoints = checkpoints_of(home, row)
        self._answers = RecordedCalls(self._records)
        self._results = {r.fact.cell: r for r in self._records if isinstance(r.fact, CellFinished)}
        self.cells = sum(isinstance(record.fact, CellStarted) for record in self._records)
        self.matched = 0
        # Divergences, and noise.
        self.found: list[Divergence] = []
        self._began = time.time()
        self._variables = VariableComparison(self._records, scratch, drops_in(home.log))
        # The last cell that ran, the position of its result, and what excuses its variables.
        self._unchecked: tuple[CellStarted, int, str | None] | None = None
        # The files that were reported at the last run's end.
        self._differing: dict[bytes, tuple[File | None, File | None]] = {}
        self._state = Session()
        self._cell, self._skills, self._answer_timeout = 0, "", _GRACE_SECONDS
        self._next_cell = asyncio.Event()
        self._unanswered: list[str] = []
        self._snapshots: dict[int, KernelSnapshotted] = {}
        # Where the files were changed by something that isn't run again, newest first.
        outside = filter(self._is_outside, self._checkpoints.changes)
        self._outside = sorted((record.position for record in outside), reverse=True)
        self._has_files = self._lacks_files = False
        self._fault: Exception | None = None

    def _is_outside(self, record: Record) -> bool:
        if record.stream != self._row.stream:
            return not isinstance(record.fact, RunStarted)
        return not isinstance(record.fact, CellFinished) or _was_cut_short(record.fact)

    async def run(self) -> None:
        start = session.expecting(targets_of(self._home.log, self._row.stream))
        past = session.fold(start, inherited(self._home.log, self._row.stream))
        for index, (state, record) in enumerate(walk(self._records, past)):
            self._state = state
            match fact := record.fact:
                case KernelStopped():
                    await self._kernel.save(large_too=True)
                    await self._compare_variables()
                    await self._kernel.close()
                case KernelRestored(snapshot=str(snapshot)):
                    if why := await self._restore(snapshot, index):
                        # With a diff, though an empty one, it is not taken for damage to the log.
                        message = f"no snapshot loads: {why}"
                        self.found.append(Divergence(record.position, message, "", "snapshot"))
                case CellStarted():
                    await self._run_cell(record, fact, index)
                case WorkspaceCheckpointed(reason="end", overlapped=False) if self._has_files:
                    await self._compare_files(record, fact)
            if self._fault:
                raise self._fault
        await self._compare_variables()
        if skipped := self._variables.skipped:
            cell, why = next(iter(skipped.items()))
            count = counted(len(skipped), "cell")
            self._home.warn(f"variables were not compared after {count}; after cell {cell}, {why}")

    async def _prepare(self, record: Record) -> None:
        self._scratch.original = self._state.setup.workspace
        if not self._has_files and self._checkpoints.at(record.position - 1) is None:
            await self._copy_present_files()
        self._load_files(record.position - 1)
        had_one = any(s.source == VIRTUALENV for s in self._state.conversation.system)
        if had_one and not self._home.is_imported(self._row):
            self._scratch.copy_environment()
        if not self._kernel.alive:
            self._skills = ""
            await self._kernel.start(self)

    async def _copy_present_files(self) -> None:
        self._has_files, folder = True, Path(self._state.setup.workspace)
        here = not self._home.is_imported(self._row) and await asyncio.to_thread(folder.is_dir)
        what = f"a copy of {folder} as it is now" if here else "an empty folder"
        self._home.warn(f"the session has no checkpoint of its start, so its cells run in {what}")
        if here and (blobs := await self._scratch.capture(folder)):
            self._scratch.load(blobs)

    def _load_files(self, position: int) -> None:
        """Bring in what people, gates and other agents had changed by then."""
        last = None if self._has_files else position
        while self._outside and self._outside[-1] <= position:
            last = max(last or 0, self._outside.pop())
        if last and (found := checkpoint_at(self._checkpoints, last, self._scratch.blobs)):
            if found.lacks_edits and not self._lacks_files:
                self._lacks_files = True
                self._home.warn(
                    f"the checkpoint at #{last} was dropped, so later cells may differ for lack "
                    "of a person's edits"
                )
            if not self._has_files or found.until >= last:
                self._scratch.load(found.fact.packs)
            self._has_files = True

    async def _restore(self, event: str, index: int) -> str | None:
        """Gives the reason if it fails."""
        await self._compare_variables()
        saved = self._home.log.record(event)
        if saved is None or not isinstance(fact := saved.fact, KernelSnapshotted):
            return "the one that it names is missing"
        if not fact.chunks:
            return None
        own = self._snapshots.get(fact.cell)
        if not own and awaiting_approval(self._home.log, [saved]):
            raise UsageError(
                "its cells start from an imported snapshot, and loading one runs code; "
                f"if you trust it, run `refold approve {self._row.id}`"
            )
        why = None if own else why_unloadable(self._home.log, event)
        if why is None:
            await self._prepare(self._records[index])
            self._cell = self._state.kernel.count
            # The calls that loading makes are recorded before its outcome.
            earlier = (r.fact for r in reversed(self._records[:index]))
            digests = (self._digest_in(fact) for fact in earlier)
            skills = next((digest for digest in digests if digest is not None), "")
            why = (await self._kernel.restore(own or fact, skills)).error
        return why

    async def _run_cell(self, record: Record, cell: CellStarted, index: int) -> None:
        result = self._results.get(cell.cell)
        if (
            not (result and isinstance(then := result.fact, CellFinished))
            or then.status == "unknown"
        ):
            self._home.warn(f"cell {cell.cell} has no recorded outcome, so it is not run")
            self.cells -= 1
            return
        await self._compare_variables()
        await self._prepare(record)
        self._cell, self._unanswered = cell.cell, []
        self._answer_timeout = (then.seconds or 0) + _GRACE_SECONDS
        self._next_cell.set()
        self._next_cell = asyncio.Event()
        # The kernel asks for the skills as a cell begins, if it is told that they have changed.
        later = (self._records[n].fact for n in range(index + 1, len(self._records)))
        changed = self._digest_in(next((f for f in later if isinstance(f, _STEPS)), None))
        limit = cell.timeout or self._state.setup.cell_timeout
        if then.status == "interrupted":
            limit = then.seconds or _GRACE_SECONDS
        again = replace(cell, code=self._scratch.to_copy_paths(cell.code))
        now = await self._kernel.execute(again, self._skills if changed is None else changed, limit)
        # How far such a cell got was a matter of time.
        cut_short = then.status == "interrupted" or then.status == now.status == "timeout"
        old, new = self._outputs(then, now)
        no_git = not self._scratch.has_repository and (
            noise.missed_the_repository(cell.code, old, new)
        )
        excuse = "the cell was cut short" if cut_short else _NO_GIT if no_git else None
        self._unchecked = (cell, result.position, excuse)
        found = [] if cut_short else [*self._compare(result.position, then, now, no_git)]
        self.matched += all(one.reason for one in found)
        self.found += found

    def _outputs(self, then: CellFinished, now: CellResult) -> tuple[str, str]:
        old = then.output
        if then.full_output:
            whole = self._home.log.get_blob(then.full_output).decode(errors="replace")
            old = prompts.cell_result(then.status, whole, "")
        new = self._scratch.to_real_paths(self._secrets.redact(now.output))
        return comparable(old), comparable(prompts.cell_result(now.status, new, ""))

    def _compare(
        self, at: int, then: CellFinished, now: CellResult, no_git: bool
    ) -> Iterator[Divergence]:
        name, missing = f"cell {then.cell}", self._answers.untaken(then.cell, before=at)
        calls = reexecution.diff("\n".join(missing), "\n".join(self._unanswered))
        if self._unanswered:
            message = f"{name} made a call to the host that is not on record"
            yield Divergence(at, message, calls, "call")
        old, new = self._outputs(then, now)
        failed, why = now.status != then.status, None
        if failed or old != new:
            if not failed and noise.same_but_for_readings(old, new, self._period()):
                why = "only times, inodes, process ids or temporary names differ"
            elif no_git and noise.same_but_for_git(old, new, failed=now.status != "ok"):
                why = _NO_GIT
            ended = f"ended as {now.status!r}, not {then.status!r}"
            message = f"{name} {ended if failed else 'printed something else'}"
            diff = reexecution.diff(old, new)
            yield Divergence(at, message, diff, "status" if failed else "output", reason=why)
        if missing and not self._unanswered:
            yield Divergence(at, f"{name} left out a call to the host", calls, "call")

    def _period(self) -> noise.Period:
        return noise.Period(self._began, time.time(), time.localtime().tm_gmtoff)

    async def _compare_variables(self) -> None:
        """Those that the last cell left, once their snapshot is saved."""
        await self._kernel.save(large_too=self._variables.can_compare(self._cell))
        if self._unchecked:
            (cell, at, excuse), self._unchecked = self._unchecked, None
            now = self._snapshots.get(cell.cell)
            self.found += self._variables.compare(cell, at, now, self._period(), excuse)

    async def _compare_files(self, record: Record, then: WorkspaceCheckpointed) -> None:
        scratch = self._scratch
        self._load_files(record.position)
        if any(one.position == record.position for one in self._checkpoints.dropped):
            self._home.warn(f"files were not compared at #{record.position}, which was dropped")
            return
        if (blobs := await scratch.capture(scratch.workspace)) is None:
            return
        old, new = scratch.files(then.packs), scratch.files(blobs)
        pairs = {path: (old.get(path), new.get(path)) for path in sorted(old.keys() | new.keys())}
        differing = {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}
        fresh = (item for item in differing.items() if self._differing.get(item[0]) != item[1])
        for number, (path, (was, now)) in enumerate(fresh):
            name = path.decode(errors="replace")
            diff = reexecution.file_diff(name, was, now) if number < _MAX_FILE_DIFFS else ""
            # Ignore files from outside the workspace are not in the copy.
            why = None if was else "only the replay has it, and the checkpoint may have ignored it"
            message = f"{name} differs at the run's end"
            self.found.append(Divergence(record.position, message, diff, "file", name, why))
        self._differing = differing
        scratch.assume_loaded(then.packs)

    async def answer(self, method: str, arguments: dict[str, Any]) -> HostAnswer:
        try:
            if method == GREETING:
                return greeting(self._home.log, self._state)
            return await self._answer(method, arguments)
        except Exception as fault:  # noqa: BLE001
            self._fault = fault
            return HostAnswer(error="the host has failed")

    async def _answer(self, method: str, arguments: dict[str, Any]) -> HostAnswer:
        def as_recorded(text: str) -> str:
            return self._secrets.redact(self._scratch.to_real_paths(text))

        call = call_text(method, recorded(map_strings(arguments, as_recorded)))
        while not (record := self._answers.take(self._cell, call)):
            # A call that its cell gave up on has no record, and one may be answered a cell later.
            try:
                async with Timeout(self._answer_timeout):
                    await self._next_cell.wait()
            except TimeoutError:
                self._unanswered.append(call)
                self._answer_timeout = 0
                return HostAnswer(error=f"{method}: the log has no answer to this call")
        fact = record.fact
        assert isinstance(fact, HostCalled)
        self._load_files(record.position)
        if (digest := self._digest_in(fact)) is not None:
            self._skills = digest
        return HostAnswer(self._answer_in(fact), fact.error)

    def _answer_in(self, call: HostCalled) -> Any:
        blob = call.answer_blob
        return msgspec.json.decode(self._home.log.get_blob(blob)) if blob else call.answer

    def _digest_in(self, fact: Event | None) -> str | None:
        if isinstance(fact, HostCalled) and fact.method == "skills.current" and not fact.error:
            return str(self._answer_in(fact)["digest"])
        return None

    def note(self, fact: Event) -> None:
        if isinstance(fact, KernelSnapshotted):
            self._snapshots[fact.cell] = fact

    def commit(self) -> None:
        """Nothing is recorded."""


def _was_cut_short(cell: CellFinished) -> bool:
    return cell.status in ("interrupted", "timeout", "unknown")
