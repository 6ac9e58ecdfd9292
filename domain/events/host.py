"""A host's own events, as turnlog holds them.

Inside turnlog they stay plain data, so no turn, export or erasure depends on the host's classes. `HostEvents` gives
them their class on the way out.
"""

from collections.abc import Collection
from typing import Any, ClassVar

from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import ExtensionEvent

HOST_TYPES = "*.*"
"""In a set of types, it stands for all of the host's."""


class HostEvent(ExtensionEvent):
    """`name` is its own type, and `payload` its fields as they were at `stored_version` of its schema."""

    type: ClassVar[str] = HOST_TYPES
    payload: dict[str, Any]
    stored_version: int = 1


class InternalHostEvent(HostEvent):
    internal: ClassVar[bool] = True


def is_host_type(name: str) -> bool:
    """A host's type has a dot, and ours never do."""
    return "." in name


def stored_type(event: Event) -> str:
    return event.name if isinstance(event, HostEvent) else event.type


def is_among(event: Event, types: Collection[str] | None) -> bool:
    """Whether it passes a filter of types, as it would in the store. None stands for all."""
    if types is None or (name := event.type) in types:
        return True
    return name == HOST_TYPES and stored_type(event) in types


def covers(types: Collection[str] | None, others: Collection[str] | None) -> bool:
    """Whether one filter of types lets through all that another does."""
    if types is None or others is None:
        return types is None
    return all(name in types or (is_host_type(name) and HOST_TYPES in types) for name in others)
