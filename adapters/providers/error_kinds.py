"""Says what kind of failure a provider's error is. Providers tell that only in words.

Every repeat in these patterns is bounded, since the text comes from a server.
"""

import re

from ...core.messages import FailureKind

_BAD_REQUEST = (400, 415, 422)


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


_QUOTA = _any_of(
    r"insufficient[_ ](quota|credit|balance|funds)",
    r"credit balance is too low|(out of|more|available|no) credits",
    r"usage[_ ]limit|usage_not_included|spend(ing)?[_ ]limit|billing_(hard|error|not)",
    r"balance[_ ]exhausted|out of budget|budget_exceeded|package has expired",
    r"exceeded_current_quota|quotaId[^,]{0,200}PerDay",
)
# These words also serve for limits that pass, and then a provider says when they do.
_QUOTA_UNLESS_TIMED = _any_of(
    r"exceeded your current quota|quota_?exceeded",
    r"(daily|weekly|monthly) (call )?(limit|quota)|per[ -]day",
)
# OpenRouter holds the price of the whole output limit, though there is credit for a reply.
_AFFORDS_LESS = _any_of(r"can only afford \d{4}")
_PER_MINUTE = _any_of(r"per[ _-]?(min|sec)")
_RATE_LIMIT = _any_of(r"rate[ _-]?limit|throttl|too many requests|per min|please wait")
_TOKENS_A_MINUTE = _any_of(
    r"(output )?tokens per min[^:]{0,20}: Limit (\d{1,9}),[^R]{0,30}Requested ~?(\d{1,9})"
)
_OVERFLOW = _any_of(
    r"(prompt|input)( token length)? (is )?too long|prompt exceeds max|total message size",
    r"maximum allowed input length|range of input length|configured context size",
    r"context (window|size)( has been)? exceeded|too many input tokens",
    r"request_too_large|context[_ ]length[_ ]exceeded|model_context_window_exceeded",
    r"exceeds? (the )?(available |model's )?(maximum )?context (window|size|limit|length)",
    r"exceed_context_size|context window exceeds limit",
    r"input token count.{0,40}exceeds the maximum",
    r"maximum (context|prompt|model) length",
    r"(greater|longer) than (the (model's )?context length|max_model_len)",
    r"exceeded model token limit|tokens \+ `?max_new_tokens",
)
# These are also said of the output limit.
_OVERFLOW_UNLESS_OUTPUT = _any_of(r"reduce the length|exceeds the limit of \d")
_OUTPUT_LIMIT = _any_of(
    # Not as a key with its value, which is a server quoting the whole request.
    r"max(imum)?[_ -]?((completion|output|new)[_ -]?)?tokens?(?!s?\\?['\"]: ?\d)",
    r"(output|completion|response|generation)[_ ](tokens?|limit|length)|max_gen_len|n(um)?_predict",
)
_TOO_HIGH = _any_of(r"too (large|high|big|many)|exceed|at most|less than|range|<=|\d > \d")
_LOWER_IS_NO_HELP = _any_of(
    r"(unsupported|unknown|unrecognized|unexpected)[_ ](param|field|request arg|keyword|name)",
    r"tokens\W{0,3} is not supported|extra_forbidden|field required",
    r"below (the )?minimum|too (small|low)|budget_tokens|higher max",
)
_SCHEMA = _any_of(
    r"(?<!database )(?<!input_)(schema|grammar|response_?format)(?!\\?['\"]: ?\{)",
    r"structured[ _]output|(output_config|text)\.format|guided[_ ](json|decoding)",
)
_KEY = _any_of(
    r"api_key_invalid|invalid_api_key|(incorrect|invalid) api key|api key (not valid|expired)",
    r"location is not supported|FAILED_PRECONDITION|organization has been disabled",
)
_MODEL = _any_of(
    r"model_?(not_?(found|supported|available|allowed)|decommissioned|deprecated|retired)",
    r"(unknown|invalid|unsupported|no such|not a valid)[_ ]model(?! (output|response|turn|input))",
    # With the model as the subject: "images for model m are not supported" blames the images.
    r"(?<!for )(?<!with )(?<!by )(?<!for this )(?<!with this )(?<!for the )"
    r"\b(model|deployment)s?\b( (name|id|identifier|version))?([:/ ]{1,2}[^\s,]{1,200})? "
    r"(is |was |has |has been )?(not found|does(n't| not) exist|not exist|unknown|invalid"
    r"|decommissioned|deprecated|retired|discontinued|removed|shut down|reached the end"
    r"|(not|no longer) (a valid|supported|available|allowed|permitted|enabled|accessible))",
    r"(no|not|n't) (have )?(access to|allowed to (use|access)) (the |this )?model",
    r"not found the model|DeploymentNotFound|no endpoints found for",
    r"on-demand throughput|supported (api )?model names",
    r"not_found_error.{0,20}\"model: |\"model: .{0,200}not_found_error",
)
# Z.ai says the first with a 429, and Kimi the second with a 401.
_NOT_IN_PLAN = _any_of(r"does not (yet )?include access to")
_PLAN_WINDOW = _any_of(r"up to \d{1,4}K context")
# OpenRouter says so with a 404, and local servers with a 500.
_CONTENT = _any_of(
    r"no endpoints found that|image input|mmproj",
    r"(failed to|could not|cannot|unable to) (decode|load|process|identify) (the )?image",
)
# Groq answers 400 when it can't parse what its model wrote.
_BAD_GENERATION = _any_of(r'"(tool_use|output_parse)_failed"')

_NUMBER = r"(\d{1,3}(?:,\d{3}){1,3}|\d{1,10})"
_WINDOW = _any_of(
    rf"(?:n_ctx|max_model_len|max_total_tokens)\W{{1,4}}{_NUMBER}",
    rf"\d(?: tokens)? > {_NUMBER}",
    rf"{_NUMBER} maximum context|input length should be \[1, {_NUMBER}",
    r"(?:(?:context|prompt|model|input) (?:length|window|size|limit)"
    r"|(?<!exceeds )limit|limit of|tokens allowed|must be <=)"
    rf"(?: is| of)?(?: only)?[ :(]{{1,3}}{_NUMBER}(?!,?\d| \+)",
)
# A number by itself, unlike those in a model's name, with the words that leave it out of a range.
_BOUND = _any_of(
    rf"((?:less|lower|smaller) than |below |< ?)?(?<![\w.-])`?{_NUMBER}(?:\.0)?(?![\w-]|\.\d)"
    r"( \(exclusive)?"
)
# Smaller numbers are the low end of a range, an index or an error code.
_LEAST_LIMIT = 100
_STATUSES = (*_BAD_REQUEST, 413, 429, 500, 502)


def is_bad_generation(body: str) -> bool:
    return bool(_BAD_GENERATION.search(body))


def kind_of(body: str, status: int | None, retry_after: float | None) -> FailureKind | None:
    """`body` is the whole error, since its code often says more than its message."""
    # No wait helps a request that is by itself over the limit for a minute.
    if (minute := _TOKENS_A_MINUTE.search(body)) and int(minute[3]) > int(minute[2]):
        return "output_limit" if minute[1] else "overflow"
    if _AFFORDS_LESS.search(body):
        return "output_limit"
    timed = retry_after is not None or _PER_MINUTE.search(body)
    if status == 402 or _QUOTA.search(body) or (_QUOTA_UNLESS_TIMED.search(body) and not timed):
        return "quota"
    if _PLAN_WINDOW.search(body):
        return "overflow"
    if status in (401, 403) or _NOT_IN_PLAN.search(body):
        return "rejected" if _SCHEMA.search(body) else "unavailable"
    if status == 429 or _RATE_LIMIT.search(body):
        return None
    return _too_large(body, status) or _refused(body, status)


def _too_large(body: str, status: int | None) -> FailureKind | None:
    if _OVERFLOW.search(body):
        return "overflow"
    about_output = _OUTPUT_LIMIT.search(body) and not _LOWER_IS_NO_HELP.search(body)
    if about_output and (status in _BAD_REQUEST or _TOO_HIGH.search(body)):
        return "output_limit"
    return "overflow" if status == 413 or _OVERFLOW_UNLESS_OUTPUT.search(body) else None


def _refused(body: str, status: int | None) -> FailureKind | None:
    if _SCHEMA.search(body) or _CONTENT.search(body):
        return "rejected"
    if status in (*_BAD_REQUEST, 404, 410) and (_KEY.search(body) or _MODEL.search(body)):
        return "unavailable"
    return "rejected" if status in _BAD_REQUEST else None


def window_in(body: str) -> int | None:
    """The limit that an overflow names."""
    named = (_integer(match[match.lastindex or 0]) for match in _WINDOW.finditer(body))
    return min((number for number in named if number >= _LEAST_LIMIT), default=None)


def output_limit_in(message: str, asked: int) -> int | None:
    """However a refusal is worded, its limit is the highest number below what was asked for."""
    named = (
        _integer(number) - bool(below or exclusive)
        for below, number, exclusive in _BOUND.findall(message)
    )
    return max((n for n in named if _LEAST_LIMIT <= n < asked and n not in _STATUSES), default=None)


def objects_to(message: str, asked: int) -> bool:
    """Whether a refusal that doesn't name the output limit cites the value that was asked for."""
    # Not after a key, which is a server quoting the whole request.
    cited = re.search(rf"(?<![\w.-])(?<!['\"]:)(?<!['\"]: )({asked}|{asked:,})(?![\w-])", message)
    return bool(cited and not _LOWER_IS_NO_HELP.search(message) and not _SCHEMA.search(message))


def _integer(digits: str) -> int:
    return int(digits.replace(",", ""))
