"""A consumer whose `types` change from one release to the next."""

import asyncio
from functools import partial

import pytest
from structlog.testing import capture_logs

from tests.support.consumers import Seen, cite, host, status_when
from tests.support.lifecycle import converse
from tests.support.turns import eventually

FIRST = {"docs.cited"}
SECOND = FIRST | {"turn_rated"}
THIRD = SECOND | {"erased"}


async def test_in_a_rolling_deploy_no_event_of_a_new_type_is_missed(dsn, opened):
    got, newer = [], {"docs.cited", "turn_rated"}

    def release(name, **options):
        return host(dsn, lambda logged: got.append((name, logged.event.type)), lease_seconds=0.5, **options)

    async with release("old", types={"docs.cited", "conversation_renamed"}) as old:
        [turn] = await converse(old.as_user("t", "u"), "s", "hello")
        await old.as_user("t", "u").rate(turn, "down")  # From before the deploy.
    restarted = release("old", types={"docs.cited", "conversation_renamed"})
    async with release("new", types=newer, worker=False) as web, restarted:
        await cite(web, "a")
        await web.as_user("t", "u").rate(turn, "up")
        await cite(web, "b")
        await eventually(lambda: got)
        await asyncio.sleep(2.5)  # Longer than the old one would wait for a release that had gone.
        assert got == [("old", "docs.cited")]
        async with release("new", types=newer):
            await status_when(web, state="ok")
    assert got[1:] == [("new", "turn_rated"), ("new", "docs.cited")]


async def test_after_a_rollback_it_goes_on_without_the_new_type(dsn, opened):
    seen = Seen()
    old = await opened(seen, lease_seconds=0.2)
    with capture_logs() as lines:
        async with host(dsn, print, types={"docs.cited", "message_end"}, worker=False, lease_seconds=0.2):
            await converse(old.as_user("t", "u"), "s", "hello")
            await cite(old, "a")
        await seen.become("a")
    assert "consumer_types_restored" in [line["event"] for line in lines]


async def test_a_type_that_was_taken_out_shows_as_no_lag(dsn, opened):
    async with host(dsn, print, types={"docs.cited", "message_end"}):
        pass
    app = await opened(Seen(), lease_seconds=600)
    await converse(app.as_user("t", "u"), "s", "hello")
    await status_when(app, state="ok")


@pytest.fixture
def got():
    return []


@pytest.fixture
def release(dsn, got):
    return partial(host, dsn, lambda logged: got.append(logged.event.type), lease_seconds=0.5)


@pytest.fixture
async def rate(make_app):
    client = (await make_app()).as_user("t", "u")
    [turn] = await converse(client, "s", "hello")
    return partial(client.rate, turn, "up")


@pytest.mark.parametrize("earlier", [[SECOND, FIRST], [FIRST, SECOND, THIRD], [THIRD, FIRST, SECOND, FIRST]])
async def test_a_worker_that_restarts_leaves_alone_what_an_open_release_takes(release, rate, got, earlier):
    for types in earlier:
        async with release(types=types):
            pass
    async with release(types=earlier[-1] if earlier[-1] != FIRST else SECOND, worker=False) as web:
        async with release(types=FIRST):
            await rate()
            await cite(web, "a")
            await asyncio.sleep(2.5)
            assert got == []
        async with release(types=SECOND):
            await eventually(lambda: "docs.cited" in got)
    assert got == ["turn_rated", "docs.cited"]


async def test_a_type_that_is_added_back_counts_from_then(release, rate, got):
    async with release(types=SECOND):
        pass
    async with release(types=FIRST) as old:
        await asyncio.sleep(3)
        await rate()
        async with release(types=SECOND, worker=False):
            await rate()
            await cite(old, "a")
            await asyncio.sleep(0.3)
            async with release(types=SECOND):
                await eventually(lambda: "docs.cited" in got)
    assert got == ["turn_rated", "docs.cited"]


async def test_two_deploys_in_a_row_bring_no_past_but_a_seek_does(release, rate, got):
    async with release(types=FIRST):
        await rate()
    async with release(types=SECOND, worker=False):
        pass
    async with release(types=THIRD) as app:
        await cite(app, "a")
        await eventually(lambda: "docs.cited" in got)
        assert got == ["docs.cited"]
        await app.seek("crm", "beginning")
        await eventually(lambda: len(got) == 3)
    assert got == ["docs.cited", "turn_rated", "docs.cited"]


@pytest.mark.parametrize("wider", [{"*.*"}, None])
async def test_an_old_worker_goes_on_with_its_own_types_beside_a_release_that_takes_all(release, got, wider):
    async with release(types=FIRST, worker=False) as web:
        await cite(web, "a")
    async with release(types=wider, worker=False), release(types=FIRST):
        await eventually(lambda: got)
    assert got == ["docs.cited"]
