"""Answers a cell's calls to `rlm_heartbeat`."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..events import ScheduleAdded
from ..live import schedules
from ..live.duty import Desk, Timer
from ..values import Value
from .answers import Answer, Method, methods_of

if TYPE_CHECKING:
    from ..loop.agent import Agent


class _Arguments(Value, frozen=True):
    text: str = ""
    interval: str = ""
    id: str = ""


class HeartbeatCalls:
    def __init__(self, agent: "Agent") -> None:
        self._agent = agent

    def methods(self) -> dict[str, Method]:
        return methods_of(
            _Arguments,
            {
                "heartbeat.create": self._create,
                "heartbeat.list": self._list,
                "heartbeat.delete": self._delete,
            },
        )

    @cached_property
    def _desk(self) -> Desk:
        return Desk(self._agent.bench.writer, self._agent.tree.top.state.id)

    def _create(self, asked: _Arguments) -> Answer:
        seconds = schedules.seconds_in(asked.interval.removeprefix("every "))
        schedule, session = self._desk.writer.world.new_id()[:12], self._agent.state.id
        added = ScheduleAdded(schedule, session, asked.text, seconds, heartbeat=True)
        return Answer(self._row(schedules.add(self._desk, added, by_person=False)))

    def _list(self, asked: _Arguments) -> Answer:
        timers, session = self._desk.current().timers.values(), self._agent.state.id
        own = (t for t in timers if t.added.session == session and not t.by_person)
        return Answer([self._row(timer) for timer in own])

    def _delete(self, asked: _Arguments) -> Answer:
        schedules.cancel(self._desk, asked.id, by_person=False)
        return Answer()

    def _row(self, timer: Timer) -> dict[str, Any]:
        added, active = timer.added, timer in self._desk.journal.state.ticking
        status = "active" if active else "waiting: it ticks only in a live session"
        when = schedules.when_of(added)
        return {"id": added.schedule, "text": added.text, "when": when, "status": status}
