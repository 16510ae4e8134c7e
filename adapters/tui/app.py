"""The UI's one job beyond showing: to pass what is typed on to the daemon."""

import asyncio
import os
from contextlib import aclosing, suppress
from functools import partial

from textual.worker import Worker

from ... import __version__
from ...core.errors import RefoldError, UsageError
from ...core.slash import Compact, GoOn, Refine, Say, read_prompt
from ...core.text import counted, encodable
from ...projections.transcript import Conversation, sender_of
from ..api.options import RunOptions
from ..api.store import Store
from ..terminal.screen import Line, Span
from . import commands, shell
from .attaching import with_attachments
from .base import Base
from .chat import Chat
from .drawing import Queued, Shown
from .shell import Shell
from .watching import Watched, caught_up, typed_in, unstarted

_RETRY_SECONDS = 2
_LOOK_SECONDS = 1


class Refold(Base):
    def __init__(
        self, store: Store, watched: Watched, options: RunOptions, unsent: str = ""
    ) -> None:
        """`options` set up each new session. `unsent` waits in the editor for a model."""
        super().__init__(store)
        self.watched, self.options, self.viewed = watched, options, watched.transcript.top.id
        # Whether a run is open that no process drives.
        self.is_abandoned = False
        self.chat, self._unsent = Chat(self), unsent
        self._shells: list[Shell] = []
        self._running_shell: Worker[None] | None = None
        # Messages go in the order that they were typed, and leaving waits for them.
        self._turn = asyncio.Lock()
        self._sending: list[Queued] = []

    @property
    def agent(self) -> Conversation:
        """The one in view."""
        return self.watched.transcript.agents.get(self.viewed, self.watched.transcript.top)

    @property
    def is_waiting(self) -> bool:
        """Whether a message is on its way to an agent that will take it up."""
        fresh = self.agent.status in ("idle", "done") and self.agent.unread
        return bool(self._sending or fresh)

    def get_default_screen(self) -> Chat:
        return self.chat

    def on_mount(self) -> None:
        self.set_interval(_LOOK_SECONDS, self._look_for_driver)
        self._watch(self.watched)
        self.attempt(self._settle_in)

    async def _settle_in(self) -> None:
        self.chat.editor.give_back(self._unsent)
        workspace = self.agent.setup.workspace
        self.chat.editor.sent[:0] = await self.client.call(lambda home: typed_in(home, workspace))
        if not self.agent.model:
            await commands.login(self, "")

    def items(self) -> list[Shown]:
        agent = self.agent
        items: list[Shown] = [self._greeting(), *agent.items]
        if agent.run and (draft := self.watched.drafts.get(agent.id)):
            items.append(draft)
        for sent in agent.unread.values():
            if sender_of(sent) is None:
                waits = "queued until it has answered" if sent.follow_up else "steers its next turn"
                idle = "" if self.is_waiting else "goes with your next message"
                items.append(Queued(sent.text, waits if agent.run else idle))
        return [*items, *self._sending, *self._shells]

    def _greeting(self) -> tuple[Line, ...]:
        folder, user = self.agent.setup.workspace, os.path.expanduser("~/")
        place = f"~/{folder.removeprefix(user)}" if folder.startswith(user) else folder
        heading = [Span("refold", "bold"), Span(f" {__version__} in {place}", "dim")]
        if self.agent.items or self.agent.parent:
            return (heading,)
        hints = "/ for commands, @ for files, ! for the shell. /help lists the keys."
        return heading, [Span(hints, "dim")]

    async def open(self, session: str) -> None:
        """The session that is left goes on by itself."""
        self._watch(await self.client.call(lambda home: caught_up(home, session)))

    async def start_anew(self, options: RunOptions) -> None:
        watched = await self.client.call(lambda home: unstarted(home, options))
        self.options = options
        self._watch(watched)

    def _watch(self, watched: Watched) -> None:
        self.watched, self.is_abandoned = watched, False
        self.chat.view(watched.transcript.top.id)
        self.attempt(partial(self._follow, watched), "feed")

    async def _follow(self, watched: Watched) -> None:
        while watched.session:
            try:
                async with aclosing(self.client.follow(watched.session, watched.position)) as feed:
                    async for item in feed:
                        was_working = watched.transcript.top.run
                        watched.add(self.store._home, item)
                        self._drop_arrived()
                        self.chat.changed()
                        if was_working and not (watched.transcript.top.run or self.app_focus):
                            self.bell()
            except (RefoldError, OSError) as error:
                self.tell(str(error), "red")
                await asyncio.sleep(_RETRY_SECONDS)

    def _drop_arrived(self) -> None:
        arrived = {sent.text for sent in self.agent.unread.values()} if self._sending else set()
        self._sending = [queued for queued in self._sending if queued.text not in arrived]

    def _look_for_driver(self) -> None:
        with suppress(RefoldError):
            locks, root = self.store._home.locks, self.watched.root
            self.is_abandoned = bool(self.agent.run) and not locks.holder(root)

    def submit(self, text: str, *, follow_up: bool = False) -> None:
        self.tell("")
        self.attempt(partial(self._carry_out, encodable(text), follow_up))

    async def _carry_out(self, text: str, follow_up: bool) -> None:
        try:
            if text.startswith("!"):
                self._run_shell(text)
            elif not await commands.carry_out(self, text):
                await self.send(text, follow_up=follow_up)
        except (RefoldError, OSError):
            self.chat.editor.give_back(text)
            raise

    async def send(self, text: str, *, follow_up: bool = False) -> None:
        asked, agent = read_prompt(text), self.agent
        if not agent.model:
            raise UsageError("no model is set up yet; /login sets one up")
        if isinstance(asked, Refine | Compact | GoOn) and not (agent.id or self._turn.locked()):
            raise UsageError(f"{text.split()[0]} needs a conversation; send a message first")
        ended = [one for one in self._shells if one.ending and isinstance(asked, Say)]
        if isinstance(asked, Say):
            shared = [one for one in ended if one.is_shared]
            text = with_attachments(text, agent.setup.workspace, shared, self.warn)
        self._sending.append(queued := Queued(text, ""))
        self.chat.changed()
        try:
            async with self._turn:
                if not (agent.id or self.watched.session):
                    await self.open(await self.client.create(**self.options))
                sent = await self.client.send(agent.id or self.agent.id, text, follow_up=follow_up)
            self._shells = [one for one in self._shells if one not in ended]
            if sent.reply:
                self.tell(sent.reply)
        finally:
            self._sending = [one for one in self._sending if one is not queued]
            self.chat.changed()

    async def interrupt(self) -> None:
        if self.agent.run or self.is_waiting:
            async with self._turn:
                if self.agent.id:
                    await self.client.interrupt(self.agent.id)

    def _run_shell(self, text: str) -> None:
        started = Shell(text.lstrip("!").strip(), is_shared=not text.startswith("!!"))
        if not started.command:
            raise UsageError("use `!COMMAND`, or `!!COMMAND` to keep its output from the agent")
        if any(not one.ending for one in self._shells):
            raise UsageError("a command is still running; Esc ends it")

        def show(now: Shell) -> None:
            self._shells = [*(one for one in self._shells if one.ending), now]
            self.chat.changed()

        show(started)
        folder = self.agent.setup.workspace
        self._running_shell = self.attempt(partial(shell.run, started, folder, show))

    def end_shell(self) -> bool:
        """Whether one was running."""
        if running := self._running_shell is not None and self._running_shell.is_running:
            assert self._running_shell is not None
            self._running_shell.cancel()
        return running

    def copy(self, text: str) -> None:
        self.copy_to_clipboard(text)
        self.tell(f"Copied {counted(len(text), 'character')}.", "dim")

    async def action_quit(self) -> None:
        self.attempt(self.leave)

    async def leave(self) -> None:
        async with self._turn:
            top = self.watched.transcript.top
            goes_on = (
                "The agent goes on. " if (top.run or top.unread) and not self.is_abandoned else ""
            )
            self.exit(top.id and f"{goes_on}To come back: refold -r {top.id[:8]}")
