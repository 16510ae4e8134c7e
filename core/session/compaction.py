"""When a conversation is compacted, where it is cut, and how far its summary has come.

Invariants: a cut never falls between a call and its result; a conversation that doesn't fit is
compacted a bounded number of times, each for a smaller window.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from ..events.model import (
    CompactRequested,
    ContextCompacted,
    ModelFailed,
    ModelReplied,
    ModelSwitched,
    PromptRendered,
)
from ..events.session import RunFinished
from ..log.records import Record
from ..messages import text_of
from ..values import Value
from .conversation import BYTES_PER_TOKEN, Conversation, Link, tokens_in

MAX_OVERFLOWS = 4
_SHRINK = 0.6
_MIN_WINDOW = 2_000


class CompactionPolicy(Value, frozen=True):
    enabled: bool = True
    # In tokens: what stays free for the reply, and how much of the end is kept as it is.
    reserve: int | None = None
    keep: int = 20_000


class Compaction(Value, frozen=True):
    request: CompactRequested | None = None
    # The prompt.rendered event that has no reply yet, and the last message that it covers.
    open_prompt: str | None = None
    reading_to: str | None = None
    read_to: str | None = None
    summary: str = ""
    # Both since the last turn.
    overflows: int = 0
    compacted: bool = False

    @property
    def trigger(self) -> str | None:
        return self.request.trigger if self.request else None


def threshold(conversation: Conversation, window: int, policy: CompactionPolicy) -> int:
    """The tokens past which it is compacted."""
    reserve = policy.reserve
    if reserve is None or reserve >= window:
        reserve = min(16_384, window // 4)
    # No compaction shortens the system prompt, so the messages always get some room.
    return max(window - reserve, tokens_in(conversation.prefix_size) + _MIN_WINDOW // 2)


def is_due(
    state: Compaction, conversation: Conversation, window: int, policy: CompactionPolicy
) -> bool:
    return (
        policy.enabled
        and not state.compacted
        and conversation.tokens > threshold(conversation, window, policy)
    )


def working_window(state: Compaction, conversation: Conversation, window: int) -> int:
    """An overflow shows that the real window is smaller than the one that is on record."""
    if not state.overflows:
        return window
    return max(_MIN_WINDOW, int(min(window, conversation.tokens) * _SHRINK**state.overflows))


def cut(links: Sequence[Link], keep: int) -> int:
    """The index of the first message to stay, so that at most `keep` tokens, and half, do."""
    end = links[-1].size if links else 0
    room = min(keep * BYTES_PER_TOKEN, end // 2)
    starts = (
        at
        for at in range(1, len(links))
        if links[at].message.role != "tool" and end - links[at - 1].size <= room
    )
    return next(starts, len(links))


def evolve(state: Compaction, record: Record) -> Compaction:
    match fact := record.fact:
        case ModelReplied(prompt=None) | ModelSwitched() | RunFinished():
            if state.overflows or state.compacted:
                return replace(state, overflows=0, compacted=False)
        case CompactRequested():
            return replace(state, request=fact)
        case PromptRendered(purpose="compact"):
            return replace(state, open_prompt=record.id, reading_to=fact.read_to)
        case ModelReplied(purpose="compact"):
            summary = text_of(fact.parts).strip() or state.summary
            return replace(state, open_prompt=None, read_to=state.reading_to, summary=summary)
        case ModelFailed(purpose="turn" | "compact", kind="overflow", retry_in=0):
            request = state.request or CompactRequested("overflow")
            return replace(state, request=request, open_prompt=None, overflows=state.overflows + 1)
        case ContextCompacted():
            return Compaction(overflows=state.overflows, compacted=True)
        case ModelFailed(purpose="compact", kind="rejected") if state.trigger == "overflow":
            # No turn fits until the cut is made, so it is made without a summary of this part.
            return replace(state, open_prompt=None, read_to=state.reading_to)
        case ModelFailed(purpose="compact", retry_in=None):
            return Compaction(compacted=fact.kind == "rejected")
    return state
