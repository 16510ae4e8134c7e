"""One streaming HTTP attempt. Whatever goes wrong comes back as a `Failure`; the core retries."""

import asyncio
import ipaddress
import json
import math
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal

import httpx
from httpx_sse import EventSource
from msgspec.structs import replace

from ... import __version__
from ...core.diffs import ReadBlob
from ...core.errors import UsageError
from ...core.messages import Failure, ModelChoice, Purpose, Reply, Request, ToolCall, Usage
from ...core.ports import OnDelta, Wire
from ...core.secrets import Secrets
from ...core.text import one_line
from ..config.settings import Timeouts
from ..diagnostics import Diagnostics
from .apis import APIS, body_of
from .deltas import RedactedDeltas
from .failures import WINDOW_FULL, error_text, kind_of, overflowed_silently
from .selection import Endpoint
from .wire import Decoder

MAX_STREAM_BYTES = 64_000_000
_MAX_ERROR_BYTES = 64_000
# Reading on after the last event lets the connection be used again.
_DRAIN_SECONDS = 0.25
_NONSENSE = (ValueError, TypeError, AttributeError, LookupError, RecursionError)


class _TooLargeError(Exception):
    pass


class HttpModel:
    def __init__(
        self,
        endpoint: Endpoint,
        timeouts: Timeouts,
        secrets: Secrets,
        diagnostics: Diagnostics,
        read_blob: ReadBlob,
    ) -> None:
        self._read_blob = read_blob
        self._endpoint = endpoint
        self._api = APIS[endpoint.choice.api]
        self._timeouts = timeouts
        self._secrets = secrets
        self._diagnostics = diagnostics
        # A key that can't be had is a mistake in the set-up, best reported before the run.
        self._first_headers: dict[str, str] | None = self._headers()
        try:
            self._url = httpx.URL(endpoint.url)
            # A proxy can't reach this machine's loopback, and plain HTTP needs no certificates.
            local = _is_loopback(self._url.host) and self._url.scheme == "http"
            self._client = httpx.AsyncClient(
                timeout=httpx.Timeout(None, connect=timeouts.connect_ms / 1000),
                trust_env=not local,
                verify=not local,
            )
        except (httpx.InvalidURL, ValueError, ImportError, OSError) as error:
            raise UsageError(
                f"can't set up the connection to {endpoint.choice.provider} ({error}); "
                "check its baseUrl, and the proxy and certificate variables"
            ) from None

    @property
    def choice(self) -> ModelChoice:
        return self._endpoint.choice

    def encode(self, choice: ModelChoice, request: Request) -> Wire:
        return Wire(self._api.encoder, body_of(choice, request, self._read_blob))

    def price(self, usage: Usage) -> float | None:
        return self._endpoint.pricing(usage) if self._endpoint.pricing else None

    async def close(self) -> None:
        await self._client.aclose()

    async def send(self, body: bytes, purpose: Purpose, on_delta: OnDelta) -> Reply | Failure:
        self._diagnostics.note(
            "http.request", host=self._url.host, purpose=purpose, bytes=len(body)
        )
        deltas = RedactedDeltas(self._secrets, on_delta)
        outcome = await self._attempt(body, purpose, deltas.feed)
        if isinstance(outcome, Reply) and overflowed_silently(self.choice, outcome):
            outcome = WINDOW_FULL
        if isinstance(outcome, Failure):
            error = one_line(self._secrets.redact(outcome.error), 500)
            self._diagnostics.note("http.failed", status=outcome.status, error=error)
            return replace(outcome, error=f"{self.choice.name}: {error}")
        deltas.finish()
        parts = tuple(
            replace(part, id=f"call_{n}") if isinstance(part, ToolCall) and not part.id else part
            for n, part in enumerate(outcome.parts)
            if outcome.stop != "refusal" or not isinstance(part, ToolCall)
        )
        return replace(outcome, parts=parts, cost=self.price(outcome.usage))

    async def _attempt(self, body: bytes, purpose: Purpose, on_delta: OnDelta) -> Reply | Failure:
        try:
            headers = self._first_headers or await asyncio.to_thread(self._headers)
        except UsageError as error:
            return Failure(str(error), retryable=False)
        self._first_headers = None
        headers["x-refold-purpose"] = purpose
        now = asyncio.get_running_loop().time
        waiting_for = f"no token within {self._timeouts.first_token_ms / 1000:g} s"
        deadline = asyncio.timeout(self._timeouts.first_token_ms / 1000)

        # Only content moves the deadline, so keep-alive pings can't hide a stalled stream.
        def progress(kind: Literal["text", "thinking", "code"], text: str) -> None:
            nonlocal waiting_for
            waiting_for = f"the stream stalled for {self._timeouts.stall_ms / 1000:g} s"
            deadline.reschedule(now() + self._timeouts.stall_ms / 1000)
            on_delta(kind, text)

        decoder = self._api.decoder(progress)
        try:
            async with (
                deadline,
                self._client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                if failure := await self._refusal(response):
                    return failure
                async for data in _events(response):
                    if not decoder.closed:
                        decoder.feed(data)
                        if decoder.closed:
                            deadline.reschedule(now() + _DRAIN_SECONDS)
            return decoder.outcome()
        except TimeoutError:
            return _cut_short(decoder, f"{waiting_for} (see timeouts in settings.json)")
        except httpx.HTTPError as error:
            return _cut_short(decoder, self._network_error(error))
        except _TooLargeError:
            return Failure(f"the reply is over {MAX_STREAM_BYTES:,} bytes", retryable=False)
        except _NONSENSE as error:
            return Failure(f"the stream is not {self._api.name} ({error!r})", retryable=True)

    def _headers(self) -> dict[str, str]:
        endpoint = self._endpoint
        key = endpoint.key.resolve(self._secrets) if endpoint.key else None
        return {
            "content-type": "application/json",
            "accept": "text/event-stream",
            "user-agent": f"refold/{__version__}",
            **self._api.headers(key),
            **({"authorization": f"Bearer {key}"} if key and endpoint.bearer else {}),
            **{name.lower(): c.resolve(self._secrets) for name, c in endpoint.headers.items()},
        }

    async def _refusal(self, response: httpx.Response) -> Failure | None:
        status, content_type = response.status_code, response.headers.get("content-type", "")
        if response.is_success and not content_type.startswith(("application/json", "text/html")):
            return None
        text = body = await _error_body(response)
        with suppress(ValueError, RecursionError):
            text = error_text(json.loads(text))
        hint = ""
        if status in (401, 403):
            key = self._endpoint.key
            hint = f" ({key.advice})" if key else " (no apiKey is set)"
        elif status < 400 or status in (404, 405):
            hint = " (no event stream there; check the model's id, api and baseUrl)"
        told = response.headers.get("x-should-retry")
        retryable = told == "true" if told else status in (408, 409, 429) or status >= 500
        wait = _retry_after(response)
        kind = kind_of(body, status, wait)
        return Failure(f"HTTP {status}{hint}: {text}", retryable and not kind, status, wait, kind)

    def _network_error(self, error: httpx.HTTPError) -> str:
        place = f"{self._url.host}:{self._url.port}" if self._url.port else self._url.host
        detail = str(error) or type(error).__name__
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return f"can't connect to {place} ({detail}); check that it is up, and the baseUrl"
        return f"the connection to {place} broke ({detail})"


def _cut_short(decoder: Decoder, why: str) -> Reply | Failure:
    """Trouble after the finish marker takes nothing from a reply that is already whole."""
    with suppress(*_NONSENSE):
        outcome = decoder.outcome()
        if decoder.closed or isinstance(outcome, Reply):
            return outcome
    return Failure(why, retryable=True)


async def _events(response: httpx.Response) -> AsyncIterator[str]:
    async def bounded() -> AsyncIterator[bytes]:
        size = 0
        async for chunk in response.aiter_bytes():
            size += len(chunk)
            if size > MAX_STREAM_BYTES:
                raise _TooLargeError
            yield chunk
        # Completes a last event that came without its blank line.
        yield b"\n\n"

    # Wrapped, because local servers don't always declare the stream's type.
    stream = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=bounded())
    async for event in EventSource(stream).aiter_sse():
        if event.data.strip():
            yield event.data


async def _error_body(response: httpx.Response) -> str:
    body = b""
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > _MAX_ERROR_BYTES:
            break
    return body.decode(errors="replace")


def _retry_after(response: httpx.Response) -> float | None:
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = response.headers.get(header, "")
        with suppress(ValueError):
            return max(0.0, float(value) * unit) if math.isfinite(float(value)) else None
        with suppress(ValueError, TypeError):
            return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
