"""Answers a client's commands, in the order in which they come."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from ...core.errors import RefoldError, UsageError
from ...core.session.commands import COMMANDS, Btw, Heartbeat, Rename, Rollback, SetEffort, SetModel
from ...core.session.rules.slash import only_asks, report
from ...core.text import one_line
from ...projections.message_stream import Line
from ..app import fork, templates
from ..app.home import Home
from ..app.open_session import OpenSession
from ..app.options import RunOptions
from ..app.setup import catalog_for
from ..config.settings import THINKING_LEVELS
from ..providers.selection import Catalog
from ..terminal.results import result_text
from ..terminal.screen import Output
from . import requests, views
from .conversation import Conversation
from .requests import Request, message_of, one_of, optional, required

_FOR_THE_FIRST_SESSION = ("name", "context")
_NOT_CANCELLED = {"cancelled": False}


async def serve(home: Home, resume: str | None, options: RunOptions, screen: Output) -> None:
    """Until standard input has ended, and so has the work. Cancelling it interrupts, resumably."""
    serving = asyncio.current_task()
    assert serving is not None

    def write(line: Line) -> None:
        try:
            screen.json(line)
        except OSError:
            # The client is gone. Raising here would keep the run from recording its end.
            if not serving.cancelling():
                serving.cancel()

    await Server(home, options, write).run(resume, requests.lines_of(0))


class Server:
    _conversation: Conversation

    def __init__(self, home: Home, options: RunOptions, write: Callable[[Line], None]) -> None:
        self._home, self._options, self._write = home, options, write
        # Each sends one response, or raises.
        self._handlers: dict[str, Callable[[Request], Awaitable[None]]] = {
            "prompt": self._prompt,
            "steer": self._queue,
            "follow_up": self._queue,
            "abort": self._abort,
            "get_state": self._get_state,
            "get_messages": self._get_messages,
            "get_last_assistant_text": self._get_last_assistant_text,
            "get_session_stats": self._get_session_stats,
            "get_commands": self._get_commands,
            "get_available_models": self._get_available_models,
            "set_model": self._set_model,
            "cycle_model": self._cycle_model,
            "set_thinking_level": self._set_thinking_level,
            "cycle_thinking_level": self._cycle_thinking_level,
            "set_session_name": self._set_session_name,
            "compact": self._compact,
            "new_session": self._new_session,
            "switch_session": self._switch_session,
            "get_fork_messages": self._get_fork_messages,
            "fork": self._fork,
            "clone": self._clone,
        }

    async def run(self, resume: str | None, lines: AsyncIterator[bytes]) -> None:
        self._conversation = await self._opened(resume, self._options)
        try:
            async for line in lines:
                await self._handle(line)
                # A turn that it started records its prompt before the next command can end it.
                await asyncio.sleep(0)
            await self._session.until_idle()
        finally:
            await self._session.close()

    @property
    def _session(self) -> OpenSession:
        return self._conversation.session

    @property
    def _catalog(self) -> Catalog:
        return catalog_for(self._home, self._options)

    async def _handle(self, line: bytes) -> None:
        request: Request = {}
        with self._refusing(request):
            request |= requests.parse(line)
            if (name := required(request, "type", str)) not in self._handlers:
                known = ", ".join(self._handlers)
                raise UsageError(f"unsupported command {one_line(name, 60)!r}; use one of {known}")
            await self._handlers[name](request)

    @contextmanager
    def _refusing(self, request: Request) -> Iterator[None]:
        try:
            yield
        except RefoldError as error:
            self._respond(request, success=False, error=str(error))

    def _respond(self, request: Request, *, success: bool = True, **rest: Any) -> None:
        name = request.get("type")
        about = {"type": "response", "command": name if isinstance(name, str) else "parse"}
        id_ = {"id": request["id"]} if "id" in request else {}
        self._write({**id_, **about, "success": success, **rest})

    async def _prompt(self, request: Request) -> None:
        (text, images), session = message_of(request), self._session
        command, behavior = session.read(text, images), request.get("streamingBehavior")
        if behavior is not None:
            one_of(request, "streamingBehavior", ("steer", "followUp"))
        if not session.is_busy:
            session.start(self._conversation.answer(command, text))
        elif isinstance(command, Rollback | Heartbeat):
            self._conversation.tell(result_text(await session.carry_out(command), text))
        elif only_asks(command) or isinstance(command, SetModel | SetEffort | Rename):
            if not only_asks(command):
                await session.send(text)
            self._conversation.tell(report(await session.state(), command) or "")
        elif behavior or isinstance(command, Btw):
            await session.send(text, follow_up=behavior == "followUp", images=images)
        else:
            raise UsageError("the agent is working; set streamingBehavior to steer or followUp")
        self._respond(request)

    async def _queue(self, request: Request) -> None:
        behavior = "steer" if request["type"] == "steer" else "followUp"
        await self._prompt(request | {"streamingBehavior": behavior})

    async def _abort(self, request: Request) -> None:
        await self._session.interrupt()
        self._respond(request)

    async def _get_state(self, request: Request) -> None:
        tree, is_busy = await self._session.tree(), self._session.is_busy
        self._respond(request, data=views.state(self._home, tree, self._catalog, is_busy=is_busy))

    async def _get_messages(self, request: Request) -> None:
        messages = views.messages(self._home, await self._session.tree())
        self._respond(request, data={"messages": messages})

    async def _get_last_assistant_text(self, request: Request) -> None:
        text = views.last_answer(self._home, await self._session.tree())
        self._respond(request, data={"text": text})

    async def _get_session_stats(self, request: Request) -> None:
        self._respond(request, data=views.stats(self._home, await self._session.tree()))

    async def _get_commands(self, request: Request) -> None:
        commands = [
            {"name": name, "description": command.about, "source": "extension"}
            for name, command in COMMANDS.items()
            if command.read
        ]
        commands += [
            {"name": one.name, "description": one.description, "source": "prompt", "path": one.path}
            for one in templates.listed(self._home, self._session.id)
            if one.approved and not one.problem
        ]
        self._respond(request, data={"commands": commands})

    async def _get_available_models(self, request: Request) -> None:
        self._respond(request, data={"models": [*views.models(self._catalog).values()]})

    async def _set_model(self, request: Request) -> None:
        catalog = self._catalog
        name = catalog.name_of(_word(request, "modelId"), _word(request, "provider"))
        await self._use(name)
        self._respond(request, data=views.model(catalog, name))

    async def _cycle_model(self, request: Request) -> None:
        models, setup = views.models(self._catalog), (await self._session.state()).setup
        data = None
        if models.keys() - {setup.model}:
            name = _next_in([*models], setup.model)
            await self._use(name)
            data = {"model": models[name], "thinkingLevel": setup.thinking, "isScoped": False}
        self._respond(request, data=data)

    async def _set_thinking_level(self, request: Request) -> None:
        level = one_of(request, "level", THINKING_LEVELS)
        await self._use((await self._session.state()).setup.model, level)
        self._respond(request)

    async def _cycle_thinking_level(self, request: Request) -> None:
        setup, data = (await self._session.state()).setup, None
        if views.model(self._catalog, setup.model)["reasoning"]:
            await self._use(setup.model, level := _next_in(THINKING_LEVELS, setup.thinking))
            data = {"level": level}
        self._respond(request, data=data)

    async def _use(self, model: str, level: str | None = None) -> None:
        name = f"{model}:{level}" if level else model
        if level and self._catalog.split_level(name)[1] is None:
            raise UsageError(f"{name} is another model's id; set the level with --thinking")
        await self._session.send(f"/model {name}")

    async def _set_session_name(self, request: Request) -> None:
        await self._session.send(f"/name {_word(request, 'name')}")
        self._respond(request)

    async def _compact(self, request: Request) -> None:
        instructions, conversation = (
            optional(request, "customInstructions", str),
            self._conversation,
        )
        self._session.read(f"/compact {instructions or ''}")
        if self._session.is_busy:
            raise UsageError("the agent is working; abort it, or wait for its agent_end")
        if (await self._session.state()).conversation.last is None:
            raise UsageError("there is nothing to compact yet")

        async def compact() -> None:
            with self._refusing(request):
                self._respond(request, data=await conversation.compact(instructions or None))

        # It takes a model call, and an abort must be heard meanwhile.
        self._session.start(compact())

    async def _new_session(self, request: Request) -> None:
        setup = (await self._session.state()).setup
        await self._change_to(None, {"cwd": setup.workspace}, same_model=True)
        self._respond(request, data=_NOT_CANCELLED)

    async def _switch_session(self, request: Request) -> None:
        if (wanted := self._home.session(_word(request, "sessionPath")).id) != self._session.id:
            await self._change_to(wanted, {"cwd": None}, same_model=False)
        self._respond(request, data=_NOT_CANCELLED)

    async def _get_fork_messages(self, request: Request) -> None:
        points = views.fork_points(self._home, await self._session.tree())
        messages = [{"entryId": entry, "text": text} for entry, (text, _) in points.items()]
        self._respond(request, data={"messages": messages})

    async def _fork(self, request: Request) -> None:
        points = views.fork_points(self._home, await self._session.tree())
        if (entry := required(request, "entryId", str)) not in points:
            raise UsageError(f"no message {one_line(entry, 60)!r}; get_fork_messages lists them")
        text, before = points[entry]
        await self._fork_at(before)
        self._respond(request, data={"text": text, **_NOT_CANCELLED})

    async def _clone(self, request: Request) -> None:
        await self._fork_at(None)
        self._respond(request, data=_NOT_CANCELLED)

    async def _fork_at(self, position: int | None) -> None:
        await self._session.interrupt()
        made = fork.fork(self._home, self._session.id, position, (), None, None)
        await self._change_to(made.id, {"cwd": None}, same_model=True)

    async def _change_to(self, resume: str | None, own: RunOptions, *, same_model: bool) -> None:
        """If the other can't be opened, this one stays open."""
        was = (await self._session.state()).setup
        flags = {k: v for k, v in self._options.items() if k not in _FOR_THE_FIRST_SESSION}
        opened = await self._opened(resume, cast(RunOptions, {**flags, **own}))
        left, self._conversation = self._session, opened
        await left.close()
        now = (await self._session.state()).setup
        # Not as an option, which would send --api-key to that model's provider.
        if same_model and (now.model, now.thinking) != (was.model, was.thinking):
            await self._use(was.model, was.thinking)

    async def _opened(self, resume: str | None, options: RunOptions) -> Conversation:
        conversation = Conversation(self._home, options, self._write)
        await conversation.session.open(resume)
        return conversation


def _word(request: Request, key: str) -> str:
    if not (word := required(request, key, str).strip()):
        raise UsageError(f"{key} is empty")
    return word


def _next_in(names: Sequence[str], current: str | None) -> str:
    return names[(names.index(current) + 1) % len(names) if current in names else 0]
