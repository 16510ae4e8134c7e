"""Waiting on live sessions, and scripts that hold a turn open."""

import threading

from support.cli import eventually
from support.scripts import data


def endings(store, session):
    return [run["status"] for run in data(store, "run.finished", session)]


def ended(store, session, count=1):
    """How its runs ended, once there are that many."""
    eventually(lambda: len(endings(store, session)) >= count)
    return endings(store, session)


def row(store, session):
    return next(one for one in store.sessions() if session in (one.id, one.name))


def last_said(request):
    return request.json["messages"][-1]["content"]


class Held:
    """A step that replies only once it is let go."""

    def __init__(self, reply="Late."):
        self.asked, self._free, self._reply = threading.Semaphore(0), threading.Event(), reply

    def __call__(self, request):
        self.asked.release()
        self._free.wait(120)
        return self._reply

    def await_request(self):
        assert self.asked.acquire(timeout=60)

    def let_go(self):
        self._free.set()
