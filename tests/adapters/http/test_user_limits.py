"""One user's open event streams and writes are limited on every route."""

import asyncio
import re
import socket
import struct
from contextlib import AsyncExitStack

from fastapi import FastAPI

from tests.support.front_ends import AgUi, AiSdk
from tests.support.service import text_of
from tests.support.turns import assert_sound, eventually, scripted, stall
from turnlog import Caller
from turnlog.application import internals


async def routes_of(api):
    """Each route's method, its path with made-up ids, and its description."""
    paths = (await api.get(f"{api.url}/openapi.json")).json()["paths"]
    return [
        (method.upper(), re.sub(r"{\w+}", "op_1", path.removeprefix("/api/v1")), operation)
        for path, operations in paths.items()
        for method, operation in operations.items()
    ]


def opening(api, operation_id):
    return api.stream("GET", f"/operations/{operation_id}/subscribe")


async def has_a_free_slot(api, operation_id):
    async with opening(api, operation_id) as response:
        return response.status_code == 200


async def test_every_streaming_route_shares_a_users_slots_and_a_refusal_starts_no_turn(make_service):
    service = await make_service(model=scripted(["Wait", stall], ["OK."]), max_subscriptions=2)
    api, running = service.api, await service.api.start(stream="chat")
    bodies = {page.path: page.body([page.user("Hello")]) for page in (AgUi(api), AiSdk(api))}
    streaming = [
        (method, path)
        for method, path, operation in await routes_of(api)
        if "text/event-stream" in operation["responses"].get("200", {}).get("content", ())
    ]
    assert len(streaming) >= 4
    async with opening(api, running) as first, api.stream("GET", "/ai-sdk/chat/stream") as second:
        assert (first.status_code, second.status_code) == (200, 200)
        for method, path in streaming:
            refused = await api.request(method, path, json=bodies.get(path))
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1"), path
            assert "2 open event streams (max_subscriptions)" in refused.json()["detail"]
        assert len(await service.app.log()) == 1
        assert text_of(await service.as_user("t1", "u2").ask()) == "OK."
        assert (await api.post(f"/operations/{running}/cancel")).json()["cancelled"]
        await first.aread(), await second.aread()
    assert text_of(await api.ask("Again", "chat")) == "OK."
    await assert_sound(service.app)


async def test_a_slot_is_given_back_however_its_request_ends(serve, open_app, sqlite_dsn):
    def breaking(event, caller):
        if getattr(event, "text", "") == "Break":
            raise SystemError
        return event

    app = await open_app(sqlite_dsn, model=scripted(["Break"], ["Wait", stall]), max_subscriptions=1)
    host = FastAPI()
    host.include_router(app.router(auth=lambda: Caller("t1", "u1"), event_filter=breaking))
    service = await serve(host)
    api = service.api
    broken = (await app.as_user("t1", "u1").ask("Hello")).operation_id
    running = await api.start()

    async def hanging_up(*, reset, midway):
        reader, writer = await asyncio.open_connection("127.0.0.1", service.port)
        writer.write(f"GET /api/v1/operations/{running}/subscribe HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        if midway:
            await reader.readline()
        if reset:
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.close()

    endings = [
        lambda: api.get("/operations/op_unknown/subscribe"),
        lambda: api.get(f"/operations/{running}/subscribe", params={"format": "wrong"}),
        lambda: api.get("/ai-sdk/unknown/stream"),
        lambda: api.post("/ag-ui", json={}),
        lambda: api.get(f"/operations/{broken}/subscribe"),
        *(lambda r=r, m=m: hanging_up(reset=r, midway=m) for r in (False, True) for m in (False, True)),
    ]
    for ending in endings:
        await asyncio.gather(ending(), return_exceptions=True)
        async with AsyncExitStack() as stack:

            async def take_the_slot():
                return (await stack.enter_async_context(opening(api, running))).status_code == 200

            await eventually(take_the_slot)
            assert not await has_a_free_slot(api, running)
        await eventually(lambda: not internals(app).user_limits.subscriptions.open)


async def test_every_write_that_is_no_part_of_a_turn_counts_towards_one_limit(make_service):
    service = await make_service(writes_per_minute=2, enable_hms=True)
    api = service.api
    await api.ask(stream="chat")
    assert (await api.post("/memory", json={"text": "Likes tea."})).status_code == 201
    assert (await api.patch("/streams/chat", json={"title": "Tea"})).status_code == 200
    allowed = set()
    for method, path, _ in await routes_of(api):
        if method != "GET":
            response = await api.request(method, path, json={})
            if response.status_code != 429:
                allowed.add(f"{method} {path}")
            else:
                assert "2 changes a minute (writes_per_minute)" in response.json()["detail"]
                assert 1 <= int(response.headers["retry-after"]) <= 60
    # These start a turn, which has a limit of its own, or act on one.
    on_a_turn = ("cancel", "approvals/op_1", "results/op_1", "fork", "edit", "regenerate")
    assert allowed == {"POST /chat", "POST /ag-ui", "POST /ai-sdk", "DELETE /streams/op_1"} | {
        f"POST /operations/op_1/{verb}" for verb in on_a_turn
    }
    assert "Likes tea." in str(await api.read("/memory"))
    assert (await service.as_user("t1", "u2").post("/memory", json={"text": "Likes coffee."})).status_code == 201
    assert (await api.ask("Again", "chat"))[-1].data["status"] == "completed"
    await assert_sound(service.app)


async def test_0_is_no_limit(quick_service):
    api = (await quick_service(writes_per_minute=0, max_subscriptions=0)).api
    assert text_of(await api.ask(stream="chat"))
    assert (await api.patch("/streams/chat", json={"title": "Tea"})).status_code == 200
