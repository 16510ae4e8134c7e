"""The ways in. What is wrong with a command line shows before the terminal is taken."""

import sys
from collections.abc import Sequence

from ..api.options import RunOptions
from ..api.store import Store
from ..daemon import starting
from ..terminal.screen import Screen
from .app import Refold
from .base import Base
from .review import ReviewApp
from .watching import caught_up, unstarted


def opening(store: Store, prompt: str, resume: str | None, options: RunOptions) -> Refold:
    home = store._home
    if resume is None:
        watched = unstarted(home, options)
        if not (watched.transcript.top.model and options.get("goal")):
            return Refold(store, watched, options, prompt)
    elif not (prompt.strip() or options.get("goal")):
        row = home.session(resume)
        was_cut_short = row.status == "running" and not home.locks.holder(row.root)
        prompt = "/continue" if was_cut_short else ""
    # A goal and its prompt start one run together.
    at_once, later = (prompt, "") if options.get("goal") else (None, prompt)
    session = starting.start(home, at_once, resume, options)
    return Refold(store, caught_up(home, session), options, later)


def converse(store: Store, prompt: str, resume: str | None, options: RunOptions) -> None:
    _run(opening(store, prompt, resume, options))


def attach(store: Store, session: str) -> None:
    _run(Refold(store, caught_up(store._home, session), {}))


def review(store: Store, ids: Sequence[str]) -> None:
    _run(ReviewApp(store, ids))


def _run(app: Base) -> None:
    if farewell := app.run():
        Screen(sys.stdout).say(farewell)
    if app.fault:
        raise app.fault
