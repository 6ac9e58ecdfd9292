"""Settings. Each is an argument of `Turnlog`, or else the variable `TURNLOG_` and its name in capitals."""

from typing import Any

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from turnlog.commands.runtime.config import Config
from turnlog.domain.errors import ConfigurationError
from turnlog.settings.http import HttpSettings
from turnlog.settings.integrations import IntegrationSettings
from turnlog.settings.memory import MemorySettings
from turnlog.settings.strategy import StrategySettings

DEFAULT_DSN = "turnlog.db"


class Settings(BaseSettings, Config, HttpSettings, StrategySettings, MemorySettings, IntegrationSettings):
    model_config = SettingsConfigDict(
        env_prefix="TURNLOG_",
        env_ignore_empty=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
        protected_namespaces=(),
    )

    dsn: str = Field(DEFAULT_DSN, repr=False)
    redis_url: str | None = Field(None, repr=False)
    postgres_schema: str = Field("public", min_length=1, max_length=63)
    postgres_pool_size: int = Field(10, ge=4)
    model: str = "mock"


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
