"""The stored form of an event: a topic, and the JSON array `[microseconds, schema version, fields]`."""

import json
import re
from collections.abc import Collection
from typing import Any

from eventsourcing.persistence import Mapper, StoredEvent
from pydantic_core import from_json

from turnlog.commands.ports.admin import LaterReleaseError
from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import Event, Recorded, UnknownEvent
from turnlog.domain.events.catalog import EVENT_CLASSES
from turnlog.domain.events.turn import ExtensionEvent
from turnlog.domain.jsonable import jsonable

INTERNAL = "internal:"
"""In the topic, so that a release which doesn't know an event still knows to keep it from clients."""

_TOPICS = {name: INTERNAL + name if cls.internal else name for name, cls in EVENT_CLASSES.items()}
_CLASSES = {_TOPICS[name]: cls for name, cls in EVENT_CLASSES.items()}
_TOPIC = re.compile(rf"({INTERNAL})?[A-Za-z0-9_.-]{{1,200}}")
_EARLIEST, _LATEST = -62_135_596_800 * 10**6, 253_402_300_800 * 10**6
"""The years that a `datetime` has."""


def topics(types: Collection[str] | None) -> list[str]:
    """A recorder's filter. To a recorder an empty one means every topic, so no types give a topic that no event has."""
    return [] if types is None else sorted(_TOPICS.get(name, name) for name in types) or [INTERNAL]


def encode(recorded: Recorded) -> tuple[str, bytes]:
    event = recorded.event
    fields = event.__pydantic_serializer__.to_json(event, exclude_none=True, fallback=jsonable)
    return _TOPICS[event.type], b"[%d,%d,%b]" % (recorded.at, event.schema_version, fields)


def decode(aggregate_id: str, version: int, topic: str, state: bytes) -> tuple[int, Event]:
    try:
        # pydantic's parser is the quicker on small events, but gives up past 200 levels, which take 400 bytes.
        at, schema_version, fields = (from_json if len(state) < 400 else json.loads)(state)[:3]
        if type(at) is not int or type(schema_version) is not int or type(fields) is not dict:
            raise TypeError
        if not _EARLIEST <= at < _LATEST:
            raise ValueError
        cls = _CLASSES.get(topic)
        if cls is None:
            return at, _unknown(topic, fields)
        if schema_version > cls.schema_version:
            raise LaterReleaseError(
                f"Event {version} of {aggregate_id} ({topic!r}) has schema {schema_version}, and this release reads up "
                f"to {cls.schema_version}. Upgrade turnlog in this process."
            )
        while schema_version < cls.schema_version:
            fields = cls.upcasters[schema_version](fields)
            schema_version += 1
        return at, cls.__pydantic_validator__.validate_python(fields)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        message = f"Event {version} of {aggregate_id} ({topic!r}) is damaged: it is not in the stored format."
        raise StoreError(message) from error


def _unknown(topic: str, fields: dict[str, Any]) -> Event:
    if not _TOPIC.fullmatch(topic):
        raise ValueError
    if topic.startswith(INTERNAL):
        return UnknownEvent(name=topic.removeprefix(INTERNAL), payload=fields)
    return ExtensionEvent(name=topic, payload=fields)


class EventMapper(Mapper[str]):
    """The library's mapper for our envelopes. It looks nothing up in the library's process-wide topic registry."""

    def to_stored_event(self, domain_event: Any) -> StoredEvent:
        return StoredEvent(domain_event.originator_id, domain_event.originator_version, *encode(domain_event))

    def to_domain_event(self, stored_event: StoredEvent) -> Any:
        aggregate_id, version = str(stored_event.originator_id), stored_event.originator_version
        return Recorded(aggregate_id, version, *decode(aggregate_id, version, stored_event.topic, stored_event.state))
