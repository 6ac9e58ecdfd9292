"""The last release beside this one's leases: live, expired and passed on."""

import asyncio
import time

import pytest

from tests.support.inside import sql_store
from tests.support.turns import assert_sound, crash, eventually, scripted, stall, until
from tests.test_last_release import assert_both_verify, pair, peers  # noqa: F401

pytestmark = pytest.mark.slow


async def test_the_last_release_runs_a_turn_that_was_passed_on(peers, make_app, dsn):  # noqa: F811
    old = peers[0]
    server = await make_app(worker=False, models=[scripted(["Unused"])])
    await make_app()
    client = server.as_user("north", "ada")
    turn, stream_id = await client.start_chat_stream("Hi", model_override="scripted")
    await until(server, turn, "notice")
    old.open(dsn)
    try:
        assert (await client.wait(turn)).text == "old: Hello"
        assert old.client.ask("Again", stream_id).status == "completed"
        assert old.app.verify().problems == []
    finally:
        old.close()
    await assert_sound(server)


def test_neither_takes_a_turn_that_the_other_is_running(pair, dsn):  # noqa: F811
    one, other = pair
    one.open(dsn, lease_seconds=2)
    turn, _ = one.client.start_chat_stream("Pause")
    one.subscribe(turn)
    one.read_until("assistant_delta")
    other.open(dsn, lease_seconds=2)
    other.unpause()
    time.sleep(3)  # Time for a wrong takeover.
    one.unpause()
    assert other.client.wait(turn).text == f"{one.name} began and ended"
    assert_both_verify(pair, dsn)


async def test_the_last_release_takes_a_turn_whose_lease_this_one_has_expired(peers, make_app, dsn):  # noqa: F811
    old = peers[0]
    app = await make_app(model=scripted(["Lost", stall]), lease_seconds=0.2)
    client = app.as_user("north", "ada")
    turn, _ = await client.start_chat_stream("Hi")
    await until(app, turn, "assistant_delta")
    crash(app)
    await eventually(lambda: not sql_store(app).leases.renewals())
    old.open(dsn)
    try:
        assert (await asyncio.wait_for(client.wait(turn), 30)).text == "old: Hello"
        assert old.app.verify().problems == []
    finally:
        old.close()
    await assert_sound(app)
