"""Every event class, by its stored name."""

from collections.abc import Mapping
from types import MappingProxyType

from turnlog.domain.events import attachment, batch, child, conversation, erasure, internal, record, skip, step, turn
from turnlog.domain.events.base import Event, events_in
from turnlog.domain.memory import events as memory
from turnlog.domain.strategy import events as strategy

_CLASSES = events_in(
    turn, internal, child, step, conversation, batch, attachment, erasure, record, skip, memory, strategy
)
EVENT_CLASSES: Mapping[str, type[Event]] = MappingProxyType({cls.type: cls for cls in _CLASSES})
