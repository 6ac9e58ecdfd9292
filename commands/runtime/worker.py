"""Takes turns that are due, runs them, and keeps their leases alive."""

import asyncio
import contextlib
import contextvars
import os
import threading
from collections.abc import Coroutine, Sequence
from typing import Any

from turnlog.commands.runtime.claim import DetachedContext
from turnlog.commands.runtime.clock import new_id, now
from turnlog.commands.runtime.concurrency import cancel_all
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.commands.runtime.turn_runner import TurnRunner
from turnlog.commands.services import Services
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import StoreUnavailableError, TurnlogError, VersionConflictError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.internal import TurnClaimedEvent
from turnlog.domain.turn.aggregate import Turn

_POLL_SECONDS = 0.1
_CLAIMS_AT_ONCE = 32
_HANDOVER_SECONDS = 5


class Worker:
    def __init__(self, services: Services, *, own_only: bool = False) -> None:
        self.id = new_id(f"w{os.getpid()}", 6)
        self.runs: dict[str, TurnRunner] = {}
        self.given: dict[str, DetachedContext] = {}
        self.own: set[str] | None = set() if own_only else None
        """If set, the only turns that it takes."""
        self.accepting = False
        self._services = services
        self._config = services.config
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._promised = 0
        self._backlog = False
        self._nudged = asyncio.Event()
        self._stopped = threading.Event()
        self._poller: asyncio.Task[None] | None = None

    def start(self) -> None:
        self.accepting = True
        self._poller = asyncio.create_task(self._poll(), name="turnlog-worker")
        # A thread, so that a tool which blocks the event loop for a while does not cost every turn its lease.
        threading.Thread(target=self._renew, name="turnlog-leases", daemon=True).start()

    def claim_event(self) -> TurnClaimedEvent:
        return TurnClaimedEvent(worker=self.id, lease_ms=int(self._config.lease_seconds * 1000))

    def promise(self) -> bool:
        """Set a place aside for a turn that starts here, unless others are waiting for one. Follow with `unpromise`."""
        free = self.accepting and not self._backlog and self._room() > 0
        self._promised += free
        return free

    def unpromise(self) -> None:
        self._promised -= 1

    def launch(self, turn: Turn, conversation: Conversation) -> None:
        """TurnRunner a turn whose claim is durable."""
        self._services.subscriptions.hold(turn.id).local = True
        run = self.runs[turn.id] = TurnRunner(self._services, turn, conversation, self.given.get(turn.id))
        self._spawn(turn.id, self._drive(turn.id, run))

    def notice(self, events: Sequence[Recorded], *, elsewhere: bool = False) -> None:
        """React to a commit, this process's or another's, without waiting for the next poll."""
        for recorded in events:
            event: Any = recorded.event
            match event.type:
                case "cancel_requested" if event.operation_id in self.runs:
                    self.runs[event.operation_id].stop("cancel")
                    self.nudge()  # It may be parking.
                case "cancel_requested" | "approval_answered" | "turn_released":
                    self.nudge()
                case "turn_finished" if event.successor:
                    self.nudge()
                case "turn_queued" if elsewhere and event.first:
                    self.nudge()

    def nudge(self) -> None:
        self._nudged.set()

    async def aclose(self, drain_seconds: float) -> None:
        """Let running turns finish for a while, then hand the rest over."""
        self.accepting = False
        await self._wait(drain_seconds)
        for why, seconds in (("release", _HANDOVER_SECONDS), ("lost", 1)):
            for run in list(self.runs.values()):
                if why == "release":
                    run.stop("release")
                else:
                    run.buffer.close(StoreUnavailableError("The application closed before the turn ended."))
            await self._wait(seconds)
        self._stopped.set()
        await cancel_all([*self._tasks.values(), *([self._poller] if self._poller else [])])

    async def _wait(self, seconds: float) -> None:
        deadline = self._loop.time() + seconds
        while (self._tasks or self._promised) and (left := deadline - self._loop.time()) > 0:
            await (asyncio.wait(list(self._tasks.values()), timeout=left) if self._tasks else asyncio.sleep(0.01))

    def _room(self) -> int:
        return self._config.max_running_turns - len(self._tasks) - self._promised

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

    async def _drive(self, operation_id: str, run: TurnRunner) -> None:
        try:
            await run.drive()
        finally:
            del self.runs[operation_id]
            self._services.subscriptions.release(operation_id, runner=True)
            if run.buffer.turn.status:
                self.given.pop(operation_id, None)
                if self.own is not None:
                    self.own.discard(operation_id)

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
        log, leases, config = self._services.log, self._services.store.leases, self._config
        attention = await log.call(leases.attention, config.name, self.id)
        for operation_id in attention.cancelled:
            if run := self.runs.get(operation_id):
                run.stop("cancel")
        self._backlog = attention.due and self.own is None
        room = max(min(self._room(), _CLAIMS_AT_ONCE), attention.due_and_cancelled)
        if not (attention.due and self.accepting and room > 0):
            return
        only = None if self.own is None else list(self.own)
        self._promised += room
        try:
            reserved = await log.call(leases.reserve, config.name, self.id, config.lease_seconds, limit=room, only=only)
        finally:
            self._promised -= room
        for operation_id in reserved:
            run, task = self.runs.get(operation_id), self._tasks.get(operation_id)
            # A turn of our own comes due when an outage let its lease lapse. Reserving has renewed it.
            if task is None or (run and (run.parking or run.buffer.error)):
                self._spawn(operation_id, self._claim(operation_id, task))
        if len(reserved) == room:
            self.nudge()
        else:
            self._backlog = False

    async def _claim(self, operation_id: str, previous: asyncio.Task[None] | None) -> None:
        log = self._services.log
        if previous:
            await asyncio.wait([previous])
        try:
            turn = await log.load(Turn, operation_id)
            if turn is None or turn.status:
                return
            # A conflict means that the old owner is alive after all, or that another worker came first.
            turn.record(self.claim_event(), now())
            await log.save(turn)
            self.launch(turn, await self._services.conversations.load(turn.opening.conversation_id))
        except TurnlogError as error:
            get_logger().info("claim_failed", operation_id=operation_id, code=error.code)

    def _renew(self) -> None:
        store, seconds = self._services.store, self._config.lease_seconds
        while not self._stopped.wait(seconds / 4) and not self._loop.is_closed():
            held = list(self.runs)
            try:
                for operation_id in set(held) - store.leases.renew(self.id, held, seconds) if held else ():
                    if last := store.last(operation_id):
                        self._loop.call_soon_threadsafe(self._fence, operation_id, last.originator_version)
            except Exception as error:
                get_logger().debug("renewal_failed", error=describe(error))

    def _fence(self, operation_id: str, stored_version: int) -> None:
        """Stop a turn that another worker has written to, even if ours is silent and would not meet the conflict."""
        run = self.runs.get(operation_id)
        if run and stored_version > run.buffer.newest_version:
            run.buffer.close(VersionConflictError(frozenset([operation_id])))
