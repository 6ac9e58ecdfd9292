"""Which classes a host may register, and that what they hold comes back from the log as it was."""

import dataclasses
import datetime
import decimal
import enum
import uuid
import warnings
from collections import deque
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar, Generic, TypeVar
from zoneinfo import ZoneInfo

import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, SecretStr, computed_field, model_serializer

from tests.support.documents import Cited, CitedV2
from turnlog import ConfigurationError, InvalidInputError, LimitError, Turnlog
from turnlog.adapters.store import mapper
from turnlog.domain.events.base import Recorded
from turnlog.domain.host_events import HostEvents, UnreadableEventError
from turnlog.events import Event, ExtensionEvent, NoticeEvent, UnknownEvent


def defined(**attributes):
    return type("Mine", (Event,), attributes)


def annotated(name, annotation, value):
    with warnings.catch_warnings(action="ignore"):  # pydantic only warns that the field shadows an attribute.
        return defined(type="a.b", __annotations__={name: annotation}, **{name: value})


class Granted(BaseModel, frozen=True):
    user: str


class Revoked(Granted, frozen=True):
    pass


class Notice(NoticeEvent):
    type: ClassVar[str] = "docs.notice"


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([defined(type="cited")], "has the type 'cited'. A type of your own has a dot"),
        ([defined()], "has no type"),
        *(
            ([defined(type=name)], "has a dot")
            for name in (".a", "a.", "a..b", "a b.c", "a.b\n", "é.b", "a." * 50 + "b")
        ),
        ([Cited, CitedV2], "docs.cited is given twice: Cited and CitedV2"),
        ([Cited, Cited], "given twice"),
        ([defined(type="a.b", schema_version=2)], "no upcaster from version 1 to 2"),
        ([defined(type="a.b", schema_version=4, upcasters={1: dict, 3: dict})], "no upcaster from version 2 to 3"),
        ([defined(type="a.b", upcasters={1: dict})], "upcaster from version 1, but its schema_version is 1"),
        ([defined(type="a.b", schema_version=2, upcasters=[dict])], "map each older version"),
        ([defined(type="a.b", schema_version=0)], "whole number from 1"),
        ([defined(type="a.b", internal="no")], "True or False"),
        ([annotated("internal", bool, True)], "has a field internal. Annotate it with ClassVar"),
        ([annotated("schema_version", int, 2)], "has a field schema_version"),
        ([Notice], "inherits from one of turnlog's"),
        ([Cited(document_id=1)], "subclass of turnlog.events.Event"),
        (Cited, "list of classes"),
    ],
)
def test_a_wrong_class_is_refused_when_the_application_is_made(events, cause):
    with pytest.raises(ConfigurationError, match=cause):
        Turnlog(":memory:", events=events)


class Colour(enum.Enum):
    RED = "red"


class Page(BaseModel):
    number: int = Field(alias="no")
    marks: Any = None


class Rich(Event):
    type: ClassVar[str] = "docs.rich"
    model_config = ConfigDict(strict=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")
    text: str | None = "a default"
    when: datetime.datetime
    price: decimal.Decimal
    key: uuid.UUID
    colour: Colour
    pages: tuple[Page, ...]
    counts: dict[int, float]
    blob: bytes
    big: int

    @computed_field
    @property
    def length(self) -> int:
        return len(self.pages)


def through_the_log(writer, event, reader=None):
    stored = Recorded("a", 2, 1, writer.stored(event), tool_call_id="c1", about="op_1")
    back = mapper.recorded("a", 2, *mapper.encode(stored))
    assert back == stored
    return (reader or writer).typed(back.event)


@settings(max_examples=60)
@given(
    st.builds(
        Rich,
        text=st.none() | st.text(),
        when=st.datetimes(timezones=st.none() | st.just(datetime.UTC)),
        price=st.decimals(allow_nan=False, allow_infinity=False),
        pages=st.lists(st.builds(Page, no=st.integers()), max_size=3).map(tuple),
        counts=st.dictionaries(st.integers(), st.floats(allow_nan=False, allow_infinity=False), max_size=3),
        key=st.uuids(),
        colour=st.just(Colour.RED),
        blob=st.binary(),
        big=st.integers(-(10**30), 10**30),
    )
)
def test_any_event_comes_back_as_it_was(event):
    assert through_the_log(HostEvents([Rich]), event) == event


def test_an_event_with_no_fields_keeps_its_envelope():
    empty = defined(type="a.b")
    assert through_the_log(HostEvents([empty]), empty()) == empty()


@dataclasses.dataclass
class Note:
    anything: Any


def within(annotation, value):
    """A dataclass with one such field, and an instance."""
    cls = dataclasses.make_dataclass("Inner", [("item", annotation)])
    return cls, cls(value)


class Login(BaseModel):
    token: SecretStr


class Counted(BaseModel):
    number: int

    @computed_field
    @property
    def twice(self) -> int:
        return 2 * self.number


def holding(annotation, value):
    cls = type("Holder", (Event,), {"type": "a.b", "__annotations__": {"value": annotation}})
    return HostEvents([cls], largest=1_000), cls(value=value)


def test_an_untyped_value_comes_back_as_plain_json():
    events, event = holding(dict[str, Any], {"pair": (1, 2), "day": datetime.date(2026, 1, 2), "half": "\ud800"})
    assert through_the_log(events, event).value == {"pair": [1, 2], "day": "2026-01-02", "half": "\ufffd"}
    events, event = holding(list[Any], [Page(no=1), Counted(number=2), Note(Page(no=3)), {4: "four"}])
    page = {"marks": None}
    plain = [{"number": 1, **page}, {"number": 2}, {"anything": {"number": 3, **page}}, {"4": "four"}]
    assert through_the_log(events, event).value == plain


class Sparse(BaseModel):
    parts: dict[str, Any]
    token: SecretStr = Field(SecretStr("hunter2"), exclude=True)

    @model_serializer
    def _without_empty_parts(self):
        return {"parts": {name: part for name, part in self.parts.items() if part}}


class Dotted(dict):
    __getattr__ = dict.__getitem__


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (Sparse(parts={"tags": set(), "steps": ["wash", "dry"]}), {"parts": {"steps": ["wash", "dry"]}}),
        (numpy.zeros((0, 3)), []),
        (Note(Dotted(a=1)), {"anything": {"a": 1}}),
        ({1: {10, 2, 1}}, {"1": [1, 2, 10]}),
    ],
)
def test_an_unusual_value_is_stored_as_its_json(value, stored):
    events, event = holding(Any, value)
    assert through_the_log(events, event).value == stored


@pytest.mark.parametrize(
    "hold",
    [
        lambda tags: (set[int], tags),
        lambda tags: (dict[str, list[Any]], {"tags": [tags]}),
        lambda tags: (frozenset[frozenset[int]], {frozenset(list(tags)), frozenset({1})}),
        lambda tags: (Note, Note(tags)),
    ],
)
def test_equal_sets_are_stored_alike(hold):
    """Each process has its own order for a set, and an event that is repeated after a crash must still be known."""
    one, other = {0, 64}, {64} | {0}
    assert list(one) != list(other)
    stored = [events.stored(event) for events, event in (holding(*hold(tags)) for tags in (one, other))]
    assert stored[0] == stored[1]


@pytest.mark.parametrize(
    ("annotation", "value", "error", "cause"),
    [
        (bytes, b"\xff\xfe", InvalidInputError, "Binary data needs model_config"),
        (Any, object(), InvalidInputError, "no JSON form"),
        (SecretStr, "hunter2", InvalidInputError, "field value of this Holder would not be read back"),
        (Granted | Revoked, Revoked(user="ann"), InvalidInputError, "come back as another class"),
        (list[Granted], [Revoked(user="ann")], InvalidInputError, "would not be read back"),
        (dict[str, Any], {"key": SecretStr("hunter2")}, InvalidInputError, "it holds a secret"),
        *(
            (annotation, value, InvalidInputError, "would not be read back")
            for annotation, value in [
                within(SecretStr, SecretStr("hunter2")),
                within(float | None, float("nan")),
                within(Granted | Revoked, Revoked(user="ann")),
                (set[SecretStr], {"hunter2"}),
                (set[Granted | Revoked], {Revoked(user="ann")}),
                (deque[Granted | Revoked], [Revoked(user="ann")]),
                (dict[SecretStr, int], {"hunter2": 1}),
                (Any, Login(token="hunter2")),
                (Any, Note({float("nan")})),
                (Any, numpy.array([1, float("nan")])),
                (Any, SimpleNamespace(token=SecretStr("hunter2"))),
                (Any, {"token": SecretStr("hunter2")}.values()),
            ]
        ),
        (float, float("nan"), InvalidInputError, "could not be read back"),
        (float | None, float("inf"), InvalidInputError, "would not be read back"),
        (str, "x" * 1_000, LimitError, r"limit is 1,000 bytes \(max_event_bytes\)"),
    ],
)
def test_what_would_be_lost_is_refused(annotation, value, error, cause):
    events, event = holding(annotation, value)
    with pytest.raises(error, match=cause):
        events.stored(event)


@dataclasses.dataclass
class Caching:
    number: int
    made: uuid.UUID = dataclasses.field(init=False, compare=False, default_factory=uuid.uuid4)


T = TypeVar("T")


class Box(BaseModel, Generic[T]):
    item: T


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (datetime.datetime, datetime.datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))),
        (Mapping, {"id": uuid.UUID(int=1)}),
        (Note, Note((1, 2))),
        (Caching, Caching(1)),
        (Box, Box[int](item=1)),
        (set[str], {"a", "b", "c"}),
    ],
)
def test_ordinary_values_are_taken(annotation, value):
    events, event = holding(annotation, value)
    back = through_the_log(events, event)
    assert back == event or back.model_dump_json() == event.model_dump_json()


def test_another_class_of_a_registered_type_is_refused():
    with pytest.raises(InvalidInputError, match=r"registered for .*CitedV2, and this is a .*Cited\."):
        HostEvents([CitedV2]).stored(Cited(document_id=1))


def test_upcasters_run_in_order_from_the_stored_version():
    class Third(Event):
        type: ClassVar[str] = "docs.cited"
        schema_version: ClassVar[int] = 3
        upcasters: ClassVar = {**CitedV2.upcasters, 2: lambda fields: {"keys": (fields.pop("key"),)}}
        keys: list[str]

    assert through_the_log(HostEvents([Cited]), Cited(document_id=7), HostEvents([Third])) == Third(keys=["doc-7"])
    assert through_the_log(HostEvents([CitedV2]), CitedV2(key="k"), HostEvents([Third])) == Third(keys=["k"])


@pytest.mark.parametrize(
    ("upcaster", "cause"),
    [
        (lambda fields: fields["absent"], "its upcaster 1 raised KeyError"),
        (lambda fields: None, "must return the new fields"),
        (lambda fields: fields, "key: Field required"),
    ],
)
def test_an_event_that_its_class_cannot_read_names_the_cause_and_is_shown_as_data(upcaster, cause):
    broken, warned = type("Broken", (CitedV2,), {"upcasters": {1: upcaster}}), []
    events, stored = HostEvents([broken], on_unreadable=warned.append), HostEvents([Cited]).stored(Cited(document_id=7))
    with pytest.raises(UnreadableEventError, match=f"Version 1 of docs.cited can't be read as Broken.*{cause}"):
        events.typed(stored)
    assert events.shown(stored) == ExtensionEvent(name="docs.cited", payload={"document_id": 7, "quote": ""})
    assert warned == ["docs.cited"]


def test_a_later_version_is_never_read_as_an_earlier_one():
    hidden = type("Hidden", (Cited,), {"internal": True})
    stored = HostEvents([CitedV2]).stored(CitedV2(key="k"))
    with pytest.raises(UnreadableEventError, match=r"its schema_version is 1 in this process\. Deploy the release"):
        HostEvents([Cited]).typed(stored)
    assert HostEvents([hidden]).shown(stored) == UnknownEvent(name="docs.cited", payload={"key": "k"})
