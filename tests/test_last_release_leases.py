"""The last release beside a turn that this one has passed on."""

import pytest

from tests.support.turns import assert_sound, scripted, until
from tests.test_last_release import peers  # noqa: F401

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
