"""The shapes of common tokens: those of detect-secrets that are precise, and some that it lacks.

detect-secrets is slow to import, so it is loaded only when a text has the sign of such a token.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module

from ...core.secret_forms import could_be_a_key, could_be_a_password
from ...core.secrets import Shape

_Span = tuple[int, int] | None

# An escape such as \n, %3D or a colour's may stand right before a token, and a word may not.
_IN_A_WORD = re.compile(rb"(?<=[A-Za-z0-9]{2})(?<!%[0-9A-F]{2})(?<![0-9]m)")
_REST_OF_WORD = re.compile(rb"[\w-]*")
_EXAMPLE = re.compile(rb"x{8}|X{8}|EXAMPLE$")

_LINE = rb"[A-Za-z0-9+/=]"
_KEY_TITLE = rb"[A-Z0-9 ]{0,20}PRIVATE KEY"
# A header with no key after it is only code that handles keys. A key may lack its end.
_PRIVATE_KEY = (
    rb"(?s)-----BEGIN %(title)s(?: BLOCK)?-----"
    rb"(?>(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*|\\[nr]|[^A-Za-z]){0,60}?%(line)s{40}"
    rb"(?:.{0,16000}?-----END %(title)s(?: BLOCK)?-----|%(line)s*+(?:.{1,24}?%(line)s{40,}+)*+)"
) % {b"title": _KEY_TITLE, b"line": _LINE}
_URL_PASSWORD = rb"""[^\s/:@]{0,99}:([^\s/@$<{\[*"'\\][^\s/@"'\\]{7,199})@"""
_SCHEME, _HOST = re.compile(rb"(?i)(?<=[a-z0-9+]{3})://"), re.compile(rb"@[\w.:/\[\]-]{4}")
_HOST_OF_EXAMPLES = re.compile(rb"@(localhost|127\.0\.0\.1|host|([\w-]+\.)*example\.\w+)\b")


@cache
def _detector(name: str) -> list[re.Pattern[bytes]]:
    module, _, kind = name.partition(".")
    found = getattr(import_module(f"detect_secrets.plugins.{module}"), kind).denylist
    return [re.compile(pattern.pattern.encode(), pattern.flags & ~re.UNICODE) for pattern in found]


def _whole_token(patterns: Callable[[], list[re.Pattern[bytes]]], data: bytes, at: int) -> _Span:
    if _IN_A_WORD.match(data, at):
        return None
    for pattern in patterns():
        # Tokens have grown longer than some patterns say.
        if (found := pattern.match(data, at)) and (rest := _REST_OF_WORD.match(data, found.end())):
            return None if _EXAMPLE.search(data, at, rest.end()) else (at, rest.end())
    return None


def _token(source: str, starts: str, sign: bytes, detector: str | None = None) -> Shape:
    """Without a `detector`, the sign is the whole pattern."""
    literal = tuple(starts.encode().split())

    @cache
    def patterns() -> list[re.Pattern[bytes]]:
        if detector:
            return _detector(detector)
        return [re.compile(re.escape(start) + sign) for start in literal]

    return Shape(source, literal, sign, partial(_whole_token, patterns))


def _last_group(pattern: bytes, data: bytes, at: int) -> _Span:
    found = re.compile(pattern).match(data, at)
    return found.span(found.lastindex or 0) if found else None


def _is_text(data: bytes) -> bool:
    try:
        data.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return False
    return True


def _url_password(data: bytes, at: int) -> _Span:
    if not (span := _last_group(b"://" + _URL_PASSWORD, data, at)):
        return None
    # Random bytes have this shape every few gigabytes, but not as text or in a whole URL.
    is_whole = _SCHEME.match(data, at) and _HOST.match(data, span[1])
    if not (is_whole or _is_text(data[at : span[1]])):
        return None
    counts = could_be_a_key if _HOST_OF_EXAMPLES.match(data, span[1]) else could_be_a_password
    return span if counts(data[slice(*span)].decode(errors="replace")) else None


def in_context(source: str, start: str, pattern: bytes, sign: bytes = b"") -> Shape:
    """The one group of `pattern`, which follows `start`."""
    span = partial(_last_group, re.escape(start.encode()) + pattern)
    return Shape(source, (start.encode(),), sign or pattern, span)


_AWS, _GITLAB = "aws.AWSKeyDetector", "gitlab_token.GitLabTokenDetector"
_GITHUB, _SLACK = "github_token.GitHubTokenDetector", "slack.SlackDetector"

SHAPES = (
    _token("AWS access key", "AKIA ASIA ABIA ACCA", rb"[0-9A-Z]{16}\b", _AWS),
    _token(
        "Azure storage key",
        "AccountKey=",
        _LINE + rb"{40}",
        "azure_storage_key.AzureStorageKeyDetector",
    ),
    _token("GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", rb"\w{20}", _GITHUB),
    _token(
        "GitLab token", "glpat- gldt- glft- glsoat- glrt- glcbt- glptt-", rb"[\w-]{20}", _GITLAB
    ),
    _token("JSON web token", "eyJ", rb"[\w-]{10,}\.eyJ[\w-]{10}", "jwt.JwtTokenDetector"),
    _token("PyPI token", "pypi-AgE", rb"[\w-]{20}", "pypi_token.PypiTokenDetector"),
    _token("SendGrid key", "SG.", rb"[\w-]{22}\.", "sendgrid.SendGridDetector"),
    _token("Slack token", "xoxa- xoxb- xoxp- xoxo- xoxs- xoxr-", rb"\d+-[\w-]{8}", _SLACK),
    _token("Slack webhook", "https://hooks.slack.com/services/", rb"T\w+/B", _SLACK),
    _token("Square secret", "sq0csp-", rb"[\w-]{20}", "square_oauth.SquareOAuthDetector"),
    _token("Stripe key", "sk_live_ rk_live_", rb"\w{20}", "stripe.StripeDetector"),
    _token("API key", "sk-", rb"(?:(?:ant|proj|or|svcacct|admin)-[\w-]{20}|[A-Za-z0-9]{20})"),
    _token("GitHub token", "github_pat_", rb"\w{30}"),
    _token("Google API key", "AIza", rb"[\w-]{34}(?:\w\b|-)"),
    _token("access token", "hf_ gsk_ npm_ xai- whsec_", rb"[A-Za-z0-9]{30}"),
    _token("Discord webhook", "https://discord.com/api/webhooks/", rb"\d+/[\w-]{30}"),
    Shape("password in a URL", (b"://",), _URL_PASSWORD, _url_password),
    Shape(
        "private key",
        (b"-----BEGIN ",),
        _KEY_TITLE,
        partial(_last_group, _PRIVATE_KEY),
        rb"[A-Z0-9 ]{0,32}|%s(?:(?!KEY(?: BLOCK)?-----.).){0,16000}" % _KEY_TITLE,
    ),
)
