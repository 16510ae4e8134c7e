"""Turns a provider's error, in a response or inside a stream, into a `Failure`."""

import json
import re

from msgspec.structs import replace

from ...core.messages import Failure, ModelChoice, Reply
from ...core.text import one_line
from ..deferred_imports import deferred

# Its patterns are slow to compile, and most runs meet no error.
with deferred(f"{__package__}.error_kinds"):
    from . import error_kinds

UNFINISHED = Failure("the stream ended before the reply was finished", retryable=True)
WINDOW_FULL = Failure("the context window filled up", retryable=False, kind="overflow")

_WAIT = re.compile(r'"(resets_at|resets_in_seconds|retryDelay)":\s*"?(\d{1,12}(?:\.\d+)?)')
_ASKED_OUTPUT = re.compile(rb'"max_?(?:completion_|output_?)?tokens":(\d+)', re.IGNORECASE)
# The HTTP status that an error's type or code stands for, when it comes inside a stream.
_STATUSES = {
    **dict.fromkeys(("invalid_request_error", "invalid_prompt", "validationException"), 400),
    **dict.fromkeys(("authentication_error", "invalid_api_key"), 401),
    "permission_error": 403,
    **dict.fromkeys(("not_found_error", "model_not_found"), 404),
}


def error_text(error: object) -> str:
    """The message in a provider's error, whichever way it is wrapped."""
    if isinstance(error, list) and len(error) == 1:
        error = error[0]
    while isinstance(error, dict) and (
        inner := next(filter(None, map(error.get, ("error", "message", "Message", "detail"))), None)
    ):
        # OpenRouter's own message is only "Provider returned error".
        passed_on = error["metadata"].get("raw") if isinstance(error.get("metadata"), dict) else ""
        error = f"{inner}: {passed_on}" if passed_on else inner
    return one_line(error if isinstance(error, str) else json.dumps(error), 2_000)


def failure_of(message: str, body: str, status: int | None, wait: float | None) -> Failure:
    """`body` is the whole error. Without a status, nothing says that the request is to blame."""
    if error_kinds.is_bad_generation(body):
        return Failure(message, True, status, wait)
    kind = error_kinds.kind_of(body, status, wait)
    transient = status is None or status in (408, 409, 424, 429) or status >= 500
    window = error_kinds.window_in(body) if kind == "overflow" else None
    return Failure(message, transient and not kind, status, wait, kind, window=window)


def with_output_limit(failure: Failure, request_body: bytes) -> Failure:
    """With the limit that a refusal names, which only the request tells from the value asked."""
    if failure.kind not in ("output_limit", "rejected"):
        return failure
    if not (asked := _ASKED_OUTPUT.search(request_body)):
        return replace(failure, kind="rejected")
    tokens = int(asked[1])
    limit = error_kinds.output_limit_in(failure.error, tokens)
    if failure.kind == "output_limit" or (limit and error_kinds.objects_to(failure.error, tokens)):
        return replace(failure, kind="output_limit", max_tokens=limit)
    return failure


def wait_in(body: str, now: float | None = None) -> float | None:
    """The seconds that an error's body asks for. A time of day counts only given `now`."""
    for name, number in _WAIT.findall(body):
        if name != "resets_at":
            return float(number)
        if now is not None:
            return max(0.0, float(number) - now)
    return None


def stream_error(error: object) -> Failure:
    """An error that came after HTTP 200. Unless it blames the request, another try may work."""
    details, body = error if isinstance(error, dict) else {}, json.dumps(error)
    code = details.get("code")
    status = _STATUSES.get(str(code)) or _STATUSES.get(str(details.get("type")))
    if isinstance(code, int) and 400 <= code < 600:
        status = code
    return replace(failure_of(error_text(error), body, status, wait_in(body)), status=None)


def broke_off(reason: str) -> Failure:
    return Failure(f"the reply broke off with {reason}", retryable=True)


def overflowed_silently(model: ModelChoice, reply: Reply) -> bool:
    """Some providers answer a request that doesn't fit as if all were well."""
    filled = reply.usage.read / model.context_window
    if reply.stop == "length" and not reply.usage.output:
        return filled >= 0.99
    # Elsewhere such a reply is sound, and shows only that the window was set too low.
    return filled > 1 and model.provider == "zai"
