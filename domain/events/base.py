"""What all events share, and the envelope that places one in the log."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from turnlog.domain.content import Value
from turnlog.domain.owner import NO_USER, Owner

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Upcaster = Callable[[dict[str, Any]], dict[str, Any]]

ENVELOPE_KEYS = ("$tool_call_id", "$about", "$repeat")
"""Where those parts of an envelope are stored, beside the event's fields. No field has such a name."""


class Identity(NamedTuple):
    """An aggregate's row in the index: what it is, whose it is, and the key by which its owner finds it."""

    kind: str
    tenant_id: str
    user_id: str
    conversation_id: str | None = None
    """Erasing or exporting this conversation includes the aggregate."""
    key: str | None = None
    """Unique among the owner's aggregates of this kind."""

    @property
    def owner(self) -> Owner:
        return Owner(self.tenant_id, self.user_id)

    def matches(self, tenant_id: str | None, user_id: str | None) -> bool:
        """Whether it passes an operator's filter, in which None stands for any."""
        return tenant_id in (None, self.tenant_id) and user_id in (None, self.user_id)

    @property
    def is_erased(self) -> bool:
        """Valid only for a conversation, turn or attachment: those always have a user until they are erased."""
        return self.user_id == NO_USER


class Event(Value):
    """The base of all events. An event is an immutable fact."""

    type: ClassVar[str]
    """The name under which it is stored, which never changes."""
    internal: ClassVar[bool] = False
    """True if only operators see it. A client's subscription skips it."""
    schema_version: ClassVar[int] = 1
    """The version of its fields, which is stored with it."""
    upcasters: ClassVar[Mapping[int, Upcaster]] = {}
    """For each older schema version, the function that converts its stored fields to the next version."""

    def identity(self, aggregate_id: str) -> Identity | None:
        """The aggregate's row in the index, if this is its first event. Other events return None."""
        return None


class UnknownEvent(Event):
    """Stands in for an internal event whose class this process lacks. A public one is read as an `ExtensionEvent`."""

    type: ClassVar[str] = "unknown"
    internal: ClassVar[bool] = True
    name: str
    payload: Any = None


def events_in(*modules: ModuleType) -> frozenset[type[Event]]:
    """The classes with a stored name that these modules define."""
    own = (item for module in modules for item in vars(module).values() if inspect.getmodule(item) is module)
    return frozenset(
        item for item in own if isinstance(item, type) and issubclass(item, Event) and "type" in vars(item)
    )


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def to_microseconds(moment: datetime) -> int:
    """A naive time counts as UTC."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // timedelta(microseconds=1)


@dataclass(slots=True)
class Recorded:
    """An event in its envelope. The first two names are those that the `eventsourcing` library asks for."""

    originator_id: str
    """The id of the event's aggregate, such as a turn's operation id."""
    originator_version: int
    """The event's number within its aggregate, from 1."""
    at: int
    """Microseconds since 1970, UTC. Zero until the write side stamps it, as the domain has no clock."""
    event: Event
    follows: int = field(default=0, init=False, repr=False, compare=False)
    """The `at` of the aggregate's previous event, or zero where that is not known. It is not stored."""
    tool_call_id: str | None = field(default=None, kw_only=True)
    """The call whose tool emitted the event."""
    about: str | None = field(default=None, kw_only=True)
    """For an event recorded outside a turn, the operation id that it was recorded with."""
    repeat: bool = field(default=False, kw_only=True)
    """Its tool or agent ran again after a crash, and emitted it in place of an earlier one that differs."""

    @property
    def timestamp(self) -> datetime:
        """When the event was recorded, in UTC."""
        return to_datetime(self.at)

    @property
    def reference(self) -> str:
        """`aggregate_id@version`, by which other events point at this one."""
        return reference(self.originator_id, self.originator_version)


@dataclass(slots=True)
class Logged(Recorded):
    """An event as `app.events` and projectors get it, with its place in the log and its owner."""

    position: int
    """Its place in the whole log, which rises in commit order."""
    identity: Identity
    """Its aggregate's `kind`, `tenant_id`, `user_id` and `conversation_id`."""

    @property
    def operation_id(self) -> str | None:
        """The turn that the event is part of, or that it was recorded about."""
        return self.originator_id if self.identity.kind == "turn" else self.about


def reference(aggregate_id: str, version: int) -> str:
    """How one event points at another."""
    return f"{aggregate_id}@{version}"


def is_reference(entry: str) -> bool:
    """Whether an entry of a conversation's history points at a remembered message. If not, it is a turn's id."""
    return "@" in entry


def holder_of(entry: str) -> str:
    """The aggregate that has an entry's content: its turn, its batch, or the conversation that remembered it."""
    return entry.partition("@")[0]


def parse_reference(text: str) -> tuple[str, int]:
    aggregate_id, _, version = text.rpartition("@")
    return aggregate_id, int(version)


@dataclass(frozen=True, slots=True)
class TimestampedEvent:
    """One of a turn's events, as a subscriber gets it."""

    event: Event
    elapsed_ms: float
    """Milliseconds since the turn began."""
    version: int = 0
    """The cursor to resume after. Zero for an event that is not in a log."""
    tool_call_id: str | None = None
    """The call whose tool emitted the event."""
    repeat: bool = False
    """Its tool or agent ran again after a crash, and emitted it in place of an earlier one that differs."""

    def to_dict(self) -> dict[str, Any]:
        """Convert it to values that can be written as JSON.

        Returns:
            `elapsed_ms` to one decimal place, the name of the event's class as `event_type`, and its fields as `data`.
        """
        return {
            "elapsed_ms": round(self.elapsed_ms, 1),
            "event_type": type(self.event).__name__,
            "data": self.event.model_dump(mode="json"),
        }
