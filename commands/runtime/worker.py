"""Takes turns that are due, and runs them."""

import asyncio
import contextlib
import contextvars
import os
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from turnlog.commands.ports.leases import Leases, Taker
from turnlog.commands.runtime.claim import Claim, DetachedContext
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.concurrency import cancel_all
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.conversations import Conversations
from turnlog.commands.runtime.lease_keeper import LeaseKeeper
from turnlog.commands.runtime.lease_watch import LeaseWatch
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.commands.runtime.repository import Repository
from turnlog.commands.runtime.subscriptions import Subscriptions
from turnlog.commands.runtime.turn_buffer import TurnBuffer
from turnlog.commands.runtime.turn_runner import Answerer, TurnRunner
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import StoreUnavailableError, TurnlogError, UnavailableError, VersionConflictError
from turnlog.domain.events.base import Recorded
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.wake_ups import wake_ups

_POLL_SECONDS = 0.1
_SETTLE_SECONDS = 0.25
_CLAIMS_AT_ONCE = 32
_CLAIM_TRIES = 40
_HANDOVER_SECONDS = 5


class Worker:
    def __init__(
        self,
        config: Config,
        leases: Leases,
        repository: Repository,
        conversations: Conversations,
        subscriptions: Subscriptions,
        answerer: Answerer,
        *,
        own_only: bool = False,
    ) -> None:
        self.id = new_id(f"w{os.getpid()}", 6)
        self.runners: dict[str, TurnRunner] = {}
        self._detached: dict[str, DetachedContext] = {}
        self._own: set[str] | None = set() if own_only else None
        """If set, the only turns that it takes."""
        self.accepting = False
        self._config = config
        self._leases = leases
        self._repository = repository
        self._conversations = conversations
        self._subscriptions = subscriptions
        self._answerer = answerer
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._promised = 0
        """Places set aside for turns whose claim is not durable yet."""
        self._in_doubt: dict[str, int] = {}
        """Turns that an outage kept from starting, each with the version of our claim, which may have been stored."""
        self._spare = config.max_running_turns // 10
        """Places that no one tenant may fill, so that another's turn need not wait for its turns to end."""
        self._backlog = False
        self._nudged = asyncio.Event()
        self._keeper = LeaseKeeper(leases, repository.writer, self.id, config.lease_seconds, self.runners, self._fence)
        self._jobs: list[asyncio.Task[None]] = []

    def start(self) -> None:
        self.accepting = True
        watch = LeaseWatch(self._leases, self._config.lease_seconds, self.nudge)
        jobs = self._poll, self._settle_doubts, self._keeper.run, watch.run
        self._jobs = [asyncio.create_task(job(), name="turnlog-worker") for job in jobs]

    @contextmanager
    def admitting(self, turn: Turn, conversation: Conversation, detached: DetachedContext | None) -> Iterator[None]:
        """Goes around the commit of a new turn. If the turn can run here at once, its claim joins that commit."""
        # Who gets a spare place is decided in the store, which counts each tenant's turns.
        mine = len(conversation.queue) == 1 and self.accepting and not self._backlog and self._room() > self._spare
        if mine:
            self._claim(turn)
        if detached:
            self._detached[turn.id] = detached
        if self._own is not None:
            self._own.update(conversation.queue, conversation.children)  # Those ahead too, whose process may be dead.
        self._promised += mine
        try:
            with self._subscriptions.holding(turn.id) as feed:
                feed.local = mine
                yield
                if mine:
                    self._launch(turn, conversation.copy())
        except BaseException as error:
            self._detached.pop(turn.id, None)
            if mine and isinstance(error, UnavailableError):
                self._in_doubt[turn.id] = turn.version
            raise
        finally:
            self._promised -= mine

    def notice(self, events: Sequence[Recorded]) -> None:
        """React to a commit, this process's or another's, without waiting for the next poll."""
        for wake_up in wake_ups(events):
            if self._own is not None and getattr(wake_up.recorded.event, "parent_id", None) in self._own:
                self._own.add(wake_up.operation_id)
            if wake_up.cause == "cancelled" and (runner := self.runners.get(wake_up.operation_id)):
                runner.stop("cancel")
            self.nudge()

    def nudge(self) -> None:
        self._nudged.set()

    async def aclose(self, drain_seconds: float) -> None:
        """Let running turns finish for a while, then hand the rest over."""
        self.accepting = False
        await self._wait(drain_seconds)
        for why, seconds in (("release", _HANDOVER_SECONDS), ("lost", 1)):
            for runner in list(self.runners.values()):
                if why == "release":
                    runner.stop("release")
                else:
                    runner.buffer.close(StoreUnavailableError("The application closed before the turn ended."))
            await self._wait(seconds)
        await cancel_all([*self._tasks.values(), *self._jobs])

    async def _wait(self, seconds: float) -> None:
        deadline = self._loop.time() + seconds
        while (self._tasks or self._promised) and (left := deadline - self._loop.time()) > 0:
            await (asyncio.wait(list(self._tasks.values()), timeout=left) if self._tasks else asyncio.sleep(0.01))

    def _room(self) -> int:
        return self._config.max_running_turns - len(self._tasks) - self._promised - len(self._in_doubt)

    def _taker(self) -> Taker:
        config, needs_met = self._config, [*map(str, self._answerer.needs_met())]
        share = config.max_running_turns - self._spare - self._promised
        return Taker(config.name, self.id, share, needs_met, config.pass_on_seconds)

    def _claim(self, turn: Turn) -> None:
        turn.claim(self.id, int(self._config.lease_seconds * 1000))

    def _launch(self, turn: Turn, conversation: Conversation) -> None:
        """Run a turn whose claim is durable."""
        feed = self._subscriptions.hold(turn.id)
        feed.local = True
        claim = Claim(
            TurnBuffer(turn, self._repository), conversation, self._conversations, self._detached.get(turn.id)
        )
        runner = self.runners[turn.id] = TurnRunner(claim, self._answerer, feed)
        self._spawn(turn.id, self._drive(turn.id, runner))

    def _spawn(self, operation_id: str, work: Coroutine[Any, Any, None]) -> None:
        # An empty context: a turn must not depend on the request that happened to start it in this process.
        task = self._loop.create_task(work, name=f"turnlog-{operation_id}", context=contextvars.Context())
        self._tasks[operation_id] = task

        def done(_: object) -> None:
            if self._tasks.get(operation_id) is task:
                del self._tasks[operation_id]
            if self._backlog:
                self.nudge()

        task.add_done_callback(done)

    async def _drive(self, operation_id: str, runner: TurnRunner) -> None:
        try:
            await runner.run()
        finally:
            del self.runners[operation_id]
            self._subscriptions.release(operation_id, runner=True)
            if runner.buffer.turn.status:
                self._detached.pop(operation_id, None)
                if self._own is not None:
                    self._own.discard(operation_id)

    async def _poll(self) -> None:
        while True:
            self._nudged.clear()
            try:
                await self._look()
            except Exception as error:
                get_logger().debug("poll_failed", error=describe(error))
                await asyncio.sleep(_POLL_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._nudged.wait()

    async def _look(self) -> None:
        work = await self._leases.pending_work(self._taker())
        for operation_id in work.cancelled:
            if runner := self.runners.get(operation_id):
                runner.stop("cancel")
        self._note_backlog(work.due)
        room = max(min(self._room(), _CLAIMS_AT_ONCE), work.due_and_cancelled)
        if not (work.due and self.accepting and room > 0) or self._keeper.writer_stalled:
            return
        taker, only = self._taker(), None if self._own is None else list(self._own)
        self._promised += room
        try:
            reserved = await self._leases.reserve(taker, self._config.lease_seconds, limit=room, only=only)
        finally:
            self._promised -= room
        for operation_id in reserved:
            runner, task = self.runners.get(operation_id), self._tasks.get(operation_id)
            # A turn of our own comes due if its lease expired while we stood still. Reserving has renewed it.
            if task is None or (runner and (runner.leaving or runner.buffer.error)):
                self._spawn(operation_id, self._take_over(operation_id, task))
        if len(reserved) == room:
            self.nudge()
        else:
            self._note_backlog(False)

    def _note_backlog(self, due: bool) -> None:
        """Once only spare places are left, a tenant may have turns waiting that the store does not offer us."""
        self._backlog = (due or 0 < self._room() <= self._spare) and self._own is None

    async def _settle_doubts(self) -> None:
        """Once the database takes writes again, start those turns whose lease is still ours."""
        while True:
            await asyncio.sleep(_SETTLE_SECONDS)
            if not (self.accepting and (doubted := set(self._in_doubt))):
                continue
            with contextlib.suppress(TurnlogError):
                await self._leases.probe()
                ours = await self._leases.renew(self.id, doubted, self._config.lease_seconds)
                for operation_id in doubted & self._in_doubt.keys():
                    if operation_id in ours and operation_id not in self._tasks:
                        self._spawn(operation_id, self._take_over(operation_id, None))
                    elif operation_id not in ours:
                        del self._in_doubt[operation_id]

    async def _take_over(
        self, operation_id: str, previous: asyncio.Task[None] | None, tries: int = _CLAIM_TRIES
    ) -> None:
        if previous:
            await asyncio.wait([previous])
        claimed = self._in_doubt.pop(operation_id, 0)
        try:
            turn = await self._repository.load(Turn, operation_id)
            if turn is None or turn.status or (turn.worker and tries < _CLAIM_TRIES):
                return None
            # A failover during an earlier claim may have put it back behind another turn. It then waits a lease.
            if turn.worker and not (await self._conversation_of(turn)).may_run(turn.id):
                return None
            if (turn.worker, turn.version) != (self.id, claimed):
                was_parked = turn.worker is None and bool(turn.children)
                passing_on = await self._should_pass_on(turn)
                self._claim(turn)
                claimed = turn.version
                if passing_on:
                    turn.pass_on()
                # A conflict means that the old owner is alive after all, or that another worker came first.
                try:
                    await self._repository.save(turn)
                except VersionConflictError:
                    if was_parked and tries > 1:  # Or that a child has just copied its progress here.
                        return await self._take_over(operation_id, None, tries - 1)
                    raise
                if passing_on:
                    get_logger().warning("turn_passed_on", operation_id=operation_id, needs=str(turn.needs))
                    return None
            if (conversation := await self._conversation_of(turn)).may_run(turn.id):
                self._launch(turn, conversation)
        except TurnlogError as error:
            get_logger().info("claim_failed", operation_id=operation_id, code=error.code)
            if isinstance(error, UnavailableError):
                self._in_doubt[operation_id] = claimed

    async def _should_pass_on(self, turn: Turn) -> bool:
        """Not twice in a row: the store gives us such a turn again only once it has waited in vain."""
        if turn.needs in self._answerer.needs_met() or turn.passed_on or not self._config.pass_on_seconds:
            return False
        return turn.id not in (await self._conversation_of(turn)).cancels

    async def _conversation_of(self, turn: Turn) -> Conversation:
        return await self._conversations.load(turn.opening.conversation_id)

    def _fence(self, operation_id: str, stored_version: int) -> None:
        """Stop a turn that another worker has written to, even if ours is silent and would not meet the conflict."""
        runner = self.runners.get(operation_id)
        if runner and stored_version > runner.buffer.newest_version:
            runner.buffer.close(VersionConflictError(frozenset([operation_id])))
