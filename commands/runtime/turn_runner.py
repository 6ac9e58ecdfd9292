"""One worker's time with one turn: from its claim until it ends, waits, is handed over or is lost."""

import asyncio
from typing import Literal

from turnlog.commands.agent.context import TurnContext
from turnlog.commands.agent.loop import answer
from turnlog.commands.runtime.claim import DetachedContext, Running
from turnlog.commands.runtime.ending import Ending, abandon_attempt, end_turn, ending_after, failed
from turnlog.commands.runtime.logger import bind_turn, describe, get_logger
from turnlog.commands.runtime.turn_buffer import BufferClosedError, TurnBuffer
from turnlog.commands.services import Services
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import StoreUnavailableError, TurnlogError, VersionConflictError
from turnlog.domain.events.internal import TurnReleasedEvent
from turnlog.domain.events.turn import TurnWaitingEvent
from turnlog.domain.turn.aggregate import Turn

Stop = Literal["cancel", "release", "lost"]

_MOST_LOST_WORKERS = 3
_UNWIND_SECONDS = 3


class TurnRunner:
    def __init__(
        self, services: Services, turn: Turn, conversation: Conversation, given: DetachedContext | None
    ) -> None:
        self.parking = False
        self._services = services
        self._stop: Stop | None = "cancel" if turn.id in conversation.cancels else None
        self._woken = asyncio.Event()
        opening = turn.opening
        context = TurnContext(
            tenant_id=opening.tenant_id,
            user_id=opening.user_id,
            stream_id=opening.stream_id,
            operation_id=turn.id,
            metadata=opening.model_copy(deep=True).metadata if opening.metadata else {},
            message=opening.text,
            attachments=opening.attachments,
            mentions=opening.mentions,
            options=opening.options,
            site_id=opening.site_id or conversation.site_id,
            domain=opening.domain,
            detached=opening.detached,
            conversation_id=conversation.id,
            last_model_id=conversation.model,
        )
        self.buffer = TurnBuffer(turn, services.log, self._lost)
        self._running = Running(services, self.buffer, conversation, context, given)

    def stop(self, why: Stop) -> None:
        if self._stop is None or why == "lost" or (why == "cancel" and self._stop == "release"):
            self._stop = why
        self._woken.set()

    async def drive(self) -> None:
        context = self._running.context
        bind_turn(context.tenant_id, context.stream_id, context.operation_id)
        try:
            await self._drive()
        except BufferClosedError:
            pass
        except Exception as error:
            # The lease lapses, and another claim goes on from the log.
            get_logger().error("turn_abandoned", error=describe(error))
            self.buffer.close(error)
        finally:
            # These two close cycles, which would keep each turn until the garbage collector's slowest pass.
            self.buffer.on_lost, self._running.context = None, context

    async def _drive(self) -> None:
        running = self._running
        ending: Ending | None = None
        if running.turn.lost_workers >= _MOST_LOST_WORKERS and self._stop is None:
            ending = failed("worker_lost", f"{_MOST_LOST_WORKERS} workers died or stalled while running this turn.")
        elif self._stop is None:
            abandon_attempt(running)
        while ending is None:
            ending = None if self._stop else await self._answer()
            if self._stop == "lost":
                return None
            if ending is None and self._stop == "release" and running.given is None:
                return await self._release()
            if ending is None and self._stop:
                ending = Ending("cancelled")
            if ending is None and await self._park():
                return None
        while True:
            try:
                await end_turn(running, ending)
            except StoreUnavailableError:
                if self._stop == "lost":
                    return None
                await asyncio.sleep(0.2)
            else:
                return get_logger().debug("turn_ended", status=running.turn.status, model=running.turn.model)

    async def _answer(self) -> Ending | None:
        """In a task of its own, so that stopping it never interrupts the turn's closing."""

        async def work() -> Ending | BaseException | None:
            try:
                return await answer(self._running)
            except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
                raise
            except BaseException as error:  # Such as `sys.exit` or `pytest.fail`, which must end the turn too.
                return error

        task = asyncio.create_task(work(), name=f"turnlog-answer-{self._running.turn.id}")
        task.add_done_callback(lambda _: self._woken.set())
        try:
            while not (task.done() or self._stop):
                self._woken.clear()
                await self._woken.wait()
        finally:
            self._running.stopping = task.cancel()
        if not task.done():
            await asyncio.wait([task], timeout=_UNWIND_SECONDS)
            if task.cancel():  # Something swallowed the first.
                await asyncio.wait([task], timeout=_UNWIND_SECONDS / 3)
        await self.buffer.settled()
        if not task.done() or task.cancelled():
            return None if self._stop else ending_after(self._running, RuntimeError("The agent cancelled itself."))
        result = task.result()
        if not isinstance(result, BaseException):
            return result
        if self._stop:
            return None
        if isinstance(result, StoreUnavailableError):
            # Not the turn's fault: hand it over, and it goes on when the database is back.
            self.stop("release")
            return None
        return ending_after(self._running, result)

    async def _park(self) -> bool:
        running = self._running

        async def park(conversation: Conversation) -> bool:
            waiting = running.turn.undecided
            if not conversation.park(waiting):
                return False
            deadlines = [when for call_id in waiting if (when := running.turn.approvals[call_id].expires_at)]
            event = TurnWaitingEvent(tool_call_ids=tuple(waiting), until=min(deadlines, default=None))
            await running.buffer.commit([event], [conversation])
            return True

        self.parking = True
        self.parking = await running.with_conversation(park)
        if running.turn.id in running.conversation.cancels:
            self.stop("cancel")
        return self.parking

    async def _release(self) -> None:
        self.parking = True
        abandon_attempt(self._running)
        self.buffer.add(TurnReleasedEvent())
        await self.buffer.sync()

    def _lost(self, error: Exception) -> None:
        self.stop("lost")
        if isinstance(error, VersionConflictError):
            get_logger().warning("turn_taken_over", operation_id=self._running.turn.id)
        elif isinstance(error, TurnlogError):
            with self._services.subscriptions.holding(self._running.turn.id) as feed:
                feed.fail(error)
