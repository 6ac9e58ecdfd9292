"""The one place where the store, the runtime, the use cases and the features are put together."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from turnlog.adapters.embeddings import OnnxEmbedder
from turnlog.adapters.models.catalog import PROVIDERS, build_model
from turnlog.adapters.store.opening import is_postgres, open_threaded
from turnlog.adapters.store.store import SqlStore
from turnlog.adapters.store.threaded import ThreadedStore
from turnlog.commands.add_messages import MessageAdder
from turnlog.commands.agent.answerer import TurnAnswerer
from turnlog.commands.agent.children import Children
from turnlog.commands.agent.fallback import Fallback, chain_of
from turnlog.commands.agent.history import History
from turnlog.commands.agent.hooks import Domain, Hooks
from turnlog.commands.agent.model_choice import ModelChooser
from turnlog.commands.agent.models import Agent, Callback, Models, Setup
from turnlog.commands.agent.prepare import Preparation
from turnlog.commands.agent.request_log import RequestLog
from turnlog.commands.agent.tools import Tool
from turnlog.commands.agent.waiting_call import WaitingCalls
from turnlog.commands.answer_call import CallDecider
from turnlog.commands.attachments import Attachments
from turnlog.commands.branching.edit import TurnEditor
from turnlog.commands.branching.fork import Forker
from turnlog.commands.cancel_turn import TurnCanceller
from turnlog.commands.erasure.erase import Eraser
from turnlog.commands.erasure.purge import Purger
from turnlog.commands.erasure.watch import ErasureWatch
from turnlog.commands.find_answer import AnswerFinder
from turnlog.commands.follow_conversation import ConversationFollower
from turnlog.commands.follow_turn import TurnReader
from turnlog.commands.memory.embeddings import Embeddings
from turnlog.commands.memory.feature import TurnMemory
from turnlog.commands.memory.forgetting import Forgetting
from turnlog.commands.memory.service import MemoryService
from turnlog.commands.mentions import Mentions, Resolver
from turnlog.commands.ports.model import Model
from turnlog.commands.ports.relay import Relay
from turnlog.commands.ports.store import EventStore
from turnlog.commands.record_event import Recorder
from turnlog.commands.resolve_call import CallResolver
from turnlog.commands.runtime.concurrency import cancel_all
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.consumers import Consumers
from turnlog.commands.runtime.conversations import Conversations
from turnlog.commands.runtime.delivery import Consumer
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.commands.runtime.lost_commits import LossWatch
from turnlog.commands.runtime.repository import Repository
from turnlog.commands.runtime.subscriptions import Subscriptions
from turnlog.commands.runtime.watchers import Watchers
from turnlog.commands.runtime.worker import Worker
from turnlog.commands.runtime.writer import GroupWriter
from turnlog.commands.send_message import MessageSender
from turnlog.commands.strategy.feature import StrategyFeature
from turnlog.commands.strategy.repository import StrategyRepository
from turnlog.commands.strategy.tools import STRATEGY_DOMAIN
from turnlog.domain.errors import MissingExtraError
from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.memory.change import MemoryChange
from turnlog.domain.record import Record
from turnlog.domain.strategy.selection import parse_selected_nodes
from turnlog.integrations import Backends, install_mcp, install_telemetry
from turnlog.projections.engine.live import ProjectionEngine
from turnlog.projections.memory.projector import MemoryProjector
from turnlog.projections.mentions import MentionsProjector
from turnlog.projections.ports import Projector
from turnlog.projections.strategies.projector import StrategiesProjector
from turnlog.projections.streams.projector import StreamsProjector
from turnlog.projections.usage import UsageProjector
from turnlog.queries import Queries
from turnlog.settings import SettingArguments, Settings

if TYPE_CHECKING:
    from turnlog.adapters.telemetry.metrics import Metrics

BUILT_IN_DOMAINS = ("generic", STRATEGY_DOMAIN)
_POLL_SECONDS = 0.05
_POLL_BESIDE_REDIS_SECONDS = 0.25


@dataclass(frozen=True, repr=False)  # It holds the DSN and the secrets.
class Arguments:
    """`Turnlog`'s, as they were given."""

    dsn: str | os.PathLike[str] | None
    model: str | Model | Fallback | Callback | None
    models: Sequence[Model]
    tools: Sequence[Tool | Callable[..., Any]] | Callback
    system_prompt: str | Callback
    before_model_call: Callback | None
    agent: Agent | None
    domain: str
    domains: Sequence[Domain]
    projectors: Sequence[Projector]
    events: Sequence[type[Event]]
    mentions: Mapping[str, Resolver] | None
    worker: bool
    create: bool
    settings: SettingArguments
    guards: Mapping[str, Callable[[Any, str], Any] | None] = field(default_factory=dict)
    """By the argument's name."""
    own_turns_only: bool = False
    """Its worker takes no turn that another process accepted."""
    consumers: dict[str, Consumer] = field(default_factory=dict)
    """`@app.consumer` adds to them, until the application opens."""
    prepares: bool = True
    """Opening it makes the missing cursors, and if it may make a database or runs a worker, the missing views."""


class Components:
    """The parts of an open application. Each part is given what it needs, and none is given this object."""

    def __init__(
        self,
        stack: AsyncExitStack,
        settings: Settings,
        setup: Setup,
        models: Models,
        store: ThreadedStore,
        relay: Relay | None,
        given: Arguments,
    ) -> None:
        own_only, runs_turns = given.own_turns_only, given.worker
        self.config: Config = settings
        self.setup, self.models, self.relay = setup, models, relay
        self.store: EventStore = store
        self.hooks = hooks = Hooks()

        # The runtime
        self.writer = GroupWriter(store, settings.commit_window_ms / 1000, hooks.on_commit)
        stack.push_async_callback(self.writer.aclose)
        self.repository = repository = Repository(store, self.writer)
        self.conversations = conversations = Conversations(store, repository)
        poll_seconds = _POLL_BESIDE_REDIS_SECONDS if settings.redis_url else _POLL_SECONDS
        self.subscriptions = subscriptions = Subscriptions(store, poll_seconds)
        self._watchers = Watchers(store, poll_seconds)
        admin, attachments, requests = store.admin, Attachments(store), RequestLog(store.admin)
        history = History(store, requests.forget)
        self.history, self.attachments = history, attachments
        chooser = ModelChooser(setup, models, store)
        children = Children(settings, setup, hooks, store, repository)
        answerer = TurnAnswerer(
            settings, setup, hooks, models, chooser, repository, history, requests, attachments, store, children
        )
        self.worker = Worker(
            settings, store.leases, repository, conversations, subscriptions, answerer, own_only=own_only
        )
        runners = self.worker.runners
        self.losses = LossWatch(store, hooks.caches, lambda: (runner.buffer for runner in runners.values()))
        hooks.on_commit += [self.losses.drop_caches, self._deliver]
        if relay:
            hooks.on_commit.append(lambda events, _: relay.publish(events))

        # The read side
        self.read_models = read_models = ProjectionEngine(
            store.blocking,
            query_seconds=settings.query_seconds,
            host_events=setup.events,
            log=get_logger(),
            grace_seconds=settings.erasure_grace_seconds,
            serves=runs_turns,
        )
        stack.push_async_callback(read_models.aclose)
        features = (StrategiesProjector(), MentionsProjector(), MemoryProjector())
        for projector in (StreamsProjector(), UsageProjector(), *given.projectors, *features):
            read_models.add(projector)
        self.consumers = Consumers(settings, read_models, list(given.consumers.values()))
        self._consumes, self._declares = runs_turns and not own_only, given.prepares
        self.queries = Queries(read_models, own_words=lambda message: parse_selected_nodes(message)[1])

        # The use cases
        self.turns = turns = TurnReader(store, subscriptions, conversations, setup.events)
        sender = MessageSender(
            settings, setup, models, store, repository, conversations, turns, attachments, self.worker
        )
        canceller = TurnCanceller(turns, conversations, store.leases)
        forker = Forker(admin, repository, turns, history, hooks.on_fork)
        self.sender, self.canceller, self.forker = sender, canceller, forker
        prepare = Preparation(setup, hooks)
        waiting = WaitingCalls(store, history, prepare, settings.name, has_all_tools=runs_turns and not own_only)
        self.decider = CallDecider(turns, conversations, waiting)
        self.resolver = CallResolver(settings, setup, turns, conversations)
        self.answers = AnswerFinder(admin, conversations)
        self.adder = MessageAdder(settings, setup, store, repository, conversations)
        self.follower = ConversationFollower(store, self._watchers, setup.events)
        self.recorder = Recorder(store, repository, setup.events)
        hooks.background_kinds.add(Record.kind)  # A host's nightly job must not keep a conversation from being idle.
        self.editor = TurnEditor(
            admin, conversations, attachments, turns, sender, canceller, forker, hooks.on_rewind, hooks.before_dropping
        )
        hooks.caches += [store.forget, conversations.forget, history.forget, requests.forget, self._watchers.forget]
        self.erasures = ErasureWatch(store, hooks.caches)
        self.purger = Purger(admin, read_models, relay, self.erasures)
        self.eraser = Eraser(
            admin, self.writer, canceller, self.purger, hooks.derived_ids, hooks.background_kinds, hooks.before_erasing
        )

        # The features. Their hooks run in this order.
        self.mentions = Mentions(settings, hooks.mentions, setup.mentions)
        hooks.context.append(self.mentions.turn_context)
        self.strategies = self._add_strategies(settings)
        self.memory = self._add_memory(settings)
        install_mcp(settings, hooks)
        self.metrics: Metrics | None = install_telemetry(settings, hooks, store, read_models, given.consumers)

    def _add_strategies(self, settings: Settings) -> StrategyRepository:
        backends = Backends(settings)
        strategies = StrategyRepository(self.store, self.repository, self.conversations, backends, settings)
        StrategyFeature(strategies, self.read_models, settings.extractors).install(self.hooks, self.setup)
        self.hooks.on_close.append(backends.close)
        self.hooks.caches.append(backends.forget)
        return strategies

    def _add_memory(self, settings: Settings) -> MemoryService:
        embeddings = Embeddings(OnnxEmbedder(settings.embeddings)) if settings.embeddings else None
        memory = MemoryService(self.store, self.repository, self.read_models, embeddings, settings.max_message_chars)
        self.hooks.background_kinds.add(MemoryChange.kind)  # Even while it is off, as the log may have some.
        forgetting = Forgetting(self.store.admin, memory)
        self.hooks.before_erasing.append(forgetting.before_erasing)
        self.hooks.before_dropping.append(forgetting.before_dropping)
        self.hooks.caches.append(memory.forget)
        if settings.enable_hms:
            TurnMemory(memory, settings.recall_tokens, settings.max_extraction_bytes).install(self.hooks)
        return memory

    def start(self, stack: AsyncExitStack, *, runs_turns: bool) -> None:
        """Set the background work going. `stack` stops it."""
        jobs: list[Callable[[], Awaitable[None]]] = [self.subscriptions.follow, self._watchers.run]
        jobs += [self.erasures.run, self.losses.run]
        if self.relay:
            jobs.append(partial(self.relay.listen, self._wake))
        if self._declares:
            jobs.append(self.consumers.keep_declaring)
        if runs_turns:
            jobs += [self.read_models.run, *self.hooks.background]
            self.worker.start()
        consuming = [asyncio.create_task(self.consumers.run())] if self._consumes else []
        stack.push_async_callback(self._stop, [asyncio.create_task(_keep_going(job)) for job in jobs], consuming)

    async def _stop(self, tasks: list[asyncio.Task[None]], consuming: list[asyncio.Task[None]]) -> None:
        deadline = time.monotonic() + self.config.drain_seconds
        try:
            await self.worker.aclose(self.config.drain_seconds)
        finally:
            await cancel_all(consuming)
            await self.consumers.aclose(deadline - time.monotonic() if consuming else 0)
            self.subscriptions.close()
            self._watchers.close()
            await cancel_all(tasks)
            await asyncio.gather(*(close() for close in self.hooks.on_close), return_exceptions=True)

    def _deliver(self, events: Sequence[Recorded], seconds: float) -> None:
        self.subscriptions.publish(events)
        self._watchers.publish(events)
        self.worker.notice(events)

    def _wake(self, operation_ids: Collection[str] | None, workers_too: bool) -> None:
        self.subscriptions.nudge(operation_ids)
        self._watchers.nudge(operation_ids)
        if workers_too:
            self.worker.nudge()


async def build(stack: AsyncExitStack, given: Arguments, settings: Settings, setup: Setup) -> Components:
    """Connect, and make the parts. `stack` closes them, last first."""
    models = await stack.enter_async_context(aclosing(Models(build_model, PROVIDERS, given.models)))
    if (
        given.worker and setup.create_agent is None
    ):  # A wrong name or a missing key is refused before anything is stored.
        fixed = [None if setup.chooses_model else setup.model, *(domain.model for domain in given.domains)]
        for chain in (chain_of(item) for item in fixed if item is not None):
            for place in range(len(chain)):
                models.member(chain, place)
    store = await open_threaded(
        settings.dsn,
        schema=settings.postgres_schema,
        pool_size=settings.postgres_pool_size,
        create=given.create,
        timeout=settings.store_timeout_seconds,
    )
    stack.push_async_callback(store.aclose)
    if relay := await asyncio.to_thread(_relay, settings, store.blocking):
        stack.push_async_callback(relay.aclose)
    parts = Components(stack, settings, setup, models, store, relay, given)
    parts.erasures.position = await store.head()
    if given.prepares and (given.create or given.worker):
        await parts.read_models.make_views()
    if given.prepares and given.consumers:
        await parts.consumers.open()
    if embeddings := parts.memory.embeddings:
        await asyncio.to_thread(embeddings.embedder.load)
    return parts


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
