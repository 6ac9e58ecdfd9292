"""The one place where the stores, the writer, the worker and the projectors are put together."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack

from turnlog.adapters.models.catalog import PROVIDERS, build_model
from turnlog.adapters.store.opening import is_postgres, open_store
from turnlog.adapters.store.store import SqlStore
from turnlog.commands.agent.history import History
from turnlog.commands.agent.hooks import Hooks
from turnlog.commands.agent.models import Models, Setup
from turnlog.commands.agent.request_log import Requests
from turnlog.commands.ports.model import Model
from turnlog.commands.ports.relay import Relay
from turnlog.commands.runtime.concurrency import cancel_all
from turnlog.commands.runtime.conversations import Conversations
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.commands.runtime.repository import Log
from turnlog.commands.runtime.subscriptions import Subscriptions
from turnlog.commands.runtime.worker import Worker
from turnlog.commands.runtime.writer import GroupWriter
from turnlog.commands.services import Services
from turnlog.domain.errors import MissingExtraError
from turnlog.domain.events.base import Recorded
from turnlog.features.base import Runtime
from turnlog.projections.engine import ProjectionEngine
from turnlog.settings import Settings

_POLL_SECONDS = 0.05
_POLL_BESIDE_REDIS_SECONDS = 0.25


def make_models(setup: Setup, given: Sequence[Model], *, runs_turns: bool) -> Models:
    models = Models(build_model, PROVIDERS, given)
    if runs_turns and isinstance(setup.model, str) and setup.create_agent is None:
        models.named(setup.model)  # A wrong name or a missing key is refused before anything is stored.
    return models


async def assemble(
    stack: AsyncExitStack, settings: Settings, setup: Setup, models: Models, *, create: bool, own_only: bool
) -> Runtime:
    """Make the parts. `stack` closes them, last first."""
    stack.push_async_callback(models.aclose)
    store = await asyncio.to_thread(
        open_store, settings.dsn, schema=settings.postgres_schema, pool_size=settings.postgres_pool_size, create=create
    )
    stack.push_async_callback(asyncio.to_thread, store.close)
    relay = await asyncio.to_thread(_relay, settings, store)
    if relay:
        stack.push_async_callback(relay.aclose)
    hooks = Hooks()

    def committed(events: Sequence[Recorded], seconds: float) -> None:
        subscriptions.publish(events)
        worker.notice(events)
        if relay:
            relay.publish(events)
        for observe in hooks.on_commit:
            try:
                observe(events, seconds)
            except Exception as error:
                get_logger().warning("on_commit_failed", error=describe(error))

    log = Log(store, GroupWriter(store, settings.commit_window_ms / 1000, committed))
    stack.push_async_callback(log.aclose)
    subscriptions = Subscriptions(log, _POLL_BESIDE_REDIS_SECONDS if settings.redis_url else _POLL_SECONDS)
    services = Services(
        settings, setup, hooks, models, log, subscriptions, Conversations(log), History(log), Requests(log), relay
    )
    read_models = ProjectionEngine(store, log=get_logger())
    stack.push_async_callback(read_models.aclose)
    worker = Worker(services, own_only=own_only)
    return Runtime(services, worker, read_models)


def start(stack: AsyncExitStack, runtime: Runtime, *, runs_turns: bool) -> None:
    """Set the background work going, once the features are installed."""
    services, worker = runtime.services, runtime.worker

    def deliver(events: Sequence[Recorded]) -> None:
        services.subscriptions.publish(events)
        worker.notice(events, elsewhere=True)

    def wake(workers_too: bool) -> None:
        services.subscriptions.nudge()
        if workers_too:
            worker.nudge()

    jobs: list[Callable[[], Awaitable[None]]] = [services.subscriptions.follow]
    if relay := services.relay:
        jobs.append(lambda: relay.listen(deliver, wake))
    if runs_turns:
        jobs += [runtime.read_models.run, *services.hooks.background]
        worker.start()
    tasks = [asyncio.create_task(_keep_going(job)) for job in jobs]

    async def stop() -> None:
        try:
            await worker.aclose(services.config.drain_seconds)
        finally:
            services.subscriptions.close()
            await cancel_all(tasks)
            await asyncio.gather(*(close() for close in services.hooks.on_close), return_exceptions=True)

    stack.push_async_callback(stop)


async def _keep_going(job: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await job()
        except Exception as error:
            get_logger().error("background_job_failed", error=describe(error))
            await asyncio.sleep(1)


def _relay(settings: Settings, store: SqlStore) -> Relay | None:
    if settings.redis_url:
        try:
            from turnlog.adapters.relays.redis import RedisRelay
        except ImportError as error:
            raise MissingExtraError("Redis", "redis") from error
        return RedisRelay(settings.redis_url, store)
    if is_postgres(settings.dsn):
        from turnlog.adapters.relays.listen import ListenRelay

        return ListenRelay(store.backend)
    return None
