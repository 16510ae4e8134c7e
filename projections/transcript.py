"""A tree of sessions as a person reads it: each agent's conversation, and how it stands."""

from ..core.events.autonomy import GateFinished, GateStarted, GoalChanged
from ..core.events.harness import RefineFinished, RefinementApplied, RefinementProposed
from ..core.events.kernel import (
    CallRefused,
    CellFinished,
    CellStarted,
    KernelRestored,
    KernelStarted,
    SnapshotFailed,
    SnapshotRefused,
)
from ..core.events.live import WorkerDied, WorkerReleased
from ..core.events.model import (
    BtwFinished,
    ContextCompacted,
    MessageReceived,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    ModelSwitched,
    PromptRendered,
)
from ..core.events.rewind import SessionRewound
from ..core.events.session import RunFinished, RunStarted, SessionConfigured, SessionStarted, Setup
from ..core.events.tree import (
    AgentDeleted,
    AgentSpawned,
    MessageSent,
    MessageTaken,
    MessageWithdrawn,
)
from ..core.events.workspace import FilesChanged
from ..core.log.records import Record
from ..core.log.streams import receiver_of, session_of
from ..core.messages import Thinking, text_of
from ..core.session import autonomy, budget, status, usage
from ..core.session.budget import Spend
from ..core.session.commands import split_command
from ..core.session.status import Run
from ..core.session.usage import Bill
from ..core.values import Value
from .warnings import warning_of


class MessageItem(Value, frozen=True):
    text: str
    # None for a person.
    sender: str | None = None
    images: int = 0


class ReplyItem(Value, frozen=True):
    text: str
    thinking: str = ""
    is_interrupted: bool = False


class Cell(Value, frozen=True):
    started: CellStarted
    finished: CellFinished | None = None


class SubagentItem(Value, frozen=True):
    child: str
    name: str
    task: str
    status: str = "queued"


class RefinementItem(Value, frozen=True):
    refinement: str
    # False for one that was made in a session outside this tree.
    own: bool
    # The position of the last event that changed how it stands.
    position: int


class EventItem(Value, frozen=True):
    """Any other event that a person should know of."""

    record: Record


Item = MessageItem | ReplyItem | Cell | SubagentItem | RefinementItem | EventItem


class AgentTranscript:
    """One agent's. Until a rewind, an item keeps its index, and is replaced as more is known."""

    def __init__(self, session: str, setup: Setup) -> None:
        self.id, self.setup, self.model = session, setup, setup.model
        self.parent: str | None = None
        self.items: list[Item] = []
        self.last_run = Run()
        # By its parent.
        self.is_deleted = False
        # The event that says what the agent is doing now.
        self.doing: Record | None = None
        self.unread: dict[str, MessageSent] = {}
        # The messages that a failed or stopped run left wait for a person.
        self.mail_is_held = False
        # The tokens of the last turn, where they are known, and the most that fit.
        self.context: int | None = None
        self.window: int | None = None
        self.kernel: KernelStarted | None = None
        self.bills: usage.Bills = {}
        self.ledger, self.task = budget.Ledger(), autonomy.TaskState()
        self._places: dict[object, int] = {}
        # For each event, in case of a rewind to it: its branch's items, and how many there were.
        self._points: dict[str, tuple[list[Item], dict[object, int], int]] = {}

    @property
    def run(self) -> Run | None:
        """The open run."""
        return self.last_run if self.last_run.open else None

    @property
    def status(self) -> str:
        return "deleted" if self.is_deleted else self.last_run.label()

    @property
    def bill(self) -> Bill:
        return usage.total(self.bills.values())

    def put(self, key: object, item: Item) -> None:
        at = self._places.setdefault(key, len(self.items))
        self.items[at : at + 1] = [item]

    def get(self, key: object) -> Item | None:
        return self.items[self._places[key]] if key in self._places else None

    def add(self, record: Record) -> None:
        self.ledger = budget.evolve(self.ledger, record)
        self.task = autonomy.evolve(self.task, record)
        self._measure(record)
        self.bills = usage.evolve(self.bills, record)
        self.last_run = status.evolve(self.last_run, record)
        match fact := record.fact:
            case ModelReplied(prompt=None, parts=parts):
                thinking = "".join(part.text for part in parts if isinstance(part, Thinking))
                if (text := text_of(parts).strip()) or thinking.strip():
                    self.items.append(ReplyItem(text, thinking.strip()))
            case ModelFailed() if fact.kept_text:
                self.items.append(ReplyItem(fact.kept_text.strip(), is_interrupted=True))
            case CellStarted():
                self.put(fact.cell, Cell(fact))
            case CellFinished() if isinstance(cell := self.get(fact.cell), Cell):
                self.put(fact.cell, Cell(cell.started, fact))
                del self._places[fact.cell]
            case MessageReceived(message=None) if self._repeats_command(fact.text):
                pass
            case MessageReceived():
                sent = self.unread.pop(fact.message or "", MessageSent(fact.text, fact.relation))
                self.items.append(MessageItem(sent.text, sender_of(sent), len(fact.images)))
            case MessageTaken():
                taken = self.unread.pop(fact.message, None)
                if taken and not sender_of(taken) and (fact.refusal or not _is_btw(taken.text)):
                    self.items.append(MessageItem(taken.text))
            case PromptRendered(purpose="btw"):
                self.put(record.id, MessageItem(f"/btw {fact.text}"))
            case BtwFinished():
                # It repeats the question, and so takes its place.
                self.put(fact.prompt, EventItem(record))
            case AgentSpawned():
                self.put(fact.child, SubagentItem(fact.child, fact.name, fact.task))
            case SessionRewound() if fact.to in self._points:
                items, places, count = self._points[fact.to]
                self.items = items[:count]
                self._places = {key: at for key, at in places.items() if at < count}
        if _is_shown(record):
            self.items.append(EventItem(record))
        self._points[record.id] = (self.items, self._places, len(self.items))

    def _repeats_command(self, text: str) -> bool:
        """/goal gives its text to the model as a message."""
        last = self.items[-1] if self.items else None
        command = split_command(last.text) if isinstance(last, MessageItem) else None
        return command is not None and command[0] == "goal" and command[1].endswith(text)

    def _measure(self, record: Record) -> None:
        match fact := record.fact:
            case ModelRequested(purpose=purpose) if purpose not in ("ask", "btw"):
                self.doing = record
                self.window = fact.model.context_window if purpose == "turn" else self.window
            case ModelReplied():
                self.doing = self.doing if fact.purpose in ("ask", "btw") else None
                if fact.prompt is None:
                    self.context = fact.usage.read + fact.usage.output or None
            case CellStarted() | GateStarted():
                self.doing = record
            case CellFinished() | GateFinished():
                self.doing = None
            case ContextCompacted() | SessionRewound():
                self.context = None
            case SessionStarted():
                # What it inherits was running elsewhere.
                self.last_run, self.kernel = Run(), None
                self.setup, self.model, self.parent = fact.setup, fact.setup.model, fact.parent
            case SessionConfigured(setup=setup):
                self.model = self.model if setup.model == self.setup.model else setup.model
                self.kernel = self.kernel if setup.sandbox == self.setup.sandbox else None
                self.setup = setup
            case ModelSwitched():
                self.model = fact.model
            case KernelStarted():
                self.kernel = fact
            case RunStarted():
                self.doing = None
            case RunFinished():
                self.doing = None
                self.mail_is_held = fact.status != "done"


def sender_of(sent: MessageSent) -> str | None:
    if sent.schedule:
        return "a schedule"
    return None if sent.relation == "user" else sent.sender_name or sent.relation


def _is_btw(text: str) -> bool:
    command = split_command(text)
    return command is not None and command[0] == "btw"


def _is_shown(record: Record) -> bool:
    match fact := record.fact:
        case ModelFailed():
            # The search for a refused message is told of once, when it has found one.
            probing = fact.prompt is None and fact.kind in ("rejected", "unusable")
            return fact.retry_in is not None and not (fact.abandoned or probing)
        case RunFinished():
            # The goal's own event tells of a pause.
            return fact.status not in ("done", "paused")
        case KernelRestored():
            return bool(fact.lost or fact.later_cells)
        case RefineFinished():
            return fact.outcome != "proposed"
        case MessageTaken():
            return bool(fact.refusal)
        case CallRefused():
            return fact.reason == "invalid"
        case SessionStarted():
            return fact.continues is not None
        case ModelReplied(prompt=None, slip=None):
            return fact.stop != "end"
    return isinstance(fact, _ALWAYS_SHOWN) or warning_of(fact) is not None


_ALWAYS_SHOWN = (
    *(ContextCompacted, FilesChanged, GateFinished, GoalChanged),
    *(ModelSwitched, SnapshotFailed, SnapshotRefused),
)


class Transcript:
    """Folds the events of a session, of those below it, and of the harness that they see."""

    def __init__(self, session: str, setup: Setup) -> None:
        self.top = AgentTranscript(session, setup)
        self.agents = {session: self.top}
        # Other sessions' proposals, which matter here only once they take effect.
        self._awaited: set[str] = set()

    def add(self, record: Record) -> None:
        fact = record.fact
        if session := session_of(record.stream):
            agent = self._agent(session)
            agent.add(record)
            if isinstance(fact, MessageTaken) and fact.refusal and agent is not self.top:
                # Its sender may no longer be looking at the subagent.
                self.top.items.append(EventItem(record))
            if isinstance(fact, AgentDeleted):
                agent = self._agent(fact.child)
                agent.is_deleted = True
            if isinstance(fact, RunStarted | RunFinished | AgentDeleted):
                self._tell_parent(agent)
        elif isinstance(fact, MessageSent):
            agent = self._agent(receiver_of(record.stream) or "")
            agent.unread[record.id] = fact
            agent.mail_is_held &= sender_of(fact) is not None
        elif isinstance(fact, MessageWithdrawn):
            self._agent(receiver_of(record.stream) or "").unread.pop(fact.message, None)
        elif isinstance(fact, RefinementProposed):
            maker = self.agents.get(fact.session or "")
            if maker or not fact.session:
                for agent in {self.top, maker or self.top}:
                    agent.put(
                        fact.refinement, RefinementItem(fact.refinement, True, record.position)
                    )
            else:
                self._awaited.add(fact.refinement)
        elif isinstance(fact, RefinementApplied) and fact.refinement in self._awaited:
            self.top.put(fact.refinement, RefinementItem(fact.refinement, False, record.position))
        elif refinement := getattr(fact, "refinement", None):
            self._touch(refinement, record.position)
        elif isinstance(fact, WorkerDied) or (isinstance(fact, WorkerReleased) and fact.error):
            self.top.items.append(EventItem(record))
        for reverted in getattr(fact, "reverts", ()):
            self._touch(reverted, record.position)

    def bill(self) -> Bill:
        return usage.total(agent.bill for agent in self.agents.values())

    def spent(self) -> Spend:
        """Of the budget that is in force."""
        name = self.top.task.autonomy.budget
        return budget.total(agent.ledger.spent_of(name) for agent in self.agents.values())

    def _agent(self, session: str) -> AgentTranscript:
        if session not in self.agents:
            self.agents[session] = AgentTranscript(session, self.top.setup)
        return self.agents[session]

    def _tell_parent(self, child: AgentTranscript) -> None:
        parent = self.agents.get(child.parent or "")
        if parent and isinstance(was := parent.get(child.id), SubagentItem):
            parent.put(child.id, SubagentItem(was.child, was.name, was.task, child.status))

    def _touch(self, refinement: str, position: int) -> None:
        for agent in self.agents.values():
            if isinstance(was := agent.get(refinement), RefinementItem):
                agent.put(refinement, RefinementItem(refinement, was.own, position))
