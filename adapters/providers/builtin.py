"""The providers that need only a key in the environment, in the order that they are tried."""

from dataclasses import dataclass

_COMPLETIONS = "openai-completions"


@dataclass(frozen=True)
class Builtin:
    api: str
    base_url: str
    key_variable: str
    default_model: str
    # Its name in the genai-prices catalog.
    catalog: str
    url_variable: str = ""


BUILTIN = {
    "anthropic": Builtin(
        "anthropic-messages",
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        "claude-sonnet-5-5",
        "anthropic",
        "ANTHROPIC_BASE_URL",
    ),
    "openai": Builtin(
        _COMPLETIONS,
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        "gpt-5.5",
        "openai",
        "OPENAI_BASE_URL",
    ),
    "openrouter": Builtin(
        _COMPLETIONS,
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        "anthropic/claude-sonnet-5.5",
        "openrouter",
    ),
    "deepseek": Builtin(
        _COMPLETIONS, "https://api.deepseek.com", "DEEPSEEK_API_KEY", "deepseek-v4-pro", "deepseek"
    ),
    "groq": Builtin(
        _COMPLETIONS,
        "https://api.groq.com/openai/v1",
        "GROQ_API_KEY",
        "openai/gpt-oss-120b",
        "groq",
    ),
    "xai": Builtin(_COMPLETIONS, "https://api.x.ai/v1", "XAI_API_KEY", "grok-4.7", "x-ai"),
}

# Keys of other model providers, which are kept from the kernel and the log all the same.
_OTHER_PROVIDERS = (
    "AZURE_OPENAI CEREBRAS FIREWORKS GEMINI GOOGLE GOOGLE_CLOUD KIMI MINIMAX MISTRAL MOONSHOT "
    "PRIME TOGETHER XIAOMI ZAI"
)
KEY_VARIABLES = frozenset(
    {
        *(provider.key_variable for provider in BUILTIN.values()),
        *(f"{name}_API_KEY" for name in _OTHER_PROVIDERS.split()),
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_OAUTH_TOKEN",
        "AWS_BEARER_TOKEN_BEDROCK",
    }
)
