"""One turn as a stream of frames, in our own protocol or as typed events."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import NamedTuple

from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.filtering import TurnFilter
from turnlog.adapters.http.frames import frame
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.host_events import as_extension, as_typed
from turnlog.adapters.http.protocol import REMEMBERED, ProtocolEncoder
from turnlog.adapters.http.sse import EventStream
from turnlog.adapters.http.strategy_header import strategy_header
from turnlog.domain.events.base import Event, Recorded, TimestampedEvent
from turnlog.domain.events.host import HOST_TYPES
from turnlog.domain.events.turn import (
    MessageStartEvent,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolCallDeltaEvent,
    UserMessageEvent,
)
from turnlog.domain.host_events import HostEvents

_PAGE = 500


class _Shown(NamedTuple):
    recorded: Recorded
    """The logged event that it goes out with."""
    event: Event
    tool_call_id: str | None = None
    """The call that emitted it, if the caller may know."""


async def subscription(gateway: Gateway, caller: Caller, operation_id: str, cursor: int, *, typed: bool) -> EventStream:
    """The turn's frames after the version `cursor`. Raises `NotFoundError` before anything is sent."""
    opening = await gateway.use_cases.turns.opening(await gateway.owner_for(caller, operation_id), operation_id)
    encoder = None if typed else ProtocolEncoder()
    if encoder and gateway.event_filter is None:
        await _catch_up(gateway, encoder, operation_id, opening, cursor)
    return gateway.stream(_chunks(gateway, caller, operation_id, opening, cursor, encoder))


async def _catch_up(
    gateway: Gateway, encoder: ProtocolEncoder, operation_id: str, opening: UserMessageEvent, cursor: int
) -> None:
    """Give the encoder the events up to `cursor`, so that a resumed stream ends with the same totals."""
    turns, after = gateway.use_cases.turns, 0
    while after < cursor:
        page = await turns.events(opening.owner, operation_id, after=after, until=cursor, types=REMEMBERED, limit=_PAGE)
        for recorded in page:
            encoder.encode(recorded.event)
        after = page[-1].originator_version if page else cursor


async def _chunks(
    gateway: Gateway,
    caller: Caller,
    operation_id: str,
    opening: UserMessageEvent,
    cursor: int,
    encoder: ProtocolEncoder | None,
) -> AsyncGenerator[bytes, None]:
    turn_filter = gateway.turn_filter(caller)
    # A filter must see the source of each event, also where the cursor is past it, or ahead of the log.
    after = 0 if turn_filter else cursor
    async with aclosing(gateway.use_cases.turns.batches(opening.owner, operation_id, after)) as batches:
        async for first, batch in batches:
            if turn_filter:
                shown = await _filtered(turn_filter, batch, cursor, encoder)
            else:
                shown = _public(batch, gateway.use_cases.turns.host_events)
            if encoder and any(type(item.event) is MessageStartEvent for item in shown):
                # Only now, since a turn that was queued starts from the graph that the turn before it left.
                encoder.strategy = await strategy_header(gateway, caller, opening)
            yield _frames(_merged(shown), first.at, encoder)
            del batch, shown  # Free the batch while waiting for the next.


def _public(batch: Sequence[Recorded], host_events: HostEvents) -> list[_Shown]:
    return [
        _Shown(item, host_events.shown(item.event) if item.event.type == HOST_TYPES else item.event, item.tool_call_id)
        for item in batch
        if not host_events.is_internal(item.event)
    ]


async def _filtered(
    turn_filter: TurnFilter, batch: Sequence[Recorded], cursor: int, encoder: ProtocolEncoder | None
) -> list[_Shown]:
    """What is shown after `cursor`. The encoder takes note of what is shown up to it."""
    shown = []
    for recorded in batch:
        if recorded.originator_version > cursor:
            call_id = turn_filter.call_of(recorded)
            shown += [_Shown(recorded, event, call_id) for event in await turn_filter.feed(recorded)]
        elif type(recorded.event) is not TextDeltaEvent:
            for event in await turn_filter.feed(recorded):
                if encoder and event.type in REMEMBERED:
                    encoder.encode(event)
    return shown


def _merged(shown: Sequence[_Shown]) -> list[_Shown]:
    """Join the deltas that follow one another in the log."""
    groups: list[tuple[Recorded, list[Event], str | None]] = []
    for recorded, event, call_id in shown:
        last, events, _ = groups[-1] if groups else (None, [], None)
        if last and last.originator_version + 1 >= recorded.originator_version and _continues(events[0], event):
            events.append(event)
            groups[-1] = recorded, events, call_id
        else:
            groups.append((recorded, [event], call_id))
    return [_Shown(last, _joined(events), call_id) for last, events, call_id in groups]


def _continues(first: Event, event: Event) -> bool:
    if isinstance(first, ToolCallDeltaEvent):
        return isinstance(event, ToolCallDeltaEvent) and event.tool_call_id == first.tool_call_id
    return type(event) is type(first) and isinstance(first, TextDeltaEvent | ThinkingDeltaEvent)


def _joined(events: Sequence[Event]) -> Event:
    if len(events) == 1:
        return events[0]
    field = "args_delta" if isinstance(events[0], ToolCallDeltaEvent) else "text"
    return events[0].model_copy(update={field: "".join(getattr(event, field) for event in events)})


def _frames(shown: Sequence[_Shown], began_at: int, encoder: ProtocolEncoder | None) -> bytes:
    """Only a logged event's last frame has its id, so a client that drops between two of them gets both again."""
    frames = []
    for recorded, event, call_id in shown:
        is_hosts = recorded.event.type == HOST_TYPES
        version = recorded.originator_version if is_hosts or type(event) is type(recorded.event) else None
        if encoder:
            *leading, (name, data) = encoder.encode(
                as_extension(event, call_id, repeat=recorded.repeat) if is_hosts else event
            )
            frames += [frame(data, event=name) for name, data in leading]
        else:
            name, elapsed_ms = event.type, max(recorded.at - began_at, 0) / 1000
            data = (
                as_typed(event, elapsed_ms, call_id, repeat=recorded.repeat)
                if is_hosts
                else TimestampedEvent(event, elapsed_ms).to_dict()
            )
        frames.append(frame(data, event=name, id=version))
    return b"".join(frames)
