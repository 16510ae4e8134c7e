"""The session that a client has open, with each of its runs as the lines of `--mode json`."""

import asyncio
from collections.abc import Callable, Iterable
from typing import cast

from ...core.errors import RefoldError
from ...core.events.model import BtwFinished, ContextCompacted
from ...core.events.session import RunFinished, RunStarted, RunStatus
from ...core.log.records import Record
from ...core.session.commands import Btw, Compact, Prompt, converses
from ...projections.message_stream import Line, MessageStream
from ..app.home import Home
from ..app.open_session import OpenSession
from ..app.options import RunOptions
from ..terminal.json_lines import milliseconds
from ..terminal.results import result_text


class Conversation:
    def __init__(self, home: Home, options: RunOptions, write: Callable[[Line], None]) -> None:
        self.session = OpenSession(home, options, self)
        self._home, self._write = home, write
        # From an `agent_start` to its `agent_end`.
        self._run: MessageStream | None = None
        self._compacted: ContextCompacted | None = None

    async def answer(self, command: Prompt, text: str) -> None:
        """Its `agent_end` is written as the session becomes free for the next prompt."""
        run, outcome = self._begin(), RunFinished("interrupted")
        try:
            result = await self.session.carry_out(command)
            if not (converses(command) or isinstance(command, Btw)):
                self._show(run.command_result(result_text(result, text), success=not result.error))
            outcome = RunFinished(cast(RunStatus, result.status), result.error)
        except RefoldError as error:
            outcome = RunFinished("failed", str(error))
        finally:
            self._end(outcome)

    def tell(self, text: str, *, success: bool = True) -> None:
        """The result of a command that needs no run, as a message in any that is under way."""
        is_alone = self._run is None
        self._show(self._begin().command_result(text, success=success))
        if is_alone:
            self._end(RunFinished("done"))

    async def compact(self, instructions: str | None) -> Line:
        before, self._compacted = (await self.session.state()).conversation.tokens, None
        try:
            error = (await self.session.carry_out(Compact(instructions))).error
        except asyncio.CancelledError:
            error = "the compaction was aborted"
        if error or self._compacted is None:
            raise RefoldError(error or "the compaction was stopped")
        kept = self._compacted.kept_from
        return {
            "summary": self._compacted.text,
            "firstKeptEntryId": kept and str(self._home.log.position_of(kept)),
            "tokensBefore": before,
            "details": {},
        }

    def event(self, record: Record) -> None:
        if isinstance(record.fact, ContextCompacted):
            self._compacted = record.fact
        elif record.fact == RunStarted(converse=True):
            self._begin()
        if self._run:
            self._show(self._run.event(record))
        if isinstance(side := record.fact, BtwFinished):
            self.tell(side.answer or side.error or "", success=not side.error)

    def delta(self, kind: str, text: str) -> None:
        if self._run:
            self._show(self._run.delta(kind, text))

    def woken(self, error: str | None) -> None:
        if self._run:
            stands = self._home.session(self.session.id).run
            self._end(RunFinished("failed", error) if error and stands.open else None)
        elif error:
            self._home.warn(error)

    def _begin(self) -> MessageStream:
        if self._run is None:
            self._run = MessageStream(milliseconds)
            lines = self._run.start(self._home.session(self.session.id))
            self._show(line for line in lines if line["type"] != "session")
        return self._run

    def _end(self, outcome: RunFinished | None) -> None:
        run, self._run = self._run, None
        self._show(run.end(outcome) if run else ())

    def _show(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self._write(line)
