"""A session: the small machines side by side."""

from collections.abc import Iterable, Mapping

from msgspec.structs import asdict, replace

from ..entries import Level, Scope, scope_at
from ..events import Event
from ..events.model import BtwFinished, MessageReceived, ModelReplied, NoticeGiven
from ..events.rewind import NoticeDeferred, RewindFinished, SessionRewound
from ..events.session import (
    ContextLoaded,
    SessionConfigured,
    SessionStarted,
    Setup,
)
from ..harness.view import HarnessView
from ..harness.visibility import scopes_seen, write_scope_of
from ..log.records import Record, damaged_log
from ..log.streams import split_event_id
from ..messages import calls_of, text_of
from ..values import Value
from . import cells, failover, refusals, snapshots
from .adjustments import Adjustments
from .autonomy import TaskState
from .budget import Ledger
from .calls import Calls
from .cells import Cells
from .compaction import Compaction
from .conversation import Conversation, of_prompt, with_question
from .failover import Failover
from .guard import GuardState
from .inbox import InboxPosition
from .instructions import InstructionState
from .refine import RefineState
from .refusals import Refusals
from .repeats import Repeats
from .routing import machines_for
from .slips import Slips
from .snapshots import Snapshots
from .status import Run, continues_import
from .subagents import Subagents


class Session(Value, frozen=True):
    start: SessionStarted = SessionStarted("", "", Setup("", "", ""))
    started_at: str = ""
    setup: Setup = Setup("", "", "")
    run: Run = Run()
    # The model's last words to the user.
    answer: str = ""
    last_btw: BtwFinished | None = None
    conversation: Conversation = Conversation()
    kernel: Cells = Cells()
    model_calls: Calls = {}
    view: HarnessView = HarnessView()
    instructions: InstructionState = InstructionState()
    refines: RefineState = RefineState()
    guards: GuardState = GuardState()
    snapshots: Snapshots = Snapshots()
    compaction: Compaction = Compaction()
    inbox: InboxPosition = InboxPosition()
    subagents: Subagents = Subagents()
    ledger: Ledger = Ledger()
    task: TaskState = TaskState()
    failover: Failover = Failover()
    adjusted: Adjustments = {}
    refusals: Refusals = Refusals()
    slips: Slips = Slips()
    repeats: Repeats = Repeats()
    # The context.loaded event.
    context: tuple[str, ContextLoaded] | None = None
    updated_at: str = ""
    # The text of each notice that waits for the next turn, by topic.
    deferred: Mapping[str, str] = {}
    # The session.rewound event whose files may not all be written yet.
    unfinished_rewind: str | None = None
    # The state at each event that a rewind returns to; None until the fold has passed it.
    points: "Mapping[str, Session | None]" = {}

    @property
    def model(self) -> str:
        return failover.model_of(self.failover, self.setup)

    @property
    def id(self) -> str:
        return self.start.session

    @property
    def scopes(self) -> tuple[Scope, ...]:
        return scopes_seen(self.start, self.setup.checkout_owner)

    def scope_for(self, level: Level) -> Scope:
        """Where a write that asks for `level` goes."""
        return write_scope_of(self.start) or scope_at(level, self.scopes)

    @property
    def unfinished(self) -> bool:
        chores = self.refines.queue or self.guards.queue or self.compaction.request
        return self.run.open or bool(chores) or self.task_is_open

    @property
    def task_is_open(self) -> bool:
        return (
            (self.run.open and self.run.converse)
            or self.conversation.awaiting_reply
            or self.run.task_status not in (None, "done", "failed")
            or (self.run.task_status == "failed" and bool(self.task.autonomy.gates))
        )

    def input_of(self, prompt: str | None) -> Conversation:
        """What an open call sends: its own prompt, or for a turn the conversation."""
        call = self.model_calls.get(prompt)
        if call and call.prompt and call.purpose == "btw":
            return with_question(self.conversation, call.prompt, call.correction)
        if call and call.prompt:
            return of_prompt(call.prompt, call.correction)
        return refusals.probed(self.refusals, self.conversation)


def expecting(targets: Iterable[str]) -> Session:
    """The start of a fold over a history whose rewinds return to those events."""
    return Session(points=dict.fromkeys(targets))


def evolve(state: Session, record: Record) -> Session:
    return fold(state, (record,))


def fold(state: Session, records: Iterable[Record]) -> Session:
    fields = asdict(state)
    for record in records:
        for machine in machines_for(record.fact):
            field, step = machine.field, machine.evolve
            if step is not None:
                fields[field] = step(fields[field], record)
            elif _concerns_session(record.fact):
                fields = asdict(_evolve_own(Session(**fields), record))
        fields["updated_at"] = record.header.time
        if (points := fields["points"]) and record.id in points:
            fields["points"] = {**points, record.id: replace(Session(**fields), points={})}
    return Session(**fields)


def _concerns_session(fact: Event) -> bool:
    return not isinstance(fact, ModelReplied) or not (fact.prompt or calls_of(fact.parts))


def _evolve_own(state: Session, record: Record) -> Session:
    match fact := record.fact:
        case ModelReplied(slip=str()):
            return replace(state, answer="")
        case ModelReplied():
            return replace(state, answer=text_of(fact.parts))
        case MessageReceived():
            return replace(state, answer="")
        case BtwFinished():
            return replace(state, last_btw=fact)
        case ContextLoaded():
            return replace(state, context=(record.id, fact))
        case NoticeDeferred():
            return replace(state, deferred={**state.deferred, fact.topic: fact.text})
        case NoticeGiven() if fact.topic in state.deferred:
            rest = {topic: text for topic, text in state.deferred.items() if topic != fact.topic}
            return replace(state, deferred=rest)
        case SessionRewound():
            return _rewound(state, record, fact)
        case RewindFinished():
            return replace(state, unfinished_rewind=None)
        case SessionStarted():
            state = replace(state, unfinished_rewind=None)
            if continues_import(fact, record.stream):
                # What it had seen of the harness, or had asked of it, was of another store's.
                state = replace(
                    state,
                    model_calls={},
                    view=HarnessView(),
                    refines=RefineState(),
                    guards=GuardState(),
                    compaction=Compaction(),
                )
            if fact.without:
                state = replace(state, view=replace(state.view, outdated=True))
            started_at = state.started_at or record.header.time
            return replace(_set_up(state, fact.setup), start=fact, started_at=started_at)
        case SessionConfigured(setup=setup):
            renamed = setup != state.setup == replace(setup, name=state.setup.name)
            return replace(state, setup=setup) if renamed else _set_up(state, setup)
    return state


def _rewound(state: Session, record: Record, fact: SessionRewound) -> Session:
    """What can't be undone stays: spend, limits, cell numbers, the inbox, subagents, the set-up."""
    if (then := state.points.get(fact.to)) is None:
        raise damaged_log(f"event {fact.to}, which {record.id} rewinds to, is not before it")
    # The history that a session continues may have seen another harness.
    same_harness = split_event_id(fact.to)[0] == record.stream
    return replace(
        state,
        answer=then.answer,
        conversation=then.conversation,
        context=then.context,
        view=then.view if same_harness else HarnessView(),
        instructions=then.instructions,
        deferred=then.deferred,
        kernel=cells.rewound(state.kernel, then.kernel),
        model_calls={},
        snapshots=snapshots.rewound(then.snapshots),
        refines=RefineState(last_end=then.refines.last_end, turns=then.refines.turns),
        compaction=Compaction(),
        refusals=Refusals(hidden=then.refusals.hidden),
        slips=then.slips,
        repeats=then.repeats,
        unfinished_rewind=record.id if fact.changes_files else None,
    )


def _set_up(state: Session, setup: Setup) -> Session:
    """What its models have shown no longer holds."""
    return replace(state, setup=setup, failover=Failover(), adjusted={})
