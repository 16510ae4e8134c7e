"""Watches the instruction files and skill folders, to know who changed them.

A change is the agent's if its code was alive since the files were last seen: a cell, a gate, what
a cell left running, or a kernel as it ends. So they are seen whenever that begins or ceases to be
so, and all agents of a tree share what was seen. A watch in the log tells other sessions the same.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from msgspec.structs import replace

from ..harness import instruction_files, skill_folders
from ..harness.instruction_files import last_record
from ..harness.state import short_id
from ..ports import Disk, FoundSkill, Instructions, Suspect, WatchedFiles
from ..session import instructions
from ..session.cells import code_of
from ..session.rules.context import GiveInstructions
from ..session.rules.workspace import EndWatch, StartWatch
from ..values import canonical
from .disk_refinements import DiskRefinements
from .journals import Journals

_LEFTOVERS = "It was made while a thread, timer, task or process that a cell had left was alive."


class _Agent(Protocol):
    @property
    def disk(self) -> "DiskChanges": ...


@dataclass
class _Seen:
    top: Journals
    # The instruction files as the disk gave them, and as they may be recorded.
    read: Mapping[str, str] | None = None
    texts: dict[str, str] = field(default_factory=dict)
    skills: Sequence[FoundSkill] | None = None
    # The accepted texts, for a version of the harness.
    accepted: dict[str, str] = field(default_factory=dict)
    version: int = -1
    # The blob of `files`, once a watch has needed it.
    blob: str | None = None
    given: Instructions = field(default_factory=Instructions)
    # The watches that this process has started or ended.
    watches: set[str] = field(default_factory=set)

    @property
    def files(self) -> WatchedFiles:
        texts = {path: text for path, text in self.texts.items() if text}
        return WatchedFiles(texts, skill_folders.digests(self.skills or ()))


class DiskChanges:
    def __init__(self, journals: Journals, disk: Disk, tree: Mapping[str, _Agent]) -> None:
        """`tree` has the other agents, the top first, and will have this one."""
        self._journals, self._disk, self._tree = journals, disk, tree
        top = next(iter(tree.values()), None)
        self.seen: _Seen = top.disk.seen if top else _Seen(top=journals)
        # Whether its code runs, whether that left something alive, and whether its kernel had any.
        self.running = self.leftovers = self._kernel_used = False
        self._cause: str | None = None
        self._watch: tuple[str, StartWatch] | None = None
        # The instruction files that apply to this agent's work, as they were before its last step.
        self.rules: Mapping[str, str] = {}

    def before_run(self) -> Instructions:
        self._look(everywhere=self.seen.top is self._journals or self.seen.skills is None)
        self._choose_rules()
        return self.seen.given

    def before_turn(self, window: int) -> None:
        self._look(everywhere=False)
        self._choose_rules()
        self._journals.do(GiveInstructions(self.rules, window))

    def before_code(self) -> None:
        """The caller commits before the cell or the gate runs."""
        self._look()
        self._choose_rules()
        self._start_watch()
        self.running = True

    def started(self, event: str | None) -> None:
        self._cause = event

    def after_gate(self) -> None:
        self._look()
        self.running = False

    def after_cell(self, *, leftovers: bool) -> None:
        """Before the cell's end is staged, since that lifts the doubt for other sessions."""
        self._look()
        self._kernel_used, self.running = True, False
        if leftovers != self.leftovers:
            self.leftovers = leftovers
            (self._start_watch if leftovers else self._end_watch)()

    def after_leftovers(self) -> bool:
        """Returns False if it is too early to say, as a cell is yet to be heard from."""
        if self.leftovers and not self.running:
            self._look()
            self.leftovers = False
            self._end_watch()
        return not self.running

    def before_kernel_ends(self) -> None:
        """Exit handlers run then, and files that were left open are written."""
        if self._kernel_used:
            self._look()
            self.running = True
            self._start_watch(anew=True)
            self._journals.commit()

    def after_kernel(self) -> None:
        if self._kernel_used:
            self._look()
            self.running = self.leftovers = self._kernel_used = False
            self._end_watch()
            self._journals.commit()

    def after_run(self) -> None:
        if self.running:
            self.after_gate()
        if not self.leftovers:
            self._end_watch()
        self._catch_up()
        self._tell_of_differences()

    def _start_watch(self, *, anew: bool = False) -> None:
        journals, seen = self._journals, self.seen
        if seen.blob is None:
            files = seen.files
            seen.blob = (
                "" if files == WatchedFiles() else journals.writer.log.put_blob(canonical(files))
            )
        start = StartWatch(self._disk.area(), seen.blob or None, self.leftovers)
        if anew or self._watch is None or self._watch[1] != start:
            journals.do(replace(start, replaces=self._watch and self._watch[0]))
            self._watch = journals.session.last_event or "", start
            seen.watches.add(self._watch[0])

    def _end_watch(self) -> None:
        if self._watch:
            self._journals.do(EndWatch(self._watch[0]))
            self._watch = None

    def _look(self, *, everywhere: bool = True) -> None:
        """Skill folders and new subfolders can wait for the next cell."""
        seen, disk = self.seen, self._disk
        if everywhere:
            disk.search()
        self._catch_up()
        read, skills = disk.instruction_texts(), disk.skills() if everywhere else seen.skills
        if (read, skills) != (seen.read, seen.skills):
            self._record_changes()

    def _record_changes(self) -> None:
        seen, disk = self.seen, self._disk
        # Asked on both sides of the reading, as another session's cell may start or end meanwhile.
        own, others = self._own_suspects(), disk.suspects(seen.watches)
        for suspect in (*others, *own):
            disk.expect(suspect.files.instructions | seen.accepted)
        read, skills = disk.instruction_texts(), disk.skills()
        others = disk.suspects(seen.watches) + others
        # An idle subagent would never come to ask the guard.
        journals = self._journals if self._journals.state.run.open else seen.top
        refinements = DiskRefinements(journals, [*own, *others])
        texts = {path: journals.writer.secrets.redact(text) for path, text in read.items()}
        changed = {path: text for path, text in texts.items() if seen.texts.get(path) != text}
        refinements.record_instructions(changed)
        seen.read, seen.texts, seen.blob, seen.version = read, texts, None, -1
        # Before the skills, so that a session with an unreadable file records nothing.
        self._catch_up()
        if skills != seen.skills or others:
            pinned = journals.state.start.harness_pin is not None
            refinements.record_skills(skills, seen.skills or (), disk, pinned=pinned)
        seen.skills = skills
        for watch in dict.fromkeys(other.abandoned for other in others if other.abandoned):
            journals.do(EndWatch(watch, disk.area(writable=False)))
            seen.watches.add(watch)
        self._catch_up()

    def _catch_up(self) -> None:
        seen, harness = self.seen, self._journals.harness.catch_up()
        if harness.version != seen.version:
            seen.accepted, seen.version = instruction_files.accepted(harness), harness.version
            self._disk.expect(seen.accepted)
            if seen.read is not None:
                seen.given = self._disk.instructions(seen.texts | seen.accepted)

    def _own_suspects(self) -> list[Suspect]:
        members = [self, *(agent.disk for agent in self._tree.values())]
        alive = [m for m in members if m.running] or [m for m in members if m.leftovers]
        return [member.as_suspect() for member in alive[:1]]

    def as_suspect(self) -> Suspect:
        state, why = self._journals.state, "" if self.running else _LEFTOVERS
        return Suspect(state.id, self._cause, why, state.setup.review, self.seen.files)

    def _choose_rules(self) -> None:
        state = self._journals.state
        upcoming = [code_of(call) for call in state.kernel.unanswered[:1]]
        self.rules = instructions.applying(
            state.instructions, self.seen.given, upcoming, state.setup.workspace
        )
        self._tell_of_differences()

    def _tell_of_differences(self) -> None:
        seen = self.seen
        harness, redact = self._journals.harness.state, self._journals.writer.secrets.redact
        for path, text in seen.accepted.items():
            differs = seen.texts.get(path, text) not in (text, redact(text))
            if differs and (record := last_record(harness, path)):
                last, name = record[0], short_id(record[0].id)
                if last.id not in self._journals.state.guards.queue:
                    self._disk.warn(
                        f"{path} differs from its last accepted version, which is what sessions "
                        f"are given: {name} is {last.fate}; see `refold show {name}`"
                    )
