"""Following, stopping and steering a turn, from any process. An operator passes None as the owner."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, cast

from turnlog.commands.runtime.clock import now
from turnlog.commands.runtime.conversations import ConversationGoneError
from turnlog.commands.services import Services
from turnlog.domain.errors import InvalidInputError, LimitError, NotFoundError
from turnlog.domain.events.base import TimestampedEvent
from turnlog.domain.events.turn import ApprovalRequestedEvent, ErrorEvent, UsageEvent, UserMessageEvent
from turnlog.domain.owner import Owner
from turnlog.domain.text import scrub
from turnlog.domain.turn.aggregate import Turn

_LONGEST_REASON = 2_000


@dataclass(frozen=True, kw_only=True)
class TurnOutcome:
    operation_id: str
    stream_id: str
    status: Literal["completed", "failed", "cancelled", "waiting"]
    text: str
    model: str | None = None
    stop_reason: str | None = None
    error: ErrorEvent | None = None
    approvals: tuple[ApprovalRequestedEvent, ...] = ()
    """The calls that a `waiting` turn waits for."""
    usage: tuple[UsageEvent, ...] = ()

    @property
    def cost_usd(self) -> Decimal | None:
        """None if the price of any attempt is unknown."""
        costs = [Decimal(attempt.cost_usd) for attempt in self.usage if attempt.cost_usd is not None]
        return sum(costs, Decimal(0)) if len(costs) == len(self.usage) else None


async def opening_of(services: Services, owner: Owner | None, operation_id: str) -> UserMessageEvent:
    """Raises `NotFoundError` for an unknown turn, and for another owner's."""
    return cast(UserMessageEvent, (await services.subscriptions.opening(operation_id, owner)).event)


async def subscribe(
    services: Services, owner: Owner | None, operation_id: str, after: int = 0, *, internal: bool = False
) -> AsyncGenerator[TimestampedEvent, None]:
    if not isinstance(after, int) or not 0 <= after < 2**62:
        raise InvalidInputError(f"after is the version of the last event seen, or 0, and not {after!r}.")
    async with aclosing(services.subscriptions.batches(operation_id, owner, after)) as batches:
        async for opening, batch in batches:
            for item in batch:
                if internal or not item.event.internal:
                    yield TimestampedEvent(item.event, max(item.at - opening.at, 0) / 1000, item.originator_version)


async def wait(services: Services, owner: Owner | None, operation_id: str) -> TurnOutcome:
    """Until the turn ends, or waits for an approval that has not been given."""
    turn = Turn.blank(operation_id)
    async with aclosing(services.subscriptions.batches(operation_id, owner)) as batches:
        async for _, batch in batches:
            for recorded in batch:
                turn.apply(recorded)
            if batch[-1].event.type == "turn_waiting" and await still_waits(services, turn.opening, turn.undecided):
                break
    return TurnOutcome(
        operation_id=operation_id,
        stream_id=turn.opening.stream_id,
        status=turn.status or "waiting",
        text=turn.text,
        model=turn.model,
        stop_reason=turn.stop_reason,
        error=turn.error,
        approvals=tuple(turn.approvals[call_id] for call_id in turn.undecided),
        usage=tuple(turn.usage),
    )


async def still_waits(services: Services, opening: UserMessageEvent, call_ids: list[str]) -> bool:
    """After `turn_waiting`: whether nothing has yet happened that will wake the turn."""
    conversation = await services.conversations.load(opening.conversation_id)
    return conversation.parked and set(conversation.undecided) == set(call_ids)


async def cancel(services: Services, owner: Owner | None, operation_id: str) -> bool:
    try:
        opening = await opening_of(services, owner, operation_id)
        return await services.conversations.update(opening.conversation_id, lambda it: it.cancel(operation_id))
    except NotFoundError:
        return False


async def decide(
    services: Services,
    owner: Owner | None,
    operation_id: str,
    tool_call_id: str,
    approve: bool,
    *,
    actor: str,
    reason: str | None = None,
) -> bool:
    if not isinstance(approve, bool):
        raise InvalidInputError(f"approve is True or False, not {approve!r}.")
    if reason is not None and len(reason) > _LONGEST_REASON:
        raise LimitError(f"A reason has at most {_LONGEST_REASON:,} characters.")
    opening = await opening_of(services, owner, operation_id)
    try:
        return await services.conversations.update(
            opening.conversation_id,
            lambda conversation: conversation.decide(
                operation_id,
                tool_call_id,
                approve,
                actor=actor,
                operator=owner is None,
                reason=reason and scrub(reason),
                now=now(),
            ),
        )
    except ConversationGoneError:
        return False
