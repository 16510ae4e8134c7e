"""A live session as plain lines: its answers on standard output, and its progress beside them."""

import msgspec

from ...projections.sessions import SessionRow
from ...projections.views import Event
from ..daemon.wire import Delta
from .events import reply_text
from .progress import Progress
from .screen import Aside, Screen, Span, status


class Following:
    def __init__(self, screen: Screen, aside: Aside, row: SessionRow) -> None:
        self._screen, self._aside, self._row = screen, aside, row
        self._progress = Progress(aside, row.stream)

    def json(self, item: Event | Delta) -> None:
        is_delta = isinstance(item, Delta)
        self._screen.json({"type": "delta", **msgspec.structs.asdict(item)} if is_delta else item)

    def text(self, item: Event | Delta) -> None:
        if isinstance(item, Delta):
            if item.session == self._row.id and item.purpose != "ask":
                self._progress.delta(item.kind, item.text)
            return
        self._progress.event(item)
        data, own = item.data, item.stream == self._row.stream
        match item.type:
            case "message.received" if own:
                self._aside.say(Span(f"> {data['text']}", "bold"))
            case "message.taken" if data.get("refusal"):
                self._aside.warn(data["refusal"])
            case "model.replied" if own and data["prompt"] is None:
                if not any(part["type"] == "tool_call" for part in data["parts"]):
                    self._screen.say(reply_text(data).strip("\n"))
            case "run.finished" if own and data["status"] != "interrupted":
                self._aside.say(status(data["status"]), f"  {data['error'] or ''}".rstrip())
            case "worker.died":
                self._aside.warn("its worker died")
