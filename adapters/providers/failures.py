"""Tells an overflow and a spent quota from a passing error. Providers say which only in words."""

import json
import re

from ...core.messages import Failure, FailureKind, ModelChoice, Reply
from ...core.text import one_line

UNFINISHED = Failure("the stream ended before the reply was finished", retryable=True)
WINDOW_FULL = Failure("the context window filled up", retryable=False, kind="overflow")


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


_QUOTA = _any_of(
    r"insufficient[_ ](quota|credit|balance|funds)",
    r"credit balance is too low|(out of|more|available) credits",
    r"usage[_ ]limit|usage_not_included|spend(ing)? limit|billing_(hard|error|not)",
    r"exceeded_current_quota|quotaId[^,]{0,200}PerDay",
)
# These words also serve for limits that pass, and then a provider says when they do.
_QUOTA_UNLESS_TIMED = _any_of(
    r"exceeded your current quota|quota_exceeded",
    r"(daily|weekly|monthly) (limit|quota)|per[ -]day",
)
_PER_MINUTE = _any_of(r"per[ _-]?(min|sec)")
_RATE_LIMIT = _any_of(r"rate[ _-]?limit|throttl|too many requests|per min|please wait")
_WAIT = re.compile(r'"(resets_at|resets_in_seconds|retryDelay)":\s*"?(\d{1,12}(?:\.\d+)?)')
_OVERFLOW = _any_of(
    r"(prompt|input) (is )?too long|prompt exceeds max",
    r"request_too_large|context[_ ]length[_ ]exceeded|model_context_window_exceeded",
    r"exceeds? (the )?(available |model's )?(maximum )?context (window|size|limit|length)",
    r"exceed_context_size|context window exceeds limit",
    r"input token count.{0,40}exceeds the maximum",
    r"maximum (context|prompt|model) length",
    r"(greater|longer) than the (model's )?context length",
    r"reduce the length|exceeds the limit of \d+|exceeded model token limit",
)
_BLAMES_THE_REQUEST = (
    *(400, 401, 402, 403, 404, 413),
    *("invalid_request_error", "authentication_error", "permission_error", "not_found_error"),
    *("invalid_prompt", "validationException"),
)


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


def kind_of(body: str, status: int | None, retry_after: float | None) -> FailureKind | None:
    """`body` is the whole error, since its code often says more than its message."""
    timed = retry_after is not None or _PER_MINUTE.search(body)
    if status == 402 or _QUOTA.search(body) or (_QUOTA_UNLESS_TIMED.search(body) and not timed):
        return "quota"
    if status in (401, 403, 429) or _RATE_LIMIT.search(body):
        return None
    return "overflow" if status == 413 or _OVERFLOW.search(body) else None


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
    code, wait = details.get("code"), wait_in(body)
    kind = kind_of(body, code if isinstance(code, int) else None, wait)
    permanent = code in _BLAMES_THE_REQUEST or details.get("type") in _BLAMES_THE_REQUEST
    return Failure(error_text(error), not (kind or permanent), None, wait, kind)


def broke_off(reason: str) -> Failure:
    return Failure(f"the reply broke off with {reason}", retryable=True)


def overflowed_silently(model: ModelChoice, reply: Reply) -> bool:
    """Some providers answer a request that doesn't fit as if all were well."""
    usage = reply.usage
    filled = (usage.input + usage.cache_read + usage.cache_write) / model.context_window
    if reply.stop == "length" and not usage.output:
        return filled >= 0.99
    # Elsewhere such a reply is sound, and shows only that the window was set too low.
    return filled > 1 and model.provider == "zai"
