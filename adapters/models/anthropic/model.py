"""Claude, and any other model behind the Messages API."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from turnlog.adapters.models.anthropic.answer_format import answer_format, usual_place
from turnlog.adapters.models.anthropic.containers import container_field, container_to_resume
from turnlog.adapters.models.anthropic.history import usual_quirks, write_history
from turnlog.adapters.models.anthropic.options import write_options
from turnlog.adapters.models.anthropic.stream import MessageFold
from turnlog.adapters.models.connection import Connection, Sdk
from turnlog.adapters.models.errors import ProviderFault
from turnlog.adapters.models.optional_fields import Amendment
from turnlog.adapters.models.provider import Endpoint, ProviderModel, plain_json
from turnlog.adapters.models.transcript import IMAGES, PDF, Json
from turnlog.adapters.models.typed.asking import ANTHROPIC_FIELD, SCHEMA_IN, without_field
from turnlog.commands.ports.model import ModelRequest, Prepared
from turnlog.domain.errors import ConfigurationError, ModelError

DEFAULT_MODEL = "claude-sonnet-5-5"
_SDK = Sdk(
    package="anthropic",
    client_class="AsyncAnthropic",
    model_class="AnthropicModel",
    resources=("messages.with_streaming_response",),
    default_url="https://api.anthropic.com",
    key_variables={"ANTHROPIC_API_KEY": "api_key", "ANTHROPIC_AUTH_TOKEN": "auth_token"},
    key_advice="Set ANTHROPIC_API_KEY.",
)
_CACHED = {"type": "ephemeral"}
_CLOUD = re.compile(r"Bedrock|Vertex|\bbedrock-|aiplatform\.")


class AnthropicModel(ProviderModel):
    """A model behind Anthropic's Messages API.

    Args:
        id: The model's name, with or without `anthropic/`.
        base_model: Anthropic's name for it, where `id` is a deployment's or a gateway's. The price, the window and the
            options that the model takes follow from this name.
        client: Your own `anthropic.AsyncAnthropic`. turnlog uses a copy with retries off, and never closes yours.
        api_key: By default `ANTHROPIC_API_KEY`, or else the token in `ANTHROPIC_AUTH_TOKEN`. An empty key is refused.
        base_url: By default `ANTHROPIC_BASE_URL`, or Anthropic's own address.
        server_tools: Tools that the provider runs, such as web search, in the API's own JSON.
        cache: False turns prompt caching off.
        context_window: In tokens. By default the price table's figure, or 200,000 for a model that it lacks.
        media_types: The attachments that the model takes. `()` means text only. By default images and PDFs.
        extra_body: More JSON for each request. A turn's options win over it, but None removes a key.

    Raises:
        ConfigurationError: An argument is wrong, there is no key, or `client` comes with `api_key` or `base_url`.
        MissingExtraError: There is no `client`, and the `anthropic` package is not installed.
    """

    default_window = 200_000

    def __init__(
        self,
        id: str = DEFAULT_MODEL,
        *,
        base_model: str | None = None,
        client: Any = None,
        api_key: str | None = None,
        base_url: str | None = None,
        server_tools: Sequence[Mapping[str, Any]] = (),
        cache: bool = True,
        context_window: int | None = None,
        media_types: Collection[str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        name = id.removeprefix("anthropic/") if isinstance(id, str) else id
        connection = Connection(_SDK, client, api_key, base_url)
        super().__init__("anthropic", name, base_model, connection, context_window, media_types, extra_body)
        self._server_tools: list[Json] = plain_json("server_tools", list(server_tools))
        if not all(isinstance(tool, dict) and "type" in tool for tool in self._server_tools):
            raise ConfigurationError(
                'server_tools is a list such as [{"type": "web_search_20250305", "name": "web_search"}].'
            )
        if self._extra_body.get("max_tokens", 1) is None:
            raise ConfigurationError("extra_body can't remove max_tokens: the Messages API requires it.")
        self._cache = cache
        self._in_cloud = bool(_CLOUD.search(f"{connection.client_classes} {connection.host}"))

    def prepare(self, request: ModelRequest) -> Prepared:
        answering = request.purpose == "answer"
        specs, about_tools = self._refusals.tools(self.id, request)
        tools: list[Json] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters} for tool in specs
        ]
        if answering:
            disabled = request.options.disabled_tools or ()
            tools += [tool for tool in self._server_tools if tool.get("name") not in disabled]
        adjustments = self._adjustments(request, self._usual_container(request, tools))
        place = usual_place(self._base_model or self._name)
        asking = self._asking(request, adjustments, ANTHROPIC_FIELD, place, answer_format)
        prefix = self._prefix(request, asking.system, tools, IMAGES | {PDF}, usual_quirks, adjustments)
        write_history(request.messages, prefix)
        options, notices = write_options(self.id, self._base_model or self._name, request.options)
        # A summary's prompt is never sent twice, so writing it to the cache would only cost more. The markers are all
        # alike, since the API refuses a longer life after a shorter one.
        marker = self._extra_body.get("cache_control") or _CACHED
        cached = {"cache_control": marker} if self._cache and answering else {}
        # A top-level cache marker applies to the last block, so earlier messages need none and never change.
        body = self._with_settings({**cached, "model": self._name, "stream": True}, options, notices)
        body.setdefault("max_tokens", _default_max_tokens(body))
        if asking.system.strip():
            body["system"] = [{"type": "text", "text": asking.system, **cached}]
        if tools:
            body["tools"] = tools
        body["messages"] = prefix.items

        if self._in_cloud and request.adjustments is None:
            adjustments["cache_control"] = None  # Bedrock and Vertex have refused it at the top level.
        if container := adjustments.get("container"):
            body["container"] = container_field(container, body.get("container"), request.messages)
        elif "container" in self._learned.on_trial(self._name, adjustments):
            notices.append(f"{self.id} no longer has this conversation's container, so the files in it are gone.")
        caching = bool(cached) or "cache_control" in body
        body = asking.written_into(self._without_refused(request, body, adjustments, notices))
        if caching and "cache_control" not in body:
            body["messages"] = _with_last_block_marked(prefix.items, marker)
        return Prepared(request, body, [*notices, *about_tools, *prefix.notices], prefix.binding, adjustments)

    def _usual_container(self, request: ModelRequest, tools: list[Json]) -> Json:
        given = self._extra_body.get("container")
        host_chose = isinstance(given, str) or "id" in (given or {})
        container = None if host_chose else container_to_resume(request.messages, tools)
        return {"container": container} if container else {}

    def _endpoint(self, prepared: Prepared) -> Endpoint:
        return Endpoint("messages", ("model", "max_tokens", "messages", "stream"), MessageFold())

    def _optional_fields(self, body: Json) -> Json:
        fields = super()._optional_fields(body)
        fields.pop("max_tokens", None)
        # Even the host's own marker can move to the last block, where it does the same.
        return fields | ({"cache_control": body["cache_control"]} if "cache_control" in body else {})

    def _amendments(self, prepared: Prepared, fault: ProviderFault, error: ModelError) -> Sequence[Amendment]:
        container = prepared.adjustments.get("container")
        if container and fault.effective_status in (400, 404) and "container" in fault.wording.lower():
            return [Amendment("container", None, container)]
        if SCHEMA_IN in prepared.adjustments:
            # Beside the answer's format, the host's own `output_config` would pass for one that may be amended.
            body, hosts = (without_field(it, ANTHROPIC_FIELD) for it in (prepared.body, self._extra_body))
            if body.get("output_config") == hosts.get("output_config"):
                body.pop("output_config", None)
            prepared = replace(prepared, body=body)
        return super()._amendments(prepared, fault, error)


def _with_last_block_marked(messages: list[Json], marker: Json) -> list[Json]:
    if not messages:
        return messages
    *earlier, last = messages[-1]["content"]
    return [*messages[:-1], messages[-1] | {"content": [*earlier, last | {"cache_control": marker}]}]


def _default_max_tokens(body: Json) -> int:
    """Thinking counts against `max_tokens`, so the default leaves extra room for it."""
    effort = body.get("output_config", {}).get("effort")
    budget: int = body.get("thinking", {}).get("budget_tokens", 0)
    return 64_000 if effort in ("xhigh", "max") else budget + 16_000
