"""The subscriptions that can be logged in to, and a stored login in use.

refold ships no OAuth client id, since each belongs to the program that a vendor gave it to.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ...core.errors import RefoldError, UsageError
from ...core.secrets import Secrets
from ..config.auth import AuthFile, StoredLogin
from ..config.settings import OAuthClient, Settings, overlaid
from .access import Access, AccessError

_RENEW_SECONDS = 120


@dataclass(frozen=True)
class Subscription:
    flow: Literal["code", "device"]
    client: OAuthClient
    # Whether its token endpoint takes JSON, and the state too, where the standard has a form.
    json_requests: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)


SUBSCRIPTIONS = {
    "openai-codex": Subscription(
        "code",
        OAuthClient(
            authorize_url="https://auth.openai.com/oauth/authorize",
            token_url="https://auth.openai.com/oauth/token",
            redirect_uri="http://localhost:1455/auth/callback",
            scope="openid profile email offline_access",
        ),
        headers={"originator": "refold"},
    ),
    "anthropic": Subscription(
        "code",
        OAuthClient(
            authorize_url="https://claude.ai/oauth/authorize",
            token_url="https://platform.claude.com/v1/oauth/token",
            redirect_uri="http://localhost:54545/callback",
            scope="user:profile user:inference",
        ),
        json_requests=True,
        headers={"anthropic-beta": "oauth-2025-04-20"},
    ),
    "github-copilot": Subscription(
        "device",
        OAuthClient(
            authorize_url="https://github.com/login/device/code",
            token_url="https://github.com/login/oauth/access_token",
            exchange_url="https://api.github.com/copilot_internal/v2/token",
            scope="read:user",
        ),
    ),
}


def subscription_to(provider: str, settings: Settings) -> Subscription:
    """With the user's client id, and any addresses that they changed."""
    usual = SUBSCRIPTIONS[provider]
    client = overlaid(usual.client, settings.oauth.get(provider, OAuthClient()))
    if not (client.client_id or "").strip():
        raise UsageError(
            f"a login to {provider} needs an OAuth client id that the vendor issued to you, and "
            f'refold ships none; put it in settings.json as {{"oauth": {{"{provider}": '
            '{"clientId": "..."}}}'
        )
    return Subscription(usual.flow, client, usual.json_requests, usual.headers)


class Login:
    """A `TokenSource` that renews its token as it runs out."""

    def __init__(
        self, provider: str, stored: StoredLogin, file: AuthFile, settings: Settings
    ) -> None:
        self._provider = provider
        self._stored = stored
        self._file = file
        self._settings = settings
        self._refused: str | None = None
        self._renewed_at = float("-inf")

    @property
    def source(self) -> str:
        return f"the login in {self._file.path}"

    @property
    def advice(self) -> str:
        return f"check {self.source}, or run `refold login {self._provider} --subscription`"

    def conceal(self, secrets: Secrets) -> None:
        secrets.add(self._stored.access)
        secrets.add(self._stored.refresh)

    def access(self, url: str, body: bytes, secrets: Secrets) -> Access:
        if self._is_spent(self._stored):
            try:
                self._renew(secrets)
            except RefoldError as error:
                retryable = isinstance(error, AccessError) and error.retryable
                message = f"the login can't be renewed ({self.advice}): {error}"
                raise AccessError(message, retryable=retryable) from None
        stored = self._stored
        account = {"chatgpt-account-id": stored.account_id} if stored.account_id else {}
        headers = {
            **SUBSCRIPTIONS[self._provider].headers,
            **account,
            "authorization": _bearer(stored),
        }
        return Access(headers, stored.origin)

    def refused(self, access: Access) -> bool:
        refused = access.headers["authorization"]
        if refused != _bearer(self._stored):
            return True
        # A token that has only just been issued would be replaced by one that fares no better.
        if not self._stored.refresh or time.monotonic() - self._renewed_at < _RENEW_SECONDS:
            return False
        self._refused = refused
        return True

    def _is_spent(self, stored: StoredLogin) -> bool:
        expiring = (
            stored.expires is not None and stored.expires / 1000 < time.time() + _RENEW_SECONDS
        )
        return expiring or _bearer(stored) == self._refused

    def _renew(self, secrets: Secrets) -> None:
        from . import oauth

        # A refresh token works once, so whoever waited here takes what the first one stored.
        with self._file.locked():
            stored = self._file.read().get(self._provider)
            if not isinstance(stored, StoredLogin):
                raise AccessError("it has been logged out")
            secrets.add(stored.refresh)
            if self._is_spent(stored):
                stored = oauth.renewed(subscription_to(self._provider, self._settings), stored)
                self._file.put(self._provider, stored)
                self._renewed_at, self._refused = time.monotonic(), None
            secrets.add(stored.access)
            secrets.add(stored.refresh)
            self._stored = stored


def _bearer(stored: StoredLogin) -> str:
    return f"Bearer {stored.access}"
