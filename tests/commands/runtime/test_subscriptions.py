import asyncio

import pytest

from tests.support.fake_store import delta, opened, until
from turnlog.commands.runtime.subscriptions import Subscriptions
from turnlog.domain.errors import NotFoundError, StoreFullError, StoreUnavailableError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.erasure import TombstoneEvent
from turnlog.domain.events.turn import MessageEndEvent
from turnlog.domain.owner import Owner

ADA = Owner("t", "ada")


def end(version):
    return Recorded("op", version, 1, MessageEndEvent())


@pytest.fixture
def subscriptions(store):
    store.put(*opened("op"))
    return Subscriptions(store, 0.001)


@pytest.fixture
def commit(store, subscriptions):
    def commit(*events):
        store.put(*events)
        subscriptions.publish(events)

    return commit


class Subscriber:
    def __init__(self, subscriptions, after=0):
        self.versions = []
        self.task = asyncio.create_task(self.follow(subscriptions, after))

    async def follow(self, subscriptions, after):
        async for _, batch in subscriptions.batches("op", ADA, after):
            self.versions += [item.originator_version for item in batch]
        return self.versions

    async def has(self, version):
        await until(lambda: version in self.versions)
        return self


@pytest.mark.parametrize("after", [0, 2, 3, 4, 9])
async def test_a_finished_turn_is_read_from_any_cursor(subscriptions, store, after):
    store.put(delta("op", 3), end(4))
    assert await Subscriber(subscriptions, after).task == list(range(after + 1, 5))


async def test_a_subscriber_that_keeps_up_reads_from_memory(subscriptions, store, commit):
    subscriber = await Subscriber(subscriptions).has(2)
    store.reads.clear()
    commit(delta("op", 3), end(4))
    assert (await subscriber.task, store.reads) == ([1, 2, 3, 4], [])


async def test_subscribers_that_fall_behind_share_one_read_of_the_log(subscriptions, store, commit):
    subscribers = [await Subscriber(subscriptions).has(2) for _ in range(3)]
    store.reads.clear()
    commit(*(delta("op", version) for version in range(3, 100)), end(100))
    assert [await subscriber.task for subscriber in subscribers] == [list(range(1, 101))] * 3
    assert store.reads == [2]


async def test_news_that_is_lost_or_repeated_changes_nothing(subscriptions, store, commit):
    subscriber = await Subscriber(subscriptions).has(2)
    store.put(delta("op", 3))
    commit(delta("op", 4))
    subscriptions.publish([delta("op", 4), delta("op", 3)])
    commit(end(5))
    assert await subscriber.task == [1, 2, 3, 4, 5]


async def test_another_processs_events_are_found_by_polling(subscriptions, store):
    polling = asyncio.create_task(subscriptions.follow())
    subscriber = await Subscriber(subscriptions).has(2)
    store.put(delta("op", 3))
    await subscriber.has(3)
    store.put(end(4))
    assert await subscriber.task == [1, 2, 3, 4]
    polling.cancel()


async def test_polling_asks_for_many_turns_at_once_so_that_other_reads_are_not_held_up(subscriptions, store):
    store.put(*opened("other"))
    followed = [subscriptions.batches(name, ADA) for name in ("op", "other")]
    for batches in followed:
        await anext(batches)
    store.looks.clear()
    polling = asyncio.create_task(subscriptions.follow())
    store.put(end(3))
    await anext(followed[0])
    await until(lambda: store.looks)
    assert store.looks[0] == {"op", "other"}
    polling.cancel()
    for batches in followed:
        await batches.aclose()


async def test_a_read_waits_out_an_outage(subscriptions, store, commit):
    subscriber = await Subscriber(subscriptions).has(2)
    store.read_faults = [StoreUnavailableError("Down.")]
    store.put(delta("op", 3))
    commit(end(4))
    assert (await subscriber.task, store.read_faults) == ([1, 2, 3, 4], [])


@pytest.mark.parametrize(("operation_id", "owner"), [("op", Owner("t", "bob")), ("op", Owner("x", "ada")), ("no", ADA)])
async def test_anothers_turn_is_an_unknown_one(subscriptions, operation_id, owner):
    with pytest.raises(NotFoundError, match=f"No turn '{operation_id}'"):
        await anext(subscriptions.batches(operation_id, owner))


async def test_an_erasure_ends_the_subscription(subscriptions, commit):
    subscriber = await Subscriber(subscriptions).has(2)
    commit(Recorded("op", 3, 1, TombstoneEvent()))
    with pytest.raises(NotFoundError, match="erased"):
        await subscriber.task


async def test_a_subscriber_is_told_when_the_turn_cannot_be_written(subscriptions):
    subscriber = await Subscriber(subscriptions).has(2)
    with subscriptions.holding("op") as feed:
        feed.fail(StoreFullError("Full."))
    with pytest.raises(StoreFullError):
        await subscriber.task


async def test_closing_wakes_the_subscribers(subscriptions):
    subscriber = await Subscriber(subscriptions).has(2)
    subscriptions.close()
    with pytest.raises(StoreUnavailableError, match="Subscribe again"):
        await subscriber.task


async def test_a_message_that_is_announced_after_later_events_hides_none_of_them(subscriptions, store, commit):
    with subscriptions.holding("op") as feed:
        feed.local = True
        commit(delta("op", 3), delta("op", 4))
        subscriptions.publish(opened("op")[:1])
        subscriber = await Subscriber(subscriptions, after=2).has(4)
        commit(end(5))
        assert await subscriber.task == [3, 4, 5]
