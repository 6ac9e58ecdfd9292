"""The one reader of what a model, an agent or a tool gives a turn. Nothing that they give can break it or the log."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from pydantic import ValidationError

from turnlog.domain.errors import LimitError
from turnlog.domain.events import turn as public
from turnlog.domain.events.base import Event
from turnlog.domain.events.catalog import EVENT_CLASSES
from turnlog.domain.events.internal import DiagnosticEvent
from turnlog.domain.host_events import DEEPEST, HostEvents
from turnlog.domain.jsonable import NotJsonError, json_text, jsonable
from turnlog.domain.text import nests_deeper_than, scrub
from turnlog.domain.turn.rules import Source, may_emit
from turnlog.domain.turn.steps import End

_FRAME = frozenset({"user_message", "model_selected", "message_start", "message_end"})
"""turnlog opens and closes every turn itself, so it drops these."""
_NO_HOST_EVENTS = HostEvents()
_USUAL_END = End("completed", stop_reason="end_turn")


class TextFilter(Protocol):
    """Stands between one attempt's text and its subscribers."""

    def feed(self, text: str) -> str: ...

    def flush(self) -> str: ...

    def events(self) -> Sequence[Event]:
        """What it found. Asked after `flush`, and only of an attempt that succeeded."""


class AgentOutput:
    """Turns one source's items into text to show and events for `Turn.accept`.

    An event that is not registered or that the source may not emit, and anything that is no event, becomes an
    `ExtensionEvent`, or a diagnostic if it is internal. One that can't be stored becomes a notice. A tool awaits its
    `emit`, so it gets the error instead.
    """

    def __init__(
        self,
        source: Source,
        make_filters: Callable[[], Sequence[TextFilter]] = tuple,
        host_events: HostEvents = _NO_HOST_EVENTS,
    ) -> None:
        self._host_events = host_events
        self.end = _USUAL_END
        """How an agent has asked for the turn to end. Stop reading once it has an `error`."""
        self.filters = make_filters()
        self._source = source
        self._make_filters = make_filters

    def read(self, item: object) -> str | Event | None:
        text = item.text if type(item) is public.TextDeltaEvent else item
        if isinstance(text, str) and may_emit(self._source, public.TextDeltaEvent):
            text = str(text)
            for text_filter in self.filters:
                text = text_filter.feed(text)
            return text
        try:
            return self._event(item)
        except (NotJsonError, LimitError) as error:
            if self._source == "tool":
                raise
            name = getattr(item, "name" if type(item) is public.ExtensionEvent else "type", type(item).__name__)
            return public.NoticeEvent(code="event_left_out", message=f"The event {name} was left out. {error}")

    def _event(self, item: object) -> Event | None:
        if not isinstance(item, Event):
            return _extension(type(item).__name__, item)
        if may_emit(self._source, public.MessageEndEvent) and self._ends(item):
            return None
        if stored := self._host_events.stored(item):
            return stored
        known = EVENT_CLASSES.get(name := getattr(item, "type", type(item).__name__))
        if known and isinstance(item, known) and may_emit(self._source, known):
            return _as_stored(item, known)
        return None if name in _FRAME else as_extension(item)

    def flush(self) -> str:
        """The text that the filters still hold."""
        return _through(self.filters, "")

    def found(self) -> list[Event]:
        """The filters' events. Ask after `flush`, and only if the stream ended well."""
        return [event for text_filter in self.filters for event in text_filter.events()]

    def _ends(self, event: Event) -> bool:
        """An agent's closing events only say how to end, since `Turn.close` emits the real ones."""
        match event:
            case public.ResponseCompleteEvent():
                self.end = replace(self.end, text=_through(self._make_filters(), event.text))
            case public.ErrorEvent():
                self.end = replace(End.failed(event.code, event.message), text=self.end.text)
            case public.MessageEndEvent():
                self.end = replace(self.end, status=event.status, stop_reason=event.stop_reason)
            case _:
                return False
        return True


def as_extension(event: Event) -> Event:
    extension = _extension(getattr(event, "type", type(event).__name__), dict(event))
    return DiagnosticEvent(source=extension.name, detail=json_text(extension.payload)) if event.internal else extension


def _through(filters: Sequence[TextFilter], text: str) -> str:
    for text_filter in filters:
        text = text_filter.feed(text) + text_filter.flush()
    return text


def _as_stored(event: Event, known: type[Event]) -> Event:
    """A copy as the log will give it back, and so safe from later changes to what the source still holds."""
    if type(event) in public.DELTAS:
        return event
    if isinstance(event, public.ToolCallStartEvent):
        # The call must be logged whatever it holds, or a crash would let it run twice.
        event = event.model_copy(
            update={"arguments": {key: _or_why_not(item) for key, item in event.arguments.items()}}
        )
    with suppress(ValidationError):
        return known.model_validate(_whole(dict(event)))
    return as_extension(event)


def _extension(name: str, payload: object) -> public.ExtensionEvent:
    return public.ExtensionEvent(name=scrub(name), payload=_whole(payload))


def _or_why_not(argument: object) -> object:
    try:
        return _whole(argument, DEEPEST - 2)
    except NotJsonError as error:
        return f"[Left out. {error}]"


def _whole(value: object, deepest: int = DEEPEST) -> object:
    if nests_deeper_than(value, deepest):
        raise NotJsonError(f"It nests more than {deepest} deep.")
    return jsonable(value)
