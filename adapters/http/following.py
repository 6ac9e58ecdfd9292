"""A whole conversation as a stream of frames. A turn's are those that its subscribers get, with the turn's id."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.filtering import CallerFilter
from turnlog.adapters.http.frames import frame
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.sse import EventStream
from turnlog.adapters.http.turn_frames import Frame, TurnFrames
from turnlog.adapters.http.wire import camel
from turnlog.commands.follow_conversation import After, Place, Positioned
from turnlog.domain.events.base import Recorded, TimestampedEvent
from turnlog.domain.events.conversation import ConversationRenamedEvent, MessageRememberedEvent
from turnlog.domain.events.turn import MessageEndEvent
from turnlog.domain.owner import Owner


async def following(
    gateway: Gateway, caller: Caller, owner: Owner, stream_id: str, after: After, *, typed: bool
) -> EventStream:
    """Raises `NotFoundError` before anything is sent."""
    place = await gateway.use_cases.follower.place(owner, stream_id, after)
    return gateway.stream(_chunks(gateway, caller, owner, place, typed, tells_place=after == "now"))


async def _chunks(
    gateway: Gateway, caller: Caller, owner: Owner, place: Place, typed: bool, *, tells_place: bool
) -> AsyncGenerator[bytes, None]:
    if tells_place:  # A client that drops before the first change must not ask for "now" again.
        yield frame({}, event="following", id=place.cursor)
    turns: dict[str, TurnFrames] = {}
    async with aclosing(gateway.use_cases.follower.pages(place)) as pages:
        async for page in pages:
            yield b"".join([await _frames(item, turns, gateway, caller, owner, typed) for item in page])
            del page  # Free it while waiting for the next.


async def _frames(
    item: Positioned, turns: dict[str, TurnFrames], gateway: Gateway, caller: Caller, owner: Owner, typed: bool
) -> bytes:
    recorded, operation_id = item.recorded, item.operation_id
    if operation_id is None:
        found = await _of_the_conversation(recorded, owner, gateway.filter_for(caller), typed)
    else:
        if (turn := turns.get(operation_id)) is None:
            turn = turns[operation_id] = await TurnFrames.before(recorded, gateway, caller, owner, typed=typed)
        if type(recorded.event) is MessageEndEvent:
            del turns[operation_id]
        names = {"operation_id" if typed else "operationId": operation_id, "version": recorded.originator_version}
        found = [it._replace(data=_with(it.data, names)) for it in await turn.frames([recorded])]
    return b"".join(frame(data, event=name, id=version and item.position) for name, data, version in found)


def _with(data: dict[str, Any], names: dict[str, Any]) -> dict[str, Any]:
    """An extension's own `version` stands. Only deltas need theirs, for `attempt_superseded`."""
    return {**names, **data, **{key: value for key, value in names.items() if key != "version"}}


async def _of_the_conversation(
    recorded: Recorded, owner: Owner, caller_filter: CallerFilter | None, typed: bool
) -> list[Frame]:
    """Without an edit or the deletion a client would go on showing what is gone, so no filter hides those."""
    event: Any = recorded.event
    if caller_filter and type(event) is MessageRememberedEvent:
        event = await caller_filter.remembered(event, owner)
    elif caller_filter and type(event) is ConversationRenamedEvent:
        event = await caller_filter.shown(event)
    if event is None:
        return []
    if typed:
        data = TimestampedEvent(event, 0).to_dict()
        data |= {"message_id": recorded.reference} if type(event) is MessageRememberedEvent else {}
    elif type(event) is MessageRememberedEvent:
        data = {"messageId": recorded.reference, "role": event.role, "content": event.content}
        data |= {"timestamp": event.sent_at or recorded.timestamp} | ({"author": event.author} if event.author else {})
        data |= {"toolCalls": [call.model_dump() for call in event.tool_calls]} if event.tool_calls else {}
    else:
        data = camel(event)
    return [Frame(event.type, data, recorded.originator_version)]
