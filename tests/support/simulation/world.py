"""The ports of a simulation. Every choice comes from one seed, and time passes without waiting."""

import asyncio
import json
import random
import re
import selectors
from collections import defaultdict
from contextlib import nullcontext

from msgspec.structs import replace

from refold.core.answer_types import Verdict
from refold.core.entries import Edit
from refold.core.errors import StaleStreamError, UsageError
from refold.core.events.autonomy import GateFinished
from refold.core.events.harness import Check, GuardTried
from refold.core.events.kernel import KernelSnapshotted, KernelStarted
from refold.core.events.session import Plugin
from refold.core.events.workspace import AutorunChanged, FilesChanged
from refold.core.log.journal import Writer
from refold.core.log.records import unseal
from refold.core.messages import Billed, Failure, Image, ModelChoice, Reply, Text, ToolCall, Usage
from refold.core.ports import (
    CellResult,
    FileCapture,
    Instructions,
    InterruptedReply,
    Restored,
    Wire,
)
from refold.core.refine.plugins import PluginFault
from refold.core.secrets import Secrets
from refold.core.values import canonical, sha256
from support.simulated import CrashError, EmptyDisk
from support.simulation.invariants import LESSON, Invariants, marks_of, price_of

IMAGE = Image("image/png", "0" * 64)
CHANGED_FILES = FilesChanged((), (), 1)
_HOURS_AT_MOST = 1
_ACTS = (
    *("write", "write", "spawn", "spawn", "ask", "refine", "compact", "hide", "send", "result"),
    *(
        "delete",
        "delete",
        "complete",
        "pause",
        "heartbeat",
        "error",
        "die",
        "image",
        "long",
        "docs",
    ),
)
_SLIPS = (
    Reply(()),
    Reply((Text("I will now"),), "length"),
    Reply((Text('<tool_call>{"name": "ipython", "arguments": {"code": "ask"}}</tool_call>'),)),
    Reply((Text("```python\nprint(1)\n```"),)),
    Reply((Text("No."),), "refusal"),
    Reply((ToolCall("bad", "ipython", "{"), ToolCall("bad", "bash", "{}"))),
    Reply((ToolCall("cut", "ipython", '{"code": "a'),), "length"),
    Reply((Text('{"verdict": "maybe", "edits": 3}'),)),
)
_FAILURES = (
    *[Failure("busy", True)] * 3,
    Failure("no credit", False, kind="quota"),
    Failure("too long", False, kind="overflow"),
    Failure("bad request", False, kind="rejected"),
    Failure("bad key", False),
)


class MemoryLog:
    """Its readers get each event as it decodes, and not the object that was staged."""

    store_id = "store"

    def __init__(self):
        self.records, self.streams, self.blobs = [], defaultdict(list), {}

    def append(self, records):
        for first in {record.stream: record for record in reversed(records)}.values():
            if first.version != len(self.streams[first.stream]) + 1:
                raise StaleStreamError(first.stream)
        for new in records:
            at = len(self.records) + 1
            self.records.append(unseal(at, new.stream, new.version, new.header.type, new.stored))
            self.streams[new.stream].append(self.records[-1])
        return self.records[-len(records) :]

    def read(self, stream, *, after=0, types=()):
        return _of(types, self.streams[stream][after:])

    def scan(self, *, after=0, types=()):
        return _of(types, self.records[after:])

    def last_position(self):
        return len(self.records)

    def record(self, event):
        stream, _, version = event.rpartition("@")
        return next(iter(self.streams[stream][int(version) - 1 :][:1]), None)

    def put_blob(self, data):
        self.blobs[blob := sha256(data)] = data
        return blob

    def get_blob(self, blob):
        return self.blobs[blob]


def _of(types, records):
    return (record for record in records if not types or record.header.type in types)


class _Clock(selectors.SelectSelector):
    """Jumps to the event loop's next timer."""

    def __init__(self, seconds=0.0):
        super().__init__()
        self.seconds = seconds

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another"
        self.seconds += timeout
        assert self.seconds < _HOURS_AT_MOST * 3_600, "the run never ended"
        return []


class World:
    def __init__(self, seed):
        self.rng, self.log, self._clock = random.Random(seed), MemoryLog(), _Clock()
        self.invariants, self._looks = Invariants(self.log), 0
        # How often things go wrong, and how many more calls the model makes.
        self.trouble, self.cells_left = self.rng.choice([0.1, 0.2, 0.4]), 0
        # The host's estimate of a request's tokens may be too high, or too low.
        self.bytes_per_token = self.rng.choice([4, 4, 2])
        self.sleep, self.naps = asyncio.sleep, []

    def run(self, work):
        def new_loop():
            # A process knows only its own suspensions.
            self._clock, self.naps = _Clock(self._clock.seconds), []
            loop = asyncio.SelectorEventLoop(self._clock)
            loop.time = lambda: self._clock.seconds
            return loop

        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(work)

    def seconds_awake(self, earlier, later):
        asleep = sum(seconds for at, seconds in self.naps if float(earlier) <= at < float(later))
        return self.seconds_between(earlier, later) - asleep

    def suspend(self, seconds):
        self.naps.append((float(self.now()), seconds))
        self._clock.seconds += seconds

    def now(self):
        self._looks += 1
        return f"{self._clock.seconds + self._looks / 1e6:017.6f}"

    def seconds_between(self, earlier, later):
        return float(later) - float(earlier)

    def new_id(self):
        return self.rng.randbytes(16).hex()

    def random(self):
        return self.rng.random()

    def has_module(self, name):
        return False

    def chance(self, of):
        return self.rng.random() < of

    def slips(self):
        return self.chance(self.trouble)

    def mark(self, kind):
        return f"{kind}={self.new_id()[:8]}"

    def lesson(self, **more):
        """The fields of an edit. Its mark is in its content alone."""
        name, mark = self.new_id()[:8], self.mark("lesson")
        content = f"{mark} {self.new_id()} {self.new_id()}"
        edit = {"action": "create", "kind": "memory", "id": name, "title": name}
        return edit | {"content": content} | more

    async def dawdle(self):
        await asyncio.sleep(self.rng.choice([0, 0, 0.01, 0.1, 0.3]))

    async def run_gate(self, command, seconds):
        await self.dawdle()
        return (
            GateFinished(command, "failed", 1) if self.slips() else GateFinished(command, "passed")
        )

    async def run_trial(self, refinement, state, limits):
        await self.dawdle()
        seen, passes = self.invariants, not self.slips()
        if passes:
            seen.tried |= marks_of(seen.harness.refinements[refinement])
        tokens = seen.trial_tokens[refinement] = self.rng.randrange(500)
        budget = state.task.autonomy.budget
        return GuardTried(refinement, None, Check("trial", passes, "tried"), budget, tokens, 0.0)


class CheckedWriter(Writer):
    """That of one process, which may die before any commit."""

    def __init__(self, world, commits=None):
        super().__init__(world.log, world, Secrets(), world.invariants.after_event)
        self.commits_left = commits

    def commit(self, *journals):
        if staged := [journal for journal in journals if journal.staged]:
            if self.commits_left == 0:
                raise CrashError
            self.commits_left = self.commits_left and self.commits_left - 1
            super().commit(*journals)
            self.world.invariants.after_commit(staged)


class Models:
    def __init__(self, world):
        self.world = world

    def get(self, name, thinking):
        if thinking not in (None, "low", "high"):
            raise UsageError(f"no level {thinking}")
        return Model(self.world, self.full_name(name), thinking)

    def full_name(self, wanted):
        if wanted not in ("own/sees", "own/reads"):
            raise UsageError(f"no model {wanted}")
        return wanted

    def guard(self):
        return None


def body_of(encoder, choice, request):
    return canonical([choice, request])


class Model:
    price = staticmethod(price_of)

    def __init__(self, world, name, thinking):
        settings = {"images": name == "own/sees", "thinking": thinking}
        self.world, self.choice = (
            world,
            ModelChoice(*name.split("/"), "none", 16_000, 500, settings),
        )

    def encode(self, choice, request, session):
        self.request, self.allowed = request, choice.max_tokens
        return Wire("none", body_of("none", choice, request))

    async def send(self, body, purpose, on_delta):
        world, seen, text = self.world, self.world.invariants, body.decode()
        seen.before_sending(purpose, self.request, text)
        attempt, read = seen.last_request.id, len(body) // world.bytes_per_token
        failure = world.rng.choice(_FAILURES) if world.chance(world.trouble / 2) else None
        # A stream can break off after the provider has billed its start.
        is_billed = not failure or (failure.retryable and world.chance(0.5))
        usage = Usage(read, world.rng.randint(1, self.allowed)) if is_billed else Usage()
        told = Billed()
        try:
            await world.dawdle()
            if is_billed:
                on_delta("text", "So far ")
                told = Billed(self.choice.author, Usage(read), price_of(Usage(read)))
            await world.dawdle()
        except asyncio.CancelledError:
            seen.reported[attempt] = told.usage
            raise InterruptedReply(told) from None
        seen.reported[attempt] = usage
        slip = world.rng.choice(_SLIPS) if world.slips() else None
        outcome = failure or slip or Reply(self._answer(purpose, text))
        return replace(outcome, usage=usage, cost=price_of(usage) if is_billed else None)

    def _answer(self, purpose, text):
        world, answer = self.world, None
        if purpose == "guard":
            answer = {"verdict": judge(world, {*LESSON.findall(text)})}
        elif purpose == "refine":
            edit = world.lesson(evidence=re.findall(r"\[#(\d+)\]", text)[:1])
            answer = {"edits": [edit] if world.chance(0.7) else []}
        elif purpose == "tidy":
            answer = {"pairs": []}
        elif self.request.schema:
            answer = {"code": world.rng.choice(_ACTS)}
        if answer or purpose != "turn":
            return (Text(json.dumps(answer) if answer else "In short, so."),)
        count = min(world.cells_left, world.rng.choice([0, 1, 2, 3]))
        world.cells_left -= count
        codes = (json.dumps({"code": world.rng.choice(_ACTS)}) for _ in range(count))
        return Text("So."), *(ToolCall(world.new_id(), "ipython", code) for code in codes)


def judge(world, marks):
    if world.slips():
        return "hold"
    world.invariants.passed |= marks
    return "pass"


class ScriptedPlugin:
    plugin = Plugin("own:plugin")

    def __init__(self, world):
        self.world = world

    async def call(self, case, ask):
        world = self.world
        try:
            await ask("", "What do you think?", 100)
        except UsageError as error:
            return PluginFault(f"raised {error}")
        if world.slips():
            return PluginFault("raised KeyError")
        if case.role == "guard":
            return Verdict(verdict=judge(world, marks_of(case.subject)))
        return (Edit(**world.lesson(evidence=tuple(case.labels.values())[:1])),)


class Kernel:
    alive, unsaved, clock_stopped = False, None, nullcontext

    def __init__(self, world):
        self.world = world

    def warm(self):
        pass

    async def start(self, listener):
        self.alive, self.listener = True, listener
        return KernelStarted("3", 1)

    async def execute(self, cell, skills, limit, on_delta):
        world, host, act = self.world, self.listener.answer, cell.code
        await world.dawdle()
        if act == "die":
            self.alive = False
            return CellResult("died", "")
        if call := await self._call_for(act):
            # In tasks of their own, as the host's channel runs them.
            await asyncio.gather(*(host(*call) for _ in range(2 if act in ("ask", "spawn") else 1)))
        self.unsaved = cell.cell
        output, images = "x" * (9_000 if act == "long" else 1), (IMAGE,) * (act == "image")
        return CellResult("error" if act == "error" else "ok", output, images=images)

    async def _call_for(self, act):
        world, host = self.world, self.listener.answer
        if act in ("send", "result", "delete"):
            kin = (await host("agent.family", {})).answer or [{"id": "nobody", "role": "child"}]
            one = world.rng.choice(kin)
            method = "message.send" if act == "send" else f"agent.{act}"
            return method, {"name": one["id"], "role": one["role"], "text": "Hello"}
        if act == "hide":
            items = (await host("history.read", {"stop": 100})).answer["items"]
            return "history.hide", {"positions": [world.rng.choice(items)["position"]]}
        return {
            "write": ("harness.write", {"edit": world.lesson()}),
            "spawn": ("agent.spawn", {"task": "Go"}),
            "ask": ("model.ask", {"prompt": "What?"}),
            "refine": ("refine.run", {}),
            "compact": ("compact.run", {}),
            "complete": ("goal.complete", {}),
            "pause": ("goal.pause", {}),
            "heartbeat": ("heartbeat.create", {"text": "Tick", "interval": "10m"}),
        }.get(act)

    async def interrupt(self):
        await self.world.dawdle()
        return CellResult("interrupted", "")

    async def save(self, large_too):
        if cell := vars(self).pop("unsaved", None):
            self.listener.note(KernelSnapshotted(cell, (), 1, 1, {}, "3"))

    async def restore(self, snapshot, skills):
        return Restored()

    async def close(self):
        self.alive = False


class Disk(EmptyDisk):
    def instructions(self, texts):
        return Instructions(nested={"docs": {"/w/docs/AGENTS.md": "Write plainly."}})


class Workspace:
    """Its files, and what protects them. Now and then they have changed."""

    hold = put_back = list

    def __init__(self, world):
        self.world = world

    async def capture(self, *, anew, compare=False):
        await self.world.dawdle()
        return FileCapture(changes=CHANGED_FILES if compare and self.world.chance(0.2) else None)

    async def note_recorded(self):
        pass

    async def before_run(self):
        return []

    def release(self):
        pass

    async def after_run(self, *, code_ran):
        return [AutorunChanged((".envrc",), 1)] if code_ran and self.world.chance(0.2) else []
