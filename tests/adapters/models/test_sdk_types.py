"""The strict provider is our own work, so bodies are also held against the SDKs' generated types."""

import importlib
from collections.abc import Iterator

import pytest
from pydantic import TypeAdapter

from tests.support.strict_provider import Call, Thinking
from tests.support.strict_provider.attempts import attempt
from turnlog.commands.ports.model import ToolSpec
from turnlog.domain.content import AttachmentPart, Message, TextPart

PARAMETERS = {
    "anthropic": ("anthropic.types.message_create_params", "MessageCreateParamsStreaming"),
    "chat": ("openai.types.chat.completion_create_params", "CompletionCreateParamsStreaming"),
    "responses": ("openai.types.responses.response_create_params", "ResponseCreateParamsStreaming"),
}


def drained(value):
    """pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: drained(item) for key, item in value.items()}
    return [drained(item) for item in value] if isinstance(value, list | Iterator) else value


@pytest.mark.slow
@pytest.mark.parametrize("schema", [None, {"type": "object", "properties": {"sum": {"type": "integer"}}}])
async def test_every_field_of_a_request_is_one_that_the_sdk_knows(provider, connect, wire, schema):
    files = [
        AttachmentPart(attachment_id=kind, media_type=kind, data="AA==") for kind in ("image/png", "application/pdf")
    ]
    question = Message(role="user", parts=(*files, TextPart(text="Add these.")))
    model = connect(wire, {"anthropic": "claude-opus-5-5", "chat": "gpt-5.2"}.get(wire))
    options = {
        "tools": [ToolSpec("add", "Adds.", {"type": "object"})],
        "reasoning_effort": "low",
        "response_tokens": 4_000,
        "schema": schema,
    }
    provider.queue([*[Thinking("hm")] * (wire != "chat"), "Adding.", Call("add", {"a": 1})])
    first = await attempt(model, question, **options)
    await attempt(model, question, *first.with_results, **options)

    module, name = PARAMETERS[wire]
    body, checker = provider.requests[1].body, TypeAdapter(getattr(importlib.import_module(module), name))
    assert drained(checker.validate_python(body)) == body  # A field that the type lacks would have been dropped.
