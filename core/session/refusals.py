"""The search for the message that makes a provider refuse a conversation.

A turn is sent again with its latest messages left out: first the last alone, then all, then by
halves. A message's images are a suspect of their own, which follows it. Invariants: a message is
hidden only if the request was refused with it and accepted without it; the latest task's text is
never hidden.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from .. import corrections
from ..events import Event
from ..events.model import (
    ContextCompacted,
    HistoryHidden,
    HistoryProbed,
    ModelReplied,
    ModelSwitched,
    NoticeGiven,
)
from ..events.session import RunFinished
from ..log.records import Record
from ..messages import Thinking
from ..values import Value
from .conversation import Conversation, without

# An accepted probe is paid for, so the last search for one turn hides all that follows its find.
MAX_SEARCHES = 4
# A model that writes the refused text again and again would keep a run going for ever.
MAX_SEARCHES_IN_A_RUN = 12


class Refusals(Value, frozen=True):
    probe: HistoryProbed | None = None
    hidden: frozenset[str] = frozenset()
    # Since the last turn.
    searches: int = 0
    searches_in_run: int = 0

    @property
    def discards_reply(self) -> bool:
        """A reply is taken only if its request left out the refused message and no more."""
        probe = self.probe
        return probe is not None and not len(probe.suspects) <= probe.refused == probe.shown + 1


def probed(state: Refusals, conversation: Conversation) -> Conversation:
    if probe := state.probe:
        return without(conversation, _hiding(probe, range(probe.shown, len(probe.suspects))))
    return conversation


def _hiding(probe: HistoryProbed, places: Sequence[int]) -> HistoryHidden:
    images = tuple(probe.suspects[at] for at in places if at in probe.images_at)
    whole = tuple(probe.suspects[at] for at in places if at not in probe.images_at)
    return HistoryHidden(whole, probe.text, probe.refusal, images, probe.image_note * bool(images))


def after_refusal(
    state: Refusals, conversation: Conversation, error: str, *, only_images: bool = False
) -> list[Event]:
    """Nothing, if the history is not the cause."""
    if state.probe:
        return _next(state, conversation, replace(state.probe, refused=state.probe.shown))
    if state.searches_in_run >= MAX_SEARCHES_IN_A_RUN:
        return []
    links = list(conversation.links())
    safe = {*state.hidden, *(event for event, _ in conversation.tasks[-1:])}
    suspects, images_at = list[str](), list[int]()
    for link in links:
        suspects += [] if only_images or link.event in safe else [link.event]
        if link.message.images:
            images_at.append(len(suspects))
            suspects.append(link.event)
    # Every probe drops earlier thinking, so the first tries that alone.
    thinks = any(isinstance(part, Thinking) for link in links for part in link.message.parts)
    refused = len(suspects) + (thinks and not only_images)
    probe = HistoryProbed(error, tuple(suspects), 0, corrections.REFUSED_MESSAGE, None, refused)
    if images_at:
        probe = replace(probe, images_at=tuple(images_at), image_note=corrections.REFUSED_IMAGE)
    return _next(state, conversation, probe)


def after_reply(state: Refusals, conversation: Conversation) -> list[Event]:
    probe = state.probe
    return _next(state, conversation, replace(probe, accepted=probe.shown)) if probe else []


def _next(state: Refusals, conversation: Conversation, probe: HistoryProbed) -> list[Event]:
    accepted, refused = probe.accepted, probe.refused
    if accepted is None:
        shown = refused - 1 if refused >= len(probe.suspects) else 0
        return [replace(probe, shown=shown)] if refused else []
    if refused - accepted > 1:
        return [replace(probe, shown=(accepted + refused) // 2)]
    end = refused if state.searches + 1 < MAX_SEARCHES else None
    places: Sequence[int] = range(len(probe.suspects))[accepted:end]
    if accepted in probe.images_at:
        places = [at for at in places if at in probe.images_at]
    hiding = _hiding(probe, places)
    facts: list[Event] = [hiding]
    found = hiding.events
    events = [link.event for link in conversation.links()]
    if conversation.tasks and events[0] in found and conversation.tasks[-1][0] not in events:
        # The task stood only in the summary of a compaction.
        facts.append(NoticeGiven("task", corrections.task_again(conversation.last_message)))
    return facts


def evolve(state: Refusals, record: Record) -> Refusals:
    match fact := record.fact:
        case ModelReplied():
            if fact.prompt is None and (state.probe or state.searches):
                return replace(state, probe=None, searches=0)
        case HistoryProbed():
            return replace(state, probe=fact)
        case HistoryHidden(refusal=str()):
            hidden = state.hidden | set(fact.events)
            return Refusals(None, hidden, state.searches + 1, state.searches_in_run + 1)
        case RunFinished():
            return Refusals(hidden=state.hidden)
        case ContextCompacted() | ModelSwitched():
            return replace(state, probe=None)
    return state
