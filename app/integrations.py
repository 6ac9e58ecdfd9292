"""Wiring for search back ends, MCP servers, spans and metrics. One that is off adds no hook and imports nothing."""

import asyncio
import sys
from collections.abc import Callable, Collection, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import SecretStr

from turnlog.adapters.catalog.backend import CatalogBackend
from turnlog.adapters.catalog.folder import SAMPLE_CATALOG, CatalogFolder
from turnlog.adapters.store.store import SqlStore
from turnlog.adapters.store.threaded import ThreadedStore
from turnlog.adapters.wdk.sites import SITES, address_of
from turnlog.commands.agent.context import TurnContext, handed_out
from turnlog.commands.agent.hooks import Hooks
from turnlog.commands.agent.tools import Tool
from turnlog.commands.ports.search import SearchBackend, Site
from turnlog.commands.runtime.callbacks import call
from turnlog.domain.errors import ConfigurationError, MissingExtraError
from turnlog.domain.owner import Owner
from turnlog.domain.strategy.state import LOCAL_SITE
from turnlog.projections.engine.live import ProjectionEngine
from turnlog.projections.engine.status import measure, measure_consumers
from turnlog.settings import Settings

if TYPE_CHECKING:
    from turnlog.adapters.mcp.toolbox import McpToolbox
    from turnlog.adapters.telemetry.metrics import Metrics
    from turnlog.adapters.telemetry.runs import ClaimedTurn, RunObserver
    from turnlog.adapters.wdk.service import WdkService


class Backends:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._catalog = CatalogBackend(CatalogFolder((settings.catalog or SAMPLE_CATALOG).expanduser().absolute()))
        self._wdk: WdkService | None = None

    def sites(self) -> Sequence[Site]:
        catalog = "The operator's lists of ids" if self._settings.catalog else "Made-up sample lists, not real genes"
        return [Site(LOCAL_SITE, catalog), *(Site(site_id, about) for site_id, (_, about) in SITES.items())]

    def open(self, site_id: str | None, context: TurnContext) -> SearchBackend:
        if site_id is None:
            return self._catalog
        settings = self._settings
        site = address_of(site_id, settings.wdk_url)
        if self._wdk is None:
            from turnlog.adapters.wdk.service import WdkService
            from turnlog.adapters.wdk.transport import WdkTimeouts

            self._wdk = WdkService(
                WdkTimeouts(settings.wdk_timeout_seconds, settings.wdk_retry_seconds, settings.wdk_wait_seconds)
            )

        async def token() -> str | None:
            given = settings.wdk_token
            try:
                given = await call(given, handed_out(context)) if callable(given) else given
            except SystemExit as error:  # Raised out of a task, it would stop the event loop.
                raise ConfigurationError("wdk_token called sys.exit.") from error
            return given.get_secret_value() if isinstance(given, SecretStr) else given

        return self._wdk.open(site, Owner(context.tenant_id, context.user_id), token)

    def forget(self, erased: object = ()) -> None:
        """Drop what is held for users, after an erasure. Aggregates' ids don't say whose it was, so all of it goes."""
        if self._wdk:
            self._wdk.forget_sessions()

    async def close(self) -> None:
        if self._wdk:
            await self._wdk.close()


def install_mcp(settings: Settings, hooks: Hooks) -> None:
    if not settings.mcp_servers:
        return
    from turnlog.adapters.mcp.config import read_servers

    named = settings.mcp_servers
    servers = read_servers(named) if isinstance(named, Path) else named
    if find_spec("mcp") is None:
        raise MissingExtraError("An MCP server", "mcp")
    toolboxes: list[McpToolbox] = []

    async def tools(context: TurnContext) -> Sequence[Tool]:
        if not toolboxes:
            # The package takes a second to import.
            module = await asyncio.to_thread(import_module, "turnlog.adapters.mcp.toolbox")
            toolboxes[:] = toolboxes or [module.McpToolbox(servers)]
        return await toolboxes[0].tools()

    async def close() -> None:
        for toolbox in toolboxes:
            await toolbox.aclose()

    hooks.tools.append(tools)
    hooks.on_close.append(close)


def install_telemetry(
    settings: Settings, hooks: Hooks, store: ThreadedStore, read_models: ProjectionEngine, consumers: Collection[str]
) -> "Metrics | None":
    observers = _span_observers(settings)
    metrics = (
        _metrics(settings, hooks, store.blocking, read_models, consumers)
        if settings.metrics or settings.metrics_port
        else None
    )
    if metrics:
        observers.append(metrics.observe)
    if observers:
        from turnlog.adapters.telemetry.runs import OPENING_TYPES, RunFollower

        follower = RunFollower(observers, partial(store.read, types=OPENING_TYPES))
        hooks.on_commit.append(follower.on_commit)
        hooks.child_metadata.append(follower.trace_headers)
        hooks.on_close.append(follower.aclose)
    return metrics


def _span_observers(settings: Settings) -> "list[Callable[[ClaimedTurn], RunObserver]]":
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


def _metrics(
    settings: Settings, hooks: Hooks, store: SqlStore, read_models: ProjectionEngine, consumers: Collection[str]
) -> "Metrics":
    try:
        from turnlog.adapters.telemetry.metrics import Metrics
    except ImportError as error:
        raise MissingExtraError("Keeping metrics", "prometheus-client") from error
    metrics = Metrics(
        store.leases.unfinished,
        lambda: measure(store, read_models.projectors()),
        lambda: measure_consumers(store, consumers),
    )
    hooks.on_commit.append(metrics.on_commit)
    if port := settings.metrics_port:
        # As background work it runs in workers alone, so a command that only reads does not take the port.
        hooks.background.append(partial(_serve_metrics, metrics, settings.metrics_host, port))
    return metrics


async def _serve_metrics(metrics: "Metrics", host: str, port: int) -> None:
    stop = metrics.serve(host, port)
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.to_thread(stop)
