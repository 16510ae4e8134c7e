"""Records what has changed in the skill folders and instruction files since they were last seen."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from ..events import Actor, InstructionsTouched, SkillFolder
from ..harness.edits import Origin, Propose
from ..harness.entries import Edit, Entry, Key, Scope
from ..harness.state import Harness
from ..ports import Disk, FoundSkill
from ..refine.standing_rules import instruction_files
from ..values import digest_of
from .workbench import Workbench, new_refinement_id

# An edit, where it goes, the folder that asks for it, and when that folder changed.
_Found = tuple[Scope, Edit, SkillFolder, str]


class DiskChanges:
    def __init__(self, bench: Workbench, disk: Disk) -> None:
        self._bench = bench
        self._disk = disk
        # A pinned session's harness is not what is on disk now: only its own changes count.
        self._pinned = bench.state.start.harness_pin is not None
        self._skills: Sequence[FoundSkill] | None = disk.skills() if self._pinned else None
        self._instructions = instruction_files(bench.state.talk.system)
        if bench.state.kernel.running:
            # The last process was killed in a cell, and never looked.
            self._note_instructions()
        self._instructions = dict(disk.instructions())

    def before_run(self, doubt_until: Callable[[], str | None]) -> None:
        """Between runs a change is a person's, unless an unfinished cell may have made it."""
        if self._pinned:
            self._skills = self._disk.skills()
            return
        changed = self._changed_skills()
        until = doubt_until() if changed else None
        for scope, edit, folder, changed_at in changed:
            doubtful = until is not None and changed_at <= until
            self._propose("file" if doubtful else "user", scope, edit, folder)

    def after_cell(self) -> None:
        self._note_instructions()
        for scope, edit, folder, _ in self._changed_skills():
            self._propose("cell", scope, edit, folder)

    def _note_instructions(self) -> None:
        state, redact = self._bench.state, self._bench.writer.secrets.redact
        before, self._instructions = self._instructions, dict(self._disk.instructions())
        for path in sorted(before.keys() | self._instructions.keys()):
            old, new = (redact(files.get(path, "")) for files in (before, self._instructions))
            if old != new:
                touched = InstructionsTouched(state.setup.project, path, old, new)
                self._bench.stage(touched, cause=state.kernel.cell_event)

    def _changed_skills(self) -> list[_Found]:
        found = self._disk.skills()
        if found == self._skills:
            return []
        before, self._skills = self._skills or (), found
        harness = self._bench.harness.catch_up()
        changes = [*self._removed(harness, found), *self._edited(harness, found)]
        if not self._pinned:
            return changes
        old, new = ({skill.folder: skill.edit for skill in skills} for skills in (before, found))
        return [c for c in changes if old.get(c[2].path) != new.get(c[2].path)]

    def _edited(self, harness: Harness, found: Sequence[FoundSkill]) -> Iterator[_Found]:
        for skill in found:
            if skill.edit is None:
                continue
            scope, entry = (
                self._bench.state.scope_for(skill.level),
                skill.edit.applied_to(None),
            )
            folder = SkillFolder(skill.folder, digest_of(entry))
            last = harness.refinements.get(harness.folders.get(skill.folder, ""))
            # What is already on record stays as it was decided, though its file remains.
            # So does what a pinned session wrote there, until a person promotes it.
            on_record = (
                last
                and last.proposal.folder == folder
                and (last.proposal.scope == scope or last.proposal.scope.level == "session")
            )
            if not on_record and _is_news(harness, (scope, "skill", entry.id), entry, skill.folder):
                yield scope, skill.edit, folder, skill.changed_at

    def _removed(self, harness: Harness, found: Sequence[FoundSkill]) -> Iterator[_Found]:
        scopes = self._bench.state.scopes
        unreadable = {skill.folder for skill in found if skill.edit is None}
        present = {(skill.level, skill.edit.id) for skill in found if skill.edit}
        for (scope, kind, id_), revision in harness.revisions.items():
            path = revision.folder
            if not (path and revision.entry and scope in scopes and self._disk.searches(path)):
                continue
            gone = SkillFolder(path, None)
            on_record = harness.refinements[harness.folders[path]].proposal.folder == gone
            from_disk = harness.refinements[revision.author].proposal.folder is not None
            moved = harness.refinements[revision.refinement].proposal.promotes is not None
            if (
                (scope.level, id_) not in present
                and not (scope.level == "session" and any(s.folder == path for s in found))
                and path not in unreadable
                and from_disk
                and not (on_record or moved)
            ):
                yield scope, Edit("delete", kind, id_), gone, ""

    def _propose(self, actor: Actor, scope: Scope, edit: Edit, folder: SkillFolder) -> None:
        bench, state = self._bench, self._bench.state
        cell = state.kernel.cell_event if actor == "cell" else None
        command = Propose(
            refinement=new_refinement_id(bench.writer.world),
            origin=Origin(actor, state.setup.project, state.id),
            scope=scope,
            in_view=state.scopes,
            edits=(replace(edit, evidence=(cell,) if cell else ()),),
            summary=f"{'Record' if folder.digest else 'Remove'} the skill in {folder.path}",
            review=state.setup.review,
            folder=folder,
        )
        bench.refine(command, cell)


def _is_news(harness: Harness, key: Key, entry: Entry, path: str) -> bool:
    """A folder that moved or came back is news too, or its removal would later be missed."""
    revision = harness.revisions.get(key)
    if revision is None or revision.entry != entry:
        return True
    last = harness.refinements.get(harness.folders.get(path, ""))
    was_gone = last is not None and last.proposal.folder == SkillFolder(path, None)
    return was_gone or revision.folder not in (None, path)
