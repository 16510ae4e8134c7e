"""Stores and removes keys and logins. Prompting is the front end's part."""

from pathlib import Path

from ...core.errors import UsageError
from ..config.auth import AuthFile, Stored, StoredKey
from .builtin import ALIASES, BUILTIN
from .oauth import CodeFlow, DeviceFlow
from .selection import Catalog
from .subscriptions import SUBSCRIPTIONS, subscription_to

MAX_KEY_CHARACTERS = 16_000


def known_provider(catalog: Catalog, name: str) -> str:
    known = dict.fromkeys([*catalog.models.providers, *BUILTIN])
    if (provider := catalog.provider_named(name.strip())) not in known:
        problem = f"unknown provider {name!r}" if name else "name a provider"
        raise UsageError(f"{problem}; use one of {', '.join(known)}")
    return provider


def takes_a_key(provider: str) -> bool:
    return provider not in BUILTIN or bool(BUILTIN[provider].key_variable)


def checked_key(text: str) -> StoredKey:
    key = text.strip()
    if not 0 < len(key) <= MAX_KEY_CHARACTERS or not (key.isascii() and key.isprintable()):
        raise UsageError(
            f"a key is one line of 1 to {MAX_KEY_CHARACTERS:,} ASCII characters; nothing was stored"
        )
    return StoredKey(key)


def begin_login(catalog: Catalog, provider: str) -> CodeFlow | DeviceFlow:
    if provider not in SUBSCRIPTIONS:
        raise UsageError(f"{provider} takes a key; subscriptions are {', '.join(SUBSCRIPTIONS)}")
    subscription = subscription_to(provider, catalog.settings)
    return CodeFlow(subscription) if subscription.flow == "code" else DeviceFlow(subscription)


def save(home: Path, provider: str, stored: Stored) -> None:
    file = AuthFile(home)
    with file.locked():
        file.put(provider, stored)


def log_out(home: Path, name: str) -> str | None:
    """The provider whose entry was removed, if it had one. It needs no working settings."""
    file = AuthFile(home)
    if not file.path.exists():
        return None
    with file.locked():
        return next((n for n in (name, ALIASES.get(name, name)) if file.put(n, None)), None)
