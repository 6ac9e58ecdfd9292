"""The names that come with a message are limited in Python as they are over HTTP."""

import pytest

from tests.support.turns import assert_sound
from turnlog import LimitError
from turnlog.commands import send_message


def mention(**fields):
    return {"mentions": [{"type": "strategy", "id": "s", **fields}]}


SIZES = {
    "id": (1_024, lambda size: mention(id="x" * size)),
    "display_name": (1_024, lambda size: mention(display_name="x" * size)),
    "tools": (1_000, lambda size: {"disabled_tools": ["x"] * size}),
    "tool's name": (200, lambda size: {"disabled_tools": ["x" * size]}),
}


async def test_python_and_http_take_and_refuse_the_same(make_service):
    service = await make_service()
    client = service.app.as_user("t1", "u1")
    first = await client.ask("Hello", "chat")
    for limit, arguments in SIZES.values():
        with pytest.raises(LimitError, match=f"{limit:,}"):
            await client.ask("Hello", "chat", **arguments(limit + 1))
        with pytest.raises(LimitError, match=f"{limit:,}"):
            await client.regenerate(first.operation_id, **arguments(limit + 1))
        refused = await service.api.post("/chat", json={"message": "Hello", **arguments(limit + 1)})
        assert refused.status_code == 422 and f"at most {limit} " in refused.json()["detail"]
        await service.api.ask("Hello", "chat", **arguments(limit))
        assert (await client.ask("Hello", "chat", **arguments(limit))).status == "completed"
    with pytest.raises(LimitError, match="type"):
        await client.ask("Hello", **mention(type="x" * 1_025))
    assert len(await service.app.log()) == 1 + 2 * len(SIZES)
    await assert_sound(service.app)


async def test_a_turn_that_was_stored_past_the_limits_can_be_asked_again(make_app, monkeypatch):
    app = await make_app()
    client = app.as_user("t1", "u1")
    with monkeypatch.context() as unlimited:
        unlimited.setattr(send_message, "check_mentions", lambda _: None)
        unlimited.setattr(send_message, "check_disabled_tools", lambda _: None)
        old = await client.ask("Hello", "chat", **mention(id="x" * 5_000), disabled_tools=["x" * 500] * 2_000)
    again = await client.regenerate(old.operation_id)
    edited = await client.edit(again.operation_id, "Hi", temperature=0)
    assert (await client.wait(edited.operation_id)).status == "completed"
    assert (await client.messages("chat"))[0].mentions[0].id == "x" * 5_000
    assert (await client.ask("More", "chat")).status == "completed"
    await assert_sound(app)
