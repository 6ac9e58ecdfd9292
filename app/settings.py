"""Settings. Each is an argument of `Turnlog`, or else the variable `TURNLOG_` and its name in capitals."""

import difflib
import os
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, TypedDict

from pydantic import Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic.fields import FieldInfo
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from turnlog.adapters.environment import unquoted
from turnlog.adapters.http.config import HttpConfig
from turnlog.adapters.store.dsn import is_blank
from turnlog.adapters.urls import http_url
from turnlog.commands.runtime.config import Config
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.memory.extraction import MAX_BLOCK_BYTES
from turnlog.domain.strategy.limits import StrategyLimits

DEFAULT_DSN = "turnlog.db"
_OTHER_VARIABLES = ("APP", "DEBUG", "LOG_LEVEL", "FAST_API_KEY", "DEEP_API_KEY", "SPEECH_API_KEY")
# Turns are queued and conversations are kept under these, and other processes may have the same quotes.
_LABELS = {"name": "its queued turns have run", "default_tenant": "that tenant's conversations are not needed"}


class _Environment(EnvSettingsSource):
    """Reads a variable without the quotes and line end that a `.env` file leaves, unless data may lie under them."""

    def get_field_value(self, field: FieldInfo, field_name: str) -> tuple[Any, str, bool]:
        value, key, is_complex = super().get_field_value(field, field_name)
        return _cleaned(field_name, value or "") or None, key, is_complex


def _cleaned(setting: str, value: str) -> str:
    """An empty result leaves the setting unset. The store cleans its own two, once it has looked under their names."""
    if setting == "dsn":
        return "" if is_blank(value) else value
    if setting == "auth_secret":  # Tokens are signed with its exact bytes.
        return unquoted(value) and value
    return value if setting in (*_LABELS, "postgres_schema") else unquoted(value)


class Settings(BaseSettings, Config, HttpConfig, StrategyLimits):
    model_config = SettingsConfigDict(
        env_prefix="TURNLOG_",
        env_ignore_empty=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        protected_namespaces=(),
    )

    dsn: str = Field(DEFAULT_DSN, repr=False)
    redis_url: str | None = Field(None, repr=False)
    postgres_schema: str = Field("public", min_length=1, max_length=63)
    postgres_pool_size: int = Field(10, ge=4)
    store_timeout_seconds: float = Field(10, gt=0, le=3_600)
    """How long to wait for the database: for a connection, a lock, a reply, or one statement to run."""
    model: str = "mock"

    # Strategies
    catalog: Path | None = None
    """A folder of id lists. Without one, a small made-up catalog serves."""
    wdk_url: str | None = Field(None, repr=False)
    """A WDK service to use for every site, in place of VEuPathDB's own. It may hold `{site}`."""
    wdk_token: SecretStr | Callable[..., Any] | None = Field(None, repr=False)
    """A token, or a callback that takes the context and gives that user's."""
    wdk_timeout_seconds: float = Field(30, gt=0)
    wdk_retry_seconds: float = Field(1, gt=0, le=60)
    wdk_wait_seconds: float = Field(120, ge=0)
    """How long to keep asking for a result that the site has delayed."""
    extractors: tuple[Callable[..., Any], ...] = ()

    # Memory
    enable_hms: bool = Field(False, description="Whether turns recall and learn.")
    embeddings: str | None = Field(
        None, min_length=1, description="An ONNX embedding model's name on the Hugging Face Hub, or its folder."
    )
    recall_tokens: int = Field(1_000, ge=100, description="The most that recalled entries add to a message.")
    max_extraction_bytes: int = Field(MAX_BLOCK_BYTES, gt=0, description="A larger extraction block is dropped.")

    # MCP, spans and metrics
    mcp_servers: Any = Field(None, repr=False)
    """MCP servers by name: a mapping, its JSON, or the path of a JSON file."""
    otel: bool | None = None
    """Whether to make spans. By default they are made if a tracer provider is set when the application opens."""
    otel_content: bool = False
    """Put messages, tool arguments and tool results in spans."""
    tracer_provider: Any = None
    """An OpenTelemetry provider to use in place of the global one."""
    metrics: bool = False
    """Keep Prometheus metrics, for `app.metrics()` and `GET /api/v1/metrics`."""
    metrics_port: int | None = Field(None, gt=0, lt=65536)
    """Keep the metrics, and serve them on this port without a token."""
    metrics_host: str = "127.0.0.1"
    """The address of `metrics_port`."""

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, _Environment(settings_cls), dotenv_settings, file_secret_settings

    @field_validator("*", mode="before")
    @classmethod
    def _no_thousands_mark(cls, value: object, info: ValidationInfo) -> object:
        whole = cls.model_fields[str(info.field_name)].annotation in (int, int | None)
        if whole and isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}\.000", value.strip()):
            raise ValueError("its point may mark thousands or decimals, so write only digits")
        return value

    @field_validator("redis_url")
    @classmethod
    def _redis_url(cls, value: str | None) -> str | None:
        return value and unquoted(value)

    @field_validator("wdk_url")
    @classmethod
    def _wdk_url(cls, value: str | None) -> str | None:
        try:
            return None if value is None else http_url(value, "it")
        except ConfigurationError as error:
            raise ValueError(str(error).removesuffix(".")) from None

    @field_validator("allowed_origins", "allowed_models")
    @classmethod
    def _whole_items(cls, items: tuple[str, ...]) -> tuple[str, ...]:
        if any(re.search(r"""[;"']""", item) for item in items):
            raise ValueError("separate its items with commas and no quotes, or give a JSON list")
        return items

    @field_validator("embeddings", mode="before")
    @classmethod
    def _folder_as_text(cls, value: object) -> object:
        return os.path.abspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("mcp_servers")
    @classmethod
    def _servers(cls, value: Any) -> Any:
        if value is None:
            return None
        is_json = isinstance(value, str) and value.lstrip().startswith(("{", "[", "/*", "// "))
        if isinstance(value, str) and not is_json and "://" in value:
            value = {"mcp": value}
        elif isinstance(value, str | os.PathLike) and not is_json:
            return Path(value)
        from turnlog.adapters.mcp.config import parse_servers

        return parse_servers(value)


class SettingArguments(TypedDict, total=False):
    """The settings as keywords of `Turnlog`. None leaves one to the environment. A test keeps the names in step."""

    name: str | None
    redis_url: str | None
    postgres_schema: str | None
    auth_cookie: str | None
    default_tenant: str | None
    wdk_url: str | None
    metrics_host: str | None
    postgres_pool_size: int | None
    max_running_turns: int | None
    model_retries: int | None
    max_message_chars: int | None
    max_json_depth: int | None
    max_metadata_bytes: int | None
    max_mentions: int | None
    max_mention_chars: int | None
    max_event_bytes: int | None
    guard_timeout_seconds: float | None
    result_timeout_seconds: float | None
    output_retries: int | None
    max_child_depth: int | None
    max_children: int | None
    max_model_calls: int | None
    max_tool_result_bytes: int | None
    max_attachments: int | None
    max_attachment_bytes: int | None
    turns_per_minute: int | None
    max_body_bytes: int | None
    max_json_values: int | None
    max_steps: int | None
    max_description_chars: int | None
    max_step_bytes: int | None
    max_strategy_bytes: int | None
    max_experiment_bytes: int | None
    max_listed_strategies: int | None
    writes_per_minute: int | None
    max_subscriptions: int | None
    tenant_bytes_per_second: int | None
    max_reply_chars: int | None
    max_stream_bytes: int | None
    max_tool_calls: int | None
    recall_tokens: int | None
    max_extraction_bytes: int | None
    metrics_port: int | None
    lease_seconds: float | None
    pass_on_seconds: float | None
    store_timeout_seconds: float | None
    query_seconds: float | None
    erasure_grace_seconds: float | None
    model_timeout_seconds: float | None
    commit_window_ms: float | None
    drain_seconds: float | None
    retry_seconds: float | None
    tool_timeout_seconds: float | None
    approval_timeout_seconds: float | None
    keepalive_seconds: float | None
    wdk_timeout_seconds: float | None
    wdk_retry_seconds: float | None
    wdk_wait_seconds: float | None
    inspector: bool | None
    enable_hms: bool | None
    otel: bool | None
    otel_content: bool | None
    metrics: bool | None
    auth_secret_file: str | os.PathLike[str] | None
    catalog: str | os.PathLike[str] | None
    embeddings: str | os.PathLike[str] | None
    allowed_origins: Collection[str] | None
    allowed_models: Collection[str] | None
    auth_secret: str | SecretStr | None
    wdk_token: str | SecretStr | Callable[..., Any] | None
    extractors: Sequence[Callable[..., Any]] | None
    mcp_servers: Any
    tracer_provider: Any


def read_settings(**arguments: Any) -> Settings:
    """Errors name the setting and never quote its value, which may be a secret."""
    try:
        return Settings(**arguments)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0]) if fault["loc"] else "settings"
        if fault["type"] == "extra_forbidden":
            raise ConfigurationError(f"Turnlog has no setting {name!r}.") from None
        where = name if name in arguments else f"TURNLOG_{name.upper()}"
        raise ConfigurationError(f"The setting {where} is wrong: {fault['msg']}.") from None
    except SettingsError as error:
        raise ConfigurationError(f"A TURNLOG_ variable can't be read: {error}.") from None


def literal_variables(settings: Settings) -> list[str]:
    """A sentence for each variable that is in use with its quotes, spaces or line end."""
    return [
        f"TURNLOG_{name.upper()} is {value!r}, which is not {unquoted(value)!r}. Correct it everywhere once {when}."
        for name, when in _LABELS.items()
        if (value := getattr(settings, name)) != unquoted(value) and value == os.environ.get(f"TURNLOG_{name.upper()}")
    ]


def misspelt_variables() -> list[str]:
    """A sentence for each `TURNLOG_` variable that is nearly a setting's. Others may be the host's own."""
    known = [*map(str.upper, Settings.model_fields), *_OTHER_VARIABLES]
    advice = []
    for name in sorted(name.removeprefix("TURNLOG_") for name in os.environ if name.startswith("TURNLOG_")):
        near = [it for it in known if it.startswith(f"{name}_") or sorted(it) == sorted(name)]
        near = near or difflib.get_close_matches(name, known, 1, 0.8)
        if near and name.upper() not in known:
            advice.append(f"TURNLOG_{name} is no setting, and is ignored. Did you mean TURNLOG_{near[0]}?")
    for name in sorted(os.environ):
        # A `.env` file's byte order mark, or its `export`, becomes part of a name.
        if (found := re.fullmatch(r"(?:\W+|ï»¿|export +)TURNLOG_(\w+)", name)) and found[1] in known:
            advice.append(f"{name!r} is no setting, and is ignored. Did you mean TURNLOG_{found[1]}?")
    return advice
