"""A host's callback that calls `sys.exit` in the background fails its own work, and does not end the process."""

import sys

import httpx
import pytest
from fastapi import FastAPI

from tests.support.strategy import PLAN
from tests.support.strategy_fixtures import wdk
from tests.support.turns import assert_sound
from turnlog import ConfigurationError, tool
from turnlog.testing import ScriptedModel, ToolCall

__all__ = ["wdk"]


def leave(*_, **__):
    sys.exit(3)


async def look() -> dict:
    return {"found": 1}


async def two_calls(request):
    if request.messages[-1].text == "Go":
        yield ToolCall("look")
        yield ToolCall("look")
    else:
        yield "Done."


@pytest.mark.parametrize(
    ("arguments", "status", "outcomes"),
    [
        ({"tools": [look], "extractors": [lambda result: leave()]}, "completed", ["ok", "ok"]),
        ({"tools": [tool(look, needs_approval=lambda arguments: leave())]}, "failed", []),
        ({"system_prompt": lambda ctx: leave() if ctx.message == "Go" else ""}, "failed", []),
        ({"before_model_call": lambda ctx: leave() if ctx.message == "Go" else None}, "failed", []),
    ],
    ids=["extractor", "approval rule", "system prompt", "before a model call"],
)
async def test_in_a_turn(make_app, arguments, status, outcomes):
    app = await make_app(model=ScriptedModel(two_calls), **arguments)
    client = app.as_user("t", "u")
    turn = await client.operation((await client.ask("Go", "s")).operation_id)
    assert turn.status == status
    assert [call.outcome for call in turn.tool_calls if call.outcome == "ok"] == outcomes
    assert (await client.ask("And then?", "s")).status == "completed"
    await assert_sound(app)


async def test_an_event_filter_breaks_off_its_own_stream(make_app, serve):
    app, host = await make_app(), FastAPI()
    host.include_router(app.router(event_filter=lambda event, caller: getattr(event, "text", "") != "Go" or leave()))
    api = (await serve(host)).api
    with pytest.raises(httpx.RemoteProtocolError):
        await api.ask("Go", "s")
    assert (await api.get("/streams/s/messages")).status_code == 500
    assert (await api.ask("And then?", "s"))[-1].data["status"] == "completed"
    await assert_sound(app)


async def test_a_callback_for_a_site_token_fails_that_request(make_app, wdk):
    strategies = (await make_app(wdk_url=wdk.url, wdk_token=leave)).as_user("lab", "ada").strategies
    with pytest.raises(ConfigurationError, match=r"wdk_token called sys\.exit"):
        await strategies.build((await strategies.create(PLAN, site_id="plasmodb")).id)
