"""Running a turn for someone who waits at a terminal."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from turnlog.commands.follow_turn import TurnOutcome
from turnlog.commands.send_message import Submission
from turnlog.domain.errors import TurnlogError
from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import ApprovalRequestedEvent, NoticeEvent, TurnWaitingEvent
from turnlog.domain.owner import OPERATOR, Owner
from turnlog.wiring import Components

TERMINAL_APP = "cli"
"""The terminal's application name. It keeps a terminal and a server on one database from running each other's turns."""

Approve = Callable[[ApprovalRequestedEvent], Awaitable[bool]]
_CANCEL_SECONDS = 5


class FollowedTurn:
    """A turn that lasts only as long as its `run`: if that is cancelled or fails, the turn is cancelled too."""

    def __init__(self, parts: Components, owner: Owner, submission: Submission) -> None:
        self._turns, self._conversations = parts.turns, parts.conversations
        self._canceller, self._decider = parts.canceller, parts.decider
        self._owner = owner
        self._starting = asyncio.create_task(parts.sender.send(owner, submission))

    async def run(self, on_event: Callable[[Event], Awaitable[None]], approve: Approve | None) -> TurnOutcome:
        """`on_event` gets internal events too. With no `approve`, a turn that needs an approval is left `waiting`."""
        try:
            operation_id = (await asyncio.shield(self._starting)).operation_id
            await self._follow(operation_id, on_event, approve)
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
        self, operation_id: str, on_event: Callable[[Event], Awaitable[None]], approve: Approve | None
    ) -> None:
        owner = self._owner
        opening = await self._turns.opening(owner, operation_id)
        queue = (await self._conversations.load(opening.conversation_id)).queue
        if operation_id in queue[1:]:
            message = f"Waiting for an earlier turn of this conversation. To stop that one: turnlog cancel {queue[0]}"
            await on_event(NoticeEvent(code="queued", message=message))
        requests: dict[str, ApprovalRequestedEvent] = {}
        async with contextlib.aclosing(self._turns.subscribe(OPERATOR, operation_id)) as items:
            async for item in items:
                await on_event(event := item.event)
                if isinstance(event, ApprovalRequestedEvent):
                    requests[event.tool_call_id] = event
                elif isinstance(event, TurnWaitingEvent):
                    if approve is None:
                        return
                    for call_id in [call_id for call_id in event.tool_call_ids if call_id in requests]:
                        approved = await approve(requests.pop(call_id))
                        # Someone with direct access to the database counts as an operator.
                        await self._decider.decide(OPERATOR, operation_id, call_id, approved, actor=owner.user_id)
