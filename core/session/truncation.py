"""Notices from a reply's usage that the server cut the prompt short and said nothing.

Bytes say little about tokens, as a run of one character is nearly free. But a tokenizer spends
at least one token on each word, and counts more for a conversation that has grown.
"""

from collections.abc import Iterable, Iterator

from ..messages import Failure, Message, ModelChoice, Thinking, Usage, calls_of, text_of
from .conversation import Conversation

# Below any real window. A server that reports less is not counting the whole prompt.
_LEAST_WINDOW = 2_000
# The bytes for each counted token past which a prompt is worth a closer look.
_HIGH, _VERY_HIGH = 4, 6


def truncation_in(sent: Conversation, model: ModelChoice, usage: Usage) -> Failure | None:
    read, before = usage.read, sent.measured[0] if sent.measured_by == model.author else 0
    window = max(read, before)
    if not read or window < _LEAST_WINDOW or sent.size <= _HIGH * read:
        return None
    # A count that kept up with the new words is not cut, and spares a count of all the old ones.
    if before and read > before and 4 * (read - before) >= 3 * _words(_since_measured(sent)):
        return None
    if not (_too_few(sent, read) or (before and _stopped_growing(sent, read - before))):
        return None
    error = (
        f"{model.name}: the server cut the prompt short, as it counted only {read:,} tokens "
        f"in {sent.size:,} bytes"
    )
    return Failure(error, retryable=False, kind="overflow", window=window)


def _too_few(sent: Conversation, read: int) -> bool:
    if sent.size <= _VERY_HIGH * read:
        return False
    words = sum(len(text.split()) for text in sent.system_texts())
    return 4 * read < 3 * (words + _words(link.message for link in sent.links()))


def _stopped_growing(sent: Conversation, added: int) -> bool:
    if added and 5 * added >= 2 * _words(_since_measured(sent)):
        return False
    # A server may drop earlier thinking and images, and then rightly counts less.
    messages = (link.message for link in sent.links())
    return not added or not any(map(_may_shrink, messages))


def _since_measured(sent: Conversation) -> Iterator[Message]:
    link = sent.last
    while link and sent.prefix_size + link.size > sent.measured[1]:
        yield link.message
        link = link.previous


def _may_shrink(message: Message) -> bool:
    return bool(message.images) or any(isinstance(part, Thinking) for part in message.parts)


def _words(messages: Iterable[Message]) -> int:
    return sum(
        len(text.split())
        for message in messages
        for text in (text_of(message.parts), *(c.arguments for c in calls_of(message.parts)))
    )
