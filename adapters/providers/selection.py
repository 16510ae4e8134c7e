"""Turns a model's name, the settings and the environment into an endpoint to call."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import msgspec

from ...core.errors import UsageError
from ...core.messages import ModelChoice
from ..config.settings import Compat, ModelConfig, Models, ProviderConfig, Settings
from .apis import APIS
from .builtin import BUILTIN
from .credentials import Credential, header_credential
from .prices import Pricing, catalog_entry, listed_pricing

DEFAULT_WINDOW = 128_000
DEFAULT_MAX_TOKENS = 16_384

_THINKING_BUDGETS = {"minimal": 1_024, "low": 2_048, "medium": 6_000, "high": 12_000}
_MIN_ANSWER_TOKENS = 1_024
# Claude takes an effort level from 4.6 on. Earlier models, and other vendors', take a budget.
_TAKES_EFFORT = re.compile(r"claude-[a-z]+-(4[-.][6-9](?!\d)|[5-9])")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
_EXAMPLE = (
    '{"providers": {"local": {"baseUrl": "http://localhost:11434/v1", '
    '"api": "openai-completions", "models": [{"id": "qwen3"}]}}}'
)


@dataclass(frozen=True)
class Endpoint:
    choice: ModelChoice
    url: str = field(repr=False)
    key: Credential | None
    bearer: bool
    headers: dict[str, Credential]
    pricing: Pricing | None


class ModelRow(msgspec.Struct, frozen=True):
    # PROVIDER/ID, as --model takes it.
    name: str
    provider: str
    id: str
    api: str
    context_window: int | None


@dataclass(frozen=True)
class Catalog:
    """The models that this home can reach."""

    home: Path
    settings: Settings
    models: Models

    @property
    def _file(self) -> Path:
        return self.home / "models.json"

    def name_of(self, model: str | None, provider: str | None = None) -> str:
        """PROVIDER/ID for what the user gave, or for the default if they gave nothing."""
        if model is None and provider is None:
            model, provider = self.settings.default_model, self.settings.default_provider
            try:
                return self._full_name(model, provider)
            except UsageError as error:
                if model is None and provider is None:
                    raise
                source = f"{self.home / 'settings.json'}: defaultProvider, defaultModel"
                raise UsageError(f"{source}: {error}") from None
        return self._full_name(model, provider)

    def _full_name(self, model: str | None, provider: str | None) -> str:
        model, provider = (model or "").strip() or None, (provider or "").strip() or None
        if provider is None and model is not None:
            prefix, _, rest = model.partition("/")
            if rest and (prefix in self.models.providers or prefix in BUILTIN):
                provider, model = prefix, rest
            else:
                named = (name for name in self.models.providers if model.startswith(f"{name}/"))
                provider = next(named, None) or self._provider_listing(model)
        provider = provider or self._first_usable_provider()
        listed = [entry.id for entry in self._provider(provider).models]
        if model is None:
            if not listed and provider not in BUILTIN:
                raise self._lists_no_models(provider)
            model = listed[0] if listed else BUILTIN[provider].default_model
        elif model not in listed:
            model = model.removeprefix(f"{provider}/")
        # A local server answers to any id, so a typo would put a false name in the log.
        if listed and model not in listed and provider not in BUILTIN:
            raise UsageError(
                f"unknown model {provider}/{model}; add it to {self._file}, "
                f"or use one of: {', '.join(listed[:20])}"
            )
        return f"{provider}/{model}"

    def _provider_listing(self, model: str) -> str:
        providers = self.models.providers
        listing = [name for name in providers if any(m.id == model for m in providers[name].models)]
        if len(listing) == 1:
            return listing[0]
        if listing:
            raise UsageError(f"{' and '.join(listing)} each have {model}; use PROVIDER/{model}")
        raise UsageError(f"unknown model {model!r}; use PROVIDER/ID{self._known_providers()}")

    def _first_usable_provider(self) -> str:
        for name, provider in self.models.providers.items():
            if provider.models or (name in BUILTIN and provider.api_key):
                return name
        for name, builtin in BUILTIN.items():
            if os.environ.get(builtin.key_variable, "").strip():
                return name
        for name, provider in self.models.providers.items():
            if provider.base_url:
                raise self._lists_no_models(name)
        raise UsageError(
            "no model is set up (`refold demo` needs none). Set ANTHROPIC_API_KEY or "
            f"OPENAI_API_KEY, or describe a server in {self._file}, as in {_EXAMPLE}"
        )

    def _lists_no_models(self, provider: str) -> UsageError:
        return UsageError(
            f"{self._file}: providers.{provider} lists no models; "
            f'add "models": [{{"id": "ID"}}] to it, or use --model {provider}/ID'
        )

    def _known_providers(self) -> str:
        names = ", ".join(dict.fromkeys([*self.models.providers, *BUILTIN]))
        return f" with one of {names}, or add a provider to {self._file}"

    def _provider(self, name: str) -> ProviderConfig:
        if name not in self.models.providers and name not in BUILTIN:
            raise UsageError(f"unknown provider {name!r}; go{self._known_providers()}")
        if "/" in name:
            raise UsageError(
                f"{self._file}: providers.{name}: a provider's name can't hold a slash, "
                "which separates PROVIDER/ID; rename it"
            )
        return self.models.providers.get(name, ProviderConfig())

    def endpoint(self, name: str, thinking: str | None) -> Endpoint:
        provider_name, _, model_id = name.partition("/")
        provider, builtin = self._provider(provider_name), BUILTIN.get(provider_name)
        model = next((m for m in provider.models if m.id == model_id), ModelConfig(model_id))
        where = f"{self._file}: providers.{provider_name}"

        api = model.api or provider.api or (builtin.api if builtin else None)
        if api not in APIS:
            raise UsageError(f"{where}.api is {api or 'missing'}; use {' or '.join(APIS)}")
        url = self._url(provider_name, api, where)
        window, pricing = None, listed_pricing(model.cost) if model.cost else None
        if builtin and not (model.context_window and pricing):
            window, catalog_pricing = catalog_entry(builtin.catalog, model_id)
            pricing = pricing or catalog_pricing
        window = model.context_window or window or DEFAULT_WINDOW
        max_tokens = model.max_tokens or max(1, min(DEFAULT_MAX_TOKENS, window // 2))

        level = None if thinking == "off" or model.reasoning is False else thinking
        if api == "anthropic-messages":
            settings = _anthropic_settings(model_id, level, max_tokens)
        else:
            own = {k: v for k, v in msgspec.structs.asdict(model.compat).items() if v is not None}
            compat = msgspec.structs.replace(provider.compat, **own)
            settings = _completions_settings(compat, level, urlsplit(url).hostname)
        # The built-in providers' current models all take images.
        if "image" in model.input if model.input else builtin and not provider.base_url:
            settings["images"] = True
        if bad := next((n for n in provider.headers if not _HEADER_NAME.fullmatch(n)), None):
            raise UsageError(f"{where}.headers: {bad!r} is not a header's name")
        if bad := next((n for n in provider.headers if n.lower() in _FRAMING_HEADERS), None):
            raise UsageError(f"{where}.headers.{bad} depends on each request's body; remove it")
        return Endpoint(
            choice=ModelChoice(provider_name, model_id, api, window, max_tokens, settings),
            url=url,
            key=self._key(provider_name, where),
            bearer=provider.auth_header,
            headers={
                header: header_credential(header, value, f"{where}.headers.{header}")
                for header, value in provider.headers.items()
            },
            pricing=pricing,
        )

    def usable(self) -> list[ModelRow]:
        """The models that models.json lists, and the default of each provider with a key."""
        return [
            ModelRow(f"{name}/{m.id}", name, m.id, m.api or provider.api or "", m.context_window)
            for name, provider in self.models.providers.items()
            for m in provider.models
        ] + [
            ModelRow(f"{name}/{row.default_model}", name, row.default_model, row.api, None)
            for name, row in BUILTIN.items()
            if os.environ.get(row.key_variable, "").strip()
        ]

    def _url(self, name: str, api: str, where: str) -> str:
        base, source = self._provider(name).base_url, f"{where}.baseUrl"
        if base is None and (builtin := BUILTIN.get(name)):
            base = os.environ.get(builtin.url_variable) or builtin.base_url
            source = builtin.url_variable
        try:
            parts = urlsplit((base or "").strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or re.search(r"[\s\0-\x1f]", parts.geturl()):
            raise UsageError(f"{source} must be a URL such as http://localhost:8080/v1")
        return urlunsplit(parts._replace(path=APIS[api].url(parts.path.rstrip("/"))))

    def _key(self, name: str, where: str) -> Credential | None:
        provider, builtin = self._provider(name), BUILTIN.get(name)
        if builtin and os.environ.get(builtin.key_variable, "").strip():
            return Credential(builtin.key_variable, builtin.key_variable)
        if provider.api_key:
            return Credential(provider.api_key.strip(), f"{where}.apiKey")
        if builtin and not provider.base_url and not os.environ.get(builtin.url_variable):
            raise UsageError(f"{name} needs a key; set {builtin.key_variable}")
        return None


def _completions_settings(compat: Compat, level: str | None, host: str | None) -> dict[str, Any]:
    usual_field = "max_completion_tokens" if host == "api.openai.com" else "max_tokens"
    return {
        "max_tokens_field": compat.max_tokens_field or usual_field,
        "usage_in_streaming": compat.supports_usage_in_streaming is not False,
        "effort": None if compat.supports_reasoning_effort is False else level,
    }


def _anthropic_settings(model_id: str, level: str | None, max_tokens: int) -> dict[str, Any]:
    if level is None:
        return {}
    if _TAKES_EFFORT.search(model_id):
        return {"effort": "low" if level == "minimal" else level}
    budget = min(_THINKING_BUDGETS.get(level, max_tokens), max_tokens - _MIN_ANSWER_TOKENS)
    if budget < _THINKING_BUDGETS["minimal"]:
        raise UsageError(f"thinking needs a maxTokens of 2048 or more, and {model_id} has less")
    return {"thinking_budget": budget}
