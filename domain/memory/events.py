"""Events of this feature."""

from turnlog.domain.events.base import Event

EVENTS: tuple[type[Event], ...] = ()
