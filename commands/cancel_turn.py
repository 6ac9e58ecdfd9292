"""Cancelling turns, from any process. The request goes to the conversation, since only a turn's worker writes to it."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import cast

from turnlog.commands.follow_turn import TurnReader
from turnlog.commands.ports.admin import Rows
from turnlog.commands.ports.leases import Leases
from turnlog.commands.runtime.conversations import Conversations
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import NotFoundError, StoreError, VersionConflictError
from turnlog.domain.events.turn import MessageEndEvent
from turnlog.domain.owner import OPERATOR, Principal

_PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class TurnCanceller:
    turns: TurnReader
    conversations: Conversations
    leases: Leases

    async def cancel(self, principal: Principal, operation_id: str) -> bool:
        """False if the turn is over or unknown."""
        try:
            opening = await self.turns.opening(principal, operation_id)
            for end in await self.turns.store.admin.read(partial(_ends, operation_id)):
                await self.conversations.update(opening.conversation_id, partial(_let_go, operation_id, end))
                return False
            return await self.conversations.update(opening.conversation_id, lambda it: it.cancel(operation_id))
        except NotFoundError:
            return False

    async def cancel_and_wait(self, operation_ids: Collection[str]) -> None:
        """Cancel them, and give their workers time to close and bill them. A dead worker is not waited for."""
        for operation_id in operation_ids:
            with suppress(VersionConflictError, StoreError):  # A damaged turn must not block an erasure.
                await self.cancel(OPERATOR, operation_id)
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        while operation_ids and time.monotonic() < give_up_at:
            if not any(lease.is_held for lease in await self.leases.unfinished(operation_ids)):
                return
            await asyncio.sleep(_POLL_SECONDS)


def _ends(operation_id: str, rows: Rows) -> list[MessageEndEvent]:
    """Its one end, if it has come. One that can't be read counts as a failure."""
    damaged: list[MessageEndEvent] = []
    found = rows.readable(
        [operation_id], [MessageEndEvent.type], lambda *_: damaged.append(MessageEndEvent(status="failed"))
    )
    return [cast(MessageEndEvent, item.event) for item in found] + damaged


def _let_go(operation_id: str, end: MessageEndEvent, conversation: Conversation) -> None:
    """A conversation queues an ended turn only if the row that finished it is missing."""
    if conversation.is_unfinished(operation_id):
        # Only that row said whether a failed turn is fit for the history.
        conversation.finish(operation_id, in_history=end.status != "failed" and end.stop_reason != "refusal")
