"""PostgreSQL refuses writes for a while, as it does in a failover."""

import asyncio

import pytest

from tests.support.turns import assert_sound
from turnlog import StoreUnavailableError


@pytest.fixture
def set_read_only(postgres, postgres_dsn):
    """A session keeps the value that it began with, so those that are open stay read-only when the spell ends."""
    name = postgres_dsn.rpartition("/")[2]

    def change(read_only):
        postgres.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {read_only}")
        if read_only:
            postgres.execute(f"SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = '{name}'")

    return change


async def fill_the_pool(app):
    statement = "SELECT pg_sleep(0.2)"
    await asyncio.gather(*(app.query("streams", statement) for _ in range(6)))


@pytest.mark.parametrize("tried", [True, False], ids=["a write was refused", "only reads"])
async def test_the_first_message_after_the_spell_succeeds(postgres_dsn, open_app, set_read_only, tried):
    app = await open_app(postgres_dsn)
    client = app.as_user("t", "u")
    await client.ask("before", "main")
    await fill_the_pool(app)
    set_read_only(True)
    await fill_the_pool(app)
    if tried:
        with pytest.raises(StoreUnavailableError, match="read-only"):
            await client.start_chat_stream("during", "main")
        assert len(await client.messages("main")) == 2
    set_read_only(False)
    assert (await client.ask("after", "main")).status == "completed"
    assert len(await client.messages("main")) == 4
    await assert_sound(app)
