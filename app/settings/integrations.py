"""Settings for MCP servers, spans and metrics."""

import json
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, field_validator


class IntegrationSettings(BaseModel):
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

    @field_validator("mcp_servers")
    @classmethod
    def _servers(cls, value: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            value = json.loads(value)
        elif isinstance(value, str) and "://" in value:
            value = {"mcp": value}
        elif isinstance(value, str | os.PathLike):
            return Path(value)
        from turnlog.adapters.mcp.config import parse_servers

        return parse_servers(value)
