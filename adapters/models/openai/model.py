"""OpenAI's models, and any other behind Chat Completions."""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any, Literal

from turnlog.adapters.models.connection import Connection, Sdk
from turnlog.adapters.models.errors import ProviderFault
from turnlog.adapters.models.openai.chat_history import write_messages
from turnlog.adapters.models.openai.chat_stream import ChatFold
from turnlog.adapters.models.openai.options import Family, chat_options, responses_options
from turnlog.adapters.models.openai.responses_history import write_input
from turnlog.adapters.models.openai.responses_stream import ResponseFold
from turnlog.adapters.models.provider import Endpoint, ProviderModel
from turnlog.adapters.models.transcript import IMAGES, PDF, Json
from turnlog.commands.ports.model import ModelRequest, Prepared
from turnlog.domain.errors import ConfigurationError, ModelError
from turnlog.domain.turn.usage import TokenCounts

Api = Literal["auto", "chat", "responses"]

_SDK = Sdk(
    package="openai",
    client_class="AsyncOpenAI",
    model_class="OpenAIModel",
    resources=("chat.completions.with_streaming_response", "responses.with_streaming_response"),
    default_url="https://api.openai.com/v1",
    key_variables={"OPENAI_API_KEY": "api_key"},
    key_advice="Set OPENAI_API_KEY (to any word, for a server that checks none).",
)
_TEXT_ONLY = re.compile(r"gpt-3\.5|gpt-4(-0\d+)?$|gpt-oss|o[13]-mini|deepseek-(chat|reasoner|r1|v3)")
_ASKS_FOR_RESPONSES = re.compile(r"v1/responses|responses (api|endpoint)|function tools with reasoning", re.IGNORECASE)


class OpenAIModel(ProviderModel):
    """One of OpenAI's models, or a model of any server that speaks Chat Completions or Responses.

    Args:
        id: The model's name on its server.
        client: Your own `openai.AsyncOpenAI`. turnlog uses a copy with retries off, and never closes yours.
        api_key: By default `OPENAI_API_KEY`. An empty key is refused.
        base_url: By default `OPENAI_BASE_URL`, or OpenAI's own address.
        api: `chat`, `responses`, or `auto`, which chooses by the model and switches if the server refuses that API.
        provider: The first word of the model's id in the log, such as `groq`.
        max_tokens_field: The name of the output limit in a Chat Completions request. By default `max_tokens` for
            Ollama, DeepSeek and Mistral, and `max_completion_tokens` for the rest.
        context_window: In tokens. By default the price table's figure, or 128,000 for a model that it lacks.
        media_types: The attachments that the model takes. `()` means text only. By default it follows from the model's
            name and the provider.
        extra_body: More JSON for each request. A turn's options win over it.

    Raises:
        ConfigurationError: An argument is wrong, there is no key, or `client` comes with `api_key` or `base_url`.
        MissingExtraError: There is no `client`, and the `openai` package is not installed.
    """

    default_window = 128_000

    def __init__(
        self,
        id: str,
        *,
        client: Any = None,
        api_key: str | None = None,
        base_url: str | None = None,
        api: Api = "auto",
        provider: str = "openai",
        max_tokens_field: Literal["max_completion_tokens", "max_tokens"] | None = None,
        context_window: int | None = None,
        media_types: Collection[str] | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        if api not in ("auto", "chat", "responses"):
            raise ConfigurationError(f"api is auto, chat or responses, not {api!r}.")
        if max_tokens_field not in (None, "max_completion_tokens", "max_tokens"):
            raise ConfigurationError(
                f"max_tokens_field is max_completion_tokens or max_tokens, not {max_tokens_field!r}."
            )
        if not re.fullmatch(r"[\w.-]+", provider) or provider in ("anthropic", "mock"):
            raise ConfigurationError(f"provider is one word that names the server, such as groq, not {provider!r}.")
        connection = Connection(_SDK, client, api_key, base_url)
        self._at_openai = f".{connection.host}".endswith(".api.openai.com")
        # At other hosts `openai/` is part of the name, as in Groq's openai/gpt-oss-120b.
        name = id.removeprefix("openai/") if self._at_openai and isinstance(id, str) else id
        super().__init__(provider, name, connection, context_window, media_types, extra_body)
        self._api = api
        self._api_that_works: dict[str, Api] = {}
        knows_only_old_name = re.search("ollama|deepseek|mistral", f"{provider} {connection.host}")
        self._max_tokens_field = max_tokens_field or ("max_tokens" if knows_only_old_name else "max_completion_tokens")

    def prepare(self, request: ModelRequest) -> Prepared:
        family = Family.of(self._name)
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in request.tools
        ]
        prefix = self._prefix(request.system, functions)
        body: Json = {"model": self._name, "stream": True}
        tools: list[Json]
        if self._choose_api(family, request) == "responses":
            options, notices = responses_options(self.id, family, request.options)
            write_input(request.messages, prefix)
            # The log is the history, so the provider is asked to keep none.
            body |= {"store": False, "input": prefix.items}
            if request.system.strip():
                body["instructions"] = request.system
            tools = [{"type": "function", **function, "strict": False} for function in functions]
        else:
            options, notices = chat_options(self.id, family, request.options, bool(functions), self._max_tokens_field)
            if request.system.strip():
                prefix.append({"role": "system", "content": request.system})
            write_messages(request.messages, prefix)
            body |= {"stream_options": {"include_usage": True}, "messages": prefix.items}
            tools = [{"type": "function", "function": function} for function in functions]
        if tools:
            body["tools"] = tools
        return Prepared(request, body | self._extra_body | options, notices, prefix.binding)

    def price(self, counts: TokenCounts) -> Decimal | None:
        """A model that Ollama runs is not billed at its maker's prices."""
        return None if self._provider == "ollama" else super().price(counts)

    def _choose_api(self, family: Family, request: ModelRequest) -> Api:
        if self._api != "auto":
            return self._api
        if self._name in self._api_that_works:
            return self._api_that_works[self._name]
        if (self._at_openai and family.reasons) or family.needs_responses(bool(request.tools), request.options):
            return "responses"
        return "chat"

    def _endpoint(self, prepared: Prepared) -> Endpoint:
        if "messages" in prepared.body:
            return Endpoint("chat.completions", ("model", "messages", "stream"), ChatFold())
        return Endpoint("responses", ("model", "input", "stream"), ResponseFold())

    def _usual_media_types(self) -> Collection[str]:
        if _TEXT_ONLY.search(self._name):
            return ()
        return IMAGES if self._provider == "ollama" else IMAGES | {PDF}

    def _failure(self, prepared: Prepared, fault: ProviderFault) -> ModelError:
        """With `api="auto"`, a server's refusal of one endpoint makes the retry use the other.

        A proxy's address doesn't say which endpoints it serves, so this is the only way to find out.
        """
        error = super()._failure(prepared, fault)
        if self._api != "auto":
            return error
        if "messages" in prepared.body:
            if self._name in self._api_that_works or not _ASKS_FOR_RESPONSES.search(fault.detail):
                return error
            self._api_that_works[self._name] = "responses"
        elif fault.status in (404, 405, 501) and not self._at_openai and "model_not_found" not in fault.codes:
            self._api_that_works[self._name] = "chat"
        else:
            return error
        return ModelError(str(error), retryable=True, retry_after=0)
