"""The routes inside a host's own FastAPI application."""

import subprocess
import sys
from contextlib import asynccontextmanager
from typing import Annotated

import httpx
import pytest
from fastapi import Depends, FastAPI, Header, HTTPException, Response

from tests.support.service import ROOT, Api, data_of, text_of
from tests.support.turns import scripted
from turnlog import Caller, ConfigurationError, Turnlog, tool
from turnlog.events import ThinkingDeltaEvent
from turnlog.testing import ToolCall


class Banned(Exception):
    pass


def session(x_user: Annotated[str, Header()] = ""):
    if x_user == "expired":
        raise HTTPException(419, "Sign in again.")
    if x_user == "banned":
        raise Banned
    return x_user


async def signed_in(user: Annotated[str, Depends(session)]):
    return Caller("shop", user) if user else None


@pytest.fixture
def mount(serve):
    async def mount_one(app, routes=None, **arguments):
        host = FastAPI(exception_handlers={Banned: lambda *_: Response(status_code=451)})
        host.include_router(app.router(routes, auth=signed_in, **arguments), prefix="/assistant")

        @host.middleware("http")
        async def passing_on(request, call_next):
            return await call_next(request)

        api: Api = (await serve(host)).client()
        api.base_url = f"{api.url}/assistant/api/v1"
        api.headers["X-User"] = "u1"
        return api

    return mount_one


async def test_a_host_chooses_the_routes_and_who_is_signed_in(open_app, mount):
    app = await open_app(":memory:", max_body_bytes=500)
    api = await mount(app, ["chat"])
    assert text_of(await api.ask("Hi")) == "[mock] Responding to: Hi"
    assert [(turn.tenant_id, turn.user_id) for turn in await app.log()] == [("shop", "u1")]
    assert (await api.get("/streams")).status_code == 404
    for user, status in (("", 401), ("expired", 419), ("banned", 451)):
        assert (await api.get("/me", headers={"X-User": user})).status_code == status
    assert (await api.post("/chat", json={"message": "x" * 500})).status_code == 413
    assert (await api.post("/chat", json={})).json()["code"] == "VALIDATION_ERROR"
    foreign = {"Cookie": "session=1", "Origin": "https://else.example"}
    assert (await api.post("/chat", json={"message": "Hi"}, headers=foreign)).status_code == 403
    assert "/assistant/api/v1/chat" in (await api.read(f"{api.url}/openapi.json"))["paths"]
    with pytest.raises(ConfigurationError, match="no routes called 'chats'"):
        app.router(["chats"], auth=signed_in)


async def test_what_the_filter_hides_is_in_no_stream_and_no_stored_message(make_app, mount):
    @tool(needs_approval=True)
    def margin(product: str) -> str:
        """What we earn."""
        return "SECRET result"

    def for_customers(event, caller):
        assert caller == Caller("shop", "u1")
        if event.type in ("tool_call_start", "approval_requested"):
            return event.model_copy(update={"arguments": {}})
        if event.type == "tool_call_end":
            return event.model_copy(update={"result": "-"})
        return event.type not in ("thinking_delta", "usage", "message_end")

    first = [ThinkingDeltaEvent(text="SECRET thought"), ToolCall("margin", {"product": "SECRET"}, id="c1")]
    api = await mount(await make_app(model=scripted(first, ["Cheap."]), tools=[margin]), event_filter=for_customers)
    operation_id = await api.start(stream="s")
    await api.frames(operation_id, until="turn_waiting")
    (approval,) = await api.read("/approvals")
    await api.post(f"/operations/{operation_id}/approvals/c1", json={"approve": True})
    frames, typed = await api.frames(operation_id), await api.frames(operation_id, format="typed")
    answer = (await api.read("/streams/s/messages"))["items"][1]
    assert "SECRET" not in str([approval, frames, typed, answer])
    assert data_of(frames, "tool_call_end")[0]["result"] == answer["toolCalls"][0]["result"] == "-"
    assert (frames[-1].event, frames[-1].data["totalTokens"]) == ("message_end", 0)
    assert answer["content"] == "Cheap." and "usage" not in answer


async def test_a_filter_that_fails_shows_nothing(open_app, serve):
    host, app = FastAPI(), await open_app(":memory:")
    host.include_router(app.router("chat", event_filter=lambda event, caller: "yes"))
    api = (await serve(host)).api
    with pytest.raises(httpx.RemoteProtocolError):
        await api.frames(await api.start(), until="user_message")


@pytest.mark.parametrize("host_opens_it", [True, False])
async def test_the_router_opens_the_application_unless_the_host_does(host_opens_it):
    app = Turnlog(":memory:")

    @asynccontextmanager
    async def lifespan(_):
        async with app:
            yield

    host = FastAPI(lifespan=lifespan if host_opens_it else None)
    for routes in ("chat", "streams"):
        host.include_router(app.router(routes, auth=signed_in))
    async with host.router.lifespan_context(host):
        assert (await app.status()).ready
    with pytest.raises(ConfigurationError, match="not open"):
        await app.status()


def test_the_example_runs(tmp_path):
    done = subprocess.run([sys.executable, ROOT / "examples/host_app.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "It has shipped." in done.stdout and "(hidden)" in done.stdout, done.stderr
    assert "Margin" not in done.stdout
