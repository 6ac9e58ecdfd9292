"""Wiring for MCP servers, spans and metrics. What is switched off adds no hook and imports nothing."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from turnlog.commands.agent.context import TurnContext
from turnlog.commands.agent.tools import Tool
from turnlog.domain.errors import ConfigurationError, MissingExtraError
from turnlog.domain.events.base import Recorded
from turnlog.features.base import AppBase, Runtime

if TYPE_CHECKING:
    from turnlog.adapters.mcp.toolbox import McpToolbox
    from turnlog.adapters.telemetry.metrics import Metrics
    from turnlog.adapters.telemetry.runs import ClaimedTurn, RunObserver


class IntegrationsApp(AppBase):
    _metrics: "Metrics | None" = None

    async def metrics(self) -> str:
        """This process's metrics, in Prometheus's text format."""
        log = self._open.services.log
        if self._metrics is None:
            raise ConfigurationError("Metrics are off. Pass metrics=True, or set TURNLOG_METRICS=1.")
        return await log.call(self._metrics.text)

    def _install(self, runtime: Runtime) -> None:
        super()._install(runtime)
        if self._settings.mcp_servers:
            self._install_mcp(runtime)
        observers = [*self._span_observers(), *self._metric_observers(runtime)]
        if not observers:
            return
        from turnlog.adapters.telemetry.runs import OPENING_TYPES, RunFollower

        log = runtime.services.log

        async def read_opening(operation_id: str) -> Sequence[Recorded]:
            return await log.call(log.store.read, operation_id, types=OPENING_TYPES)

        follower = RunFollower(observers, read_opening)
        runtime.services.hooks.on_commit.append(follower.on_commit)
        runtime.services.hooks.on_close.append(follower.aclose)

    def _install_mcp(self, runtime: Runtime) -> None:
        from turnlog.adapters.mcp.config import read_servers

        named = self._settings.mcp_servers
        servers = read_servers(named) if isinstance(named, Path) else named
        if find_spec("mcp") is None:
            raise MissingExtraError("An MCP server", "mcp")
        toolboxes: list[McpToolbox] = []

        async def tools(context: TurnContext) -> Sequence[Tool]:
            if not toolboxes:
                toolbox_class = await asyncio.to_thread(_import_toolbox)  # The package takes a second to import.
                toolboxes[:] = toolboxes or [toolbox_class(servers)]
            return await toolboxes[0].tools()

        async def close() -> None:
            for toolbox in toolboxes:
                await toolbox.aclose()

        runtime.services.hooks.tools.append(tools)
        runtime.services.hooks.on_close.append(close)

    def _span_observers(self) -> "list[Callable[[ClaimedTurn], RunObserver]]":
        settings = self._settings
        if settings.otel is False or not (settings.otel or "opentelemetry.trace" in sys.modules):
            return []
        try:
            from opentelemetry import trace
        except ImportError as error:
            raise MissingExtraError("Tracing", "opentelemetry-sdk") from error
        provider = settings.tracer_provider or trace.get_tracer_provider()
        if not settings.otel and isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
            return []
        from turnlog.adapters.telemetry.spans import RunSpans

        return [partial(RunSpans, tracer=provider.get_tracer("turnlog"), content=settings.otel_content)]

    def _metric_observers(self, runtime: Runtime) -> "list[Callable[[ClaimedTurn], RunObserver]]":
        settings, store, hooks = self._settings, runtime.services.store, runtime.services.hooks
        if not (settings.metrics or settings.metrics_port):
            return []
        try:
            from turnlog.adapters.telemetry.metrics import Metrics
        except ImportError as error:
            raise MissingExtraError("Keeping metrics", "prometheus-client") from error
        from turnlog.projections.engine.status import measure

        metrics = self._metrics = Metrics(
            store.leases.unfinished, lambda: measure(store, runtime.read_models.projectors())
        )
        hooks.on_commit.append(metrics.on_commit)
        if port := settings.metrics_port:
            # As background work it runs in workers alone, so a command that only reads does not take the port.
            hooks.background.append(partial(_serve_metrics, metrics, settings.metrics_host, port))
        return [metrics.observe]


async def _serve_metrics(metrics: "Metrics", host: str, port: int) -> None:
    stop = metrics.serve(host, port)
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.to_thread(stop)


def _import_toolbox() -> "type[McpToolbox]":
    from turnlog.adapters.mcp.toolbox import McpToolbox

    return McpToolbox
