"""Passes a reply on as it streams, without any key, even one that is split across pieces."""

from typing import Literal

from ...core.ports import OnDelta
from ...core.secrets import Secrets

_Kind = Literal["text", "thinking", "code"]


class RedactedDeltas:
    def __init__(self, secrets: Secrets, on_delta: OnDelta) -> None:
        self._secrets = secrets
        self._on_delta = on_delta
        self._waiting: dict[_Kind, str] = {}

    def feed(self, kind: _Kind, text: str) -> None:
        safe, self._waiting[kind] = self._secrets.redact_so_far(self._waiting.get(kind, "") + text)
        if safe:
            self._on_delta(kind, safe)

    def finish(self) -> None:
        """Only for a whole reply: a broken one may end in most of a key."""
        for kind, text in self._waiting.items():
            if text:
                self._on_delta(kind, self._secrets.redact(text))
