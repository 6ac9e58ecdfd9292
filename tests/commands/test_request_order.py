"""A request is rebuilt with its keys in the order in which they were sent."""

import asyncio
import json
import shutil

import pytest

from tests.support.cli import spawn
from tests.support.lifecycle import exported, picture
from tests.support.service import ROOT
from tests.support.strict_provider import Call
from tests.support.strict_provider.fixtures import provider  # noqa: F401
from tests.support.strict_provider.server import WIRES
from tests.support.turns import assert_sound, scripted
from turnlog import Turnlog, tool
from turnlog.commands.ports.model import RequestSent
from turnlog.testing import ScriptedModel


@tool
def judge(reasons: str, answer: str) -> str:
    """Judge."""
    return "ok"


@tool(name="judge")
def judge_the_other_way(answer: str, reasons: str) -> str:
    """Judge."""
    return "ok"


async def fields(app, turn):
    return list((await app.request(turn.operation_id))["tools"][0]["parameters"]["properties"])


@pytest.mark.parametrize("wire", WIRES)
async def test_it_is_what_the_provider_got_to_the_letter(open_app, provider, wire):  # noqa: F811
    provider.queue([Call("judge", {"reasons": "r", "answer": "a"})], ["Done."], ["Again."])
    app = await open_app(":memory:", model=provider.model(wire), tools=[judge])
    ada = app.as_user("t1", "ada")
    first, second = await ada.ask("Hi", "s", attachments=[picture("cat")]), await ada.ask("More", "s")
    rebuilt = [await app.request(turn.operation_id, attempt) for turn, attempt in [(first, 1), (first, 2), (second, 1)]]
    assert [*map(json.dumps, rebuilt)] == [json.dumps(request.body) for request in provider.requests]
    await assert_sound(app)


@pytest.mark.parametrize(
    ("old", "new"), [(judge, judge_the_other_way), (judge_the_other_way, judge)], ids=["to sorted", "from sorted"]
)
async def test_a_new_order_survives_patches_an_erasure_and_an_import(dsn, make_app, open_app, tmp_path, old, new):
    """Both ways round, since one of the two orders is also the sorted one."""
    async with Turnlog(dsn, model=scripted(["One"]), tools=[old]) as app:
        first = await app.as_user("t1", "ada").ask("Hi", "s")
    app = await make_app(model=scripted(["Two"]), tools=[new])
    ada = app.as_user("t1", "ada")
    dropped = await ada.ask("More", "s")
    second = await ada.wait((await ada.edit(dropped.operation_id, "Other")).operation_id)
    await ada.fork(second.operation_id, new_stream_id="fork")
    await ada.delete("s")
    (tmp_path / "export.jsonl").write_bytes(await exported(app))
    elsewhere = await open_app(":memory:", worker=False)
    await elsewhere.import_(tmp_path / "export.jsonl")
    for reader in (app, elsewhere):
        assert await fields(reader, first) == list(old.spec.parameters["properties"])
        assert await fields(reader, second) == list(new.spec.parameters["properties"])
        await assert_sound(reader)


async def test_another_process_does_not_log_the_same_tools_again(tmp_path):
    for _ in range(2):
        async with Turnlog(tmp_path / "log.db", model=scripted(["Yes"]), tools=[judge]) as app:
            turn = await app.as_user("t1", "ada").ask("Hi", "s")
            [request] = [item.event for item in await app.replay(turn.operation_id) if item.type == "model_request"]
            await assert_sound(app)
    assert request.patch.keys() == {"messages"}


async def test_a_middleware_that_reorders_everything_does_not_log_each_body_whole(open_app):
    class Sorting(ScriptedModel):
        async def stream(self, prepared):
            yield RequestSent("matched", json.loads(json.dumps(prepared.body, sort_keys=True)))
            async for item in super().stream(prepared):
                yield item

    async def script(request):
        yield "word " * 1_000

    app = await open_app(":memory:", model=Sorting(script))
    for _ in range(3):
        turn = await app.as_user("t1", "ada").ask("Hi", "s")
    [observed] = [item.event for item in await app.replay(turn.operation_id) if item.type == "request_observed"]
    assert (observed.patch, observed.key_order) == (None, None)
    await assert_sound(app)


@pytest.mark.slow
async def test_the_command_says_when_the_order_is_not_known(open_app, tmp_path):
    shutil.copy(ROOT / "tests/fixtures/format1/log.db", path := tmp_path / "old.db")
    app = await open_app(path, model=scripted(["Hi"]), tools=[judge])
    [old] = await app.log(stream_id="memory", limit=1)
    new = await app.as_user("t1", "ada").ask("Hi", "s")

    def printed(operation_id):
        process = spawn("request", operation_id, "--dsn", path, cwd=tmp_path, stdout=-1, stderr=-1, text=True)
        body, said = process.communicate()
        return list(json.loads(body)), said

    keys, said = await asyncio.to_thread(printed, old.operation_id)
    assert keys == sorted(keys)
    assert "order" in said
    assert await asyncio.to_thread(printed, new.operation_id) == (["model", "system", "messages", "tools"], "")
