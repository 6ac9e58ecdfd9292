"""Every event class, by its stored name."""

from collections.abc import Mapping
from types import MappingProxyType

from turnlog.domain.events import attachment, conversation, erasure, internal, turn
from turnlog.domain.events.base import Event
from turnlog.domain.memory import events as memory
from turnlog.domain.strategy import events as strategy

EVENT_CLASSES: Mapping[str, type[Event]] = MappingProxyType(
    {
        event_class.type: event_class
        for module in (turn, internal, conversation, attachment, erasure, memory, strategy)
        for event_class in module.EVENTS
    }
)
