import pytest

from tests.support.turns import scripted
from turnlog import Attachment, Turnlog
from turnlog.domain.errors import NotFoundError
from turnlog.testing import ToolCall, assert_unchanged


async def status(order: int) -> str:
    """Where an order is."""
    return "On its way."


def shop(system_prompt="Be brief."):
    model = scripted(["Hello."], [ToolCall("status", {"order": 17})], ["It is coming."])
    return {"model": model, "tools": [status], "system_prompt": system_prompt}


async def test_an_exported_turn_is_a_regression_test(make_app, tmp_path):
    app, export, unused = await make_app(**shop()), tmp_path / "turn.jsonl", tmp_path / "unused.db"
    client = app.as_user("t1", "u1")
    first = await client.ask("Hi", attachments=[Attachment(b"GIF89a...")])
    fork = await client.fork(first.operation_id)
    second = await client.ask("Where is 17?", fork)
    later = await client.ask("Thanks", fork)
    await app.export(second.operation_id, to=export)

    await assert_unchanged(Turnlog(unused, **shop()), export)
    await assert_unchanged(Turnlog(unused, **shop()), export, second.operation_id)
    with pytest.raises(AssertionError, match=rf"(?s){second.operation_id}.*system prompt.*\+Be thorough"):
        await assert_unchanged(Turnlog(unused, **shop("Be thorough.")), export)
    with pytest.raises(NotFoundError, match=r"turn\.jsonl"):
        await assert_unchanged(Turnlog(unused, **shop()), export, later.operation_id)
    assert not unused.exists()
