"""The event classes that a host has registered, and the way between them and the log."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

from pydantic import BaseModel, ValidationError

from turnlog.domain.content import unshared
from turnlog.domain.errors import ConfigurationError, LimitError, TurnlogError, faults
from turnlog.domain.events.base import ENVELOPE_KEYS, Event, Logged, UnknownEvent
from turnlog.domain.events.catalog import EVENT_CLASSES
from turnlog.domain.events.host import HOST_TYPES, HostEvent, InternalHostEvent, is_host_type
from turnlog.domain.events.turn import ExtensionEvent
from turnlog.domain.jsonable import NotJsonError, jsonable
from turnlog.domain.round_trip import comes_back, sort_sets
from turnlog.domain.text import count_characters, nests_deeper_than, scrub_model, utf8_size

DEEPEST = 160
LARGEST_EVENT = 2**20
_TYPE = re.compile(r"(?=.{,100}\Z)[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)+")
_BINARY = 'Binary data needs model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64").'


class UnreadableEventError(TurnlogError):
    """A host's class can't read an event that is stored under its type."""

    code = "unreadable_event"


class HostEvents:
    def __init__(
        self,
        classes: Iterable[type[Event]] = (),
        largest: int = LARGEST_EVENT,
        on_unreadable: Callable[[str], None] = lambda name: None,
    ) -> None:
        """Raises `ConfigurationError` for a class that could not be stored, or not read back."""
        if isinstance(classes, type | str | BaseModel) or not isinstance(classes, Iterable):
            raise ConfigurationError("events is a list of classes, such as events=[DocumentCited].")
        self.classes: dict[str, type[Event]] = {}
        self._largest, self._on_unreadable = largest, on_unreadable
        for cls in classes:
            _check(cls)
            if other := self.classes.get(cls.type):
                raise ConfigurationError(f"The type {cls.type} is given twice: {other.__name__} and {cls.__name__}.")
            self.classes[cls.type] = cls

    def check_types(self, whose: str, types: object) -> frozenset[str] | None:
        """A projector's or consumer's filter. A misspelt name would match nothing, in silence."""
        if types is None:
            return None
        if not isinstance(types, set | frozenset | list | tuple) or not all(isinstance(name, str) for name in types):
            raise ConfigurationError(f"The `types` of {whose} must be a set of event type names, or None.")
        if unknown := sorted({*types} - {*EVENT_CLASSES, *self.classes, HOST_TYPES}):
            advice = " Pass its class in events=." * is_host_type(unknown[0])
            subject = whose[0].upper() + whose[1:]
            raise ConfigurationError(f"{subject} names an event type that does not exist: {unknown[0]!r}.{advice}")
        return frozenset(types)

    def stored(self, event: object) -> HostEvent | None:
        """The event as the log keeps it, or None if its type is not registered.

        Raises `NotJsonError` unless it would read back the same, and `LimitError`.
        """
        cls = self.classes.get(name) if isinstance(name := getattr(type(event), "type", None), str) else None
        if cls is None or not isinstance(event, Event):
            return None
        if type(event) is not cls:
            raise NotJsonError(f"The type {name} is registered for {_path(cls)}, and this is a {_path(type(event))}.")
        self._check_size(cls.type, count_characters(event, self._largest))  # Before any copy is made of a huge one.
        event = scrub_model(event)
        try:
            text = event.model_dump_json(by_alias=False, round_trip=True, fallback=jsonable, warnings=False)
        except (ValueError, TypeError, RecursionError) as error:
            cause = _BINARY if "utf-8" in str(error) else "Give its fields types that JSON can hold."
            raise NotJsonError(f"This {cls.__name__} has no JSON form. {cause}") from error
        self._check_size(cls.type, utf8_size(text))
        fields = jsonable(json.loads(text))
        if not isinstance(fields, dict) or fields.keys() & ENVELOPE_KEYS or nests_deeper_than(fields, DEEPEST):
            limits = f"at most {DEEPEST} deep, and with no {' or '.join(ENVELOPE_KEYS)}"
            raise NotJsonError(f"The fields of a {cls.__name__} must be a JSON object, {limits}.")
        sort_sets(event, fields)
        _check_round_trip(event, fields)
        holder = InternalHostEvent if cls.internal else HostEvent
        return holder(name=cls.type, payload=fields, stored_version=cls.schema_version)

    def typed(self, event: Event) -> Event:
        """Any event as users' code gets it, in a copy of its own. Raises `UnreadableEventError`."""
        if event.type != HOST_TYPES or not isinstance(event, HostEvent):
            return unshared(event)
        cls = self.classes.get(event.name)
        if cls is None:
            return self._untyped(event)
        fields = _upcast(cls, event)
        try:
            return _validated(cls, fields if event.stored_version == cls.schema_version else jsonable(fields))
        except Exception as error:
            raise _unreadable(cls, event, _cause(error)) from error

    def shown(self, event: Event) -> Event:
        """`typed`, for those who only look. To them an event that can't be read comes as plain data."""
        try:
            return self.typed(event)
        except UnreadableEventError:
            assert isinstance(event, HostEvent)
            self._on_unreadable(event.name)
            return self._untyped(event)

    def handed_out(self, logged: Logged, *, strict: bool = True) -> Logged:
        """A copy of the envelope, with its event `typed`, or else `shown`. It spares the slow `replace`."""
        event = (self.typed if strict else self.shown)(logged.event)
        copy = Logged(
            logged.originator_id, logged.originator_version, logged.at, event, logged.position, logged.identity
        )
        copy.tool_call_id, copy.about, copy.repeat = logged.tool_call_id, logged.about, logged.repeat
        return copy

    def is_internal(self, event: Event) -> bool:
        """A host's event stays internal if it was so when it was stored, and becomes so if its class does."""
        if event.type != HOST_TYPES or not isinstance(event, HostEvent):
            return event.internal
        return event.internal or self.classes.get(event.name, Event).internal

    def dropped_fields(self, event: Event) -> list[str]:
        """Those that its class ignores while it lacks others, as after a rename. Raises `UnreadableEventError`."""
        if not isinstance(event, HostEvent) or (cls := self.classes.get(event.name)) is None:
            return []
        read = self.typed(event)
        known = {*cls.model_fields, *(field.alias for field in cls.model_fields.values()), *(read.model_extra or ())}
        return sorted(_upcast(cls, event).keys() - known) if cls.model_fields.keys() - read.model_fields_set else []

    def _check_size(self, name: str, size: int) -> None:
        if size > self._largest:
            raise LimitError(f"This {name} is too large: the limit is {self._largest:,} bytes (max_event_bytes).")

    def _untyped(self, event: HostEvent) -> Event:
        plain = UnknownEvent if self.is_internal(event) else ExtensionEvent
        return plain(name=event.name, payload=unshared(event.payload))


def _check(cls: object) -> None:
    if not (isinstance(cls, type) and issubclass(cls, Event)):
        raise ConfigurationError(f"Each of events is a subclass of turnlog.events.Event, and {cls!r:.80} is not.")
    if misplaced := [name for name in Event.__class_vars__ if name in cls.model_fields]:
        raise ConfigurationError(f"The event {cls.__name__} has a field {min(misplaced)}. Annotate it with ClassVar.")
    label, name = cls.__name__, getattr(cls, "type", None)
    if not isinstance(name, str) or not _TYPE.fullmatch(name):
        raise ConfigurationError(
            f"The event {label} has {f'the type {name!r}' if isinstance(name, str) else 'no type'}. A type of your own"
            ' has a dot, as in type: ClassVar[str] = "docs.cited", and up to 100 ASCII letters, digits, - and _.'
        )
    if issubclass(cls, tuple(EVENT_CLASSES.values())):
        raise ConfigurationError(f"The event {label} inherits from one of turnlog's. Inherit from Event itself.")
    if type(cls.internal) is not bool:
        raise ConfigurationError(f"The `internal` of the event {label} must be True or False.")
    if type(cls.schema_version) is not int or cls.schema_version < 1:
        raise ConfigurationError(f"The `schema_version` of the event {label} must be a whole number from 1.")
    _check_upcasters(label, cls.upcasters, range(1, cls.schema_version))


def _check_upcasters(label: str, upcasters: Any, older: Collection[int]) -> None:
    if not hasattr(upcasters, "items"):
        raise ConfigurationError(f"The `upcasters` of the event {label} map each older version to a function.")
    if missing := next((version for version in older if not callable(upcasters.get(version))), None):
        raise ConfigurationError(f"The event {label} has no upcaster from version {missing} to {missing + 1}.")
    if unused := [version for version in upcasters if version not in older]:
        raise ConfigurationError(
            f"The event {label} has an upcaster from version {unused[0]!r}, but its schema_version is {len(older) + 1}."
            " Each stands under the version that it reads."
        )


def _upcast(cls: type[Event], event: HostEvent) -> dict[str, Any]:
    if not 0 < event.stored_version <= cls.schema_version:
        advice = "Deploy the release that wrote it, rather than skip it"
        raise _unreadable(cls, event, f"its schema_version is {cls.schema_version} in this process. {advice}")
    fields = unshared(event.payload)
    for version in range(event.stored_version, cls.schema_version):
        try:
            fields = cls.upcasters[version](fields)
        except Exception as error:
            raise _unreadable(cls, event, f"its upcaster {version} raised {error!r}") from error
        if not isinstance(fields, dict):
            raise _unreadable(cls, event, f"its upcaster {version} must return the new fields as a dict")
    return fields


def _unreadable(cls: type[Event], event: HostEvent, cause: str) -> UnreadableEventError:
    return UnreadableEventError(
        f"Version {event.stored_version} of {event.name} can't be read as {cls.__name__}: {cause}."
    )


def _validated(cls: type[Event], fields: dict[str, Any]) -> Event:
    # As JSON, since only then does a strict field take the text of a date, or a list for a tuple.
    return cls.model_validate_json(json.dumps(fields), by_alias=True, by_name=True)


def _check_round_trip(event: Event, fields: dict[str, Any]) -> None:
    label = type(event).__name__
    try:
        back = _validated(type(event), fields)
    except Exception as error:
        raise NotJsonError(f"This {label} could not be read back from the log: {_cause(error)}.") from error
    if changed := next((name for name, value in event if not comes_back(value, getattr(back, name, None))), None):
        raise NotJsonError(
            f"The field {changed} of this {label} would not be read back from the log as it is:"
            " it holds a secret or NaN, or a value that would change, or come back as another class."
        )


def _cause(error: Exception) -> str:
    return faults(error) if isinstance(error, ValidationError) else repr(error)


def _path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
