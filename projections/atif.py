"""A session as a trajectory in Harbor's Agent Trajectory Interchange Format (ATIF)."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from ..core.events.experiments import AttemptFinished
from ..core.events.kernel import CallRefused, CellFinished, CellStarted
from ..core.events.model import (
    ContextCompacted,
    HarnessUpdated,
    HistoryHidden,
    MessageReceived,
    ModelFailed,
    ModelReplied,
    NoticeGiven,
)
from ..core.events.tree import AgentSpawned
from ..core.log.branches import branch
from ..core.log.records import Record
from ..core.messages import Thinking, ToolCall, calls_of, text_of
from ..core.session import conversation, usage
from ..core.session.conversation import Conversation
from ..core.values import deeper_than
from .sessions import SessionRow

VERSION = "ATIF-v1.8"
_MAX_ARGUMENT_DEPTH = 64
_NOTES = (
    "final_metrics covers every call that this session was billed for, also those that are no "
    "step (see extra.by_purpose). Each subagent has its own."
)

Json = dict[str, Any]
_Call = ModelReplied | ModelFailed


def trajectory(
    row: SessionRow,
    records: Iterable[Record],
    subagents: Mapping[str, Json],
    attempt: AttemptFinished | None,
    version: str,
) -> Json:
    """`records` are its whole history, and `subagents` its children's trajectories, by id."""
    steps, whole = _Steps(row.stream, subagents), list(records)
    for record in whole:
        steps.bill(record)
    for record in branch(whole):
        steps.take(record)
    tools = [{"type": "function", "function": msgspec.to_builtins(t)} for t in steps.seen.tools]
    agent = {"name": "refold", "version": version, "model_name": row.setup.model}
    extra: Json = {"name": row.setup.name, "status": row.status}
    if attempt:
        extra |= {"experiment": row.experiment, **msgspec.to_builtins(attempt.slot)}
        extra |= {"outcome": attempt.outcome, "reward": attempt.score}
    by_purpose = {purpose: _totals(calls) for purpose, calls in steps.billed.items()}
    totals = _totals([call for calls in steps.billed.values() for call in calls])
    return _known(
        schema_version=VERSION,
        session_id=row.root,
        trajectory_id=row.id,
        agent=_known(**agent, tool_definitions=tools or None),
        steps=[{"step_id": number, **step} for number, step in enumerate(steps.all, start=1)],
        notes=_NOTES,
        final_metrics={
            **{f"total_{name}": value for name, value in totals.items()},
            "total_steps": len(steps.all),
            "extra": _known(by_purpose=by_purpose, reward=extra.get("reward")),
        },
        extra=_known(**extra),
        subagent_trajectories=[*subagents.values()] or None,
    )


class _Steps:
    def __init__(self, stream: str, subagents: Mapping[str, Json]) -> None:
        self._stream, self._subagents = stream, subagents
        self.all: list[Json] = []
        self.seen = Conversation()
        self.billed: defaultdict[str, list[_Call]] = defaultdict(list)
        self._system = ""
        self._by_event: dict[str, Json] = {}
        # The step that made each call, and the latest call that became a cell.
        self._callers: dict[str, Json] = {}
        self._running = ""

    def bill(self, record: Record) -> None:
        fact, own = record.fact, record.stream == self._stream
        if own and isinstance(fact, _Call) and usage.bill_of(fact).calls:
            self.billed[fact.purpose].append(fact)

    def take(self, record: Record) -> None:
        fact, own = record.fact, record.stream == self._stream
        self.seen = conversation.evolve(self.seen, record)
        match fact:
            case MessageReceived():
                about = _known(relation=fact.relation, images=len(fact.images) or None)
                self._add(record, "user", fact.text)["extra"] |= about
            case ModelFailed() if fact.kept_text:
                self._add(record, "agent", fact.kept_text)["extra"]["interrupted"] = True
            # The model is sent these two as a user's messages.
            case NoticeGiven():
                self._add(record, "user", fact.text)
            case HarnessUpdated() if fact.segments:
                self._add(record, "user", conversation.joined(fact.segments))
            case ModelReplied(prompt=None):
                self._add_system_prompt(record)
                self._add_reply(record, fact, own)
            case CellStarted():
                self._running = fact.call_id
            case CellFinished():
                extra = _known(status=fact.status, images=len(fact.images) or None)
                self._result(fact.call_id).update(content=fact.output, extra=extra)
            case CallRefused():
                self._result(fact.call_id).update(content=fact.output, extra={"status": "refused"})
            case AgentSpawned() if fact.child in self._subagents:
                refs = self._result(self._running).setdefault("subagent_trajectory_ref", [])
                refs.append({"trajectory_id": fact.child, "extra": {"name": fact.name}})
            case ContextCompacted():
                self._add_compaction(record, fact)
            case HistoryHidden():
                change = {"type": "pruning", "boundary": "truncate"}
                said = fact.image_note if fact.images_of and not fact.events else fact.text
                step = self._add(record, "system", said.strip("\n"))
                step["extra"] |= {"context_management": change, "hidden": [*fact.events]}

    def _add(self, record: Record, source: str, message: str) -> Json:
        extra = {"event": record.id, "type": record.header.type}
        step = self._by_event[record.id] = _known(
            timestamp=record.header.time,
            source=source,
            message=message,
            extra=extra,
            # What a fork inherits is its origin's work.
            is_copied_context=record.stream != self._stream or None,
        )
        self.all.append(step)
        return step

    def _add_system_prompt(self, record: Record) -> None:
        """As this reply's request had it. The first is rendered after the first message."""
        if (text := "\n\n".join(self.seen.system_texts())) != self._system:
            step = _known(source="system", message=text)
            step |= _known(is_copied_context=record.stream != self._stream or None)
            self.all.insert(len(self.all) if self._system else 0, step)
            self._system = text

    def _add_reply(self, record: Record, reply: ModelReplied, own: bool) -> None:
        calls = calls_of(reply.parts)
        thinking = "\n\n".join(p.text for p in reply.parts if isinstance(p, Thinking) and p.text)
        metrics = _totals([reply])
        if written := reply.usage.cache_write:
            metrics["extra"] = {"cache_creation_input_tokens": written}
        step = self._add(record, "agent", text_of(reply.parts))
        step |= _known(
            model_name=usage.model_of(reply) or None,
            reasoning_content=thinking or None,
            tool_calls=[_tool_call(call) for call in calls] or None,
            metrics=metrics if own and metrics else None,
            llm_call_count=1,
        )
        step["extra"] |= _known(stop=reply.stop, slip=reply.slip)
        self._callers |= {call.id: step for call in calls}

    def _result(self, call_id: str) -> Json:
        """That of a call, made if need be. It goes nowhere if the call was erased."""
        step = self._callers.get(call_id, {})
        results: list[Json] = step.setdefault("observation", {"results": []})["results"]
        if not (found := [one for one in results if one["source_call_id"] == call_id]):
            results += (found := [{"source_call_id": call_id}])
        return found[0]

    def _add_compaction(self, record: Record, fact: ContextCompacted) -> None:
        """The summary replaces every earlier step, so those that were kept follow it as copies."""
        events = (link.event for link in self.seen.links() if link.event != record.id)
        kept = [self._by_event[event] for event in events if event in self._by_event]
        step = self._add(record, "system", "The conversation was compacted.")
        step["observation"] = {"results": [{"content": fact.text}]}
        step["extra"]["context_management"] = {"type": "compaction", "boundary": "replace"}
        dropped = {"metrics": None, "reasoning_content": None, "is_copied_context": True}
        self.all += (_known(**(one | dropped)) for one in kept)


def _tool_call(call: ToolCall) -> Json:
    made: Json = {"tool_call_id": call.id, "function_name": call.name}
    with suppress(ValueError, RecursionError):
        arguments = msgspec.json.decode(call.arguments, type=Json)
        if not deeper_than(arguments, _MAX_ARGUMENT_DEPTH):
            return made | {"arguments": arguments}
    return made | {"arguments": {}, "extra": {"raw_arguments": call.arguments}}


def _totals(calls: Sequence[_Call]) -> Json:
    """What nobody counted or priced is left out, and never 0."""
    counted = [call.usage for call in calls if usage.bill_of(call).tokens is not None]
    tokens = {
        "prompt_tokens": sum(one.read for one in counted),
        "completion_tokens": sum(one.output for one in counted),
        "cached_tokens": sum(one.cache_read for one in counted),
    }
    return _known(
        **(tokens if counted else {}), cost_usd=usage.total(map(usage.bill_of, calls)).cost
    )


def _known(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
