"""A turn's events as frames, in our own protocol or as typed events."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, cast

from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.filtering import TurnFilter
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.host_events import as_extension, as_typed, unfiltered
from turnlog.adapters.http.protocol import REMEMBERED, ProtocolEncoder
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
from turnlog.domain.owner import Owner

_PAGE = 500


class Frame(NamedTuple):
    name: str
    data: dict[str, Any]
    version: int | None
    """Only a logged event's last frame has it, so a client that drops between two of them gets both again."""


class _Shown(NamedTuple):
    recorded: Recorded
    """The logged event that it goes out with."""
    event: Event
    tool_call_id: str | None = None
    """The call that emitted it, if the caller may know."""


class TurnFrames:
    """For one caller's reading of one turn, after the version `cursor`."""

    __slots__ = ("_caller", "_cursor", "_encoder", "_filter", "_first", "_gateway")

    def __init__(self, gateway: Gateway, caller: Caller, first: Recorded, cursor: int, *, typed: bool) -> None:
        self._gateway, self._caller, self._first, self._cursor = gateway, caller, first, cursor
        self._encoder = None if typed else ProtocolEncoder()
        self._filter = gateway.turn_filter(caller)

    @classmethod
    async def before(cls, recorded: Recorded, gateway: Gateway, caller: Caller, owner: Owner, *, typed: bool) -> Self:
        """Ready for this event, wherever in its turn it stands."""
        cursor = recorded.originator_version - 1
        first = await gateway.use_cases.turns.first(owner, recorded.originator_id) if cursor else recorded
        turn = cls(gateway, caller, first, cursor, typed=typed)
        await turn.catch_up()
        return turn

    @property
    def opening(self) -> UserMessageEvent:
        return cast(UserMessageEvent, self._first.event)

    async def catch_up(self) -> None:
        """Take note of the events up to the cursor, so that a resumed stream has the same verdicts and totals."""
        turns, after, types = self._gateway.use_cases.turns, 0, None if self._filter else REMEMBERED
        while after < self._cursor and (self._filter or self._encoder):
            page = await turns.events(
                self.opening.owner, self._first.originator_id, after=after, until=self._cursor, types=types, limit=_PAGE
            )
            if self._filter:
                await _filtered(self._filter, page, self._cursor, self._encoder)
            elif self._encoder:
                for recorded in page:
                    self._encoder.encode(recorded.event)
            after = page[-1].originator_version if page else self._cursor

    async def frames(self, batch: Sequence[Recorded]) -> list[Frame]:
        """Deltas that follow one another in the batch become one frame."""
        encoder = self._encoder
        if self._filter:
            shown = await _filtered(self._filter, batch, self._cursor, encoder)
        else:
            shown = _public(batch, self._gateway.use_cases.turns.host_events)
        if encoder and any(type(item.event) is MessageStartEvent for item in shown):
            # Only now, since a turn that was queued starts from the graph that the turn before it left.
            encoder.strategy = await strategy_header(self._gateway, self._caller, self.opening)
        return _frames(_merged(shown) if len(shown) > 1 else shown, self._first.at, encoder)


def _public(batch: Sequence[Recorded], host_events: HostEvents) -> list[_Shown]:
    return [_Shown(item, event, item.tool_call_id) for item in batch if (event := unfiltered(item.event, host_events))]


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


def _frames(shown: Sequence[_Shown], began_at: int, encoder: ProtocolEncoder | None) -> list[Frame]:
    frames = []
    for recorded, event, call_id in shown:
        is_hosts = recorded.event.type == HOST_TYPES
        version = recorded.originator_version if is_hosts or type(event) is type(recorded.event) else None
        if encoder:
            *leading, (name, data) = encoder.encode(
                as_extension(event, call_id, repeat=recorded.repeat) if is_hosts else event
            )
            frames += [Frame(name, data, None) for name, data in leading]
        else:
            name, elapsed_ms = event.type, max(recorded.at - began_at, 0) / 1000
            data = (
                as_typed(event, elapsed_ms, call_id, repeat=recorded.repeat)
                if is_hosts
                else TimestampedEvent(event, elapsed_ms).to_dict()
            )
        frames.append(Frame(name, data, version))
    return frames
