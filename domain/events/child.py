"""What a turn's subscribers see of its children."""

from typing import Any, ClassVar

from pydantic import ValidationError

from turnlog.domain.events import turn
from turnlog.domain.events.base import Event, events_in
from turnlog.domain.events.host import HostEvent, is_host_type

_CLASSES = {cls.type: cls for cls in events_in(turn)}


class ChildEvent(Event):
    """An event of a child turn, or of a child of that one, copied to the turn that delegated."""

    type: ClassVar[str] = "child_event"
    tool_call_id: str
    """This turn's call, which the child answers."""
    operation_id: str
    """The turn whose event it is."""
    version: int
    """Its number in that turn."""
    name: str
    """Its `type`."""
    data: dict[str, Any]
    """Its fields."""
    copied_through: int
    """How far this turn's own child had got."""
    stored_version: int | None = None
    """For one of the host's events, the version of its fields."""

    @property
    def event(self) -> Event:
        """As its class. One of your own, or of a later release, comes as an `ExtensionEvent`."""
        if is_host_type(self.name):
            return HostEvent(name=self.name, payload=self.data, stored_version=self.stored_version or 1)
        try:
            return _CLASSES[self.name].model_validate(self.data)
        except (KeyError, ValidationError):
            return turn.ExtensionEvent(name=self.name, payload=self.data)


def as_child_event(event: Event, call_id: str, child_id: str, version: int) -> ChildEvent:
    place = {"tool_call_id": call_id, "copied_through": version}
    if isinstance(event, ChildEvent):
        return event.model_copy(update=place)
    if isinstance(event, HostEvent):
        content = {"name": event.name, "data": event.payload, "stored_version": event.stored_version}
    else:
        content = {"name": event.type, "data": event.model_dump(mode="json", exclude_none=True)}
    return ChildEvent.model_validate({**place, **content, "operation_id": child_id, "version": version})
