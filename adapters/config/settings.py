"""The shapes of settings.json and models.json. Keys are camelCase, as Prime Agent's are."""

import os
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec

from ...core.events import SandboxMode
from .json_files import read_json
from .text_files import Warn

Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
THINKING_LEVELS: tuple[str, ...] = get_args(Thinking)

Tokens = Annotated[int, msgspec.Meta(gt=0, le=10**9)]
Milliseconds = Annotated[float, msgspec.Meta(gt=0, le=86_400_000)]
Price = Annotated[float, msgspec.Meta(ge=0, le=10**6)]


class Section(msgspec.Struct, frozen=True, rename="camel"):
    pass


class Retry(Section, frozen=True):
    max_retries: Annotated[int, msgspec.Meta(ge=0)] = 4
    base_delay_ms: Annotated[float, msgspec.Meta(ge=0, le=86_400_000)] = 1_000


class Timeouts(Section, frozen=True):
    connect_ms: Milliseconds = 15_000
    # A local model can take many minutes to read a long prompt.
    first_token_ms: Milliseconds = 1_200_000
    stall_ms: Milliseconds = 300_000


class Guard(Section, frozen=True):
    model: str | None = None


class AutoRefine(Section, frozen=True):
    enabled: bool = False
    turn_interval: Annotated[int, msgspec.Meta(gt=0)] = 25


class HarnessSettings(Section, frozen=True):
    prompt_tokens: Annotated[int, msgspec.Meta(ge=200)] = 4_000


class SandboxSettings(Section, frozen=True):
    mode: SandboxMode = "auto"
    network: Literal["on", "off"] = "on"
    write: list[str] = []
    read: list[str] = []
    env: list[str] = []


class StoreSetting(Section, frozen=True):
    # A PostgreSQL URL. Without one, the log is in the home.
    store: str | None = None


class Settings(StoreSetting, frozen=True):
    default_provider: str | None = None
    default_model: str | None = None
    default_thinking_level: Thinking | None = None
    retry: Retry = Retry()
    timeouts: Timeouts = Timeouts()
    guard: Guard = Guard()
    auto_refine: AutoRefine = AutoRefine()
    harness: HarnessSettings = HarnessSettings()
    sandbox: SandboxMode | SandboxSettings = "auto"


class Cost(Section, frozen=True):
    """US dollars for a million tokens. Cache prices that aren't given are the input price."""

    input: Price = 0
    output: Price = 0
    cache_read: Price | None = None
    cache_write: Price | None = None


class Compat(Section, frozen=True):
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    supports_usage_in_streaming: bool | None = None
    supports_reasoning_effort: bool | None = None
    # refold sends none of these three, so it suits a server whichever way they are set.
    supports_store: bool | None = None
    supports_developer_role: bool | None = None
    supports_strict_mode: bool | None = None


class ModelConfig(Section, frozen=True):
    id: Annotated[str, msgspec.Meta(min_length=1)]
    name: str | None = None
    api: str | None = None
    reasoning: bool | None = None
    input: list[str] | None = None
    context_window: Tokens | None = None
    max_tokens: Tokens | None = None
    cost: Cost | None = None
    compat: Compat = Compat()


class ProviderConfig(Section, frozen=True):
    base_url: str | None = None
    api: str | None = None
    api_key: str | None = None
    headers: dict[str, str] = {}
    auth_header: bool = False
    compat: Compat = Compat()
    models: list[ModelConfig] = []


class Models(Section, frozen=True):
    providers: dict[str, ProviderConfig] = {}


def default_home() -> Path:
    return Path(os.environ.get("REFOLD_HOME") or "~/.refold")


def read_settings(home: Path, warn: Warn) -> Settings:
    return read_json(home / "settings.json", Settings, warn)


def read_models(home: Path, warn: Warn) -> Models:
    return read_json(home / "models.json", Models, warn)
