"""A session's children, and whether it has told its own parent what it did."""

from collections.abc import Mapping

from msgspec.structs import replace

from ..events.kernel import HostCalled
from ..events.model import MessageReceived, ModelReplied
from ..events.session import SessionStarted
from ..events.tree import AgentDeleted, AgentSpawned
from ..log.records import Record
from ..messages import calls_of
from ..values import Value

SEND = "message.send"


class Subagents(Value, frozen=True):
    # By id, oldest first. What a deleted one spent still counts, so it stays here.
    spawned: Mapping[str, AgentSpawned] = {}
    deleted: frozenset[str] = frozenset()
    # Whether its last cells sent its parent a message.
    reported: bool = False

    @property
    def children(self) -> list[AgentSpawned]:
        return [child for id_, child in self.spawned.items() if id_ not in self.deleted]


def evolve(state: Subagents, record: Record) -> Subagents:
    match fact := record.fact:
        case ModelReplied():
            if state.reported and fact.prompt is None and calls_of(fact.parts):
                return replace(state, reported=False)
        case MessageReceived(relation="user" | "parent") if state.reported:
            return replace(state, reported=False)
        case HostCalled(error=None) if fact.method == SEND:
            return replace(state, reported=state.reported or fact.arguments.get("role") == "parent")
        case AgentSpawned():
            return replace(state, spawned={**state.spawned, fact.child: fact})
        case AgentDeleted():
            return replace(state, deleted=state.deleted | {fact.child})
        case SessionStarted():
            # The children of the history that it continues are not its own.
            return Subagents()
    return state
