"""Running a turn for someone who waits at a terminal."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from turnlog.commands.debugging.outline import Awaited
from turnlog.commands.follow_turn import TurnOutcome
from turnlog.commands.send_message import Submission
from turnlog.domain.errors import TurnlogError
from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import ApprovalRequestedEvent, CallPendingEvent, NoticeEvent, TurnWaitingEvent
from turnlog.domain.owner import OPERATOR, Owner
from turnlog.wiring import Components

TERMINAL_APP = "cli"
"""The terminal's application name. It keeps a terminal and a server on one database from running each other's turns."""

Approve = Callable[[ApprovalRequestedEvent], Awaitable[bool]]
Answer = Callable[[CallPendingEvent], Awaitable[str | None]]
"""Gives the result of a client's tool, or None if the user gives none."""
OnEvent = Callable[[Event], Awaitable[None]]
_CANCEL_SECONDS = 5
_NO_RESULT = "The user gave no result."


class FollowedTurn:
    """A turn that lasts only as long as its `run`: if that is cancelled or fails, the turn is cancelled too."""

    def __init__(self, parts: Components, owner: Owner, submission: Submission) -> None:
        self._turns, self._conversations = parts.turns, parts.conversations
        self._canceller, self._decider, self._resolver = parts.canceller, parts.decider, parts.resolver
        self._owner = owner
        self._starting = asyncio.create_task(parts.sender.send(owner, submission))

    async def run(self, on_event: OnEvent, approve: Approve | None, answer: Answer | None = None) -> TurnOutcome:
        """`on_event` gets internal events too.

        With `answer`, it stays until the turn ends. Without, the turn is left `waiting` once it needs a result, or an
        approval that there is no `approve` for.
        """
        try:
            operation_id = (await asyncio.shield(self._starting)).operation_id
            await self._follow(operation_id, on_event, approve, answer)
            return await self._turns.wait(self._owner, operation_id)
        except BaseException:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CANCEL_SECONDS):
                    await self.cancel()
            raise

    async def cancel(self) -> None:
        """Cancel the turn, and wait until it is over. Store errors are ignored here, because `run` reports them."""
        with contextlib.suppress(TurnlogError):
            operation_id = (await asyncio.shield(self._starting)).operation_id
            if await self._canceller.cancel(self._owner, operation_id):
                await self._turns.wait(self._owner, operation_id)

    async def _follow(
        self, operation_id: str, on_event: OnEvent, approve: Approve | None, answer: Answer | None
    ) -> None:
        owner = self._owner
        opening = await self._turns.opening(owner, operation_id)
        queue = (await self._conversations.load(opening.conversation_id)).queue
        if operation_id in queue[1:]:
            message = f"Waiting for an earlier turn of this conversation. To stop that one: turnlog cancel {queue[0]}"
            await on_event(NoticeEvent(code="queued", message=message))
        unasked: dict[str, ApprovalRequestedEvent | CallPendingEvent] = {}
        async with contextlib.aclosing(self._turns.subscribe(OPERATOR, operation_id)) as items:
            async for item in items:
                await on_event(event := item.event)
                if isinstance(event, ApprovalRequestedEvent | CallPendingEvent):
                    unasked[event.tool_call_id] = event
                elif isinstance(event, TurnWaitingEvent):
                    for call in [unasked.pop(call_id) for call_id in event.tool_call_ids if call_id in unasked]:
                        await self._attend(operation_id, call, on_event, approve, answer)
                    if answer is None and await self._turns.still_waits(operation_id, opening, event.tool_call_ids):
                        return

    async def _attend(
        self,
        operation_id: str,
        call: ApprovalRequestedEvent | CallPendingEvent,
        on_event: OnEvent,
        approve: Approve | None,
        answer: Answer | None,
    ) -> None:
        """Someone with direct access to the database counts as an operator."""
        call_id, actor = call.tool_call_id, self._owner.user_id
        if isinstance(call, ApprovalRequestedEvent):
            if approve:
                await self._decider.decide(OPERATOR, operation_id, call_id, await approve(call), actor=actor)
        elif call.kind == "client" and answer:
            result = await answer(call)
            given = _NO_RESULT if result is None else result
            await self._resolver.resolve(OPERATOR, operation_id, call_id, given, error=result is None, actor=actor)
        else:
            way_out = " Ctrl-C cancels the turn." if answer else ""
            message = f"Waiting for the {Awaited.of(call).with_deadline()}.{way_out}"
            await on_event(NoticeEvent(code="call_pending", message=message))
