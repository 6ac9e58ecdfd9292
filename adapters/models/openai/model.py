"""OpenAI's models, and any other behind Chat Completions."""

import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, Literal

from turnlog.adapters.models.connection import Connection, Sdk
from turnlog.adapters.models.errors import ProviderFault
from turnlog.adapters.models.openai.answer_format import answer_format, usual_place
from turnlog.adapters.models.openai.chat_history import chat_quirks, write_messages, write_system
from turnlog.adapters.models.openai.chat_stream import ChatFold
from turnlog.adapters.models.openai.family import Family
from turnlog.adapters.models.openai.options import chat_options, responses_options
from turnlog.adapters.models.openai.responses_history import responses_quirks, write_input
from turnlog.adapters.models.openai.responses_stream import ResponseFold
from turnlog.adapters.models.optional_fields import Amendment
from turnlog.adapters.models.provider import Endpoint, ProviderModel
from turnlog.adapters.models.transcript import IMAGES, PDF, Json
from turnlog.adapters.models.typed.asking import CHAT_FIELD, RESPONSES_FIELD, SCHEMA_IN, Asking
from turnlog.commands.ports.model import ModelRequest, Prepared
from turnlog.domain.content import AttachmentPart
from turnlog.domain.errors import ConfigurationError, ModelError, UnknownModelError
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
_ASKS_FOR_PDF_AS_IMAGE = "Invalid content part type: file"
_AZURE_HOST = re.compile(
    r"\.((openai|cognitiveservices|services\.ai)\.azure|api\.cognitive\.(microsoft|azure))\.(com|us|cn)$"
)


class OpenAIModel(ProviderModel):
    """One of OpenAI's models, or a model of any server that speaks Chat Completions or Responses.

    Args:
        id: The model's name on its server.
        base_model: The maker's name for it, where `id` is a deployment's or a gateway's. The price, the window and the
            options that the model takes follow from this name.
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
        extra_body: More JSON for each request. A turn's options win over it, but None removes a key.

    Raises:
        ConfigurationError: An argument is wrong, there is no key, or `client` comes with `api_key` or `base_url`.
        MissingExtraError: There is no `client`, and the `openai` package is not installed.
    """

    default_window = 128_000

    def __init__(
        self,
        id: str,
        *,
        base_model: str | None = None,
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
        super().__init__(provider, name, base_model, connection, context_window, media_types, extra_body)
        self._api = api
        self._at_azure = (
            provider == "azure" or "Azure" in connection.client_classes or bool(_AZURE_HOST.search(connection.host))
        )
        self._at_google = provider == "google" or connection.host == "generativelanguage.googleapis.com"
        self._limit_is_named = max_tokens_field is not None
        knows_only_old_name = re.search("ollama|deepseek|mistral", f"{provider} {connection.host}")
        self._max_tokens_field = max_tokens_field or ("max_tokens" if knows_only_old_name else "max_completion_tokens")

    def prepare(self, request: ModelRequest) -> Prepared:
        family = Family.of(self._base_model or self._name)
        usual: Json = {"pdf_as_image": self._at_google, "prompt_as_input": family.never_caches_instructions}
        usual_api = self._usual_api(family, request) if self._api == "auto" else self._api
        adjustments = self._adjustments(request, usual | ({"api": usual_api} if self._api == "auto" else {}))
        api = adjustments.get("api", usual_api) if self._api == "auto" else self._api
        specs, about_tools = self._refusals.tools(self.id, request)
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters} for tool in specs
        ]
        quirks = responses_quirks if api == "responses" else chat_quirks
        asking = self._asking_on(api, family, request, adjustments)
        prefix = self._prefix(request, asking.system, functions, self._usual_media(api), quirks, adjustments)
        body: Json = {"model": self._name, "stream": True}
        tools: list[Json]
        if api == "responses":
            options, notices = responses_options(self.id, family, request.options)
            write_input(request.messages, prefix)
            # The log is the history, so the provider is asked to keep none.
            body |= {"store": False, "input": prefix.items}
            if asking.system.strip() and adjustments.get("prompt_as_input"):
                body["input"] = [{"role": "system", "content": asking.system}, *prefix.items]
            elif asking.system.strip():
                body["instructions"] = asking.system
            tools = [{"type": "function", **function, "strict": False} for function in functions]
        else:
            options, notices = chat_options(self.id, family, request.options, bool(functions), self._max_tokens_field)
            write_system(asking.system, prefix)
            write_messages(request.messages, prefix)
            body |= {"stream_options": {"include_usage": True}, "messages": prefix.items}
            tools = [{"type": "function", "function": function} for function in functions]
        if tools:
            body["tools"] = tools
        body = self._without_refused(request, self._with_settings(body, options, notices), adjustments, notices)
        body = asking.written_into(body)
        return Prepared(request, body, [*notices, *about_tools, *prefix.notices], prefix.binding, adjustments)

    def price(self, counts: TokenCounts) -> Decimal | None:
        """A model that Ollama runs is not billed at its maker's prices."""
        return None if self._provider == "ollama" else super().price(counts)

    def _asking_on(self, api: str, family: Family, request: ModelRequest, adjustments: Json) -> Asking:
        name = self._base_model or self._name
        is_openais = self._at_openai or (family.version is not None and self._provider != "ollama")
        place = usual_place(name, request, is_openais=is_openais, at_google=self._at_google)
        # Where the prompt has the schema too, a field that enforces nothing would add nothing.
        must_be_strict = adjustments.get(SCHEMA_IN, place) == "both"
        write = partial(answer_format, base_model=name, api=api, must_be_strict=must_be_strict)
        return self._asking(request, adjustments, RESPONSES_FIELD if api == "responses" else CHAT_FIELD, place, write)

    def _usual_api(self, family: Family, request: ModelRequest) -> Api:
        if (self._at_openai and family.reasons) or family.needs_responses(bool(request.tools), request.options):
            return "responses"
        parts = (part for message in request.messages for part in message.parts)
        takes_pdf = PDF in (self._usual_media("responses") if self._media_types is None else self._media_types)
        if (
            self._at_azure
            and takes_pdf
            and any(isinstance(it, AttachmentPart) and it.media_type == PDF for it in parts)
        ):
            return "responses"
        return "chat"

    def _endpoint(self, prepared: Prepared) -> Endpoint:
        if "messages" in prepared.body:
            fold = ChatFold(must_be_whole=prepared.request.purpose == "summary")
            return Endpoint("chat.completions", ("model", "messages", "stream"), fold)
        return Endpoint("responses", ("model", "input", "stream"), ResponseFold())

    def _usual_media(self, api: str) -> Collection[str]:
        if _TEXT_ONLY.search(self._base_model or self._name):
            return ()
        return IMAGES if self._provider == "ollama" or (self._at_azure and api == "chat") else IMAGES | {PDF}

    def _optional_fields(self, body: Json) -> Json:
        fields = super()._optional_fields(body)
        if self._limit_is_named:
            fields.pop(self._max_tokens_field, None)
        return fields

    def _amendments(self, prepared: Prepared, fault: ProviderFault, error: ModelError) -> Sequence[Amendment]:
        if self._api == "auto" and (other := self._other_api(prepared, fault, error)):
            return [Amendment("api", other)]
        if _ASKS_FOR_PDF_AS_IMAGE in fault.wording and not prepared.adjustments.get("pdf_as_image"):
            return [Amendment("pdf_as_image", True)]
        return super()._amendments(prepared, fault, error)

    def _other_api(self, prepared: Prepared, fault: ProviderFault, error: ModelError) -> Api | None:
        """A proxy's address doesn't say which endpoints it serves, so a refusal is the only way to find out."""
        if "messages" in prepared.body:
            return "responses" if _ASKS_FOR_RESPONSES.search(fault.wording) else None
        no_route = fault.status in (404, 405, 501) and not self._at_openai and not isinstance(error, UnknownModelError)
        sent_here_by_chat = "api" in self._learned.on_trial(self._name, prepared.adjustments)
        return "chat" if no_route and not sent_here_by_chat else None
