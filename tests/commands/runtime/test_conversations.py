import asyncio

import pytest

from tests.support.inside import parts
from tests.support.turns import assert_sound, eventually, scripted, until
from turnlog import StoreFullError, StoreUnavailableError


@pytest.mark.parametrize("error", [StoreFullError, StoreUnavailableError])
async def test_a_message_is_refused_while_the_end_of_the_turn_before_it_waits(make_app, monkeypatch, error):
    go_on = asyncio.Event()
    app = await make_app(model=scripted(["Hi", go_on.wait]))
    client, store = app.as_user("t", "u"), parts(app).store
    turn, _ = await client.start_chat_stream("One", "chat")
    await until(client, turn, "assistant_delta")
    append = store.append

    async def refuse_conversations(events):
        if any(item.originator_id.startswith("cv_") for item in events):
            raise error("Not now.")
        await append(events)

    monkeypatch.setattr(store, "append", refuse_conversations)
    go_on.set()
    await eventually(parts(app).writer.trouble)
    sending = asyncio.gather(*(client.start_chat_stream("Two", "chat") for _ in range(30)), return_exceptions=True)
    assert {type(refusal) for refusal in await asyncio.wait_for(sending, 20)} == {error}
    monkeypatch.undo()
    assert (await client.wait(turn)).status == (await client.ask("Next", "chat")).status == "completed"
    await assert_sound(app)
