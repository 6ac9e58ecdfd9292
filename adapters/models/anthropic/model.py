"""Claude, and any other model behind the Messages API."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from turnlog.adapters.models.anthropic.history import write_history
from turnlog.adapters.models.anthropic.options import write_options
from turnlog.adapters.models.anthropic.stream import MessageFold
from turnlog.adapters.models.connection import Connection, Sdk
from turnlog.adapters.models.provider import Endpoint, ProviderModel, plain_json
from turnlog.adapters.models.transcript import IMAGES, PDF, Json
from turnlog.commands.ports.model import ModelRequest, Prepared
from turnlog.domain.errors import ConfigurationError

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


class AnthropicModel(ProviderModel):
    """A model behind Anthropic's Messages API.

    Args:
        id: The model's name, with or without `anthropic/`.
        client: Your own `anthropic.AsyncAnthropic`. turnlog uses a copy with retries off, and never closes yours.
        api_key: By default `ANTHROPIC_API_KEY`, or else the token in `ANTHROPIC_AUTH_TOKEN`. An empty key is refused.
        base_url: By default `ANTHROPIC_BASE_URL`, or Anthropic's own address.
        server_tools: Tools that the provider runs, such as web search, in the API's own JSON.
        cache: False turns prompt caching off.
        context_window: In tokens. By default the price table's figure, or 200,000 for a model that it lacks.
        media_types: The attachments that the model takes. `()` means text only. By default images and PDFs.
        extra_body: More JSON for each request. A turn's options win over it.

    Raises:
        ConfigurationError: An argument is wrong, there is no key, or `client` comes with `api_key` or `base_url`.
        MissingExtraError: There is no `client`, and the `anthropic` package is not installed.
    """

    default_window = 200_000

    def __init__(
        self,
        id: str = DEFAULT_MODEL,
        *,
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
        super().__init__("anthropic", name, connection, context_window, media_types, extra_body)
        self._server_tools: list[Json] = plain_json("server_tools", list(server_tools))
        if not all(isinstance(tool, dict) and "type" in tool for tool in self._server_tools):
            raise ConfigurationError(
                'server_tools is a list such as [{"type": "web_search_20250305", "name": "web_search"}].'
            )
        self._cache = cache

    def prepare(self, request: ModelRequest) -> Prepared:
        answering = request.purpose == "answer"
        tools: list[Json] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
        if answering:
            disabled = request.options.disabled_tools or ()
            tools += [tool for tool in self._server_tools if tool.get("name") not in disabled]
        prefix = self._prefix(request.system, tools)
        write_history(request.messages, prefix)
        options, notices = write_options(self.id, request.options)
        body: Json = {"model": self._name, "stream": True, **self._extra_body, **options}
        body.setdefault("max_tokens", _default_max_tokens(body))
        # A summary's prompt is never sent twice, so writing it to the cache would only cost more.
        cached = {"cache_control": _CACHED} if self._cache and answering else {}
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system, **cached}]
        if tools:
            body["tools"] = tools
        # A top-level cache marker applies to the last block, so earlier messages need none and never change.
        return Prepared(request, {**cached, **body, "messages": prefix.items}, notices, prefix.binding)

    def _endpoint(self, prepared: Prepared) -> Endpoint:
        return Endpoint("messages", ("model", "max_tokens", "messages", "stream"), MessageFold(self._listing))

    def _usual_media_types(self) -> Collection[str]:
        return IMAGES | {PDF}


def _default_max_tokens(body: Json) -> int:
    """Thinking counts against `max_tokens`, so the default leaves extra room for it."""
    effort = body.get("output_config", {}).get("effort")
    budget: int = body.get("thinking", {}).get("budget_tokens", 0)
    return 64_000 if effort in ("xhigh", "max") else budget + 16_000
