"""What both stores promise."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.inside import append_rows
from turnlog.adapters.store.opening import open_store
from turnlog.commands.ports.admin import StoredRow
from turnlog.commands.ports.leases import Taker
from turnlog.domain.errors import StoreError, VersionConflictError
from turnlog.domain.events.base import Identity, Recorded, UnknownEvent
from turnlog.domain.events.conversation import CancelRequestedEvent, TurnQueuedEvent
from turnlog.domain.events.internal import TurnClaimedEvent
from turnlog.domain.events.turn import ExtensionEvent, MessageEndEvent, TextDeltaEvent, UserMessageEvent
from turnlog.domain.owner import Owner


@pytest.fixture
def store(dsn):
    store = open_store(dsn)
    yield store
    store.close()


def opening(name, tenant="t", app="app", key=None):
    fields = {"tenant_id": tenant, "user_id": "u", "conversation_id": "cv", "app": app, "idempotency_key": key}
    return Recorded(name, 1, 1, UserMessageEvent(text="hi", **fields))


def delta(name, version, text="x"):
    return Recorded(name, version, 1, TextDeltaEvent(text=text))


def ready(name, **fields):
    return [Recorded(f"cv_{name}", 1, 1, TurnQueuedEvent(operation_id=name, first=True)), opening(name, **fields)]


def test_events_come_back_as_they_were_with_their_owner(store):
    odd = ExtensionEvent(name="n", payload={"left\0right": [None, 2**70, "😀 ? %s {events} '"]})
    events = [opening("a", key="it's %s?"), delta("a", 2, "left\0right"), Recorded("a", 3, 2**55, odd)]
    store.append(events)
    assert store.read("a") == store.read("a", limit=9) == events
    assert store.read("a", after=1, until=2) == store.read("a", types=["assistant_delta"]) == [events[1]]
    page = store.page(0, store.head(), limit=9, types=["extension"])
    assert [(item.event, item.identity) for item in page] == [(odd, Identity("turn", "t", "u", "cv", "it's %s?"))]
    assert store.find("turn", Owner("t", "u"), "it's %s?") == "a"
    assert store.find("turn", Owner("other", "u"), "it's %s?") is None


def test_a_conflict_stores_nothing_and_names_the_stale_aggregate(store):
    store.append([opening("a"), delta("a", 2)])
    with pytest.raises(VersionConflictError) as conflict:
        store.append([opening("b"), delta("a", 2, "other")])
    assert conflict.value.stale == {"a"}
    assert (store.read("b"), store.identity("b")) == ([], None)
    assert [lease.operation_id for lease in store.leases.unfinished()] == ["a"]
    assert store.holds([delta("a", 2)])
    assert not store.holds([delta("a", 2, "other")])


def test_a_key_is_unique_for_each_owner(store):
    store.append([opening("a", key="k"), opening("b", tenant="south", key="k")])
    with pytest.raises(VersionConflictError):
        store.append([opening("c", key="k")])


def test_a_page_of_large_events_is_cut_short(store):
    store.append([delta("a", version, "x" * 3 * 2**20) for version in range(1, 5)])
    assert len(store.read("a", limit=99)) == len(store.page(0, store.head(), limit=99)) == 2


def test_events_and_fields_of_a_later_release_are_tolerated(store):
    rows = [
        StoredRow("a", 1, "assistant_delta", b'[1,1,{"text":"hi","tone":"warm"}]'),
        StoredRow("a", 2, "applause", b'[1,1,{"claps":3}]'),
        StoredRow("a", 3, "internal:secret_plan", b'[1,1,{"plan":"x"}]'),
    ]
    with store.writing() as sql:
        append_rows(store, sql, rows)
    assert [item.event for item in store.read("a")] == [
        TextDeltaEvent(text="hi"),
        ExtensionEvent(name="applause", payload={"claps": 3}),
        UnknownEvent(name="secret_plan", payload={"plan": "x"}),
    ]


def test_an_older_event_is_upcast_on_read(store, monkeypatch):
    store.append([delta("a", 1, "old")])
    monkeypatch.setattr(TextDeltaEvent, "schema_version", 3)
    steps = {1: lambda old: {"words": old["text"]}, 2: lambda old: {"text": old["words"].upper()}}
    monkeypatch.setattr(TextDeltaEvent, "upcasters", steps)
    store.append([delta("a", 2, "new")])
    assert [item.event.text for item in store.read("a")] == ["OLD", "new"]
    assert json.loads(store.encode(delta("a", 3)).state)[1] == 3


def test_a_newer_format_is_refused(store, dsn):
    with store.writing() as sql:
        sql.execute("UPDATE {meta} SET value = '2' WHERE name = 'format'")
    with pytest.raises(StoreError, match=r"has format 2, and this turnlog reads 1\. Upgrade"):
        open_store(dsn)


def test_many_can_open_a_new_database_at_once(dsn):
    together = threading.Barrier(4)

    def use(name):
        together.wait()
        store = open_store(dsn)
        store.append([opening(name)])
        return store

    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(use, "abcd"))
    assert len(stores[0].page(0, stores[0].head(), limit=9)) == 4
    for store in stores:
        store.close()


def test_a_reader_of_the_tail_skips_nothing_under_many_writers(store):
    def write(name):
        for version in range(1, 41):
            store.append([delta(name, version)])

    seen, position = 0, 0
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, name) for name in "abcd"]
        while (busy := not all(writer.done() for writer in writers)) or position < store.head():
            page = store.page(position, 2**60, limit=1_000)
            seen, position = seen + len(page), page[-1].position if page else position
    assert (busy, seen) == (False, 160)


def test_a_lease_is_held_by_one_worker_of_its_application_until_it_expires(store):
    store.append(ready("a"))
    assert store.leases.reserve(Taker("other-app", "w0", 9), 60, limit=5) == []
    assert store.leases.reserve(Taker("app", "w1", 9), 60, limit=5) == ["a"]
    assert store.leases.reserve(Taker("app", "w2", 9), 60, limit=5) == []
    assert store.leases.renew("w2", ["a"], 60) == set()
    [first] = store.leases.renewals()
    assert store.leases.renew("w1", ["a"], -1) == {"a"}
    store.leases.expire(first)
    assert store.leases.reserve(Taker("app", "w2", 9), 60, limit=5) == []
    store.leases.expire(*store.leases.renewals())
    assert store.leases.reserve(Taker("app", "w2", 9), 60, limit=5, only=["b"]) == []
    assert store.leases.reserve(Taker("app", "w2", 9), 60, limit=5) == ["a"]
    store.append([Recorded("a", 2, 1, MessageEndEvent())])
    assert store.leases.unfinished() == []


def test_a_cancel_reaches_the_holder_and_does_not_free_its_lease(store):
    store.append([*ready("a"), Recorded("a", 2, 1, TurnClaimedEvent(worker="w1", lease_ms=60_000))])
    store.append([Recorded("cv_a", 2, 1, CancelRequestedEvent(operation_id="a"))])
    assert store.leases.pending_work(Taker("app", "w1", 9)) == (False, False, ["a"])


def test_a_busy_tenant_does_not_starve_a_quiet_one(store):
    for n in range(6):
        store.append(ready(f"busy{n}", tenant="busy"))
    assert len(store.leases.reserve(Taker("app", "w", 9), 60, limit=2)) == 2
    store.append(ready("quiet", tenant="quiet"))
    assert store.leases.reserve(Taker("app", "w", 9), 60, limit=1) == ["quiet"]


def test_a_turn_that_came_due_before_the_clock_stepped_back_goes_first(store):
    store.append(ready("older"))
    with store.writing() as sql:
        sql.execute("UPDATE {leases} SET due_at = due_at + 3600000")
    store.append(ready("newer"))
    assert store.leases.reserve(Taker("app", "w", 9), 60, limit=1) == ["older"]


def test_workers_that_reserve_at_once_never_get_the_same_turn(store):
    names = [f"op{number:02}" for number in range(60)]
    store.append([recorded for name in names for recorded in ready(name)])

    def take_all(worker):
        taker, taken = Taker("app", worker, 99), []
        while store.leases.pending_work(taker).due:
            taken += store.leases.reserve(taker, 60, limit=4)
        return taken

    with ThreadPoolExecutor(4) as pool:
        assert sorted(name for taken in pool.map(take_all, "abcd") for name in taken) == names
