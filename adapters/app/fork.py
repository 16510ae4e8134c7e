"""`fork`: a new session that continues from any position of another."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path

from msgspec.structs import replace

from ...core.entries import Scope
from ...core.errors import StorageError, UsageError
from ...core.events.base import Unreadable, tags_of
from ...core.events.kernel import CellFinished, KernelSnapshotted
from ...core.events.rewind import SessionRewound
from ...core.events.session import InheritedScope, SessionStarted, Setup
from ...core.harness.state import short_id
from ...core.harness.visibility import scopes_seen
from ...core.log.lineage import history
from ...core.log.records import Record
from ...core.log.snapshot_access import drops_in, why_unloadable
from ...core.log.streams import event_id, harness_stream, store_of
from ...core.runtime.journals import Journals
from ...core.session.rules.kernel import NoteKernel
from ...core.session.rules.rewind import ShareLaterFiles
from ...core.session.rules.runs import Recover
from ...core.session.rules.setup import MoveWorkspace, StartFork
from ...core.session.rules.workspace import CopyCheckpoint
from ...core.session.snapshots import Saved
from ...core.session.state import Session
from ...core.text import counted, encodable
from ...projections.checkpoints import Checkpoint, Checkpoints
from ...projections.sessions import SessionRow
from ...projections.views import Fork
from ..checkpoints import packs
from ..checkpoints.rebuild import checkpoint_at
from ..config.paths import path_of
from .home import Home, Moment, as_position, top_in
from .options import Folder
from .pins import Pinned
from .setup import adopted, catalog_for, claim_name
from .tree_history import tree_history

Note = Callable[[str], None]


def fork(
    home: Home,
    session: str,
    at: Moment | None,
    without: Sequence[str],
    name: str | None,
    into: Folder | None,
) -> Fork:
    row, notes = home.session(session), list[str]()
    whole = list(history(home.log, row.stream))
    position = _position(home, at, whole)
    point = [record for record in whole if record.position <= position][-1]
    for record in whole:
        if record.position <= position and isinstance(record.fact, Unreadable):
            raise StorageError(
                f"event #{record.position} {record.fact.problem}; fork before it, with --at"
            )
    if home.calling_agent():
        raise UsageError("only a person can fork a session; an agent starts a subagent with rlm()")
    folder = None if into is None else _empty_folder(home, into)
    id_ = home.world.new_id()[:16]
    writer = home.writer(row.setup.workspace)
    name = name and writer.secrets.redact(name)
    journals = Journals(writer, id_, point.id)
    origin = journals.state
    pinned = _pinned(home, origin, point, position, without)
    setup = _setup(home, origin, point, name, folder)
    start = SessionStarted(id_, id_, setup, continues=point.id, spec=origin.start.spec)

    with ExitStack() as held:
        if name is not None:
            held.enter_context(claim_name(home, name))
        # A gc must not drop a state between the look at it and the event that keeps it.
        held.enter_context(home.log.blobs.in_use())
        checkpoint = _checkpoint(home, origin, whole, position, notes.append) if folder else None
        notes += _unfinished_work(origin)
        first = event_id(journals.session.stream, 1)
        journals.do(StartFork(pinned.applied_to(start), store_of(point.id) != home.log.store_id))
        journals.do(Recover(why="the session was forked"))
        if checkpoint:
            journals.do(CopyCheckpoint(checkpoint.fact, first))
        snapshot = choose_snapshot(home, journals, point, notes.append)
        if folder is None and _files_moved_on(home, row, whole, position):
            journals.do(ShareLaterFiles())
        with ExitStack() as undo:
            if folder and checkpoint:
                journals.do(MoveWorkspace(origin.setup.workspace))
                _write_files(home, folder, checkpoint, undo)
            journals.commit()
            undo.pop_all()
    if folder is None and not os.path.isdir(setup.workspace):
        notes.append(f"{setup.workspace} is gone; resume it with --cwd, or fork with --into")
    elif folder is None:
        copies = "`refold fork --into DIR` copies the old files"
        notes.append(f"it shares {setup.workspace} as that is now; {copies}")
    for note in notes:
        home.warn(note)
    return Fork(
        id=id_,
        cwd=setup.workspace,
        name=name,
        origin=row.id,
        position=position,
        without=pinned.without,
        snapshot=home.log.position_of(snapshot.event) if snapshot else None,
        checkpoint=checkpoint.position if checkpoint else None,
        notes=tuple(notes),
    )


def checkpoints_of(home: Home, session: SessionRow) -> Checkpoints:
    """Those of its tree, which the tree's top session records."""
    records = tree_history(home, top_in(home.index.current(), session))
    return Checkpoints(records, drops_in(home.log))


def _position(home: Home, at: Moment | None, whole: list[Record]) -> int:
    if at is None:
        return whole[-1].position
    version = home.harness(at).version
    position = as_position(at)
    if position is None:
        position = home.log.position_of(event_id(harness_stream(home.log.store_id), version)) or 0
    if position < whole[0].position:
        raise UsageError(
            f"#{position} is before the session began; it has #{whole[0].position} to "
            f"#{whole[-1].position}"
        )
    return position


def _pinned(
    home: Home, origin: Session, point: Record, position: int, without: Sequence[str]
) -> Pinned:
    start, local = origin.start, store_of(point.id) == home.log.store_id
    # An imported session's entries are here only since its import.
    at = position if local else None
    then = home.harness_seen(origin.id, at)
    pin = event_id(harness_stream(home.log.store_id), then.version)
    left_out = dict.fromkeys(home.harness().find(wanted).id for wanted in without)
    for id_ in left_out:
        found = then.refinements.get(id_)
        changes = found.proposal.changes if found and found.applied_at else ()
        if not any(change.scope in then.projects.scopes(origin.scopes) for change in changes):
            raise UsageError(
                f"{short_id(id_)} was not applied to that session's harness at #{position}, so it "
                "can't be left out"
            )
    own: Sequence[Scope] = [s for s in scopes_seen(start, "") if s.level == "session"]
    if not local:
        return Pinned(pin, tuple(left_out), inherits=tuple(InheritedScope(s, pin) for s in own))
    return Pinned(
        harness_pin=start.harness_pin or pin,
        without=tuple(dict.fromkeys((*start.without, *left_out))),
        trying=start.trying,
        only=start.only,
        inherits=(*start.inherits, InheritedScope(own[-1], pin, start.without)),
    )


def _setup(
    home: Home, origin: Session, point: Record, name: str | None, folder: Path | None
) -> Setup:
    setup = origin.setup
    if store_of(point.id) != home.log.store_id:
        here = replace(setup, workspace=os.getcwd()) if folder else setup
        setup = adopted(home, catalog_for(home, {}), {}, here)
    return replace(setup, name=name, workspace=str(folder or setup.workspace))


def _unfinished_work(origin: Session) -> Iterator[str]:
    if origin.kernel.running:
        yield f"cell {origin.kernel.count} was running, and the fork continues without its outcome"
    if origin.refines.queue or origin.guards.queue:
        yield "a refinement was under way, and the fork continues without it"


def choose_snapshot(
    home: Home,
    journals: Journals,
    point: Record,
    note: Note,
    fault_in: Callable[[str], str | None] = lambda _: None,
) -> Saved | None:
    """The one that a session will load, now that it continues from `point`.

    `fault_in` says what is wrong with a chunk.
    """
    log, snapshots = home.log, journals.state.snapshots
    last = snapshots.finished[-1][0] if snapshots.finished else 0
    usable, later_cells = [*snapshots.saved], 0
    # A cell's snapshot is recorded after the cell's end, and so maybe after the point.
    for record in log.read(point.stream, after=point.version):
        fact = record.fact
        later_cells += isinstance(fact, CellFinished)
        if later_cells > 1 or isinstance(fact, SessionRewound):
            break
        if isinstance(fact, KernelSnapshotted) and fact.cell <= last:
            usable.insert(0, Saved(record.id, fact))

    def why_not(saved: Saved) -> str | None:
        why = why_unloadable(log, saved.event) if saved.fact.chunks else None
        is_damaged = not why and any(map(fault_in, saved.fact.blobs()))
        return "part of it is missing or damaged" if is_damaged else why

    refusals = [*takewhile(bool, map(why_not, usable))]
    chosen = next(iter(usable[len(refusals) :]), None)
    if chosen and chosen not in snapshots.saved:
        journals.do(NoteKernel(chosen.fact))
    because = f" (as for the newest, {refusals[0]})" if refusals else ""
    if chosen is None and last:
        note(f"there is no snapshot to load{because}, so it starts without its variables")
        if refusals and (kept := _last_kept(home, point)):
            note(f"the nearest earlier point whose variables are kept is #{kept}")
    elif chosen and chosen.fact.cell < last:
        note(f"the nearest snapshot is of cell {chosen.fact.cell}, not of cell {last}{because}")
    return chosen


def _last_kept(home: Home, point: Record) -> int | None:
    """The end of the last cell before `point` whose snapshot can be loaded."""
    drops, ends, cells = drops_in(home.log), dict[int, int](), list[int]()
    for record in home.log.read(point.stream, types=tags_of(KernelSnapshotted, CellFinished)):
        if isinstance(fact := record.fact, CellFinished) and record.version <= point.version:
            ends[fact.cell] = record.position
        elif isinstance(fact, KernelSnapshotted) and not (record.id in drops or record.erased):
            cells.append(fact.cell)
    kept = [ends[cell] for cell in cells if cell in ends]
    return kept[-1] if kept and store_of(point.stream) == home.log.store_id else None


def _files_moved_on(home: Home, row: SessionRow, whole: list[Record], position: int) -> bool:
    """Whether the files may differ from those at the position, by what the log shows."""
    if any(isinstance(r.fact, SessionRewound) and r.position > position for r in whole):
        return True
    known, end = checkpoints_of(home, row), home.log.last_position()
    then, now = known.at(position), known.at(end)
    if known.dropped_at(position):
        return True
    if then and now and not known.missed(then.until, position):
        return then.fact.packs != now.fact.packs or bool(known.missed(now.until, end))
    return bool(known.missed(position, end))


def _checkpoint(
    home: Home, origin: Session, whole: list[Record], position: int, note: Note
) -> Checkpoint:
    known = checkpoints_of(home, home.session(origin.id))
    found = checkpoint_at(known, position, home.log.blobs)
    for record in reversed(whole):
        # Until the next checkpoint, the files are those of the point that a rewind returned to.
        if (
            found
            and isinstance(record.fact, SessionRewound)
            and found.since < record.position <= position
        ):
            position = home.log.position_of(record.fact.to) or 0
            found = checkpoint_at(known, position, home.log.blobs)
            note(f"the files are those of #{position}, to which the session had been rewound")
    if found is None:
        raise UsageError(
            f"the session has no checkpoint of its files at #{position}; leave out --into, and "
            "resume the fork with --cwd"
        )
    if found.lacks_edits:
        note(f"the checkpoint at #{position} was dropped, so the files may lack edits of yours")
    if missed := known.missed(found.until, position):
        note(
            f"the nearest checkpoint is of #{found.since}, and lacks any changes by the "
            f"{counted(len(missed), 'cell')} since"
        )
    if found.fact.overlapped:
        note("a cell ran while the checkpoint was taken, so it may hold part of that cell's work")
    if skipped := found.fact.skipped_count:
        note(f"the checkpoint lacks {counted(skipped, 'file')}; see `refold show {found.position}`")
    return found


def _empty_folder(home: Home, into: Folder) -> Path:
    folder = Path(os.path.realpath(path_of(into)))
    try:
        taken = folder.exists() and any(folder.iterdir())
    except OSError as error:
        raise UsageError(f"--into {folder}: {error.strerror}; name a new folder") from None
    if taken or not str(into):
        raise UsageError(f"--into {folder}: it is not empty; name a new folder")
    if folder.is_relative_to(home.path.resolve()) or encodable(str(folder)) != str(folder):
        raise UsageError(f"--into needs a UTF-8 path outside {home.path}, which holds the log")
    return folder


def _write_files(home: Home, folder: Path, checkpoint: Checkpoint, undo: ExitStack) -> None:
    files = packs.unpack(checkpoint.fact.packs, home.log.get_blob)
    try:
        if folder.exists():
            undo.callback(folder.mkdir, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        # A checkpoint doesn't say which of its files were private.
        folder.chmod(0o700)
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
        packs.write(folder, files, over={})
    except OSError as error:
        raise StorageError(f"can't write the files to {folder}: {error.strerror}") from None
