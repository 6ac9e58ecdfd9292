"""The HTTP service's settings."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, SecretStr, field_validator
from pydantic_settings import NoDecode

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^\s/*?#@]+")


def _listed(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return json.loads(value) if value.lstrip().startswith("[") else value.replace(",", " ").split()


_Words = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_listed)]


class HttpConfig(BaseModel):
    auth_secret: SecretStr | None = Field(None, repr=False, min_length=1)
    """Signs and checks tokens. Without one, a secret is made and kept in `auth_secret_file`."""
    auth_secret_file: Path | None = None
    """By default `turnlog/auth-secret` in `XDG_STATE_HOME`, or in `~/.local/state`."""
    auth_cookie: str = Field("pathfinder-auth", pattern=r"^[\w.!#$%&'*+^`|~-]+$")
    default_tenant: str = Field("default", min_length=1, max_length=128)
    """The tenant of a token that names none."""
    allowed_origins: _Words = ()
    """Other origins whose pages may call the service, such as `https://app.example.com`."""
    allowed_models: _Words = ()
    """Models that a client may name, beside the application's own. `*` stands for any text."""
    turns_per_minute: int = Field(600, ge=0)
    """For each user, in each server process. 0 is no limit."""
    writes_per_minute: int = Field(600, ge=0)
    """Other changes, such as to memory or a strategy, counted in the same way."""
    max_subscriptions: int = Field(500, ge=0)
    """Event streams that one user may have open in each server process. 0 is no limit."""
    tenant_bytes_per_second: int = Field(256 * 2**10, ge=0)
    """How fast a tenant's large requests are taken in while others keep the same process busy. 0 is no limit."""
    max_listed_strategies: int = Field(10_000, gt=0)
    """A longer list is refused unless it is asked for in pages."""
    max_body_bytes: int = Field(8 * 2**20, gt=0)
    max_json_values: int = Field(250_000, gt=0)
    """In one request's body."""
    keepalive_seconds: float = Field(15, gt=0, le=3_600)
    """How long an event stream may be silent before it sends a comment."""
    inspector: bool = True
    """Whether `turnlog serve` has the web inspector at `/`."""

    @field_validator("allowed_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        plain = [origin.lower().removesuffix("/") for origin in origins]
        if not all(_ORIGIN.fullmatch(origin) for origin in plain):
            raise ValueError("each is a scheme and a host, such as https://app.example.com, with no path or *")
        return tuple(origin.removesuffix(":443" if origin.startswith("https:") else ":80") for origin in plain)
