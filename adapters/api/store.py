"""`Store`: the public face of a home."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

import msgspec

from ...core import entries
from ...core.entries import Kind, Level, scope_at
from ...core.errors import RefoldError, UsageError
from ...core.ports import OnDelta
from ...core.refinements import Origin, Propose, RollBack
from ...core.slash import Refine, Say, Undo, read_prompt
from ...core.workbench import new_refinement_id
from ...projections import harness_history, views
from ...projections.integrity import Verification
from ...projections.replay import Replay
from ...projections.sessions import SessionRow
from ...projections.views import Edit, Event, Harness, Refinement, RunResult, Session
from ..config.settings import default_home
from . import auditing
from .home import Folder, Home, Moment

if TYPE_CHECKING:
    from ..providers.scripted import ScriptedModel

MAX_PROMPT = 2_000_000


class _RunKeywords(TypedDict, total=False):
    model: "str | ScriptedModel | None"
    provider: str | None
    thinking: str | None
    cwd: Folder | None
    name: str | None
    append_system_prompt: str | None
    rules: Sequence[str]
    on_event: Callable[[Event], None] | None
    on_delta: OnDelta | None


def open_store(
    home: Folder | None = None, *, on_warning: Callable[[str], None] | None = None
) -> "Store":
    """The store in `home`, by default REFOLD_HOME or ~/.refold. The first write creates it."""
    path = Path(os.path.expanduser(home or default_home())).absolute()
    return Store(Home(path, on_warning or (lambda text: print(f"refold: {text}", file=sys.stderr))))


class Store:
    """Runs agents on one log, and reads and changes it. Get one from `open_store`.

    A session can be given by its id, a unique prefix of that, or its name; a refinement by its
    id or a unique prefix. Use one Store in each thread; any number can share a home.
    """

    def __init__(self, _home: Home) -> None:
        self._home = _home

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._home.log.close()

    @property
    def home(self) -> Path:
        return self._home.path

    def run(
        self,
        prompt: str | None = None,
        *,
        resume: str | None = None,
        **options: Unpack[_RunKeywords],
    ) -> RunResult:
        """Run an agent to the end, as `refold -p` does. With `resume` alone, finish a session.

        `on_event` gets each event once it is durable, and `on_delta` the reply as it streams.
        """
        from . import running

        asked, resumed = self._understand(prompt, resume)
        if isinstance(asked, Undo):
            return self._undo(asked, resumed)
        return running.run_blocking(self._home, asked, resumed, running.RunOptions(**options))

    async def arun(
        self,
        prompt: str | None = None,
        *,
        resume: str | None = None,
        **options: Unpack[_RunKeywords],
    ) -> RunResult:
        """`run`, for use in an event loop. Cancelling it interrupts the session, resumably."""
        from . import running

        asked, resumed = self._understand(prompt, resume)
        if isinstance(asked, Undo):
            return self._undo(asked, resumed)
        return await running.run(self._home, asked, resumed, running.RunOptions(**options))

    def sessions(self) -> list[Session]:
        """Every session, oldest first."""
        home = self._home
        return [
            views.session_view(row, home.locks.holder(row.id) if row.status == "running" else None)
            for row in home.index.current().values()
        ]

    def events(
        self, session: str | None = None, *, types: Sequence[str] = (), after: int = 0
    ) -> Iterator[Event]:
        """The events of the log or of one session, in order, past position `after`."""
        wanted = [types] if isinstance(types, str) else types
        return map(views.event_view, auditing.records(self._home, session, wanted, after))

    def request(self, position: int) -> bytes:
        """The very body that the model.requested event at `position` sent, rebuilt from the log."""
        rebuilt = auditing.request_at(self._home, position)
        if rebuilt.body is None or rebuilt.mismatch:
            raise RefoldError(f"#{position}: {rebuilt.mismatch or 'its encoder has since changed'}")
        return rebuilt.body

    def harness(
        self, *, at: Moment | None = None, session: str | None = None, cwd: Folder | None = None
    ) -> Harness:
        """The entries in view from a folder or session: now, at a position, or a refinement."""
        home = self._home
        return views.harness_view(home.harness(at).visible(home.scopes(session, cwd, at)))

    def diff(
        self,
        start: Moment,
        end: Moment | None = None,
        *,
        session: str | None = None,
        cwd: Folder | None = None,
    ) -> list[Edit]:
        """How the harness differs between two moments. `end` defaults to now."""
        home = self._home
        scopes = home.scopes(session, cwd, start, end)
        changes = harness_history.difference(home.harness(start), home.harness(end), scopes)
        return [views.edit_view(change, home.log.position_of) for change in changes]

    def set_entry(
        self,
        kind: Kind,
        id: str,
        *,
        title: str | None = None,
        content: str | None = None,
        code: str | None = None,
        scope: Level | None = None,
        session: str | None = None,
        cwd: Folder | None = None,
    ) -> Refinement:
        """Create an entry, or change the given fields of one.

        It goes to the global scope, unless `scope` or `session` says otherwise.
        """
        edit = {"kind": kind, "id": id, "title": title, "content": content, "code": code}
        return self._edit({"action": "set", **edit}, scope, session, cwd)

    def delete_entry(
        self,
        kind: Kind,
        id: str,
        *,
        scope: Level | None = None,
        session: str | None = None,
        cwd: Folder | None = None,
    ) -> Refinement:
        return self._edit({"action": "delete", "kind": kind, "id": id}, scope, session, cwd)

    def refinements(self, status: str | None = None) -> list[Refinement]:
        """Every refinement, or those of one status, oldest first."""
        found = self._home.harness().refinements.values()
        return [self._home.view(one) for one in found if status in (None, one.status)]

    def refinement(self, id: str) -> Refinement:
        return self._home.view(self._home.harness().find(id))

    def rollback(self, id: str) -> Refinement:
        """Undo a refinement with a new one. Raises ConflictError if later edits stand on it."""
        return self._roll_back(id, None)

    def replay(self, session_or_refinement: str) -> Replay:
        """Rebuild its requests from the log alone, and check each against its recorded digests."""
        return auditing.replay_of(self._home, session_or_refinement)

    def verify(self, head: str | None = None) -> Verification:
        """Check every hash and blob, and with a `head` saved earlier, that nothing was removed."""
        return auditing.verify(self._home, head)

    def _understand(
        self, prompt: str | None, resume: str | None
    ) -> tuple[Say | Refine | Undo | None, SessionRow | None]:
        if prompt and len(prompt) > MAX_PROMPT:
            raise UsageError(
                f"the prompt is over {MAX_PROMPT:,} characters; put the text in a file, and name it"
            )
        asked = read_prompt(prompt) if prompt and prompt.strip() else None
        if resume is None and asked is None:
            raise UsageError("there is no task; give a prompt, or resume a session with -c or -r")
        if resume is None and isinstance(asked, Refine):
            raise UsageError("/refine learns from a session; add -c for the latest, or -r SESSION")
        return asked, None if resume is None else self._home.session(resume)

    def _undo(self, undo: Undo, resumed: SessionRow | None) -> RunResult:
        session = resumed.id if resumed else None
        return RunResult(session, "done", "", refinement=self._roll_back(undo.target, session))

    def _roll_back(self, id: str, session: str | None) -> Refinement:
        home = self._home
        target = home.harness().find(id)
        origin = Origin("user", target.proposal.project, session)
        return home.submit(RollBack(new_refinement_id(home.world), origin, target.id))

    def _edit(
        self, fields: dict[str, Any], level: Level | None, session: str | None, cwd: Folder | None
    ) -> Refinement:
        home = self._home
        try:
            edit = msgspec.convert(fields, entries.Edit)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise UsageError(f"not a harness entry: {error}") from None
        level = level or ("global" if session is None else "session")
        if level not in entries.LEVELS or (level == "session" and session is None):
            raise UsageError("the scope is global or project; for a session's, name the session")
        scopes = home.scopes(session, cwd)
        made_in = None if session is None else home.session(session).id
        origin = Origin("user", scope_at("project", scopes).owner, made_in)
        scope = scope_at(level, scopes)
        return home.submit(Propose(new_refinement_id(home.world), origin, scope, scopes, (edit,)))
