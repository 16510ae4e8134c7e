"""Follows a simulation's log event by event, with its own account of what happened outside."""

import re
from collections import defaultdict

import pytest
from msgspec.structs import asdict

from refold.core.events.harness import GuardTried
from refold.core.events.kernel import CallRefused, CellFinished, CellStarted
from refold.core.events.model import (
    BtwFinished,
    MessageReceived,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    PromptRendered,
)
from refold.core.events.rewind import SessionRewound
from refold.core.events.session import RunFinished, SessionStarted
from refold.core.events.tree import MessageTaken
from refold.core.harness import state as harness
from refold.core.harness.fold import fold as fold_harness
from refold.core.log.branches import branch, targets_in
from refold.core.log.lineage import history
from refold.core.log.streams import harness_stream, session_of
from refold.core.messages import Usage, calls_of
from refold.core.session import state as session
from refold.core.session import usage
from support.simulated import assert_calls_are_answered

ONE_RESULT = "every call has one result"
SPEND = "spend equals the bill"
JUDGED = "no unjudged text is in a prompt"
UNDONE = "what was rolled back is in no later prompt"
FOLD = "a fold from scratch equals the live state"
DELIVERY = "a turn has only the messages that were delivered on its branch"
ASIDE = "a side question stays out of the conversation"

# Each text that an agent proposes, a person sends, or a side question holds has a unique mark.
LESSON, MESSAGE, QUESTION = (
    re.compile(rf"{kind}=\w{{8}}") for kind in ("lesson", "message", "aside")
)
_CHANGED_BY_BTW = {"model_calls", "ledger", "last_btw", "updated_at"}


class BrokenInvariantError(AssertionError):
    pass


class Invariants:
    def __init__(self, log):
        self.log, self.broken = log, None
        self.states, self.harness = {}, harness.Harness()
        # By stream: model.requested events by their prompt, open side questions, and tool calls.
        self.attempts, self.questions = defaultdict(dict), defaultdict(set)
        self.calls, self.calls_at = defaultdict(tuple), {}
        self.ran, self.consumed, self.withdrawn = set(), set(), set()
        self.delivered = defaultdict(set)
        self.last_request = self.last_text = None
        # What the provider billed, by model.requested event, and what each trial took.
        self.reported, self.trial_tokens = {}, {}
        # The marks that a guard passed, a trial passed, and a person wrote or approved.
        self.passed, self.tried, self.approved = set(), set(), set()
        self.needs_trial = False
        # With their scopes: those that were rolled back before this process began.
        self.undone = set()

    def require(self, holds, invariant, detail):
        if not holds:
            # Kept, since the runtime turns what is raised into a fault of its own.
            at = self.log.last_position()
            self.broken = self.broken or BrokenInvariantError(f"{invariant}: {detail} (#{at})")
            raise self.broken

    def after_event(self, record):
        if record.stream == harness_stream(self.log.store_id):
            self.harness = fold_harness(self.harness, [record])
            self._forget_restored()
        if not session_of(stream := record.stream):
            return
        before = self.states.get(stream)
        if isinstance(record.fact, SessionStarted | SessionRewound):
            past = [r for r in history(self.log, stream) if r.position <= record.position]
            self.states[stream] = session.fold(session.expecting(targets_in(past)), past)
            self._start_from(record, past)
        else:
            self.states[stream] = session.evolve(before, record)
        self._check_tool_calls(record)
        self._check_model_calls(record, before, self.states[stream])
        self._check_messages(record)

    def after_commit(self, journals):
        """The live state takes a command's events together, so this is when it can be seen."""
        for journal in journals:
            if journal.stream in self.states:
                names = _differences(journal.state, self.states[journal.stream]) - {"points"}
                self.require(not names, FOLD, names)

    def before_process(self):
        self.undone = {
            (change.scope, mark)
            for one in self.harness.refinements.values()
            for change in one.proposal.changes
            if one.status == "rolled_back" and change.before is None
            for mark in _marks_in([change.after])
        }
        self._forget_restored()

    def _forget_restored(self):
        in_force = _marks_in(revision.entry for revision in self.harness.revisions.values())
        self.undone = {(scope, mark) for scope, mark in self.undone if mark not in in_force}

    def after_crash(self):
        """What the process had heard and not yet recorded died with it."""
        self.reported.clear()

    def at_rest(self, streams):
        """No process is at work, and none has left anything to recover."""
        for stream in streams:
            left = self.attempts[stream] or self.questions[stream]
            self.require(not left, ONE_RESULT, f"{stream} still waits for {[*left]}")
            self.require(not self.states[stream].kernel.running, ONE_RESULT, "a cell still runs")

    def at_the_end(self, stream):
        """Its last run is done."""
        left = self.calls[stream] or [c.purpose for c in self.states[stream].model_calls.values()]
        self.require(not left, ONE_RESULT, f"{left} never ended")

    def before_sending(self, purpose, request, text):
        record, self.last_text = self.last_request, text
        try:
            assert_calls_are_answered(request.messages)
        except (AssertionError, IndexError):
            self.require(False, ONE_RESULT, f"a {purpose} has a call without its result")
        if purpose in ("guard", "refine"):
            # They read proposals, as data.
            return
        judged = self.passed & self.tried if self.needs_trial else self.passed
        unjudged = {*LESSON.findall(text)} - judged - self.approved
        self.require(not unjudged, JUDGED, f"a {purpose} has {unjudged}")
        scopes = self.states[record.stream].scopes
        undone = [mark for scope, mark in self.undone if scope in scopes and mark in text]
        self.require(not undone, UNDONE, f"a {purpose} has {undone}")
        stray = {*MESSAGE.findall(text)} - self.delivered[record.stream]
        self.require(not stray, DELIVERY, f"a {purpose} has {stray}")
        self.require(len(QUESTION.findall(text)) == (purpose == "btw"), ASIDE, purpose)

    def _start_from(self, record, past):
        stream, fact = record.stream, record.fact
        point = fact.to if isinstance(fact, SessionRewound) else fact.continues
        self.calls[stream] = self.calls_at.get(point, ())
        said = (r.fact.text for r in branch(past) if isinstance(r.fact, MessageReceived))
        self.delivered[stream] = {*MESSAGE.findall(" ".join(said))}

    def _check_tool_calls(self, record):
        stream, waiting = record.stream, self.calls[record.stream]
        match fact := record.fact:
            case ModelReplied(prompt=None):
                self.require(not waiting, ONE_RESULT, f"a reply came before those of {waiting}")
                self.calls[stream] = tuple(call.id for call in calls_of(fact.parts))
            case CellStarted():
                is_next = waiting[:1] == (fact.call_id,) and (stream, fact.cell) not in self.ran
                self.require(is_next, ONE_RESULT, f"cell {fact.cell} starts out of turn")
                self.ran.add((stream, fact.cell))
            case CellFinished() | CallRefused():
                self.require(waiting[:1] == (fact.call_id,), ONE_RESULT, "a result has no call")
                self.calls[stream] = waiting[1:]
        self.calls_at[record.id] = self.calls[stream]

    def _check_model_calls(self, record, before, after):
        attempts, questions = self.attempts[record.stream], self.questions[record.stream]
        match fact := record.fact:
            case SessionStarted(continues=str()):
                # A fork settles the calls that were open at its point, and pays for none.
                attempts |= {p: None for p, call in after.model_calls.items() if call.attempt}
                questions |= {p for p, c in after.model_calls.items() if c.purpose == "btw"}
            case PromptRendered(purpose="btw"):
                questions.add(record.id)
            case BtwFinished():
                self.require(fact.prompt in questions, ONE_RESULT, "a side question ended twice")
                questions.remove(fact.prompt)
            case ModelRequested():
                self.require(fact.prompt not in attempts, ONE_RESULT, "an attempt has no outcome")
                attempts[fact.prompt] = self.last_request = record
            case ModelReplied() | ModelFailed():
                self.require(fact.prompt in attempts, ONE_RESULT, "an outcome has no attempt")
                self._check_spend(attempts.pop(fact.prompt), fact, before, after)
            case GuardTried(budget=budget) if budget:
                took = after.ledger.spent_of(budget).tokens - before.ledger.spent_of(budget).tokens
                self.require(took == self.trial_tokens[fact.refinement], SPEND, "of a trial")
            case SessionRewound():
                self.require(after.ledger == before.ledger, SPEND, "a rewind changed it")
            case RunFinished():
                left = attempts.keys() - questions
                self.require(not left, ONE_RESULT, f"the run ended before {left}")
        if getattr(fact, "purpose", None) == "btw" or isinstance(fact, BtwFinished):
            changed = _differences(before, after) - _CHANGED_BY_BTW - {"failover"}
            self.require(not changed, ASIDE, f"{record.header.type} changed {changed}")

    def _check_spend(self, request, outcome, before, after):
        heard, bill = self.reported.get(request and request.id, Usage()), usage.bill_of(outcome)
        expected = (heard.input + heard.output, price_of(heard))
        self.require((bill.tokens, bill.cost or 0) == expected, SPEND, f"{bill} for {heard}")
        if request and (reserved := request.fact.reserved):
            was, now = (state.ledger.spent_of(reserved.budget) for state in (before, after))
            if getattr(outcome, "abandoned", False):
                # The provider may have finished it.
                held = (reserved.input + reserved.output, reserved.cost)
                expected = tuple(map(max, expected, held))
            took = (now.tokens - was.tokens, now.cost - was.cost)
            holds = took == pytest.approx(expected)
            # Once another budget counts, nothing reads the old one.
            is_current = before.ledger.budget == reserved.budget
            self.require(holds or not is_current, SPEND, f"the budget took {took}, not {expected}")

    def _check_messages(self, record):
        fact = record.fact
        if isinstance(fact, MessageReceived | MessageTaken) and fact.message:
            self.require(fact.message not in self.consumed, DELIVERY, "one was consumed twice")
            self.consumed.add(fact.message)
            is_withdrawn = getattr(fact, "withdrawn", False)
            self.require(is_withdrawn == (fact.message in self.withdrawn), DELIVERY, "a withdrawal")
        if isinstance(fact, MessageReceived):
            self.delivered[record.stream] |= {*MESSAGE.findall(fact.text)}


def marks_of(refinement):
    return _marks_in(change.after for change in refinement.proposal.changes)


def _marks_in(entries):
    return {mark for entry in entries if entry for mark in LESSON.findall(entry.content)}


def price_of(tokens):
    return (tokens.input + tokens.cache_write + 5 * tokens.output) / 1e6


def _differences(one, other):
    theirs = asdict(other)
    return {name for name, value in asdict(one).items() if value != theirs[name]}
