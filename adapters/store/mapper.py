"""The stored form of an event: a topic, and the JSON array `[microseconds, schema version, fields]`."""

import json
from collections.abc import Collection
from typing import Any

from eventsourcing.persistence import JSONTranscoder, Mapper, StoredEvent
from pydantic_core import PydanticSerializationError, from_json

from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import Event, Recorded, UnknownEvent
from turnlog.domain.events.catalog import EVENT_CLASSES
from turnlog.domain.events.turn import ExtensionEvent
from turnlog.domain.text import scrub_deep

INTERNAL = "internal:"
"""In the topic, so that a release which doesn't know an event still knows to keep it from clients."""

_TOPICS = {name: INTERNAL + name if cls.internal else name for name, cls in EVENT_CLASSES.items()}
_CLASSES = {_TOPICS[name]: cls for name, cls in EVENT_CLASSES.items()}


def topics(types: Collection[str]) -> list[str]:
    return sorted(_TOPICS.get(name, name) for name in types)


def encode(recorded: Recorded) -> tuple[str, bytes]:
    event = recorded.event
    try:
        fields = event.__pydantic_serializer__.to_json(event, exclude_none=True, fallback=str)
    except (PydanticSerializationError, UnicodeEncodeError):
        # Lone surrogates. Subscribers get this same envelope, so they see what the log holds.
        event = recorded.event = event.model_validate(scrub_deep(event.model_dump()))
        fields = event.__pydantic_serializer__.to_json(event, exclude_none=True, fallback=str)
    return _TOPICS[event.type], b"[%d,%d,%b]" % (recorded.at, event.schema_version, fields)


def decode(aggregate_id: str, version: int, topic: str, state: bytes) -> tuple[int, Event]:
    try:
        try:
            at, schema_version, fields = from_json(state)[:3]
        except ValueError:
            at, schema_version, fields = json.loads(state)[:3]  # It takes deeper nesting.
        return at, _build(topic, schema_version, fields)
    except (ValueError, TypeError, KeyError) as error:
        message = f"Event {version} of {aggregate_id} ({topic!r}) is damaged: it is not in the stored format."
        raise StoreError(message) from error


def _build(topic: str, schema_version: int, fields: dict[str, Any]) -> Event:
    cls = _CLASSES.get(topic)
    if cls is None:
        if topic.startswith(INTERNAL):
            return UnknownEvent(name=topic.removeprefix(INTERNAL), payload=fields)
        return ExtensionEvent(name=topic, payload=fields)
    while schema_version < cls.schema_version:
        fields = cls.upcasters[schema_version](fields)
        schema_version += 1
    event: Event = cls.__pydantic_validator__.validate_python(fields)
    return event


class EventMapper(Mapper[str]):
    """The library's mapper for our envelopes. It looks nothing up in the library's process-wide topic registry."""

    def __init__(self) -> None:
        super().__init__(JSONTranscoder())

    def to_stored_event(self, domain_event: Any) -> StoredEvent:
        return StoredEvent(domain_event.originator_id, domain_event.originator_version, *encode(domain_event))

    def to_domain_event(self, stored_event: StoredEvent) -> Any:
        aggregate_id, version = str(stored_event.originator_id), stored_event.originator_version
        return Recorded(aggregate_id, version, *decode(aggregate_id, version, stored_event.topic, stored_event.state))
