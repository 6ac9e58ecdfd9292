"""Reading a turn from any process, live or long past. It needs only the log."""

from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any, Literal, cast

from turnlog.commands.debugging.past_request import PastRequest, past_request
from turnlog.commands.ports.admin import Rows
from turnlog.commands.ports.store import EventStore, LostCommitsError
from turnlog.commands.runtime.conversations import Conversations
from turnlog.commands.runtime.subscriptions import Subscriptions
from turnlog.domain.content import unshared
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.events import turn as public
from turnlog.domain.events.base import Recorded, TimestampedEvent, is_reference
from turnlog.domain.events.conversation import ConversationOpenedEvent, TurnQueuedEvent
from turnlog.domain.host_events import HostEvents
from turnlog.domain.owner import OPERATOR, Owner, Principal
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.usage import total_cost

_ENTERING = (ConversationOpenedEvent.type, TurnQueuedEvent.type)


@dataclass(frozen=True, kw_only=True)
class TurnOutcome:
    """How a turn ended, or why it waits. `ask` and `wait` give one."""

    operation_id: str
    stream_id: str
    status: Literal["completed", "failed", "cancelled", "waiting"]
    text: str
    """The answer, or what there is of it."""
    model: str | None = None
    stop_reason: str | None = None
    error: public.ErrorEvent | None = None
    """Why a `failed` turn failed."""
    approvals: tuple[public.ApprovalRequestedEvent, ...] = ()
    """The calls of a `waiting` turn, or of its children, that wait for a decision."""
    usage: tuple[public.UsageEvent, ...] = ()
    """One for each attempt at a model call: the turn's own, and then its children's."""
    pending: tuple[public.CallPendingEvent, ...] = ()
    """The calls of a `waiting` turn, or of its children, that wait for `resolve`."""
    output: Any = None
    """The answer as its `output_type`, if the turn has one and is completed."""

    @property
    def cost_usd(self) -> Decimal | None:
        """The whole turn's cost, or None if the price of any attempt is unknown."""
        return total_cost(self.usage)


@dataclass(frozen=True)
class TurnReader:
    """A call on one turn raises `NotFoundError` for an unknown turn, and for one that the principal may not see."""

    store: EventStore
    subscriptions: Subscriptions
    conversations: Conversations
    host_events: HostEvents

    async def opening(self, principal: Principal, operation_id: str) -> public.UserMessageEvent:
        return cast(public.UserMessageEvent, (await self.subscriptions.opening(operation_id, principal)).event)

    async def first(self, principal: Principal, operation_id: str) -> Recorded:
        """`opening`, in its envelope."""
        return await self.subscriptions.opening(operation_id, principal)

    async def events(
        self,
        principal: Principal,
        operation_id: str,
        *,
        after: int = 0,
        until: int | None = None,
        limit: int | None = None,
        types: Collection[str] | None = None,
    ) -> list[Recorded]:
        """What the log has now, internal events too."""
        await self.opening(principal, operation_id)
        return await self.store.read(operation_id, after=after, until=until, limit=limit, types=types)

    async def events_of(
        self, owner: Owner, operation_ids: Collection[str], types: Collection[str]
    ) -> dict[str, list[Recorded]]:
        """By turn, its `user_message` and then its events of these types. Unknown turns and others' are left out."""
        if not operation_ids:
            return {}
        types = {public.UserMessageEvent.type, *types}
        found = await self.store.admin.read(lambda rows: rows.read_many(operation_ids, types))
        return {
            operation_id: turn
            for operation_id, turn in found.items()
            if isinstance(turn[0].event, public.UserMessageEvent) and turn[0].event.owner == owner
        }

    async def last_with_extension(self, owner: Owner, stream_id: str, name: str) -> str | None:
        """The conversation's last turn that has an `ExtensionEvent` of this name, if any."""
        conversation = await self.conversations.find(owner, stream_id)
        if conversation is None:
            return None

        def newest_first(rows: Rows) -> Iterator[str]:
            yield from reversed([*conversation.entries, *conversation.queue])
            # Then those that a summary stands for, or that failed and left the history.
            for recorded in reversed(list(rows.history(conversation.id, types=_ENTERING))):
                if isinstance(recorded.event, TurnQueuedEvent):
                    yield recorded.event.operation_id
                elif isinstance(recorded.event, ConversationOpenedEvent) and recorded.event.fork:
                    yield from reversed(recorded.event.fork.entries)

        def find(rows: Rows) -> str | None:
            turn_ids = (entry for entry in newest_first(rows) if not is_reference(entry))
            size = 1  # Nearly always the newest has one.
            while batch := list(islice(turn_ids, size)):
                found = rows.read_many(batch, [public.ExtensionEvent.type])
                for turn_id in batch:
                    if any(getattr(recorded.event, "name", None) == name for recorded in found.get(turn_id, ())):
                        return turn_id
                size = min(size * 8, 2_000)
            return None

        return await self.store.admin.read(find)

    async def status(self, principal: Principal, operation_id: str) -> public.Status | None:
        """None until it ends."""
        await self.opening(principal, operation_id)
        last = await self.store.last(operation_id)
        return last.event.status if last and isinstance(last.event, public.MessageEndEvent) else None

    async def request(self, principal: Principal, operation_id: str, attempt: int | None) -> PastRequest:
        if attempt is not None and (type(attempt) is not int or attempt < 1):
            raise InvalidInputError(f"Attempts are numbered from 1, so {attempt!r} is not one.")
        await self.opening(principal, operation_id)
        return await self.store.admin.read(lambda rows: past_request(rows, operation_id, attempt))

    def batches(
        self, principal: Principal, operation_id: str, after: int = 0
    ) -> AsyncGenerator[tuple[Recorded, list[Recorded]], None]:
        """The turn's first event with each run of events that are ready together, internal ones too."""
        return self.subscriptions.batches(operation_id, principal, after)

    async def subscribe(
        self, principal: Principal, operation_id: str, after: int = 0
    ) -> AsyncGenerator[TimestampedEvent, None]:
        """Only `OPERATOR` gets internal events."""
        if not isinstance(after, int) or not 0 <= after < 2**62:
            raise InvalidInputError(f"after is the version of the last event seen, or 0, and not {after!r}.")
        async with aclosing(self.batches(principal, operation_id, after)) as batches:
            async for opening, batch in batches:
                for item in batch:
                    if principal is OPERATOR or not self.host_events.is_internal(item.event):
                        elapsed_ms = max(item.at - opening.at, 0) / 1000
                        event = self.host_events.shown(item.event)
                        yield TimestampedEvent(
                            event, elapsed_ms, item.originator_version, item.tool_call_id, item.repeat
                        )

    async def wait(self, principal: Principal, operation_id: str) -> TurnOutcome:
        """Until the turn ends, or waits for a decision or a result that has not been given."""
        while True:
            with suppress(LostCommitsError):  # It has shown nothing yet, so it can start again.
                return await self._wait(principal, operation_id)

    async def _wait(self, principal: Principal, operation_id: str) -> TurnOutcome:
        turn = await self._so_far(principal, operation_id)
        if not await self._is_at_rest(turn):
            batches = self.subscriptions.batches(operation_id, principal, turn.version, turn.last_at)
            async with aclosing(batches):
                async for _, batch in batches:
                    for recorded in batch:
                        turn.apply(recorded)
                    if await self._is_at_rest(turn):
                        break
        return TurnOutcome(
            operation_id=operation_id,
            stream_id=turn.opening.stream_id,
            status=turn.status or "waiting",
            text=turn.text,
            model=turn.model,
            stop_reason=turn.stop_reason,
            error=turn.error,
            approvals=tuple(unshared(turn.approvals[call_id]) for call_id in turn.undecided),
            usage=(*turn.usage, *turn.child_usage),
            pending=tuple(map(unshared, turn.outside_calls)),
            output=unshared(turn.output) if turn.status else None,
        )

    async def _so_far(self, principal: Principal, operation_id: str) -> Turn:
        """Where to follow a turn from. One that has just begun in this process needs no read."""
        await self.opening(principal, operation_id)
        with self.subscriptions.holding(operation_id) as feed:
            is_in_memory = 0 < feed.newest.version == len(feed.recent)
        return (None if is_in_memory else await self.store.load(Turn, operation_id)) or Turn(operation_id)

    async def _is_at_rest(self, turn: Turn) -> bool:
        if turn.status or turn.worker:
            return bool(turn.status)
        return bool(asked := turn.asked_of_the_outside) and await self.still_waits(turn.id, turn.opening, asked)

    async def still_waits(self, operation_id: str, opening: public.UserMessageEvent, call_ids: Collection[str]) -> bool:
        """After `turn_waiting`: whether nothing has yet happened that will wake the turn."""
        return (await self.conversations.load(opening.conversation_id)).waits_for(call_ids, operation_id)

    async def owner_of(self, aggregate_id: str) -> Owner | None:
        """Whose a turn or an attachment is, for a caller that then decides who may see it."""
        identity = await self.store.identity(aggregate_id) if aggregate_id.isascii() else None
        return identity.owner if identity else None
