"""Answers what a cell asks of the host. Each call is recorded with its answer before it returns."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from .entries import KINDS, Edit, Kind, Level, Scope, id_from_title, scope_at
from .errors import UsageError
from .events import CellFinished, HostCalled, tag_of
from .harness import Harness, LiveEntry, Refinement
from .ports import HostAnswer
from .refinements import Origin, Propose
from .values import Value
from .workbench import Workbench, new_refinement_id

MAX_INLINE_ANSWER = 16_000


class _Read(Value, frozen=True):
    kind: Kind | None = None
    id: str = ""
    query: str = ""
    scope: Level | None = None


class _Write(Value, frozen=True):
    edit: Edit
    scope: Level | None = None


class _Output(Value, frozen=True):
    cell: int


class HostCalls:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._reads: dict[str, Callable[[dict[str, Any]], Any]] = {
            "harness.get": self._get,
            "harness.list": self._list,
            "harness.search": self._search,
            "history.output": self._output,
        }

    async def answer(self, method: str, arguments: dict[str, Any]) -> HostAnswer:
        try:
            if method == "harness.write":
                return self._write(arguments)
            if method not in self._reads:
                raise UsageError(f"the host has no method {method!r}")
            answer = HostAnswer(self._reads[method](arguments))
        except (UsageError, msgspec.ValidationError) as error:
            answer = HostAnswer(error=f"{method}: {error}")
        self._bench.stage(self._fact(method, arguments, answer), cause=self._cell_event)
        self._bench.commit()
        return answer

    @property
    def _cell_event(self) -> str | None:
        return self._bench.state.kernel.cell_event

    def _fact(self, method: str, arguments: dict[str, Any], answer: HostAnswer) -> HostCalled:
        cells, writer = self._bench.state.kernel, self._bench.writer
        answer = writer.secrets.recordable(answer)
        encoded = msgspec.json.encode(answer.answer)
        large = len(encoded) > MAX_INLINE_ANSWER
        return HostCalled(
            cell=cells.count,
            sequence=cells.host_calls + 1,
            method=method,
            arguments=arguments,
            answer=None if large else answer.answer,
            answer_blob=writer.log.put_blob(encoded) if large else None,
            error=answer.error,
        )

    def _in_scope(self, level: Level | None) -> tuple[Harness, tuple[Scope, ...]]:
        scopes = self._bench.state.scopes
        return self._bench.harness.catch_up(), (scope_at(level, scopes),) if level else scopes

    def _get(self, arguments: dict[str, Any]) -> dict[str, Any] | None:
        asked = msgspec.convert(arguments, _Read)
        if asked.kind is None:
            raise UsageError(f"kind is one of {', '.join(KINDS)}")
        harness, scopes = self._in_scope(asked.scope)
        live = harness.lookup(scopes, asked.kind, asked.id)
        return live.data() if live else None

    def _entries(self, asked: _Read) -> list[LiveEntry]:
        harness, scopes = self._in_scope(asked.scope)
        return [live for live in harness.visible(scopes) if asked.kind in (None, live.entry.kind)]

    def _list(self, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        return [live.data() for live in self._entries(msgspec.convert(arguments, _Read))]

    def _search(self, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        asked = msgspec.convert(arguments, _Read)
        words = set(re.findall(r"\w+", asked.query.casefold()))

        def hits(live: LiveEntry) -> int:
            text = f"{live.entry.id} {live.entry.title} {live.entry.content}".casefold()
            return sum(word in text for word in words)

        ranked = sorted(filter(hits, self._entries(asked)), key=hits, reverse=True)
        return [live.data() for live in ranked]

    def _output(self, arguments: dict[str, Any]) -> str:
        cell, log = msgspec.convert(arguments, _Output).cell, self._bench.writer.log
        for record in log.read(self._bench.session.stream, types=[tag_of(CellFinished)]):
            if isinstance(fact := record.fact, CellFinished) and fact.cell == cell:
                return log.get_blob(fact.full_output).decode() if fact.full_output else fact.output
        raise UsageError(f"cell {cell} has not finished in this session")

    def _write(self, arguments: dict[str, Any]) -> HostAnswer:
        asked, state = msgspec.convert(arguments, _Write), self._bench.state
        edit = msgspec.structs.replace(
            asked.edit,
            id=asked.edit.id or id_from_title(asked.edit.title or ""),
            evidence=(self._cell_event,) if self._cell_event else (),
        )
        command = Propose(
            refinement=new_refinement_id(self._bench.writer.world),
            origin=Origin("cell", state.setup.project, state.id),
            scope=scope_at(asked.scope or "session", state.scopes),
            in_view=state.scopes,
            edits=(edit,),
        )
        refinement = self._bench.refine(
            command,
            self._cell_event,
            lambda made: [self._fact("harness.write", arguments, self._written(made))],
        )
        return self._written(refinement)

    def _written(self, refinement: Refinement) -> HostAnswer:
        if refinement.status == "failed":
            return HostAnswer(error=refinement.reason)
        [change] = refinement.proposal.changes
        revision = self._bench.harness.state.revisions[change.key]
        entry = change.after or change.before
        data = LiveEntry(entry, revision).data() if entry else {}
        return HostAnswer(data | {"status": refinement.status})
