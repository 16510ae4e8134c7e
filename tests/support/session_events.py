"""The events and commands that tests of a session's rules start from."""

from msgspec.structs import replace

from refold.core.events.model import (
    MessageReceived,
    ModelReplied,
    ModelRequested,
    ModelSwitched,
)
from refold.core.events.session import RunStarted
from refold.core.events.tree import MessageSent
from refold.core.harness.state import Harness
from refold.core.messages import Failure, ModelChoice, Text, ToolCall, Usage
from refold.core.session import effects
from refold.core.session.rules.slash import ApplyCommand
from support.given import SETUP, STARTED, after, record

MODEL = ModelChoice("own", "model", "openai-completions", 100_000, 4_000)
RUNNING = [RunStarted(True), MessageReceived("Work.")]
REQUESTED = ModelRequested("turn", None, MODEL, None, "", "", "")
CALL = ToolCall("c1", "ipython", '{"code": "x = 1"}')
CHILD = replace(STARTED, parent="root", depth=1)
WITH_FALLBACK = replace(STARTED, setup=replace(SETUP, fallbacks=("other/model",)))
ON_FALLBACK = ModelSwitched("other/model", "HTTP 503", True, 600.0)
DOWN = Failure("HTTP 503", retryable=True)


def replied(*parts):
    return ModelReplied("turn", None, "a", parts, "end", Usage(), None)


ANSWERED = [*RUNNING, REQUESTED, replied(Text("Done."))]
CALLED = [*RUNNING, REQUESTED, replied(CALL)]


def apply(command, **more):
    return ApplyCommand(command, Harness(), "f" * 32, **more)


def sent(text, **fields):
    return record(MessageSent(text, **fields), stream="store/inbox/s1")


def due(*given, start=STARTED, **inputs):
    return effects.due(after(*given, start=start), effects.Inputs(MODEL, **inputs))
