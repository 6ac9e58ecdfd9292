"""The stored form of an event: a topic, and the JSON array `[microseconds, schema version, fields]`."""

import re
from collections.abc import Collection
from typing import Any

from eventsourcing.persistence import Mapper, StoredEvent
from pydantic_core import to_json

from turnlog.commands.ports.admin import LaterReleaseError
from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import ENVELOPE_KEYS, Event, Identity, Logged, Recorded, UnknownEvent
from turnlog.domain.events.catalog import EVENT_CLASSES
from turnlog.domain.events.host import HOST_TYPES, HostEvent, InternalHostEvent, is_host_type
from turnlog.domain.events.turn import ExtensionEvent
from turnlog.domain.jsonable import jsonable
from turnlog.domain.text import parse_json

INTERNAL = "internal:"
"""In the topic, so that a release which doesn't know an event still knows to keep it from clients."""

_TOPICS = {name: INTERNAL + name if cls.internal else name for name, cls in EVENT_CLASSES.items()}
_CLASSES = {_TOPICS[name]: cls for name, cls in EVENT_CLASSES.items()}
_TOPIC = re.compile(rf"({INTERNAL})?[A-Za-z0-9_.-]{{1,200}}")
_CALL, _ABOUT, _REPEAT = ENVELOPE_KEYS
_TEXT_OR_NONE = (str, type(None))
_EARLIEST, _LATEST = -62_135_596_800 * 10**6, 253_402_300_800 * 10**6
"""The years that a `datetime` has."""


def topics(types: Collection[str] | None) -> list[str]:
    """A recorder's filter. To a recorder an empty one means every topic, so no types give a topic that no event has."""
    if types is None:
        return []
    hidden = (INTERNAL + name for name in types if is_host_type(name))  # A host may change an event's `internal`.
    return sorted([*(_TOPICS.get(name, name) for name in types), *hidden]) or [INTERNAL]


def encode(recorded: Recorded) -> tuple[str, bytes]:
    event = recorded.event
    if event.type == HOST_TYPES and isinstance(event, HostEvent):
        topic, schema_version = INTERNAL * event.internal + event.name, event.stored_version
        fields = to_json(event.payload)
    else:
        topic, schema_version = _TOPICS[event.type], event.schema_version
        fields = event.__pydantic_serializer__.to_json(event, exclude_none=True, fallback=jsonable)
    if recorded.tool_call_id is not None or recorded.about is not None or recorded.repeat:
        envelope = {_CALL: recorded.tool_call_id, _ABOUT: recorded.about, _REPEAT: recorded.repeat or None}
        stored = to_json({key: value for key, value in envelope.items() if value is not None})
        fields = fields[:-1] + b"," * (fields != b"{}") + stored[1:]
    return topic, b"[%d,%d,%b]" % (recorded.at, schema_version, fields)


def decode(aggregate_id: str, version: int, topic: str, state: bytes) -> tuple[int, Event]:
    return _decode(aggregate_id, version, topic, state)[:2]


def recorded(aggregate_id: str, version: int, topic: str, state: bytes) -> Recorded:
    at, event, call_id, about, repeat = _decode(aggregate_id, version, topic, state)
    return Recorded(aggregate_id, version, at, event, tool_call_id=call_id, about=about, repeat=repeat)


def logged(position: int, identity: Identity, aggregate_id: str, version: int, topic: str, state: bytes) -> Logged:
    at, event, call_id, about, repeat = _decode(aggregate_id, version, topic, state)
    return Logged(
        aggregate_id, version, at, event, position, identity, tool_call_id=call_id, about=about, repeat=repeat
    )


def _decode(
    aggregate_id: str, version: int, topic: str, state: bytes
) -> tuple[int, Event, str | None, str | None, bool]:
    try:
        at, schema_version, fields = parse_json(state)[:3]
        if type(at) is not int or type(schema_version) is not int or type(fields) is not dict:
            raise TypeError
        if not _EARLIEST <= at < _LATEST:
            raise ValueError
        call_id, about = fields.pop(_CALL, None), fields.pop(_ABOUT, None)
        repeat = fields.pop(_REPEAT, None) is True
        if type(call_id) not in _TEXT_OR_NONE or type(about) not in _TEXT_OR_NONE:
            raise TypeError
        cls = _CLASSES.get(topic)
        if cls is None:
            return at, _unknown(topic, schema_version, fields), call_id, about, repeat
        if schema_version > cls.schema_version:
            raise LaterReleaseError(
                f"Event {version} of {aggregate_id} ({topic!r}) has schema {schema_version}, and this release reads up "
                f"to {cls.schema_version}. Upgrade turnlog in this process."
            )
        while schema_version < cls.schema_version:
            fields = cls.upcasters[schema_version](fields)
            schema_version += 1
        return at, cls.__pydantic_validator__.validate_python(fields), call_id, about, repeat
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        message = f"Event {version} of {aggregate_id} ({topic!r}) is damaged: it is not in the stored format."
        raise StoreError(message) from error


def _unknown(topic: str, schema_version: int, fields: dict[str, Any]) -> Event:
    if not _TOPIC.fullmatch(topic):
        raise ValueError
    if is_host_type(topic):
        holder = InternalHostEvent if topic.startswith(INTERNAL) else HostEvent
        return holder(name=topic.removeprefix(INTERNAL), payload=fields, stored_version=schema_version)
    if topic.startswith(INTERNAL):
        return UnknownEvent(name=topic.removeprefix(INTERNAL), payload=fields)
    return ExtensionEvent(name=topic, payload=fields)


class EventMapper(Mapper[str]):
    """The library's mapper for our envelopes. It looks nothing up in the library's process-wide topic registry."""

    def to_stored_event(self, domain_event: Any) -> StoredEvent:
        return StoredEvent(domain_event.originator_id, domain_event.originator_version, *encode(domain_event))

    def to_domain_event(self, stored_event: StoredEvent) -> Any:
        aggregate_id, version = str(stored_event.originator_id), stored_event.originator_version
        return recorded(aggregate_id, version, stored_event.topic, stored_event.state)
