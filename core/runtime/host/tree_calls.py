"""Answers a cell's calls about other agents: to start, await, list, message and observe them."""

from asyncio import timeout
from collections import deque
from contextlib import suppress
from typing import Any, Literal

from ...errors import UsageError
from ...events.tree import MessageSent
from ...live.state import LiveState
from ...session import inbox
from ...session.rules import subagents
from ...session.rules.runs import Ending
from ...session.rules.setup import LoadContext
from ...session.rules.subagents import DeleteSubagent, Role, Spawn, StartSubagent
from ...session.subagents import SEND
from ...text import head_and_tail, one_line
from ...values import Value
from ..agent import Agent
from ..live_stream import LiveStream
from ..tree import Tree
from .methods import HostResult, Method, methods_of
from .session_calls import HistoryIndex

_OBSERVED_CHARACTERS = 2_000


class _Arguments(Value, frozen=True):
    task: str = ""
    name: str | None = None
    model: str | None = None
    spec: str | None = None
    form: Literal["text", "pickle"] | None = None
    shape: str = ""
    attached: bytes = b""
    timeout: float | None = None
    text: str = ""
    role: Role = "parent"
    limit: int = 10


class TreeCalls:
    def __init__(self, agent: Agent, tree: Tree) -> None:
        self._agent, self._journals, self._tree = agent, agent.journals, tree
        self._sent_at: deque[str] = deque(maxlen=inbox.MAX_PER_MINUTE)

    def methods(self) -> dict[str, Method]:
        return methods_of(
            _Arguments,
            {
                "agent.spawn": self._spawn,
                "agent.result": self._result,
                "agent.children": lambda _: self._listed("child"),
                "agent.family": lambda _: self._listed("parent", "sibling", "child"),
                "agent.delete": self._delete,
                "agent.observe": self._observe,
                SEND: self._send,
            },
        )

    def _spawn(self, asked: _Arguments) -> HostResult:
        journals, writer, spec = self._journals, self._journals.writer, None
        model = asked.model
        if asked.spec is not None:
            spec = journals.harness.catch_up().lookup(journals.state.scopes, "subagent", asked.spec)
            if spec is None or spec.entry.disabled:
                raise UsageError(
                    f'no subagent entry {asked.spec!r}; see rlm.harness.list("subagent")'
                )
            model = model or (spec.entry.metadata or {}).get("model")
        model = self._agent.models.named(str(model)) if model else None
        context = None
        if asked.form:
            if asked.form == "pickle" and (source := writer.secrets.source_in(asked.attached)):
                raise UsageError(f"context holds a secret ({source}); let the child read it there")
            blob = writer.log.put_blob(writer.secrets.redact_bytes(asked.attached))
            context = LoadContext(blob, asked.form, one_line(asked.shape, 500))
        spawn = Spawn(writer.world.new_id()[:16], asked.task, asked.name, model, asked.spec)
        own = journals.beside(spawn.child)
        journals.do(spawn, cause=journals.state.kernel.cell_event)
        start = StartSubagent(spawn.child, journals.state, context)
        own.do(start, cause=journals.session.last_event, actor="host")
        writer.commit(journals.session, own.session)
        child = self._tree.adopt(own)
        self._tree.wake(child)
        return HostResult(self._row(child, "child"), (spec,) if spec else ())

    async def _result(self, asked: _Arguments) -> HostResult:
        child = self._find("child", asked.name)
        world, left = self._tree.writer.world, asked.timeout
        since = world.now()
        with self._agent.kernel.clock_stopped():
            while self._tree.is_busy(child) and (left is None or left > 0):
                with suppress(TimeoutError):
                    async with timeout(left):
                        await self._tree.until_idle(child)
                left = asked.timeout and asked.timeout - world.seconds_awake(since, world.now())
        if self._tree.is_busy(child):
            return HostResult({"status": "timeout"})
        # The cell has the outcome now, so the model needs no notice of it.
        self._drop_notices_of(child)
        state = child.state
        done = state.run.task_status == "done" and not state.unfinished
        failure = state.run.error or "it was stopped"
        return HostResult(
            {"status": "done" if done else "failed", "text": state.answer if done else failure}
        )

    async def _delete(self, asked: _Arguments) -> HostResult:
        child = self._find("child", asked.name)
        self._journals.do(
            DeleteSubagent(child.state.id), cause=self._journals.state.kernel.cell_event
        )
        self._drop_notices_of(child)
        self._journals.commit()
        self._end_schedules({agent.state.id for agent in self._subtree(child)})
        for agent in self._subtree(child):
            self._tree.refuse(agent, agent.unread())
        await self._tree.stop([child], Ending("stopped", "its parent deleted it"))
        for agent in self._subtree(child):
            self._tree.unload(agent)
        return HostResult()

    def _subtree(self, top: Agent) -> list[Agent]:
        agents = [top]
        for agent in agents:
            agents += self._tree.children_of(agent)
        return agents

    def _end_schedules(self, sessions: set[str]) -> None:
        live_stream = LiveStream(self._journals.writer, self._tree.top.state.id)

        def stage(live: LiveState) -> None:
            for timer in live.timers.values():
                if timer.added.session in sessions:
                    live_stream.end(timer)

        live_stream.transact(stage)

    def _send(self, asked: _Arguments) -> HostResult:
        state, world = self._journals.state, self._journals.writer.world
        receiver, now = self._find(asked.role, asked.name), world.now()
        recent = sum(world.seconds_between(then, now) < 60 for then in self._sent_at)
        message = subagents.message(state, asked.role, asked.text, recent, len(receiver.unread()))
        parent = self._tree.agents.get(receiver.state.start.parent or "")
        if model := parent and parent.state.subagents.spawned[receiver.state.id].model:
            # It may have left models.json since the receiver last ran.
            self._agent.models.named(model)
        self._sent_at.append(now)
        self._tree.send(self._agent, receiver.state.id, message)
        return HostResult({"status": "sent", "receiver": _name_of(receiver)})

    def _observe(self, asked: _Arguments) -> HostResult:
        roles: tuple[Role, ...] = ("child", "sibling", "parent")
        other = _named(
            [agent for role in roles for agent in self._relatives(role)], asked.name, "agent"
        )
        other.journals.commit()
        transcript = HistoryIndex(self._journals.writer.log, other.journals.session.stream)
        items = filter(None, transcript.items(-max(1, min(asked.limit, 100)), None))
        return HostResult(
            [i | {"content": head_and_tail(i["content"], _OBSERVED_CHARACTERS)} for i in items]
        )

    def _drop_notices_of(self, child: Agent) -> None:
        for record in self._agent.unread():
            sent = record.fact
            if isinstance(sent, MessageSent) and sent.ending and sent.sender == child.state.id:
                self._agent.dismiss([record])

    def _relatives(self, role: Role) -> list[Agent]:
        if role == "child":
            return self._tree.children_of(self._agent)
        parent = self._tree.agents.get(self._journals.state.start.parent or "")
        if parent and role == "sibling":
            return [other for other in self._tree.children_of(parent) if other is not self._agent]
        return [parent] if parent else []

    def _find(self, role: Role, name: str | None) -> Agent:
        # The role is "parent" unless one is given, and a message must not go astray for that.
        others: tuple[Role, ...] = ("child", "sibling")
        astray = role == "parent" and name not in (None, *map(_name_of, self._relatives("parent")))
        for other in others if astray else ():
            if any(name in (agent.state.id, _name_of(agent)) for agent in self._relatives(other)):
                raise UsageError(f'{name!r} is your {other}; pass receiver_role="{other}"')
        return _named(self._relatives(role), None if role == "parent" else name, role)

    def _listed(self, *roles: Role) -> HostResult:
        return HostResult(
            [self._row(agent, role) for role in roles for agent in self._relatives(role)]
        )

    def _row(self, agent: Agent, role: Role) -> dict[str, Any]:
        state = agent.state
        status: str = state.run.task_status or "queued"
        if self._tree.is_busy(agent):
            status = "running" if state.run.open else "queued"
        name, model = _name_of(agent), state.setup.model
        return {"id": state.id, "name": name, "role": role, "status": status, "model": model}


def _name_of(agent: Agent) -> str:
    return subagents.name_of(agent.state)


def _named(agents: list[Agent], name: str | None, noun: str) -> Agent:
    found = [agent for agent in agents if name in (None, agent.state.id, _name_of(agent))]
    if len(found) == 1 or (found and name is not None):
        return found[0]
    if not agents:
        raise UsageError(f"you have no {noun}")
    known = one_line(", ".join(map(_name_of, agents)), 500)
    raise UsageError(
        f"{f'you have no {noun} {name!r}' if name else 'give a name'}; use one of: {known}"
    )
