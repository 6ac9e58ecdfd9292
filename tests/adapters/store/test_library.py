"""The `eventsourcing` library's own classes work on our recorders, and our aggregates load through its repository."""

from uuid import uuid4

import pytest
from eventsourcing.application import Application
from eventsourcing.application import Repository as LibraryRepository
from eventsourcing.domain import Aggregate as LibraryAggregate
from eventsourcing.domain import event
from eventsourcing.persistence import IntegrityError, StoredEvent

from turnlog.adapters.store.opening import open_store
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.owner import Owner
from turnlog.domain.turn.aggregate import Turn


@pytest.fixture
def store(dsn):
    store = open_store(dsn)
    yield store
    store.close()


class Dog(LibraryAggregate):
    def __init__(self):
        self.tricks = []

    @event("Taught")
    def teach(self, trick):
        self.tricks.append(trick)


def test_a_stock_application_of_the_library_runs_on_our_recorder(store):
    class Kennel(Application):
        def construct_recorder(self):
            return store.recorder

    kennel, dog = Kennel(), Dog()
    dog.teach("sit")
    dog.teach("roll")
    kennel.save(dog)
    assert (kennel.repository.get(dog.id).tricks, uuid4() in kennel.repository) == (["sit", "roll"], False)
    stale = kennel.repository.get(dog.id, version=2)
    stale.teach("beg")
    with pytest.raises(IntegrityError):
        kennel.save(stale)
    assert [item.originator_version for item in kennel.notification_log["2,9"].items] == [2, 3]


def test_every_way_to_select(store):
    recorder = store.recorder
    assert recorder.max_notification_id() is None
    rows = [StoredEvent("a", version, topic, b"x") for version, topic in enumerate("xyxy")]
    recorder.insert_events(rows)
    assert recorder.select_events("a") == rows
    assert recorder.select_events("a", gt=0, lte=2, desc=True) == [rows[2], rows[1]]
    assert recorder.select_events("a", desc=True, limit=1) == rows[3:]

    def positions(*arguments, **options):
        return [item.id for item in recorder.select_notifications(*arguments, **options)]

    assert (positions(None, 9), recorder.max_notification_id()) == ([1, 2, 3, 4], 4)
    assert (positions(2, 2), positions(2, 9, stop=3, inclusive_of_start=False)) == ([2, 3], [3])
    assert positions(1, 9, topics=["y"]) == [2, 4]
    with recorder.subscribe(gt=2, topics=["y"]) as subscription:
        assert next(subscription).id == 4
        recorder.insert_events([StoredEvent("b", 1, "x", b"x"), StoredEvent("b", 2, "y", b"x")])
        assert next(subscription).id == 6
    assert list(subscription) == []


@pytest.fixture
def conversation(store):
    conversation = Conversation.open("cv", Owner("t", "u"), "s")
    for title in ("one", "two", "three"):
        conversation.rename(title)
    store.append(conversation.collect_events())
    return conversation


def test_an_aggregate_is_loaded_by_the_librarys_repository(store, conversation, monkeypatch):
    asked, get = [], LibraryRepository.get
    monkeypatch.setattr(LibraryRepository, "get", lambda self, key, **more: asked.append(key) or get(self, key, **more))
    assert (vars(store.load(Conversation, "cv")), asked) == (vars(conversation), ["cv"])
    assert store.load(Conversation, "cv", 2).title == "one"
    assert (store.load(Turn, "cv"), store.load(Conversation, "unknown")) == (None, None)


def test_loading_starts_from_a_snapshot_that_is_not_past_the_version(store, conversation):
    store.save_snapshot("cv", 3, {**conversation.snapshot(), "title": "two", "site_id": "only in the snapshot"})
    latest, earlier = store.load(Conversation, "cv"), store.load(Conversation, "cv", 2)
    assert (latest.title, latest.site_id, earlier.title, earlier.site_id) == (
        "three",
        "only in the snapshot",
        "one",
        None,
    )


def test_a_snapshot_of_another_release_is_passed_over(store, conversation):
    store.save_snapshot("cv", 3, {"shape": "unknown"})
    assert vars(store.load(Conversation, "cv")) == vars(conversation)
