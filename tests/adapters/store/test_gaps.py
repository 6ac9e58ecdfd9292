"""The store itself refuses events that don't follow from what it holds."""

# ruff: noqa: F811

import pytest

from tests.adapters.store.test_store_contract import delta, opening, store  # noqa: F401
from turnlog.commands.ports.admin import TOMBSTONE
from turnlog.domain.content import AttachmentPart
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import VersionConflictError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.conversation import ForkPoint
from turnlog.domain.owner import Owner

ADA = Owner("t", "u")


@pytest.mark.parametrize("events", [[delta("a", 4)], [delta("new", 2)], [delta("a", 3), delta("a", 5)]])
def test_a_version_that_does_not_follow_the_last_is_refused(store, events):
    store.append([opening("a"), delta("a", 2)])
    with pytest.raises(VersionConflictError) as conflict:
        store.append([opening("innocent"), *events])
    assert (conflict.value.stale, store.head()) == ({events[0].originator_id}, 2)


def test_an_event_is_refused_after_another_than_the_one_that_it_was_decided_on(store):
    store.append([opening("a"), Recorded("a", 2, 1_700_000_000_000_001, delta("a", 2).event)])
    third = delta("a", 3)
    third.follows = 1_700_000_000_000_000
    with pytest.raises(VersionConflictError):
        store.append([third])
    third.follows += 1
    store.append([third])
    assert store.last("a") == third


@pytest.mark.parametrize("state", [b"[\n  7,\n  1,\n  {}\n]", b"\xff" * 9 + b"9" * 30, b""])
def test_a_row_whose_time_cannot_be_read_stops_no_commit(store, state):
    store.append([Recorded("a", 1, 7, opening("a").event)])
    with store.writing() as sql:
        sql.execute("UPDATE {events} SET state = ?", [state])
    second = delta("a", 2)
    second.follows = 7
    assert store.head() == 1
    store.append([second])
    assert (store.last("a"), store.losses) == (second, 0)


def test_a_commit_of_thousands_of_aggregates_is_checked_whole(store):
    names = [f"a{number}" for number in range(1_500)]
    store.append([delta(name, 1) for name in names])
    with pytest.raises(VersionConflictError) as conflict:
        store.append([delta(name, 2) for name in (*names, "new")])
    assert conflict.value.stale == {"new"}


def test_a_message_whose_attachment_is_not_there_is_refused(store):
    message = opening("a")
    part = AttachmentPart(attachment_id="at_lost", media_type="image/png", size=1)
    message.event = message.event.model_copy(update={"attachments": (part,)})
    with pytest.raises(VersionConflictError):
        store.append([message])


@pytest.mark.parametrize("kind", ["attachment", "fork"])
def test_a_conflict_beside_a_reference_within_the_commit_is_no_loss(store, kind):
    store.append([opening("taken")])
    if kind == "fork":
        point = ForkPoint.model_construct(conversation_id="new", operation_id="taken")
        [referring] = Conversation.open("fork", ADA, "two", fork=point).collect_events()
    else:
        referring, part = opening("a"), AttachmentPart(attachment_id="new", media_type="image/png", size=1)
        referring.event = referring.event.model_copy(update={"attachments": (part,)})
    with pytest.raises(VersionConflictError) as conflict:
        store.append([opening("new"), referring, opening("taken")])
    assert (type(conflict.value), conflict.value.stale, store.losses) == (VersionConflictError, {"taken"}, 0)


def test_a_fork_at_a_turn_that_is_not_there_is_refused(store):
    store.append(Conversation.open("parent", ADA, "one").collect_events())
    point = ForkPoint.model_construct(conversation_id="parent", operation_id="op_lost")
    with pytest.raises(VersionConflictError):
        store.append(Conversation.open("fork", ADA, "two", fork=point).collect_events())


@pytest.mark.parametrize(("version", "at", "kept"), [(2, 1, True), (2, 7, False), (3, 1, False)])
def test_a_snapshot_is_kept_only_of_events_that_are_there(store, version, at, kept):
    store.append([opening("a"), delta("a", 2)])
    store.save_snapshot("a", version, {"some": "state"}, at)
    assert bool(store.load_snapshot("a")) == kept


def test_a_loss_that_two_threads_find_counts_once(store, monkeypatch):
    store.append([opening("a"), delta("a", 2)])
    with store.writing() as sql:
        sql.execute("DELETE FROM {events} WHERE originator_version = 2")
    missing = store.timeline.missing

    def overtaken(marks):
        monkeypatch.undo()
        store.head()
        return missing(marks)

    monkeypatch.setattr(store.timeline, "missing", overtaken)
    store.head()
    assert store.losses == 1


def test_erasing_what_was_written_last_is_no_loss(store):
    store.append([opening("a"), delta("a", 2)])
    store.head()
    with store.writing() as sql:
        sql.execute("UPDATE {events} SET topic = ?, state = ?", [TOMBSTONE, b"[9,1,{}]"])
    store.append([opening("b")])
    assert (store.head() > 2, store.losses) == (True, 0)
