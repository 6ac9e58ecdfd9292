"""`fold` gives a projector what an application would, with no application."""

import gc
import sqlite3
import threading
import time
from datetime import UTC, date, datetime
from typing import ClassVar

import pytest

from tests.support.documents import Audited, Citations, Cited, CitedV2, citing
from turnlog import ConfigurationError, InvalidInputError, Projector, StoreError, Table, events
from turnlog.testing import Placed, fold

pytestmark = pytest.mark.filterwarnings("error")
QUOTES = "SELECT quote FROM {citations} ORDER BY position"


def cited(quote=""):
    return Cited(document_id=7, quote=quote)


class Spy(Projector):
    name = "spy"
    tables: ClassVar = {}

    def __init__(self, types=None):
        self.types, self.pages = types, []

    def apply(self, sql, events):
        self.pages.append(list(events))


def given(*items, types=None):
    fold(spy := Spy(types), items)
    return [logged for page in spy.pages for logged in page]


def projector(apply, **state):
    members = {"name": "notes", "tables": {"notes": Table("note TEXT UNIQUE")}, "apply": apply}
    made = type("Notes", (Projector,), members)()
    vars(made).update(state)
    return made


def note(sql, text):
    sql.execute("INSERT INTO {notes} VALUES (?)", [str(text)])


def test_it_needs_no_application_and_no_registration():
    folded = fold(Citations(), (cited(word) for word in ("tea", "coffee")))
    assert folded.rows(QUOTES) == [("tea",), ("coffee",)]
    assert folded.rows("SELECT position, turn FROM {citations} WHERE quote = ?", ["coffee"]) == [(2, "turn-1")]


async def test_it_works_in_an_event_loop_and_a_view_shows_its_table():
    assert fold(Citations(view="cited"), [cited("tea")]).rows("SELECT quote FROM cited") == [("tea",)]


def test_with_no_events_the_tables_are_empty_and_nothing_is_called():
    assert fold(Citations(), []).rows(QUOTES) == []
    fold(spy := Spy({"erased"}), [cited()])
    assert spy.pages == []


def test_a_projector_gets_only_its_types_at_their_positions():
    items = cited(), events.TextDeltaEvent(text="Hi"), Audited(note="seen")
    assert [(it.position, it.event) for it in given(*items, types={"docs.audited"})] == [(3, items[2])]
    assert [it.position for it in given(*items, types={"*.*"})] == [1, 3]
    assert tuple(it.event for it in given(*items)) == items


def test_events_fall_into_the_aggregates_that_they_would_be_in():
    found = given(
        events.ConversationOpenedEvent(tenant_id="north", user_id="ada", stream_id="main"),
        events.UserMessageEvent(text="One"),
        cited(),
        events.UserMessageEvent(text="Two"),
        events.EntryForgottenEvent(entry="turn-1"),
        cited(),
        events.TurnRatedEvent(operation_id="turn-1", rating="up"),
        events.GraphEdgeCreatedEvent(source="a", target="b", relationship="sees"),
        events.StrategyMarkedEvent(is_saved=True),
    )
    assert [(it.reference, it.identity.kind, it.operation_id) for it in found] == [
        ("conversation-1@1", "conversation", None),
        ("turn-1@1", "turn", "turn-1"),
        ("turn-1@2", "turn", "turn-1"),
        ("turn-2@1", "turn", "turn-2"),
        ("conversation-1@2", "conversation", None),
        ("turn-2@2", "turn", "turn-2"),
        ("record-1@1", "record", "turn-1"),
        ("memory-1@1", "memory", None),
        ("strategy-1@1", "strategy", None),
    ]
    assert {it.identity[1:4] for it in found} == {("north", "ada", "conversation-1")}
    assert (found[1].event.owner, found[1].event.conversation_id) == (("north", "ada"), "conversation-1")
    assert [it.at for it in found] == sorted({it.at for it in found})


def test_a_conversations_event_joins_the_conversation_of_the_turn_before_it():
    asked, cleared = given(events.UserMessageEvent(text="One"), events.HistoryClearedEvent())
    assert cleared.originator_id == asked.event.conversation_id == "conversation-1"


def test_an_erasure_can_name_a_placed_event():
    erased = events.ErasedEvent(tenant_id="tenant", aggregate_ids=("gone",))
    items = [Placed(cited("tea"), "gone"), cited("more tea"), Placed(cited("coffee"), "kept"), erased]
    assert fold(Citations(), items).rows(QUOTES) == [("coffee",)]


def test_an_owner_a_call_a_record_and_a_time_can_be_chosen():
    noon = datetime(2030, 5, 1, 12, tzinfo=UTC)
    first, bobs, record, last = given(
        cited(),
        Placed(cited(), tenant_id="south", user_id="bob", tool_call_id="c1"),
        Placed(cited(), about="turn-1", timestamp=noon),
        Placed(cited(), user_id="user"),
    )
    assert first.identity == last.identity == ("turn", "tenant", "user", "conversation-1", None)
    assert (bobs.reference, bobs.tool_call_id) == ("turn-2@1", "c1")
    assert bobs.identity[1:4] == ("south", "bob", "conversation-2")
    assert (record.identity[:3], record.operation_id) == (("record", "tenant", "user"), "turn-1")
    assert noon == record.timestamp < last.timestamp


@pytest.mark.parametrize(
    "second",
    [
        Placed(cited(), "turn-1", user_id="bob"),
        Placed(events.ConversationOpenedEvent(tenant_id="north", user_id="ada", stream_id="main"), user_id="bob"),
    ],
)
def test_an_aggregate_has_one_owner(second):
    with pytest.raises(InvalidInputError, match="user_id"):
        given(cited(), second)


async def test_an_applications_own_log_gives_the_same_rows(open_app):
    app = await open_app(":memory:", **citing(), projectors=[Citations()])
    ada = app.as_user("north", "ada")
    turn = (await ada.ask("tea", "main")).operation_id
    await ada.record(cited("later"), operation_id=turn)
    log, everything = [logged async for logged in app.events()], "SELECT * FROM {citations} ORDER BY position"
    assert fold(Citations(), log).rows(everything) == await app.query("citations", everything)
    assert given(*log) == log
    erased = events.ErasedEvent(tenant_id="north", aggregate_ids=(turn,))
    assert fold(Citations(), [*log, erased]).rows(QUOTES) == [("later",)]
    assert [it.position for it in given(cited(), log[0], log[5])] == [1, 2, 6]
    with pytest.raises(InvalidInputError, match="async for"):
        fold(Citations(), app.events())


def test_an_event_whose_class_its_application_lacked_is_passed_on():
    [logged] = given(cited())
    logged.event = events.UnknownEvent(name="docs.audited", payload={})
    assert given(logged) == [logged]


def test_an_event_comes_as_the_log_would_give_it_back():
    class Dated(events.Event):
        type: ClassVar[str] = "docs.dated"
        day: date
        anything: object = None

    [logged] = given(Dated(day=date(2030, 5, 1), anything=(1, "\ud800")))
    assert logged.event == Dated(day=date(2030, 5, 1), anything=[1, "\ufffd"])
    with pytest.raises(InvalidInputError, match="no JSON form"):
        given(Dated(day=date(2030, 5, 1), anything=b"\xff"))


def test_an_older_version_is_read_through_the_newest_classes_upcasters():
    assert [it.event for it in given(cited(), CitedV2(key="new"))] == [CitedV2(key="doc-7"), CitedV2(key="new")]


def test_what_an_application_would_refuse_is_refused():
    class Undotted(events.Event):
        type: ClassVar[str] = "cited"

    with pytest.raises(ConfigurationError, match="has a dot"):
        given(Undotted())
    with pytest.raises(ConfigurationError, match="does not exist: 'mesage_end'"):
        given(types={"mesage_end", "docs.cited"})
    with pytest.raises(ConfigurationError, match="an instance"):
        fold(Citations, [])


@pytest.mark.parametrize("wrong", [cited(), [Cited], [Placed("text")], "text", None])
def test_only_a_list_of_events_is_taken(wrong):
    with pytest.raises(InvalidInputError, match="fold takes"):
        fold(Citations(), wrong)


def test_a_projectors_error_comes_out_as_itself():
    with pytest.raises(ValueError, match="can't take tea"):
        fold(Citations(poison="tea"), [cited("tea")])
    with pytest.raises(sqlite3.IntegrityError, match="UNIQUE"):
        fold(projector(lambda self, sql, page: [note(sql, "same") for _ in page]), [cited(), cited()])


def test_a_query_can_only_read():
    folded = fold(Citations(), [cited("tea")])
    with pytest.raises(StoreError):
        folded.rows("DELETE FROM {citations}")
    assert folded.rows(QUOTES) == [("tea",)]


def only_the_last(self, sql, page):
    note(sql, page[-1].position)


def numbered_in_memory(self, sql, page):
    for logged in page:
        self.seen.append(logged)
        note(sql, f"{logged.position} is number {len(self.seen)}")


def by_the_clock(self, sql, page):
    for logged in page:
        note(sql, f"{logged.position} {time.perf_counter_ns()}")


@pytest.mark.parametrize("apply", [only_the_last, numbered_in_memory, by_the_clock])
def test_rows_that_depend_on_more_than_the_events_are_caught(apply):
    with pytest.raises(AssertionError, match=r"table notes .* depends on more than its events"):
        fold(projector(apply, seen=[]), [cited(), cited()])
    assert fold(projector(apply, seen=[]), [cited(), cited()], check_pages=False).rows("SELECT * FROM {notes}")


def test_an_error_that_only_small_pages_cause_says_so():
    with pytest.raises(IndexError) as caught:
        fold(projector(lambda self, sql, page: page[1]), [cited(), cited()])
    assert "one event at a time" in caught.value.__notes__[0]


def test_a_projector_that_counts_its_calls_sees_one():
    fold(spy := Spy(), [cited(), cited()])
    assert [len(page) for page in spy.pages] == [2]


def test_a_projector_that_cannot_be_copied_is_checked_too():
    with pytest.raises(AssertionError, match="depends on more"):
        fold(projector(only_the_last, lock=threading.Lock()), [cited(), cited()])


def test_nothing_stays_open(monkeypatch):
    opened, connect, threads = [], sqlite3.connect, set(threading.enumerate())
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: opened.append(connect(*a, **k)) or opened[-1])
    folded = fold(Citations(), [cited(), cited()])
    folded.rows(QUOTES)
    for failing in (lambda: folded.rows("nonsense"), lambda: fold(Citations(poison=""), [cited()])):
        with pytest.raises((StoreError, ValueError)):
            failing()
    assert opened and set(threading.enumerate()) <= threads
    for connection in opened:
        with pytest.raises(sqlite3.ProgrammingError, match="closed"):
            connection.execute("SELECT 1")
    gc.collect()
