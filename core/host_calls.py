"""Answers what a cell asks of the host. Each call is recorded with its answer before it returns."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from .diffs import file_text
from .edits import Origin, Propose, already_so
from .entries import KINDS, Edit, Kind, Level, Scope, id_from_title, scope_at
from .errors import UsageError
from .events import CellFinished, HostCalled, RefineRequested
from .harness import Harness, LiveEntry
from .lineage import history
from .ports import HostAnswer
from .relevance import ranked
from .values import Value, digest_of
from .workbench import Workbench, new_refinement_id

MAX_INLINE_ANSWER = 16_000


class _Arguments(Value, frozen=True):
    kind: Kind | None = None
    id: str = ""
    query: str = ""
    limit: int | None = None
    scope: Level | None = None
    edit: Edit | None = None
    cell: int = 0
    module: str = ""
    version: str = ""
    instructions: str | None = None


class _Answer(Value, frozen=True):
    value: Any
    used: tuple[LiveEntry, ...] = ()


def importable(harness: Harness, scopes: tuple[Scope, ...]) -> dict[str, LiveEntry]:
    """The skills that have code, by the name that they are imported by."""
    names = {id_ for scope, kind, id_ in harness.revisions if kind == "skill" and scope in scopes}
    skills = (harness.lookup(scopes, "skill", id_) for id_ in sorted(names))
    return {live.entry.module: live for live in skills if live and live.entry.module}


def skills_digest(skills: dict[str, LiveEntry]) -> str:
    return digest_of(_versions(skills)) if skills else ""


def _versions(skills: dict[str, LiveEntry]) -> dict[str, str]:
    return {module: live.revision.refinement for module, live in skills.items()}


class HostCalls:
    def __init__(self, bench: Workbench, settle_guard: Callable[[], Awaitable[None]]) -> None:
        self._bench = bench
        self._settle_guard = settle_guard
        # Each version of a skill that the kernel has been told of, by module and refinement.
        self._offered: dict[tuple[str, str], LiveEntry] = {}
        self._methods: dict[str, Callable[[_Arguments], _Answer]] = {
            "harness.get": self._get,
            "harness.list": self._list,
            "harness.overview": self._overview,
            "harness.search": self._search,
            "history.output": self._output,
            "refine.run": self._refine,
            "skills.current": self._current_skills,
            "skill.load": self._load_skill,
            "skill.use": lambda asked: _Answer(None, (self._skill(asked),)),
        }

    async def answer(self, method: str, arguments: dict[str, Any]) -> HostAnswer:
        bench, error = self._bench, None
        cell, cause = bench.state.kernel.count, bench.state.kernel.cell_event
        try:
            asked = msgspec.convert(arguments, _Arguments)
            if method == "harness.write":
                found = await self._write(asked)
            elif method in self._methods:
                found = self._methods[method](asked)
            else:
                raise UsageError("the host has no such method")
        except (UsageError, msgspec.ValidationError) as problem:
            found, error = _Answer(None), f"{method}: {problem}"
        answer = bench.writer.secrets.recordable(HostAnswer(found.value, error))
        encoded = msgspec.json.encode(answer.answer)
        large = len(encoded) > MAX_INLINE_ANSWER
        called = HostCalled(
            cell=cell,
            sequence=bench.state.kernel.host_calls + 1,
            method=method,
            arguments=arguments,
            answer=None if large else answer.answer,
            answer_blob=bench.writer.log.put_blob(encoded) if large else None,
            error=error,
            used=tuple(dict.fromkeys(id_ for live in found.used for id_ in live.refinements)),
        )
        bench.stage(called, cause=cause)
        bench.commit()
        return answer

    def _in_scope(self, level: Level | None) -> tuple[Harness, tuple[Scope, ...]]:
        scopes = self._bench.state.scopes
        return self._bench.harness.catch_up(), (scope_at(level, scopes),) if level else scopes

    def _entries(self, asked: _Arguments) -> list[LiveEntry]:
        harness, scopes = self._in_scope(asked.scope)
        return [live for live in harness.visible(scopes) if asked.kind in (None, live.entry.kind)]

    def _get(self, asked: _Arguments) -> _Answer:
        if asked.kind is None:
            raise UsageError(f"kind is one of {', '.join(KINDS)}")
        harness, scopes = self._in_scope(asked.scope)
        live = harness.lookup(scopes, asked.kind, asked.id)
        return _Answer(live.data(), (live,)) if live else _Answer(None)

    def _list(self, asked: _Arguments) -> _Answer:
        return _listing(self._entries(asked))

    def _search(self, asked: _Arguments) -> _Answer:
        entries, phrase = self._entries(asked), asked.query.casefold()
        found = [live for score, live in ranked(entries, asked.query) if score > 0] or [
            live
            for live in entries
            if phrase in f"{live.entry.title} {live.entry.content}".casefold()
        ]
        return _listing(found[: asked.limit])

    def _overview(self, asked: _Arguments) -> _Answer:
        lines = [
            f"{live.entry.kind} {live.entry.id} ({live.revision.scope.level}): {live.entry.title}"
            for live in self._entries(asked)
        ]
        return _Answer("\n".join(lines) or "The harness is empty.")

    def _output(self, asked: _Arguments) -> _Answer:
        log = self._bench.writer.log
        for record in history(log, self._bench.session.stream):
            if isinstance(fact := record.fact, CellFinished) and fact.cell == asked.cell:
                whole = fact.full_output
                return _Answer(log.get_blob(whole).decode() if whole else fact.output)
        raise UsageError(f"cell {asked.cell} has not finished in this session")

    def _refine(self, asked: _Arguments) -> _Answer:
        bench, state = self._bench, self._bench.state
        wanted = (scope_at(asked.scope or "project", state.scopes), asked.instructions)
        request = next(
            (r for r in state.refines.queue if (r.scope, r.instructions) == wanted), None
        )
        if request is None:
            request = RefineRequested(new_refinement_id(bench.writer.world), *wanted, "cell")
            bench.session.stage([request], cause=state.kernel.cell_event, actor="cell")
        return _Answer({"refinement": request.refinement, "status": "scheduled"})

    def _current_skills(self, asked: _Arguments) -> _Answer:
        skills = importable(*self._in_scope(None))
        self._offered |= {(name, live.revision.refinement): live for name, live in skills.items()}
        return _Answer({"digest": skills_digest(skills), "versions": _versions(skills)})

    def _skill(self, asked: _Arguments) -> LiveEntry:
        if (asked.module, asked.version) not in self._offered:
            raise UsageError(f"there is no skill {asked.module}")
        return self._offered[asked.module, asked.version]

    def _load_skill(self, asked: _Arguments) -> _Answer:
        live, read = self._skill(asked), self._bench.writer.log.get_blob
        package = f"src/{asked.module}/"
        sources = {
            path.removeprefix(package): file_text(read(blob)) or ""
            for path, blob in (live.entry.files or {}).items()
            if path.startswith(package) and path.endswith(".py")
        }
        folder = live.revision.folder and f"{live.revision.folder}/{package}"
        return _Answer({"sources": sources | {"__init__.py": live.entry.code}, "folder": folder})

    async def _write(self, asked: _Arguments) -> _Answer:
        bench, state, cell = self._bench, self._bench.state, self._bench.state.kernel.cell_event
        if asked.edit is None or asked.edit.files:
            raise UsageError("it needs an edit, and one without files")
        edit = msgspec.structs.replace(
            asked.edit,
            id=asked.edit.id or id_from_title(asked.edit.title or ""),
            evidence=(cell,) if cell else (),
        )
        command = Propose(
            refinement=new_refinement_id(bench.writer.world),
            origin=Origin("cell", state.setup.project, state.id),
            scope=scope_at(asked.scope or "session", state.scopes),
            in_view=state.scopes,
            edits=(edit,),
            review=state.setup.review,
        )
        if live := already_so(bench.harness.catch_up(), command, edit):
            return _Answer(live.data(), (live,))
        bench.refine(command, cell)
        await self._settle_guard()
        made = bench.harness.state.refinements[command.refinement]
        if made.status == "failed":
            raise UsageError(made.reason)
        [change] = made.proposal.changes
        revision = bench.harness.state.revisions.get(change.key)
        return _Answer(
            msgspec.to_builtins(change.after or change.before)
            | {"scope": change.scope.level, "version": revision.version if revision else 0}
            | {"refinement": made.id, "status": made.status, "reason": made.reason}
        )


def _listing(entries: list[LiveEntry]) -> _Answer:
    return _Answer([live.data() for live in entries], tuple(entries))
