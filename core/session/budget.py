"""What a session has taken from its tree's budget, and what a call may still be given.

Invariant: spending plus open reservations stays within each limit, as far as a call's input was
estimated right.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ..events.autonomy import Limits
from ..events.harness import GuardTried
from ..events.model import ModelFailed, ModelReplied, ModelRequested, Reservation
from ..events.session import LimitName, SessionStarted
from ..log.records import Record
from ..text import counted
from ..values import Value
from .conversation import tokens_in
from .usage import bill_of

# A reply with less room than this is of no use.
MIN_OUTPUT = 32


class Spend(Value, frozen=True):
    """What counts against the limits: the bill, and an estimate where that is unknown."""

    turns: int = 0
    tokens: int = 0
    cost: float = 0.0


def total(spends: Iterable[Spend]) -> Spend:
    turns, tokens, cost = 0, 0, 0.0
    for spend in spends:
        turns, tokens, cost = turns + spend.turns, tokens + spend.tokens, cost + spend.cost
    return Spend(turns, tokens, cost)


def reserved_spend(reserved: Reservation) -> Spend:
    return Spend(1, reserved.input + reserved.output, reserved.cost)


class Ledger(Value, frozen=True):
    budget: str = ""
    spent: Spend = Spend()
    # By the call's prompt.rendered event.
    open: Mapping[str | None, Reservation] = {}

    def spent_of(self, budget: str) -> Spend:
        return self.spent if budget == self.budget else Spend()


def evolve(state: Ledger, record: Record) -> Ledger:
    match fact := record.fact:
        case ModelRequested():
            if reserved := fact.reserved:
                spent = state.spent_of(reserved.budget)
                return Ledger(reserved.budget, spent, {**state.open, fact.prompt: reserved})
        case ModelReplied() | ModelFailed():
            if fact.prompt in state.open:
                charge = _charge(state.open[fact.prompt], fact, len(record.body))
                still_open = {key: held for key, held in state.open.items() if key != fact.prompt}
                return replace(state, spent=total([state.spent, charge]), open=still_open)
        case GuardTried(budget=budget) if budget:
            spent = total([state.spent_of(budget), Spend(0, fact.tokens, fact.cost or 0.0)])
            return Ledger(budget, spent, state.open)
        case SessionStarted():
            return Ledger()
    return state


def _charge(reserved: Reservation, outcome: ModelReplied | ModelFailed, size: int) -> Spend:
    bill = bill_of(outcome)
    if isinstance(outcome, ModelFailed) and outcome.abandoned:
        # The provider may have finished it, and may have counted more input than was estimated.
        held = reserved_spend(reserved)
        return Spend(1, max(held.tokens, bill.tokens or 0), max(held.cost, bill.cost or 0.0))
    if bill.tokens is not None:
        return Spend(bill.calls, bill.tokens, bill.cost or 0.0)
    # The provider reported no usage.
    tokens = reserved.input + min(reserved.output, tokens_in(size))
    return Spend(1, tokens, reserved.cost * tokens / (reserved.input + reserved.output))


class Estimate(Value, frozen=True):
    """A call's estimated input and its output limit, with their prices."""

    input: int
    output: int
    input_cost: float = 0.0
    output_token_cost: float = 0.0

    def reserving(self, budget: str, output: int) -> Reservation:
        cost = self.input_cost + output * self.output_token_cost
        return Reservation(budget, self.input, output, cost)


class Allowance(Value, frozen=True):
    """The output tokens that a call can have, and the limit that holds it to that."""

    output: int
    limit: LimitName = "tokens"


def goal_tokens_used(limits: Limits, spent: Spend) -> int:
    return spent.tokens - limits.before_goal


def allowance_for(need: Estimate, limits: Limits, taken: Spend) -> Allowance:
    rooms = [Allowance(need.output)]
    if limits.turns is not None and taken.turns >= limits.turns:
        rooms.append(Allowance(0, "turns"))
    if limits.tokens is not None:
        rooms.append(Allowance(limits.tokens - taken.tokens - need.input, "tokens"))
    if limits.goal_tokens is not None:
        used = goal_tokens_used(limits, taken)
        rooms.append(Allowance(limits.goal_tokens - used - need.input, "goal_tokens"))
    if limits.cost is not None:
        left = limits.cost - taken.cost - need.input_cost
        if left < need.output * need.output_token_cost:
            rooms.append(Allowance(int(left / need.output_token_cost) if left > 0 else 0, "cost"))
    return min(rooms, key=lambda room: room.output)


def remaining_limits(limits: Limits, spent: Spend) -> Limits:
    """The tokens and the cost that remain."""
    tokens = [] if limits.tokens is None else [limits.tokens - spent.tokens]
    if limits.goal_tokens is not None:
        tokens.append(limits.goal_tokens - goal_tokens_used(limits, spent))
    cost = None if limits.cost is None else limits.cost - spent.cost
    return Limits(tokens=min(tokens, default=None), cost=cost)


def why_stopped(limit: LimitName, limits: Limits, spent: Spend) -> str:
    used = goal_tokens_used(limits, spent) if limit == "goal_tokens" else spent.tokens
    tokens = f"tokens has no room for another call, with {used:,} spent"
    what, flag = {
        "turns": (f"{counted(limits.turns or 0, 'turn')} is reached", "autonomous-max-turns"),
        "tokens": (f"{limits.tokens or 0:,} {tokens}", "autonomous-max-tokens"),
        "goal_tokens": (f"{limits.goal_tokens or 0:,} {tokens}", "goal-token-budget"),
        "seconds": (f"{limits.seconds or 0:g} s of time is reached", "autonomous-timeout-ms"),
        "continuations": (
            f"{counted(limits.continuations or 0, 'continuation')} is reached",
            "autonomous-max-continuations",
        ),
        "cost": (
            f"${limits.cost or 0:g} in cost has no room for another call, "
            f"with ${spent.cost:.4f} spent",
            "max-cost",
        ),
    }[limit]
    return f"the limit of {what}; to continue, resume with a higher --{flag}"
