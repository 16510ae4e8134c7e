"""The wire APIs by name."""

import msgspec

from ...core.harness.diffs import ReadBlob
from ...core.messages import ModelChoice, Request
from . import (
    anthropic_messages,
    bedrock_converse,
    google_generative_ai,
    openai_completions,
    openai_responses,
)
from .images import with_images

APIS = {
    api.name: api
    for api in (
        openai_completions.API,
        openai_responses.API,
        anthropic_messages.API,
        google_generative_ai.API,
        bedrock_converse.API,
    )
}


def body_of(model: ModelChoice, request: Request, read_blob: ReadBlob) -> bytes:
    return msgspec.json.encode(
        APIS[model.api].encode(model, with_images(model, request, read_blob))
    )
