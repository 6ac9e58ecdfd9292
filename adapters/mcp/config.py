"""MCP server settings: the `mcpServers` format that other MCP hosts read, with a few more keys."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from turnlog.domain.errors import ConfigurationError


class McpServer(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, coerce_numbers_to_str=True, hide_input_in_errors=True
    )

    command: str | None = Field(None, min_length=1)
    args: tuple[str, ...] = Field((), repr=False)
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    cwd: str | None = None
    url: str | None = Field(None, pattern=r"^https?://\S+$", repr=False)
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    description: str = ""
    type: Literal["stdio", "http", "streamable-http"] | None = None
    """Accepted because other hosts write it, and ignored: `command` or `url` decides the transport."""
    disabled: bool = False
    tools: tuple[str, ...] | None = None
    """Offer only these."""
    prefix: str = Field("", pattern=r"^[a-zA-Z0-9_-]{0,32}$")
    needs_approval: bool | tuple[str, ...] = False
    idempotent: bool | tuple[str, ...] = False
    timeout: float = Field(60, gt=0, allow_inf_nan=False)
    connect_timeout: float = Field(30, gt=0, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, value: object) -> object:
        return {"url": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("an MCP server has either a command or a url")
        return self


def parse_servers(value: object) -> dict[str, McpServer]:
    """Raises `ValueError` with a text that quotes no value, as any of them may be a key."""
    if isinstance(value, Mapping) and isinstance(value.get("mcpServers"), Mapping):
        value = value["mcpServers"]
    if not isinstance(value, Mapping):
        raise ValueError("MCP servers are an object, with each one's name as its key")
    servers = {}
    for name, server in value.items():
        try:
            servers[str(name)] = McpServer.model_validate(server)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, (name, *fault["loc"][:1])))
            raise ValueError(f"{where}: {fault['msg'].removeprefix('Value error, ')}") from None
    return servers


def read_servers(path: Path) -> dict[str, McpServer]:
    try:
        return parse_servers(_expanded(json.loads(path.expanduser().read_bytes())))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise ConfigurationError(f"The MCP servers in {path} can't be read: {cause}.") from None


def _expanded(value: object) -> object:
    """`${NAME}` is an environment variable, so that a file need hold no key."""

    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ValueError(f"the variable {match[1]} is not set")
        return os.environ[match[1]]

    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return re.sub(r"\$\{(\w+)\}", variable, value) if isinstance(value, str) else value
