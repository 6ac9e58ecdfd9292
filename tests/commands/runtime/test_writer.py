import asyncio

import pytest

from tests.support.fake_store import delta, until
from turnlog.commands.runtime import writer as module
from turnlog.commands.runtime.writer import GroupWriter
from turnlog.domain.errors import StoreError, StoreFullError, StoreUnavailableError, VersionConflictError


def write_all(writer, *names):
    return asyncio.gather(*(writer.write([delta(name, 1)]) for name in names), return_exceptions=True)


async def test_what_comes_during_a_commit_shares_the_next_one(writer, store):
    store.open.clear()
    first = write_all(writer, "a")
    await until(lambda: store.tries)
    others = write_all(writer, "b", "c")
    await asyncio.sleep(0)
    store.open.set()
    assert await first + await others == [None] * 3
    assert store.commits == [[delta("a", 1)], [delta("b", 1), delta("c", 1)]]


async def test_listeners_hear_of_a_commit_only_once_it_is_durable(writer, store, announced):
    store.open.clear()
    writing = write_all(writer, "a")
    await until(lambda: store.tries)
    assert (announced, writing.done()) == ([], False)
    store.open.set()
    await writing
    assert announced == [[delta("a", 1)]]


async def test_a_conflict_fails_only_the_stale_write(writer, store, announced):
    store.put(delta("b", 1, "another's"))
    a, b, c = await write_all(writer, "a", "b", "c")
    assert (a, type(b), b.stale, c) == (None, VersionConflictError, {"b"}, None)
    assert store.commits == announced == [[delta("a", 1), delta("c", 1)]]


async def test_a_write_that_the_store_refuses_is_found_by_trying_each_alone(writer, store):
    refusal = StoreError("Too large.")
    store.faults = [refusal, refusal]
    assert await write_all(writer, "a", "b") == [refusal, None]
    assert store.log == [delta("b", 1)]


async def test_a_full_disk_refuses_at_once_each_write_that_does_not_fit(writer, store):
    store.faults = [full := StoreFullError("Full.")] * 2
    assert await write_all(writer, "a", "b") == [full, None]
    assert (store.tries, store.log, writer.trouble()) == (3, [delta("b", 1)], None)


async def test_a_short_outage_is_waited_out(writer, store):
    store.faults = [StoreUnavailableError("Down.")] * 2
    assert await write_all(writer, "a") == [None]
    assert (store.tries, store.log) == (3, [delta("a", 1)])


async def test_a_caller_is_told_of_a_long_outage(writer, store, monkeypatch):
    monkeypatch.setattr(module, "_CALLER_PATIENCE_SECONDS", 0)
    store.faults = [down := StoreUnavailableError("Down.")] * 9
    assert await write_all(writer, "a") == [down]
    assert (store.tries, store.log) == (2, [])


async def test_its_trouble_is_over_once_nothing_waits(writer, store):
    store.faults = [StoreUnavailableError("Down.")] * 99
    writing = write_all(writer, "a")
    await until(writer.trouble)
    assert (writer.trouble(), writer.stalled_since is None) == ("Down.", False)
    await writing
    await until(lambda: writer.trouble() is None and writer.stalled_since is None)


async def test_a_commit_whose_reply_was_lost_counts_once(writer, store, announced):
    store.lost_replies = [StoreUnavailableError("The connection broke.")]
    assert await write_all(writer, "a", "b") == [None, None]
    assert store.log == [event for commit in announced for event in commit] == [delta("a", 1), delta("b", 1)]


async def test_another_writers_event_is_not_taken_for_a_lost_reply(writer, store):
    store.faults = [StoreUnavailableError("The connection broke.")]
    store.put(delta("a", 1, "another's"))
    with pytest.raises(VersionConflictError):
        await writer.write([delta("a", 1)])


async def test_closing_commits_what_is_pending_and_refuses_more(writer, store):
    writing = write_all(writer, "a")
    await asyncio.sleep(0)
    await writer.aclose()
    assert (await writing, store.log) == ([None], [delta("a", 1)])
    with pytest.raises(StoreUnavailableError, match="closing"):
        await writer.write([delta("b", 1)])


async def test_a_listener_that_raises_harms_neither_the_write_nor_other_listeners(store, announced):
    writer = GroupWriter(store, 0, [lambda *_: 1 / 0, lambda events, _: announced.append(events)])
    await asyncio.wait_for(writer.write([delta("a", 1)]), 10)
    await writer.aclose()
    assert announced == [[delta("a", 1)]]


LARGE = [delta("large", 1, "x" * 100_000)]


async def test_small_writes_pass_a_large_one_which_is_announced_even_if_its_caller_has_gone(writer, store, announced):
    store.open_for_large.clear()
    large = asyncio.create_task(writer.write(LARGE))
    await until(lambda: store.tries)
    assert await write_all(writer, "a") == [None]
    large.cancel()
    await asyncio.wait([large])
    store.open_for_large.set()
    await until(lambda: len(announced) == 2)
    assert store.commits == announced == [[delta("a", 1)], LARGE]


@pytest.mark.parametrize("trouble", ["faults", "lost_replies"])
@pytest.mark.parametrize("error", [StoreUnavailableError("Down."), StoreFullError("Full.")])
async def test_a_large_write_that_meets_trouble_counts_once(writer, store, announced, trouble, error):
    setattr(store, trouble, [error])
    await writer.write(LARGE)
    assert store.commits == announced == [LARGE]


async def test_a_large_write_is_refused_like_any_other(writer, store, announced):
    store.no_room_for = {"large"}
    with pytest.raises(StoreFullError):
        await writer.write(LARGE)
    store.no_room_for = set()
    store.put(delta("large", 1, "another's"))
    with pytest.raises(VersionConflictError):
        await writer.write(LARGE)
    await writer.aclose()
    with pytest.raises(StoreUnavailableError, match="closing"):
        await writer.write(LARGE)
    assert announced == []


async def test_closing_settles_a_large_write_that_is_under_way(writer, store, announced):
    store.open_for_large.clear()
    store.lost_replies = [StoreUnavailableError("Down.")]
    large = asyncio.create_task(writer.write(LARGE))
    await until(lambda: store.tries)
    closing = asyncio.create_task(writer.aclose())
    await asyncio.sleep(0.01)
    with pytest.raises(StoreUnavailableError, match="closing"):
        await writer.write([delta("late", 1)])
    store.open_for_large.set()
    await closing
    assert store.commits == announced == [LARGE]
    await large


async def test_a_large_write_is_refused_after_as_many_tries_as_a_small_one(writer, store, monkeypatch):
    monkeypatch.setattr(module, "_CALLER_PATIENCE_SECONDS", 0)
    store.faults = [StoreUnavailableError("Down.")] * 9
    with pytest.raises(StoreUnavailableError):
        await writer.write(LARGE)
    assert store.tries == 2


@pytest.mark.parametrize("events", [[delta("a", 1)], LARGE], ids=["small", "large"])
async def test_an_outage_that_ended_in_a_conflict_is_not_held_against_the_next_write(
    writer, store, events, monkeypatch
):
    monkeypatch.setattr(module, "_CALLER_PATIENCE_SECONDS", 0)
    store.put(delta(events[0].originator_id, 1, "another's"))
    store.faults = [StoreUnavailableError("Down.")]
    with pytest.raises(VersionConflictError):
        await writer.write(events)
    store.faults = [StoreUnavailableError("Stale connection.")]
    assert await write_all(writer, "b") == [None]
