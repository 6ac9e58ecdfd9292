import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.fake_store import FakeStore, delta, opened, until
from turnlog.commands.runtime.repository import Repository
from turnlog.commands.runtime.turn_buffer import BufferClosedError, TurnBuffer
from turnlog.commands.runtime.writer import GroupWriter
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import RuleError, StoreFullError, StoreUnavailableError, VersionConflictError
from turnlog.domain.events.turn import NoticeEvent, ThinkingDeltaEvent
from turnlog.domain.owner import Owner
from turnlog.domain.turn.aggregate import Turn

NOTE = NoticeEvent(code="note", message="Noted.")


@pytest.fixture
def lost():
    return []


@pytest.fixture
def buffer(store, repository, lost):
    store.put(*opened("op"))
    buffer = TurnBuffer(Turn.fold(opened("op")), repository)
    buffer.on_lost = lost.append
    return buffer


def written(store):
    return [(item.event.type, getattr(item.event, "text", None)) for item in store.events_of("op")[2:]]


def note(turn):
    turn.accept(NOTE)


def conversation():
    return Conversation.open("cv", Owner("t", "ada"), "s")


async def test_the_first_delta_goes_at_once_and_later_ones_merge(buffer, store):
    buffer.text("One")
    await until(lambda: store.commits)
    for piece in (" two", " three"):
        buffer.text(piece)
        await asyncio.sleep(0)
    await buffer.sync()
    assert written(store) == [("assistant_delta", "One"), ("assistant_delta", " two three")]


async def test_deltas_keep_their_order_among_other_events(buffer, store):
    buffer.add(ThinkingDeltaEvent(text="Hm"))
    buffer.text("a")
    buffer.add(NOTE)
    buffer.text("b")
    await buffer.sync()
    assert written(store) == [
        ("thinking_delta", "Hm"),
        ("assistant_delta", "a"),
        ("notice", None),
        ("assistant_delta", "b"),
    ]


async def test_half_an_emoji_waits_for_its_other_half(buffer, store):
    for piece in ("a\ud83d", "\ude00b\ud83d"):
        buffer.text(piece)
        await buffer.sync()
    buffer.seal()
    await buffer.sync()
    assert [text for _, text in written(store)] == ["a", "😀b", "\ufffd"]


async def test_sync_returns_only_when_all_is_durable(buffer, store):
    store.open.clear()
    buffer.add(NOTE)
    await until(lambda: store.tries)
    buffer.text("later")
    syncing = asyncio.create_task(buffer.sync())
    await asyncio.sleep(0)
    assert not syncing.done()
    store.open.set()
    await syncing
    assert written(store) == [("notice", None), ("assistant_delta", "later")]


async def test_a_megabyte_asks_the_producer_to_wait(buffer, store):
    for _ in range(16):
        assert not buffer.crowded
        buffer.text("x" * 2**16)
    assert buffer.crowded
    await buffer.sync()
    assert (buffer.crowded, len(written(store))) == (False, 16)


async def test_large_events_count_by_their_size(buffer):
    for _ in range(4):
        assert not buffer.crowded
        buffer.add(NoticeEvent(code="note", message="x" * 2**18))
    assert buffer.crowded


async def test_a_conflict_on_the_turn_is_the_fence_and_is_never_retried(buffer, store, lost):
    store.put(delta("op", 3, "The new owner's"))
    buffer.text("Stale")
    with pytest.raises(BufferClosedError):
        await buffer.sync()
    assert ([type(error) for error in lost], store.tries) == ([VersionConflictError], 1)
    assert written(store) == [("assistant_delta", "The new owner's")]


@pytest.mark.parametrize("when", ["faults", "lost_replies"])
@pytest.mark.parametrize("error", [StoreUnavailableError, StoreFullError])
async def test_a_turn_outlasts_an_outage(buffer, store, lost, error, when):
    setattr(store, when, [error("Not now.")] * 3)
    buffer.text("Kept")
    await buffer.sync()
    assert (written(store), lost) == ([("assistant_delta", "Kept")], [])


async def test_a_turn_that_waits_for_room_holds_up_no_write_that_fits(buffer, store, writer):
    store.no_room_for = {"op"}
    buffer.text("Large")
    await until(writer.trouble)
    await writer.write([delta("small", 1)])
    assert (written(store), writer.trouble()) == ([], "Full.")
    store.no_room_for = set()
    await buffer.sync()
    assert (written(store), writer.trouble()) == ([("assistant_delta", "Large")], None)


async def test_closing_does_not_wait_for_room(buffer, store, writer, lost):
    store.no_room_for = {"op"}
    buffer.text("Large")
    await until(writer.trouble)
    await asyncio.wait_for(writer.aclose(), 10)
    assert [type(error) for error in lost] == [StoreFullError]


async def test_another_aggregate_commits_in_the_same_transaction(buffer, store):
    await buffer.commit(note, [conversation()])
    assert [[item.reference for item in commit] for commit in store.commits] == [["cv@1", "op@3"]]
    assert buffer.turn.notices == {NOTE.message}


async def test_a_stale_aggregate_undoes_only_its_own_commit(buffer, store, lost):
    store.put(delta("cv", 1))
    buffer.text("Before")
    with pytest.raises(VersionConflictError):
        await buffer.commit(note, [conversation()])
    await buffer.sync()
    assert (written(store), buffer.turn.notices, lost) == ([("assistant_delta", "Before")], set(), [])


async def test_commits_with_other_aggregates_take_turns(buffer, store):
    def noting(message):
        return buffer.commit(
            lambda turn: turn.notify("note", message), [Conversation.open(message, Owner("t", "ada"), message)]
        )

    await asyncio.wait_for(asyncio.gather(noting("a"), noting("b")), 10)
    assert [item.reference for item in store.log[2:]] == ["a@1", "op@3", "b@1", "op@4"]


async def test_a_delta_that_comes_during_a_commit_with_another_aggregate_follows_it(buffer, store):
    committing = asyncio.create_task(buffer.commit(note, [conversation()]))
    await asyncio.sleep(0)
    buffer.text("Meanwhile")
    await committing
    await buffer.sync()
    assert written(store) == [("notice", None), ("assistant_delta", "Meanwhile")]


async def test_the_fence_also_stops_a_commit_with_another_aggregate(buffer, store, lost):
    store.put(delta("op", 3, "The new owner's"))
    with pytest.raises(BufferClosedError):
        await buffer.commit(note, [conversation()])
    assert (len(lost), store.events_of("cv")) == (1, [])


async def test_a_commit_under_way_counts_as_this_buffers_own(buffer, store):
    store.open.clear()
    committing = asyncio.create_task(buffer.commit(note, [conversation()]))
    await until(lambda: store.tries)
    assert (buffer.turn.version, buffer.newest_version) == (2, 3)
    store.open.set()
    await committing


async def test_an_event_with_more_to_come_is_committed_even_if_none_does(buffer, store):
    buffer.execute(note, more_to_come=True)
    await until(lambda: store.commits)
    assert written(store) == [("notice", None)]


async def test_a_broken_rule_adds_none_of_the_events(buffer, store):
    with pytest.raises(RuleError):
        await buffer.commit(lambda turn: turn.start_message("model", "again"))
    await buffer.sync()
    assert (written(store), buffer.turn.version) == ([], 2)


@given(st.text(st.sampled_from("ab😀é"), max_size=20), st.data())
def test_text_cut_anywhere_is_stored_whole(text, data):
    units = [chr(unit) for unit in memoryview(text.encode("utf-16")[2:]).cast("H")]
    syncs = data.draw(st.lists(st.booleans(), min_size=len(units), max_size=len(units)))
    store = FakeStore()
    store.put(*opened("op"))

    async def stream():
        writer = GroupWriter(store, 3_600, [])
        buffer = TurnBuffer(Turn.fold(opened("op")), Repository(store, writer))
        for unit, sync in zip(units, syncs, strict=True):
            buffer.text(unit)
            if sync:
                await buffer.sync()
        await buffer.sync()
        await writer.aclose()

    asyncio.run(stream())
    assert "".join(piece for _, piece in written(store)) == text


async def test_a_note_waits_for_the_next_commit(buffer, store):
    buffer.note(note)
    for _ in range(20):
        await asyncio.sleep(0)
    assert not store.tries
    buffer.text("One")
    await until(lambda: store.commits)
    assert [[item.event.type for item in commit] for commit in store.commits] == [["notice", "assistant_delta"]]
