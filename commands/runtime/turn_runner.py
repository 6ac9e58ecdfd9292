"""Runs one turn on one worker: from its claim until it ends, waits, is handed over or is lost."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Literal, Protocol

from turnlog.commands.ports.store import LostCommitsError
from turnlog.commands.runtime.claim import Claim
from turnlog.commands.runtime.feed import Feed
from turnlog.commands.runtime.logger import bind_turn, describe, diagnostic, get_logger
from turnlog.commands.runtime.turn_buffer import BufferClosedError
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import StoreFullError, StoreUnavailableError, TurnlogError, VersionConflictError
from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import Status
from turnlog.domain.needs import Needs
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.steps import End, Wait
from turnlog.domain.turn.usage import TokenCounts

Stop = Literal["cancel", "release", "lost"]

_UNWIND_SECONDS = 3
_CHILDREN_SECONDS = 2
_CHILDREN_POLL_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Effects:
    """Events for the turn, and other aggregates whose pending events commit with them, all or none."""

    events: Sequence[Event] = ()
    aggregates: Sequence[Aggregate] = ()


class Answerer(Protocol):
    """What the runtime needs from `commands/agent/`."""

    async def answer(self, claim: Claim) -> Wait | End:
        """Go on with the turn from whatever state it is in."""

    async def catch_up(self, claim: Claim) -> None:
        """Copy to the turn what its children have logged."""

    def needs_met(self) -> Collection[Needs]:
        """Of all the turns that this process is set up to answer."""

    def price(self, model_id: str, counts: TokenCounts) -> Decimal | None: ...

    async def closing_effects(self, turn: Turn, status: Status) -> Effects: ...


class TurnRunner:
    def __init__(self, claim: Claim, answerer: Answerer, feed: Feed) -> None:
        self.buffer = claim.buffer
        self.buffer.on_lost = self._lost
        self.leaving = False
        """It is giving up its lease, so the turn may come due again before this runner has gone."""
        self._claim = claim
        self._answerer = answerer
        self._feed = feed
        self._stop: Stop | None = "cancel" if self.buffer.turn.id in claim.conversation.cancels else None
        self._woken = asyncio.Event()

    def stop(self, why: Stop) -> None:
        if self._stop is None or why == "lost" or (why == "cancel" and self._stop == "release"):
            self._stop = why
        self._woken.set()

    async def run(self) -> None:
        opening = self.buffer.turn.opening
        bind_turn(opening.tenant_id, opening.stream_id, self.buffer.turn.id)
        try:
            if end := await self._run_to_end():
                await self._close(end)
        except BufferClosedError:
            pass
        except Exception as error:
            # The lease lapses, and another claim goes on from the log.
            get_logger().error("turn_abandoned", error=describe(error))
            self.buffer.close(error)
        finally:
            # This is a reference cycle, which would keep each turn until the garbage collector's slowest pass.
            self.buffer.on_lost = None

    async def _run_to_end(self) -> End | None:
        """None where this worker leaves the turn unfinished."""
        step: Wait | End | None = (
            None if self._stop else self.buffer.execute(lambda turn: turn.recover(self._answerer.price))
        )
        while not isinstance(step, End):
            step = None if self._stop else await self._answer()
            if self._stop == "lost":
                return None
            if isinstance(step, End):
                break
            if self._stop == "release" and self._claim.detached is None:
                await self._release()
                return None
            if self._stop:
                return End("cancelled")
            if step and await self._park(step):
                return None
        return step

    async def _answer(self) -> Wait | End | None:
        """None if it was stopped. It has a task of its own, so that stopping it never interrupts the turn's closing."""

        async def work() -> Wait | End | BaseException:
            try:
                return await self._answerer.answer(self._claim)
            except (asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
                raise
            except BaseException as error:  # Such as `sys.exit` or `pytest.fail`, which must end the turn too.
                return error

        task = asyncio.create_task(work(), name=f"turnlog-answer-{self.buffer.turn.id}")
        task.add_done_callback(lambda _: self._woken.set())
        try:
            while not (task.done() or self._stop):
                self._woken.clear()
                await self._woken.wait()
        finally:
            self._claim.stopping = task.cancel()
        if not task.done():
            await asyncio.wait([task], timeout=_UNWIND_SECONDS)
            if task.cancel():  # Something swallowed the first.
                await asyncio.wait([task], timeout=_UNWIND_SECONDS / 3)
        await self.buffer.settled()
        result = task.result() if task.done() and not task.cancelled() else RuntimeError("The agent cancelled itself.")
        if not isinstance(result, BaseException):
            return result
        if isinstance(result, StoreUnavailableError | StoreFullError):
            self.stop("release")  # It is not the turn's fault, so the turn goes on when the database is back.
        return None if self._stop else self._fail(result)

    def _fail(self, error: BaseException) -> End:
        if isinstance(error, TurnlogError):
            get_logger().info("turn_failed", code=error.code)
        else:
            get_logger().error("turn_failed", error=describe(error))
            self.buffer.add(diagnostic("turn", error))
        return self.buffer.execute(lambda turn: turn.end_after(error))

    async def _park(self, wait: Wait) -> bool:
        """False if an answer or a cancel came first."""

        def park(conversation: Conversation, turn: Turn) -> bool:
            if parked := conversation.park(wait.call_ids, turn.id):
                turn.wait(stalled=conversation.is_stalled(turn.id))
            return parked

        async def commit(conversation: Conversation) -> bool:
            # After the conversation was read, so that a child which parks meanwhile makes this commit conflict.
            await self._answerer.catch_up(self._claim)
            return await self.buffer.commit(partial(park, conversation), [conversation])

        self.leaving = True
        self.leaving = await self._claim.change_conversation(commit)
        if self.buffer.turn.id in self._claim.conversation.cancels:
            self.stop("cancel")
        return self.leaving

    async def _release(self) -> None:
        self.leaving = True
        self.buffer.execute(lambda turn: turn.release(self._answerer.price))
        await self.buffer.sync()

    async def _close(self, end: End) -> None:
        self.buffer.seal()
        while self._stop != "lost":
            try:
                await self._stop_children()
                await self._claim.change_conversation(partial(self._commit_end, end))
            except (StoreUnavailableError, StoreFullError):
                await asyncio.sleep(0.2)
            else:
                get_logger().debug("turn_ended", status=self.buffer.turn.status, model=self.buffer.turn.model)
                return

    async def _stop_children(self) -> None:
        """Let them end first, so that this turn has their last usage. One whose worker has died is not waited for."""
        if not any(call.kind == "child" for call in self.buffer.turn.pending.values()):
            return
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _CHILDREN_SECONDS
        while await self._claim.commit_both(lambda turn, it: it.cancel_children(turn.id)) and loop.time() < deadline:
            await asyncio.sleep(_CHILDREN_POLL_SECONDS)

    async def _commit_end(self, end: End, conversation: Conversation) -> None:
        """The closing events, the features' effects and the next turn's wake-up are one commit."""
        cancelled = self.buffer.turn.id in conversation.cancels
        await self._answerer.catch_up(self._claim)
        effects = await self._answerer.closing_effects(self.buffer.turn, end.status_given(cancelled))

        def close(turn: Turn) -> None:
            price, answers = self._answerer.price, conversation.answers_for(turn.id)
            if conversation.resolutions:
                turn.note_unused_results(
                    lambda call_id: conversation.key_of(turn.id, call_id) in conversation.resolutions
                )
            turn.close(end, price=price, cancel_requested=cancelled, answers=answers, events=effects.events)
            conversation.finish(
                turn.id,
                in_history=end.in_history,
                model=turn.model if turn.proves_model else None,
                model_origin=turn.model_origin(conversation) if turn.proves_model else None,
                request_base=None if turn.opening.parent_id else turn.request_reference,
                context_limit=self._claim.context_limit if turn.proves_model else None,
            )

        await self.buffer.commit(close, [conversation, *effects.aggregates])

    def _lost(self, error: Exception) -> None:
        self.stop("lost")
        if isinstance(error, LostCommitsError):
            get_logger().warning("turn_lost_events", operation_id=self.buffer.turn.id)
        elif isinstance(error, VersionConflictError):
            get_logger().warning("turn_taken_over", operation_id=self.buffer.turn.id)
        elif isinstance(error, TurnlogError):
            self._feed.fail(error)
