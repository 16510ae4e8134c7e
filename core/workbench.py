"""The two streams that one agent writes: its own session, and the harness that all share."""

from collections.abc import Callable, Sequence

from . import harness, refinements, session
from .events import Fact
from .harness import Harness, Refinement
from .journal import Journal, Writer
from .ports import World
from .refinements import Propose, RollBack
from .session import Session
from .streams import harness_stream, session_stream


def open_harness(writer: Writer) -> Journal[Harness]:
    return Journal(writer, harness_stream(writer.log.store_id), Harness(), harness.fold)


def new_refinement_id(world: World) -> str:
    return f"r-{world.new_id()}"


def stage_refinement(
    journal: Journal[Harness], command: Propose | RollBack, cause: str | None = None
) -> Refinement:
    # Decide on the text as it will be stored, so that checks hold for what is applied.
    command = journal.writer.secrets.recordable(command)
    facts = refinements.decide(journal.state, command)
    journal.stage(facts, cause=cause, actor=command.origin.actor)
    return journal.state.refinements[command.refinement]


class Workbench:
    def __init__(self, writer: Writer, session_id: str) -> None:
        self.writer = writer
        stream = session_stream(writer.log.store_id, session_id)
        self.session = Journal(writer, stream, Session(), session.fold)
        self.harness = open_harness(writer)
        self.session.catch_up()

    @property
    def state(self) -> Session:
        return self.session.state

    def do(self, command: session.Command, *, cause: str | None = None) -> None:
        self.session.stage(session.decide(self.state, command), cause=cause)

    def stage(self, *facts: Fact, cause: str | None = None) -> None:
        self.session.stage(facts, cause=cause)

    def commit(self) -> None:
        self.writer.commit(self.session)

    def refine(
        self,
        command: Propose | RollBack,
        cause: str | None,
        outcome: Callable[[Refinement], Sequence[Fact]] = lambda _: (),
    ) -> Refinement:
        """Submit a refinement. What `outcome` says of it commits to the session atomically."""

        def stage() -> Refinement:
            refinement = stage_refinement(self.harness, command, cause)
            self.session.stage(outcome(refinement), cause=self.harness.last_event)
            return refinement

        return self.writer.transact(self.harness, stage, self.session)
