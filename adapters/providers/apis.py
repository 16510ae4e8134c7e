"""The wire APIs by name."""

import msgspec

from ...core.messages import ModelChoice, Request
from . import anthropic_messages, openai_completions

APIS = {api.name: api for api in (openai_completions.API, anthropic_messages.API)}


def body_of(model: ModelChoice, request: Request) -> bytes:
    return msgspec.json.encode(APIS[model.api].encode(model, request))


def encode_as(encoder: str, model: ModelChoice, request: Request) -> bytes | None:
    """The body that `encoder` made, or None if that version of it is gone."""
    api = APIS.get(model.api)
    return body_of(model, request) if api and api.encoder == encoder else None
