"""A live session as plain lines: its answers on standard output, and its progress beside them."""

import msgspec

from ...core.events.live import WorkerDied
from ...core.events.model import BtwFinished, MessageReceived, ModelFailed, ModelReplied
from ...core.events.session import RunFinished
from ...core.events.tree import MessageSent, MessageTaken, MessageWithdrawn
from ...core.log.records import Record
from ...core.messages import calls_of, text_of
from ...core.session.commands import Btw, is_setting
from ...core.session.inbox import still_pending
from ...core.session.rules.slash import command_in
from ...projections.sessions import SessionRow
from ...projections.views import Event
from ...projections.warnings import warning_of
from ..app.home import Home
from ..ipc.protocol import Delta
from .progress import Progress
from .screen import Output, Span, Stderr, status


class LiveOutput:
    def __init__(self, home: Home, row: SessionRow, screen: Output) -> None:
        self._log, self._row, self._screen, self._stderr = home.log, row, screen, Stderr()
        self._progress = Progress(self._stderr, row.stream)
        self._pending: dict[str, str] = {}

    def json(self, item: Event | Delta) -> None:
        if isinstance(item, Event):
            self._screen.json(item)
        elif item.kind == "output":
            about = {"session": item.session, "started": item.request}
            self._screen.json({"type": "output", **about, "text": item.text})
        else:
            self._screen.json({"type": "delta", **msgspec.structs.asdict(item)})

    def text(self, item: Event | Delta) -> None:
        if isinstance(item, Event):
            self._progress.event(item)
            if record := self._log.record_at(item.position):
                self._show(record)
        elif item.session == self._row.id and item.purpose != "ask" and item.kind != "output":
            self._progress.delta(item.kind, item.text)

    def _show(self, record: Record) -> None:
        fact, own = record.fact, record.stream == self._row.stream
        if isinstance(fact, MessageReceived | MessageTaken | MessageWithdrawn):
            self._pending.pop(fact.message or "", None)
        if isinstance(fact, MessageReceived) and own:
            self._stderr.say(Span(f"> {fact.text}", "bold"))
        match fact:
            case MessageSent() if record.header.actor == "user":
                self._pending[record.id] = fact.text
            case _ if warning := warning_of(fact):
                self._stderr.warn(warning)
            case MessageTaken(refusal=None, withdrawn=False) if own and (
                sent := self._log.record(fact.message)
            ):
                self._confirm_setting(sent)
            case ModelReplied(prompt=None) if own and not calls_of(fact.parts):
                self._screen.say(text_of(fact.parts).strip("\n"))
            case BtwFinished() if own:
                self._stderr.say(Span(f"> /btw {fact.question}", "bold"))
                self._stderr.say(fact.answer, Span(fact.error or "", "red"))
            case ModelFailed() if own and fact.kept_text:
                self._stderr.say(fact.kept_text.strip("\n"), Span(" …", "yellow"))
            case RunFinished() if own:
                if fact.status != "interrupted":
                    self._stderr.say(status(fact.status), f"  {fact.error or ''}".rstrip())
                if fact.status != "done":
                    for text in self._pending.values():
                        self._stderr.warn(still_pending(text))
                    self._pending.clear()
            case WorkerDied():
                self._stderr.warn("its worker died")

    def _confirm_setting(self, sent: Record) -> None:
        """A setting opens no run, so no run.finished tells of it."""
        command = command_in(sent)
        if (
            isinstance(sent.fact, MessageSent)
            and command
            and is_setting(command)
            and not isinstance(command, Btw)
        ):
            self._stderr.say(Span(f"> {sent.fact.text}  ", "bold"), status("done"))
