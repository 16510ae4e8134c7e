"""Watches one tree's workspace: its protected files, what other tools run, and its commits."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ...core.errors import RefoldError
from ...core.events.session import Setup
from ...core.events.workspace import AutorunChanged, CommitsLost, FilesRestored, WorkspaceReport
from ...core.secrets import Secrets
from ...core.text import encodable, head_and_tail
from ..config.text_files import Warn
from ..config.workspace import project_of
from ..files import as_storage_error, stamp_of, write_atomically
from ..git import Git
from ..sandbox import places
from ..store.log import EventLog
from . import autorun, baseline, git_copies
from .baseline import Baseline, Baselines, Outcome
from .git_copies import Copy

_MAX_LISTED = 20
_MAX_REMOVED = 4_000
_identity = partial(stamp_of, follow_symlinks=False)


class WorkspaceWatch:
    def __init__(
        self,
        home: Path,
        log: EventLog,
        session: str,
        setup: Setup,
        read_only: Collection[Path],
        secrets: Secrets,
        warn: Warn,
    ) -> None:
        """`read_only` has the protected paths that the sandbox lets no cell write."""
        self._home, self._log, self._session, self._setup = home.resolve(), log, session, setup
        self._secrets, self._warn = secrets, warn
        self._workspace = Path(setup.workspace)
        self._project = project_of(self._workspace)
        # It is there while an agent's code may run, so that the next run can undo a killed one's.
        self._saved = self._home / "protected" / session
        self._read_only = {str(path): _identity(str(path)) for path in read_only}
        self._baselines = Baselines(self._project, setup)
        self._baseline: Baseline | None = None
        self._encoded: tuple[object, bytes] | None = None
        self._made: set[str] = set()
        self._tracked: Collection[Path] = ()
        self._autorun: dict[Path, str] = {}
        self._copy: Copy | None = None

    def hold(self) -> list[WorkspaceReport]:
        if self._baseline:
            return self.put_back()
        # Another session's cell may have left something that would pass for the person's.
        facts = self._undo_others()
        self._baseline = held = self._baselines.current()
        # Replacing a file from outside also ends its read-only mount.
        self._read_only = {p: was for p, was in self._read_only.items() if _identity(p) == was}
        exposed = (held, [*self._read_only])
        if self._encoded is None or self._encoded[0] != exposed:
            self._encoded = exposed, baseline.encode(held.without(self._read_only))
        with as_storage_error("write", self._saved):
            write_atomically(self._saved, self._encoded[1], durable=False)
        return facts

    def put_back(self) -> list[WorkspaceReport]:
        outcome = Outcome()
        if self._baseline:
            baseline.put_back(self._baseline, self._made, outcome)
        return self._restored(outcome)

    def release(self) -> None:
        if self._baseline:
            self._baseline = None
            self._saved.unlink(missing_ok=True)

    async def before_run(self) -> list[WorkspaceReport]:
        facts = [] if self._baseline else self._undo_others()
        git = Git(self._project, repository := places.repository_of(self._project))
        try:
            earlier = git_copies.copies_in(git_copies.folder_for(self._home, repository))
            killed = [c for c in earlier if c.status == "open" and self._has_ended(c.session)]
            for copy in killed:
                facts += await asyncio.to_thread(_compare, copy)
        except (OSError, RefoldError) as error:
            self._warn(f"can't compare {repository} with its copy: {error}")
        if problem := await asyncio.to_thread(self._remember, git):
            self._warn(f"{repository} has no copy for `refold restore-git`: {problem}")
        return facts

    async def after_run(self, *, code_ran: bool) -> list[WorkspaceReport]:
        copy, self._copy = self._copy, None
        if copy and not code_ran:
            copy.mark("settled")
        return await asyncio.to_thread(self._changes, copy) if code_ran else []

    def _remember(self, git: Git) -> str | None:
        self._tracked = places.protected(self._setup).tracked
        self._autorun = autorun.digests(self._workspace, self._project, self._tracked)
        try:
            self._copy = git_copies.keep(self._home, git, self._session)
        except (OSError, RefoldError, RecursionError) as error:
            return str(error)
        return None

    def _changes(self, copy: Copy | None) -> list[WorkspaceReport]:
        now = autorun.digests(self._workspace, self._project, self._tracked)
        paths = [self._shown(str(p)) for p in autorun.changed(self._autorun, now, self._project)]
        changed = [AutorunChanged(tuple(paths[:_MAX_LISTED]), len(paths))] if paths else []
        with suppress(FileNotFoundError):
            return [*changed, *(_compare(copy) if copy else ())]
        return [*changed]

    def _has_ended(self, session: str) -> bool:
        return session == self._session or not self._log.locks.holder(session)

    def _undo_others(self) -> list[WorkspaceReport]:
        outcome, ended = Outcome(), []
        for path, other in self._saved_baselines():
            baseline.put_back(other, set(), outcome)
            ended += [path] if self._has_ended(path.name) else []
        facts = self._restored(outcome)
        for path in ended:
            path.unlink(missing_ok=True)
        return facts

    def _saved_baselines(self) -> Iterator[tuple[Path, Baseline]]:
        """Those of this project, or of another worktree of its repository."""
        for path in self._saved.parent.glob("[!.]*"):
            with suppress(OSError, ValueError, msgspec.ValidationError):
                other = baseline.decode(path.read_bytes())
                known = {other.project, *other.git_roots}
                own = (self._project, self._workspace / ".git", places.repository_of(self._project))
                if known.intersection(map(str, own)):
                    yield path, other

    def _restored(self, outcome: Outcome) -> list[WorkspaceReport]:
        if not (outcome.removed or outcome.failed):
            return []
        paths = [*map(self._shown, outcome.removed)]
        texts = (f"{self._shown(path)}:\n{text}" for path, text in outcome.removed.items() if text)
        removed = self._secrets.redact(encodable("".join(texts)))
        failed = {self._shown(p): why for p, why in islice(outcome.failed.items(), _MAX_LISTED)}
        shown = head_and_tail(removed, _MAX_REMOVED)
        fact = FilesRestored(tuple(paths[:_MAX_LISTED]), len(paths), shown, failed=failed)
        whole = self._log.put_blob(removed.encode()) if shown != removed else None
        return [replace(fact, full_removed=whole)]

    def _shown(self, path: str) -> str:
        return encodable(path.removeprefix(f"{self._workspace}/"))


def _compare(copy: Copy) -> list[WorkspaceReport]:
    lost = [*map(encodable, git_copies.lost_refs(copy))]
    copy.mark("lost" if lost else "settled")
    repository = encodable(str(copy.git.folder))
    fact = CommitsLost(copy.session, repository, tuple(lost[:_MAX_LISTED]), len(lost))
    return [fact] if lost else []
