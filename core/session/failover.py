"""Which of a session's models takes its calls: its own, or a fallback.

Invariant: between two replies each model is given up at most once, so a run that no model
serves comes to an end.
"""

from msgspec.structs import replace

from ..events.model import ModelReplied, ModelSwitched
from ..events.session import RunStarted, Setup
from ..log.records import Record
from ..values import Value


class Failover(Value, frozen=True):
    # The switch to a fallback that is in force, and its time.
    switch: ModelSwitched | None = None
    switched_at: str = ""
    given_up: frozenset[str | None] = frozenset()


def model_of(state: Failover, setup: Setup) -> str:
    return state.switch.model if state.switch else setup.model


def next_model(state: Failover, setup: Setup) -> str | None:
    """The first that has not failed since the last reply. The session's own comes last."""
    gone = {name or setup.model for name in state.given_up} | {model_of(state, setup)}
    return next((name for name in (*setup.fallbacks, setup.model) if name not in gone), None)


def evolve(state: Failover, record: Record) -> Failover:
    match fact := record.fact:
        case ModelReplied() | RunStarted():
            if state.given_up:
                return replace(state, given_up=frozenset())
        case ModelSwitched():
            left = {state.switch.model if state.switch else None} if fact.failed else set()
            switch = None if fact.return_in is None else fact
            return Failover(switch, record.header.time, state.given_up | left)
    return state
