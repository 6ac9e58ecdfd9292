"""Recovers the system prompt, tools and model settings from a logged request body, in any provider's format."""

import json
from collections.abc import Mapping
from typing import Any

from turnlog.adapters.models.anthropic import AnthropicModel
from turnlog.adapters.models.mock import MockModel
from turnlog.adapters.models.openai import OpenAIModel
from turnlog.adapters.models.openai.chat_history import INSTRUCTIONS_HEADING
from turnlog.adapters.models.provider import OWN_KEYS
from turnlog.adapters.models.transcript import IMAGES, PDF
from turnlog.adapters.models.typed.asking import ANTHROPIC_FIELD, CHAT_FIELD, RESPONSES_FIELD, SCHEMA_IN, without_field
from turnlog.adapters.models.typed.prompt import without_schema
from turnlog.commands.ports.model import Model, ModelRequest, ToolSpec
from turnlog.domain.content import text_message
from turnlog.domain.options import TurnOptions


def system_prompt_of(body: Mapping[str, Any]) -> str:
    """Without the schema of a typed answer, which the model adds again. An offline model adds none."""
    system = _system_text(body)
    return without_schema(system) if "stream" in body else system


def _system_text(body: Mapping[str, Any]) -> str:
    first = (body.get("messages") or body.get("input") or [{}])[0]
    if isinstance(said := first.get("content"), str) and said.startswith(INSTRUCTIONS_HEADING):
        return said.removeprefix(INSTRUCTIONS_HEADING)
    system = first["content"] if first.get("role") == "system" else body.get("system") or body.get("instructions", "")
    return system if isinstance(system, str) else "".join(block["text"] for block in system)


def tools_of(body: Mapping[str, Any]) -> list[ToolSpec]:
    functions = (tool.get("function", tool) for tool in body.get("tools", ()))
    return [
        ToolSpec(tool["name"], tool["description"], _schema(tool)) for tool in functions if _schema(tool) is not None
    ]


def unsent_model_like(
    model_id: str, body: Mapping[str, Any], options: TurnOptions, window: int | None, adjustments: Mapping[str, Any]
) -> Model:
    """A model that would prepare this body from these options. It has no key, as its requests are never sent."""
    if "stream" not in body:
        offline = MockModel()
        offline.id, offline.context_window = model_id, window or offline.context_window
        return offline
    hello = [text_message("user", "Hello")]
    request = ModelRequest(system_prompt_of(body), hello, tools_of(body), options, adjustments=adjustments)
    plain = _provider_model(model_id, body, adjustments).prepare(request).body
    if SCHEMA_IN in adjustments:  # The field is the turn's, and no setting of the model.
        is_anthropic = model_id.startswith("anthropic/")
        path = ANTHROPIC_FIELD if is_anthropic else CHAT_FIELD if "messages" in body else RESPONSES_FIELD
        body, plain = without_field(body, path), without_field(plain, path)
    extra = {key: body.get(key) for key in (*body, *plain) if key not in OWN_KEYS and plain.get(key) != body.get(key)}
    if "container" in extra and adjustments.get("container"):  # The id is the conversation's, and the rest the host's.
        extra["container"] = {key: value for key, value in body["container"].items() if key != "id"}
    if marker := _marker_on_last_block(body):
        extra.setdefault("cache_control", marker)
    text = json.dumps(body)
    shown = [kind for kind in (*IMAGES, PDF) if f'"media_type": "{kind}"' in text or f'"data:{kind};' in text]
    return _provider_model(model_id, body, adjustments, context_window=window, extra_body=extra, media_types=shown)


def _provider_model(model_id: str, body: Mapping[str, Any], adjustments: Mapping[str, Any], **settings: Any) -> Model:
    provider, _, name = model_id.partition("/")
    # A dummy address keeps environment variables from applying. With OpenAI's address, a name like openai/gpt-oss would
    # lose its prefix.
    settings |= {"api_key": "no-key", "base_url": "http://unsent.invalid", "base_model": adjustments.get("base_model")}
    if provider == "anthropic":
        server_tools = [tool for tool in body.get("tools", ()) if _schema(tool) is None]
        cache = "cache_control" in body or _marker_on_last_block(body) is not None
        return AnthropicModel(name, server_tools=server_tools, cache=cache, **settings)
    return OpenAIModel(
        body["model"],
        provider=provider,
        api="auto" if "api" in adjustments else "chat" if "messages" in body else "responses",
        max_tokens_field="max_tokens" if "max_tokens" in body else "max_completion_tokens",
        **settings,
    )


def _marker_on_last_block(body: Mapping[str, Any]) -> Any:
    content = (body.get("messages") or [{}])[-1].get("content")
    return content[-1].get("cache_control") if content and isinstance(content, list) else None


def _schema(tool: Mapping[str, Any]) -> Any:
    """None for a tool that the provider runs."""
    return tool.get("parameters", tool.get("input_schema"))
