"""The settings of one MCP server, under turnlog's own keys."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator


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
    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    """Only `sse` changes anything. Otherwise `command` or `url` decides the transport."""
    disabled: bool = False
    tools: tuple[str, ...] | None = None
    """Offer only these."""
    exclude_tools: tuple[str, ...] = ()
    """Never offer these."""
    prefix: str = Field("", pattern=r"^[a-zA-Z0-9_-]{0,32}$")
    needs_approval: bool | tuple[str, ...] = False
    idempotent: bool | tuple[str, ...] = False
    timeout: float = Field(60, gt=0, allow_inf_nan=False)
    connect_timeout: float = Field(30, gt=0, allow_inf_nan=False)
    max_message_bytes: int = Field(32 * 2**20, gt=0)
    """Of one message over HTTP. The client library has no such limit for a program's output."""

    @field_validator("command", "url", mode="before")
    @classmethod
    def _stripped(cls, value: object) -> object:
        return value.strip() if isinstance(value, str) else value

    @field_validator("headers")
    @classmethod
    def _sendable(cls, headers: dict[str, str]) -> dict[str, str]:
        """Such a header would otherwise show only as a server that can't be reached."""
        headers = {name: value.strip() for name, value in headers.items()}
        for name, value in headers.items():
            if not (value.isascii() and value.replace("\t", " ").isprintable()):
                raise ValueError(f"{name} has a character that HTTP can't carry, such as a no-break space")
        return headers

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("an MCP server has either a command or a url")
        return self
