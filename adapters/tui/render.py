"""How each item of a conversation looks."""

from collections.abc import Iterator

from rich.text import Text
from textual.strip import Strip

from ...core.errors import RefoldError
from ...core.events.autonomy import GateFinished, GoalChanged
from ...core.events.harness import RefineFinished
from ...core.events.kernel import CellFinished
from ...core.events.live import WorkerDied
from ...core.events.model import BtwFinished, ContextCompacted, ModelFailed, ModelReplied
from ...core.events.session import RunFinished, SessionStarted
from ...core.events.tree import MessageTaken
from ...core.events.workspace import FilesChanged
from ...core.log.records import Record
from ...core.text import counted, head_and_tail, one_line
from ...core.values import Value
from ...projections.transcript import (
    Cell,
    EventItem,
    Item,
    MessageItem,
    RefinementItem,
    ReplyItem,
    SubagentItem,
)
from ...projections.views import event_view
from ...projections.warnings import warning_of
from ..app.store import Store
from ..terminal.events import summary_of
from ..terminal.refinements import refinement_lines
from ..terminal.review import KEYS
from ..terminal.screen import Line, Span, status
from . import diffs
from .attachments import split_attachments
from .session_feed import Draft, RunningCell
from .shell import ShellCommand
from .text import SafeMarkdown, as_last_drawn, highlighted, page, plain, rows, styled

MAX_SHOWN = 200_000
_CODE_LINES, _OUTPUT_LINES, _MESSAGE_LINES, _DIFF_LINES = 12, 6, 20, 24
_RUNNING_LINES = 10
_BAR = Span("│ ", "dim")


class QueuedMessage(Value, frozen=True):
    text: str
    waits_for: str
    # Its inbox event, once it has one.
    id: str = ""


ChatItem = Item | Draft | RunningCell | QueuedMessage | ShellCommand | tuple[Line, ...]


def draw(store: Store, item: ChatItem, width: int, unfolded: bool) -> list[Strip]:
    return list(_Renderer(store, width, unfolded).of(item))


def text_in(item: ChatItem) -> str:
    """The text to copy for an item."""
    match item:
        case MessageItem(text) | ReplyItem(text) | Draft(text) | QueuedMessage(text):
            return text
        case SubagentItem(task=text) | ShellCommand(output=text):
            return text
        case Cell():
            return item.started.code
        case RunningCell():
            return text_in(item.cell)
        case RefinementItem():
            return item.refinement
        case EventItem():
            return summary_of(event_view(item.record))
    return page(item).plain


class _Renderer:
    def __init__(self, store: Store, width: int, unfolded: bool) -> None:
        self._store, self._width, self._unfolded = store, width, unfolded

    def of(self, item: ChatItem) -> Iterator[Strip]:
        match item:
            case MessageItem(text, None):
                typed, attached = split_attachments(text)
                shown = self._shortened(typed, _MESSAGE_LINES, crop=False)
                yield from rows(plain(shown, "bold", self._width), self._width, Span("> ", "green"))
                if item.images:
                    yield from self._line(Span(f"  {counted(item.images, 'image')}", "dim"))
                for title, body in attached:
                    yield from self._line(Span(f"  {title}, {_size_of(body)}", "dim"))
                    yield from self._output(body) if self._unfolded else ()
            case MessageItem(text, sender):
                yield from self._line(Span(f"← from {sender}", "magenta"))
                yield from self._output(text)
            case ReplyItem(text, thinking):
                if thinking:
                    thought = thinking[-MAX_SHOWN:] if self._unfolded else self._tail(thinking)
                    yield from rows(plain(thought, "dim italic", self._width), self._width)
                if text:
                    yield from rows(SafeMarkdown(head_and_tail(text, MAX_SHOWN)), self._width)
                if item.is_interrupted:
                    # The end of its run says why.
                    yield from self._line(Span("…", "yellow"))
            case Draft(text, thinking):
                yield from self.of(ReplyItem(text, thinking))
                if code := item.cell():
                    yield from self._line(Span("In [ ] ", "blue"), Span("being written", "dim"))
                    last = "\n".join(code.split("\n")[-_CODE_LINES:])[-MAX_SHOWN:]
                    yield from rows(highlighted(last, _language(code)), self._width, Span("  "))
            case Cell():
                yield from self._cell(item)
            case RunningCell(cell, output):
                yield from self._cell(cell)
                lines = as_last_drawn(output).rstrip("\n").split("\n")
                latest = lines if self._unfolded else lines[-_RUNNING_LINES:]
                yield from self._output("\n".join(latest), most=_RUNNING_LINES)
            case SubagentItem():
                name = Span(item.name, "bold")
                yield from self._line(
                    Span("→ subagent ", "magenta"), name, " ", status(item.status)
                )
                yield from self._output(item.task)
            case RefinementItem():
                yield from self._refinement(item)
            case EventItem(Record(fact=BtwFinished() as side)):
                about = f"btw, outside the conversation: {one_line(side.question, 200)}"
                yield from self._line(Span(about, "magenta"))
                yield from self.of(ReplyItem(side.answer))
                yield from self._output(side.error or "", "red")
            case EventItem(Record(fact=FilesChanged() as changes)):
                for diff in diffs.of_event(changes, self._unfolded):
                    yield from diffs.draw_diff(diff, self._width, self._unfolded, "┃ ")
            case EventItem(record):
                line, more = _remark(record, self._unfolded)
                yield from rows(styled(*line), self._width, Span("• ", "dim"))
                yield from self._output(more)
            case QueuedMessage(text, waits_for):
                summary = styled(Span(one_line(split_attachments(text)[0], 300), "dim"))
                yield from rows(summary, self._width, Span("> ", "dim"))
                yield from self._line(Span(f"  {waits_for}", "yellow")) if waits_for else ()
            case ShellCommand():
                ending = Span(item.ending or "running", "red" if item.failed else "dim")
                goes = ", goes with your next message (Ctrl+C drops it)" if item.is_shared else ""
                command = Span(f"$ {one_line(item.command, 300)}  ", "bold")
                yield from self._line(command, ending, Span(goes, "dim"))
                yield from self._output(as_last_drawn(item.output), "", _MESSAGE_LINES)
            case _:
                yield from rows(page(item), self._width)

    def _cell(self, cell: Cell) -> Iterator[Strip]:
        end, label = cell.finished, Span(f"In [{cell.started.cell}] ", "blue")
        took = f" {end.seconds:.1f} s" if end and end.seconds and end.seconds >= 0.05 else ""
        images = f", {counted(len(end.images), 'image')}" if end and end.images else ""
        yield from self._line(
            label, status(end.status if end else "running"), Span(took + images, "dim")
        )
        code = highlighted(
            head_and_tail(cell.started.code, MAX_SHOWN).strip("\n"), _language(cell.started.code)
        )
        if not self._unfolded and len(lines := code.split("\n")) > _CODE_LINES + 1:
            more = Text(f"… {len(lines) - _CODE_LINES:,} more lines", "dim")
            code = Text("\n").join([*lines[:_CODE_LINES], more])
        yield from rows(code, self._width, Span("  "))
        if end:
            printed = as_last_drawn(self._whole(end))
            yield from self._output(printed, "dim" if end.status == "ok" else "red")

    def _whole(self, end: CellFinished) -> str:
        try:
            if self._unfolded and end.full_output:
                return self._store.services.log.get_blob(end.full_output).decode(errors="replace")
        except RefoldError as error:
            return f"{end.output}\n[{error}]"
        return end.output

    def _refinement(self, item: RefinementItem) -> Iterator[Strip]:
        try:
            made = self._store.refinement(item.refinement)
        except RefoldError as error:
            yield from self._line(Span(str(error), "red"))
            return
        lines = list(refinement_lines(made))
        most = len(lines) if self._unfolded else _DIFF_LINES if item.own else 2
        if len(lines) > most:
            lines[most:] = [[Span(f"… {counted(len(lines) - most, 'more line')}", "dim")]]
        if made.status in KEYS and not made.reviewed:
            verbs = "approve or reject" if made.status == "held" else "approve or roll back"
            lines.append([Span("Ctrl+R", "bold"), Span(f" to {verbs}", "dim")])
        bar = Span("┃ ", status(made.status).style)
        yield from rows(page(lines), self._width, bar, bar)

    def _line(self, *line: Span | str) -> list[Strip]:
        return rows(styled(*line), self._width)

    def _output(self, text: str, style: str = "dim", most: int = _OUTPUT_LINES) -> list[Strip]:
        if not text.strip():
            return []
        shown = plain(self._shortened(text, most, crop=True), style, self._width - 2)
        return rows(shown, self._width, _BAR, _BAR)

    def _shortened(self, text: str, most: int, *, crop: bool) -> str:
        if self._unfolded:
            return head_and_tail(text.strip("\n"), MAX_SHOWN)
        lines = text.strip("\n").split("\n")
        if len(lines) > most + 1:
            lines[most // 2 : -most // 2] = [f"… {len(lines) - most:,} more lines (Ctrl+O)"]
        room = (self._width - 3) * (max(1, most // 2 // len(lines)) if crop else most)
        return "\n".join(x if len(x) <= room else f"{x[: room - 1]}…" for x in lines)

    def _tail(self, thinking: str) -> str:
        return "thinking: " + " ".join(thinking[-2_000:].split())[-max(1, self._width - 12) :]


def _language(cell: str) -> str:
    return "bash" if cell.lstrip().startswith(("%%bash", "%%sh")) else "python"


def _size_of(text: str) -> str:
    return counted(text.count("\n") + 1, "line")


def _remark(record: Record, unfolded: bool) -> tuple[Line, str]:
    """A line, and the text below it."""
    if warning := warning_of(record.fact):
        return [Span(one_line(warning, 2_000), "yellow")], ""
    match fact := record.fact:
        case RunFinished():
            why = "" if fact.reason == "request" else fact.error or ""
            remedy = "/autonomous raises it" if fact.status == "budget" else "/continue resumes"
            hint = Span("" if fact.reason == "crash" else f"  {remedy}", "dim")
            return [status(fact.status), f": {one_line(why, 2_000)}" if why else "", hint], ""
        case GoalChanged():
            why = f", as {fact.reason}. Reply, or /goal resume" if fact.reason else ""
            return [Span(f"the goal is {fact.status}{why}", "magenta")], ""
        case ModelFailed():
            again = f"; trying again in {fact.retry_in or 0:.1f} s"
            return [Span(one_line(fact.error, 500) + again, "yellow")], ""
        case ModelReplied():
            why = "was cut off at its length limit" if fact.stop == "length" else "is a refusal"
            return [Span(f"the reply {why}", "yellow")], ""
        case GateFinished():
            passed = fact.status == "passed"
            outcome = Span(fact.status, "green" if passed else "red")
            output = fact.output if unfolded or not passed else ""
            return [f"gate `{fact.command}` ", outcome], output
        case ContextCompacted():
            return [Span("the conversation was compacted", "dim")], fact.text if unfolded else ""
        case RefineFinished(outcome="unchanged"):
            return [Span("the refiner found nothing to change", "dim")], fact.detail
        case MessageTaken():
            return [Span(fact.refusal or "", "red")], ""
        case SessionStarted():
            return [Span(f"session {fact.session[:8]} continues from here", "cyan")], ""
        case WorkerDied():
            return [Span("its worker died", "yellow")], ""
    summary = one_line(summary_of(event_view(record)), 2_000)
    return [Span(f"{record.header.type.replace('.', ' ')}: {summary}", "yellow")], ""
