"""An outage begins around a claim. The worker goes on with the turn afterwards, and does not wait for its lease."""

import asyncio

import pytest

from tests.support.inside import parts, sql_store
from tests.support.turns import assert_sound, eventually, scripted, stall, until
from turnlog import StoreUnavailableError

HOUR = 3_600


class Outage:
    """From the first commit of a claim until `end`, the application can neither commit, load nor probe."""

    def __init__(self, app, monkeypatch, *, stored, confirmed=False):
        self.down = self._over = False
        store = parts(app).store
        append = store.append

        async def append_until_a_claim(events):
            begins = not self._over and any(item.event.type == "turn_claimed" for item in events)
            if stored or not begins:
                await append(events)
            self.down = begins
            if begins and not confirmed:
                raise StoreUnavailableError("Down.")

        monkeypatch.setattr("turnlog.commands.runtime.writer._CALLER_PATIENCE_SECONDS", 0)
        monkeypatch.setattr(store, "append", self._unless_down(append_until_a_claim))
        monkeypatch.setattr(store, "load", self._unless_down(store.load))
        monkeypatch.setattr(store.leases, "probe", self._unless_down(store.leases.probe))

    def end(self):
        self.down, self._over = False, True

    def _unless_down(self, function):
        async def call(*arguments):
            if self.down:
                raise StoreUnavailableError("Down.")
            return await function(*arguments)

        return call


async def assert_runs_with_one_claim(app, turn):
    client = app.as_user("t", "u")
    assert (await asyncio.wait_for(client.wait(turn), 10)).status == "completed"
    assert len(sql_store(app).read(turn, types=["turn_claimed"])) == 1
    assert (await client.ask("Next", "chat")).status == "completed"
    await assert_sound(app)


async def claim_fails(worker, server, outage):
    turn, _ = await server.as_user("t", "u").start_chat_stream("Hi", "chat")
    await eventually(lambda: outage.down and not parts(worker).worker._tasks)
    return turn


@pytest.mark.parametrize(
    ("stored", "confirmed"), [(False, False), (True, False), (True, True)], ids=["lost", "reply lost", "confirmed"]
)
async def test_a_turn_that_was_being_taken(make_app, monkeypatch, stored, confirmed):
    worker, server = await make_app(lease_seconds=HOUR), await make_app(worker=False)
    outage = Outage(worker, monkeypatch, stored=stored, confirmed=confirmed)
    turn = await claim_fails(worker, server, outage)
    outage.end()
    await assert_runs_with_one_claim(server, turn)


@pytest.mark.parametrize("stored", [False, True], ids=["lost", "reply lost"])
async def test_a_message_whose_claim_joined_its_commit(make_app, monkeypatch, stored):
    app = await make_app(lease_seconds=HOUR, max_running_turns=1)
    client, outage = app.as_user("t", "u"), Outage(app, monkeypatch, stored=stored)
    with pytest.raises(StoreUnavailableError):
        await client.start_chat_stream("Hi", "chat", idempotency_key="once")
    outage.end()
    turn, _ = await client.start_chat_stream("Hi", "chat", idempotency_key="once")
    await assert_runs_with_one_claim(app, turn)
    assert len(await client.messages("chat")) == 4


async def test_a_turn_that_another_worker_has_taken_meanwhile_is_left_to_it(make_app, monkeypatch):
    worker, server = await make_app(lease_seconds=HOUR), await make_app(worker=False)
    outage = Outage(worker, monkeypatch, stored=False)
    turn = await claim_fails(worker, server, outage)
    parts(worker).worker.accepting = False
    leases = sql_store(server).leases
    leases.expire(*leases.renewals())
    await make_app(model=scripted(["Mine", stall]))
    await until(server, turn, "assistant_delta")
    parts(worker).worker.accepting = True
    outage.end()
    await eventually(lambda: not (parts(worker).worker._in_doubt or parts(worker).worker._tasks))
    assert len(sql_store(server).read(turn, types=["turn_claimed"])) == 1
