"""A tenant's large requests wait for its budget while other tenants keep the process busy, and nothing else does."""

import asyncio
import json
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace

import httpx
import pytest
from fastapi import FastAPI, Request

from tests.support.author import eventually
from tests.support.turns import assert_sound
from turnlog import Caller, Client
from turnlog.adapters.http import fair_share, lines
from turnlog.adapters.http.errors import RateLimitedError
from turnlog.adapters.http.fair_share import FREE_BYTES, FairShare
from turnlog.application import internals
from turnlog.commands.memory.memory import Memory
from turnlog.domain import right_of_way
from turnlog.domain.owner import Owner

RATE = 4_000
LARGE = "a" * 150_000
"""At `RATE` it costs 21 seconds, so two fit into a budget, the third waits, and the fourth is refused."""
PHOTO = 4 * 2**20
"""The body that holds one of 3 MB."""
NOISY, QUIET = Owner("noisy", "u"), Owner("quiet", "u")


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class World:
    """A share of 256 KiB a second beside a quiet tenant's steady traffic, in simulated time."""

    def __init__(self, requests_a_second):
        self.clock, self._step, self._next = Clock(), 1 / requests_a_second, 0
        self.share = FairShare(256 * 2**10, self.clock)

    async def sleep(self, seconds):
        end = self.clock.now + seconds + 1e-9
        while self._next <= end:
            self.clock.now, self._next = self._next, self._next + self._step
            await self.share.admit(QUIET, "chat", 0)
        self.clock.now = end

    async def wait_of(self, size, user="u", route="chat"):
        began = self.clock.now
        await self.share.admit(Owner("noisy", user), route, size)
        return round(self.clock.now - began)


@pytest.fixture
def beside(monkeypatch):
    async def make(requests_a_second):
        world = World(requests_a_second)
        monkeypatch.setattr(fair_share, "asyncio", SimpleNamespace(sleep=world.sleep))
        await world.sleep(10)
        return world

    return make


async def test_beside_light_traffic_tens_of_photos_are_sent_and_looked_at_without_a_wait(beside):
    world = await beside(2 / 3)
    for _ in range(30):
        assert await world.wait_of(PHOTO) == 0
        assert await world.wait_of(0, route="attachment") == 0
        world.share.count(NOISY, "attachment", 3 * 2**20)


@pytest.mark.parametrize(("requests_a_second", "seconds"), [(5, 4), (10, 8), (20, 16), (200, 16)])
async def test_the_pace_follows_the_others_traffic(beside, requests_a_second, seconds):
    world = await beside(requests_a_second)
    waits = [await world.wait_of(PHOTO) for _ in range(12)]
    assert (waits[:2], waits[-1]) == ([0, 0], seconds)


async def test_a_modest_user_never_waits_for_anothers_megabytes(beside):
    world = await beside(25)
    for user in "abcd":
        await world.wait_of(2 * PHOTO, user)
    world.share.count(Owner("noisy", "v"), "history", 2**20)
    assert [await world.wait_of(size, "v") for size in (70_000, 270_000)] == [0, 0]
    assert await world.wait_of(0, "v", "history") == 0
    assert await world.wait_of(PHOTO, "v") > 0


async def test_a_user_who_fills_the_line_is_refused_at_once_and_another_gets_a_place(beside):
    world = await beside(25)
    assert [await world.wait_of(size) for size in (PHOTO, 2 * PHOTO, 2 * PHOTO)] == [0, 0, 16]
    began = world.clock.now
    with pytest.raises(RateLimitedError):
        await world.wait_of(PHOTO)
    assert world.clock.now == began
    assert await world.wait_of(PHOTO, "v") == 30


@pytest.mark.parametrize("kind", ["answer", "search"])
async def test_a_dear_read_is_paid_for_once_by_the_next_to_that_route(beside, kind):
    world, waits = await beside(25), []
    for _ in range(6):
        waits.append(await world.wait_of(0, route="read"))
        if kind == "answer":
            world.share.count(NOISY, "read", 4 * PHOTO)
        else:
            async with world.share.searching(NOISY, "read"):
                await world.sleep(2)
    assert waits[0] == 0 < waits[-1]
    assert await world.wait_of(0, route="other") == await world.wait_of(0, "v", "read") == 0
    assert await world.wait_of(0, route="read") > 0
    assert await world.wait_of(0, route="read") == 0


async def test_requests_that_wait_together_pay_for_an_earlier_answer_once(share):
    await share.admit(NOISY, "chat", FREE_BYTES + 29 * RATE)
    await share.admit(NOISY, "chat", FREE_BYTES + 2 * RATE)
    share.count(NOISY, "read", 4 * (FREE_BYTES + 5 * RATE))
    first, *others = (asyncio.create_task(share.admit(NOISY, "read", 0)) for _ in range(3))
    await asyncio.sleep(0)
    assert (spent(share), first.done(), await asyncio.gather(*others)) == (36, False, [0, 0])
    first.cancel()


async def test_a_rate_of_zero_is_no_limit():
    share = FairShare(0, Clock())
    for owner in (QUIET, NOISY) * 200:
        assert await share.admit(owner, "chat", 2**23) == 0
        share.count(owner, "chat", 2**23)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def share(clock):
    """The quiet tenant keeps it busy until the clock is moved."""
    share = FairShare(RATE, clock)
    for _ in range(100):
        await share.admit(QUIET, "chat", 0)
    return share


@pytest.fixture
async def paced_app(open_app, sqlite_dsn, serve, share):
    app = await open_app(sqlite_dsn)
    internals(app).user_limits.fair_share = share
    yield app
    await assert_sound(app)


@pytest.fixture(params=["token", "host's auth"])
async def tenants(request, paced_app, serve):
    """The clients of a noisy tenant and of a quiet one."""
    served = paced_app
    if request.param != "token":

        def auth(request: Request):
            return Caller(*internals(paced_app).tokens.read(request.headers["authorization"].split()[1]).owner)

        served = FastAPI()
        served.include_router(paced_app.router(auth=auth))
    service = await serve(served)
    return service.as_user("noisy", "u"), service.as_user("quiet", "u")


def spent(share):
    return round(share._tenants.owed("noisy") + 30)


async def in_chunks(body):
    yield json.dumps(body).encode()


@pytest.mark.parametrize("declared", [True, False])
async def test_a_large_message_waits_until_the_others_have_gone_and_small_ones_pass_it(tenants, share, clock, declared):
    noisy, quiet = tenants
    first, _ = await noisy.start(LARGE), await noisy.start(LARGE)
    body = {"json": {"message": LARGE}} if declared else {"content": in_chunks({"message": LARGE})}
    third = asyncio.create_task(noisy.post("/chat", **body, headers={"Content-Type": "application/json"}))
    await eventually(lambda: spent(share) == 63)

    refusal = await noisy.post("/chat", json={"message": LARGE})
    assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "14")
    assert "tenant_bytes_per_second" in refusal.json()["detail"]
    assert (await noisy.ask("Small"))[-1].data["status"] == "completed"
    assert (await noisy.post(f"/operations/{first}/cancel")).status_code == 202
    await quiet.start(LARGE)
    assert not third.done()
    clock.now += fair_share.TRAFFIC_SECONDS
    assert (await third).status_code == 202


@pytest.fixture
def running(monkeypatch):
    """Requests for memory stop in their route until `go_on` is set."""
    running = SimpleNamespace(texts=[], go_on=asyncio.Event())
    remember = Memory.remember

    async def held(memory, text, *arguments, **keywords):
        running.texts.append(text[0])
        await running.go_on.wait()
        return await remember(memory, text, *arguments, **keywords)

    monkeypatch.setattr(Memory, "remember", held)
    monkeypatch.setattr(lines, "_LONGEST_TURN_SECONDS", 60)
    monkeypatch.setattr(lines, "_REST_A_TURN", 0)
    return running


async def test_a_tenants_large_requests_run_one_at_a_time_and_all_others_pass_them(tenants, share, running):
    noisy, quiet = tenants
    sent = []
    for client, text in ((noisy, "a" * 69_536), (noisy, "b" * 69_536), (noisy, "c"), (quiet, "d" * 69_536)):
        sent.append(asyncio.create_task(client.post("/memory", json={"text": text})))
        await eventually(lambda text=text: spent(share) == 2 if text[0] == "b" else text[0] in running.texts)
    assert running.texts == ["a", "c", "d"]
    running.go_on.set()
    assert [answer.status_code for answer in await asyncio.gather(*sent)] == [201] * 4


async def test_a_request_whose_turn_does_not_come_is_refused_and_costs_nothing(tenants, share, running):
    noisy, _ = tenants
    share._lines = lines.Lines(0.05)
    first = asyncio.create_task(noisy.post("/memory", json={"text": "a" * 69_536}))
    await eventually(lambda: running.texts)
    refusal = await noisy.post("/memory", json={"text": "b" * 69_536})
    assert (refusal.status_code, running.texts, spent(share)) == (429, ["a"], 1)
    running.go_on.set()
    assert (await first).status_code == 201


async def test_a_cheap_request_does_not_wait_behind_a_dear_one(share):
    await share.take_turn(NOISY, 15)
    dear, cheap = (asyncio.create_task(share.take_turn(NOISY, cost)) for cost in (15, 0.1))
    await cheap
    assert not dear.done()
    dear.cancel()


async def test_a_request_that_outlasts_the_application_is_told_to_try_again(open_app, sqlite_dsn, serve, share, clock):
    app = await open_app(sqlite_dsn)
    internals(app).user_limits.fair_share = share
    noisy = (await serve(app)).as_user("noisy", "u")
    for _ in range(2):
        await noisy.ask(LARGE)
    waiting = asyncio.create_task(noisy.post("/chat", json={"message": LARGE}))
    await eventually(lambda: spent(share) >= 63)
    await app.__aexit__()
    clock.now += fair_share.TRAFFIC_SECONDS
    assert ((answer := await waiting).status_code, answer.headers.get("retry-after")) == (503, "1")


async def test_a_refused_request_ends_its_turn(tenants, running):
    for _ in range(2):
        assert (await tenants[0].post("/memory", json={"no text": "a" * 69_536})).status_code == 422


async def test_a_stream_ends_its_turn_with_its_first_frame(open_app, sqlite_dsn, serve, share, running):
    async def wait(_):
        await running.go_on.wait()

    app = await open_app(sqlite_dsn, before_model_call=wait)
    internals(app).user_limits.fair_share = share
    noisy = (await serve(app)).as_user("noisy", "u")
    chat = {"id": "s", "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "a" * 69_536}]}]}
    async with noisy.stream("POST", "/ai-sdk", json=chat) as stream:
        assert (stream.status_code, spent(share)) == (200, 1)
        await noisy.start("b" * 69_536)
        running.go_on.set()


@pytest.mark.parametrize(("others_are_busy", "at_once"), [(True, 1), (False, 3)])
async def test_a_tenants_searches_run_one_at_a_time_beside_others(share, clock, others_are_busy, at_once):
    clock.now += 0 if others_are_busy else fair_share.TRAFFIC_SECONDS
    searching, most = set(), 0

    async def search(user):
        nonlocal most
        async with share.searching(Owner("noisy", user), "search"):
            searching.add(user)
            await asyncio.sleep(0.01)
            most = max(most, len(searching))
            searching.remove(user)

    await asyncio.gather(*map(search, "abc"))
    assert most == at_once


async def test_only_a_small_request_has_the_right_of_way_and_only_until_it_is_answered(tenants, running):
    sent = []
    for text, with_the_right in (("a" * 69_536, 0), ("b", 1)):
        sent.append(asyncio.create_task(tenants[0].post("/memory", json={"text": text})))
        await eventually(lambda text=text: text[0] in running.texts)
        assert len(right_of_way._urgent_until) == with_the_right
    running.go_on.set()
    await asyncio.gather(*sent)
    assert not right_of_way._urgent_until


async def test_a_body_of_unknown_size_and_a_search_have_no_right_of_way(tenants, running, monkeypatch):
    noisy, rights = tenants[0], []

    async def conversations(*_, **__):
        rights.append(sum(until > 0 for until in right_of_way._urgent_until.values()))
        return []

    monkeypatch.setattr(Client, "conversations", conversations)
    await noisy.read("/streams")
    await noisy.read("/streams", search="a")
    headers = {"Content-Type": "application/json"}
    sent = asyncio.create_task(noisy.post("/memory", content=in_chunks({"text": "a"}), headers=headers))
    await eventually(lambda: running.texts)
    assert (rights, right_of_way._urgent_until) == ([1, 0], {})
    running.go_on.set()
    await sent


async def test_a_tenant_that_is_alone_never_waits(tenants):
    _, quiet = tenants
    for _ in range(4):
        assert (await quiet.ask(LARGE))[-1].data["status"] == "completed"


async def test_a_large_answer_is_counted(tenants, paced_app, share):
    noisy, _ = tenants
    for _ in range(2):
        await paced_app.as_user("noisy", "u").ask(LARGE, "s")
    await noisy.read("/streams/s/messages")
    await noisy.read("/streams")
    assert spent(share) == 0
    await noisy.read("/streams/s/messages")
    assert spent(share) > 0


async def test_a_search_of_memory_does_not_pay_for_the_models_that_it_waits_for(tenants, share, clock, monkeypatch):
    async def slow_embedding(*_):
        clock.now += 1
        return []

    monkeypatch.setattr(Memory, "recall", slow_embedding)
    for _ in range(2):
        await tenants[0].read("/memory/search", q="Porto")
    assert spent(share) == 0


async def test_a_body_that_never_comes_costs_nothing(paced_app, serve, share):
    noisy = (await serve(paced_app)).as_user("noisy", "u")
    _, writer = await asyncio.open_connection("127.0.0.1", noisy.base_url.port)
    head = f"Host: x\r\nAuthorization: {noisy.headers['authorization']}\r\nContent-Length: {FREE_BYTES + 20 * RATE}"
    writer.write(f"POST /api/v1/chat HTTP/1.1\r\n{head}\r\n\r\n".encode())
    await eventually(lambda: spent(share) == 20)
    writer.close()
    await eventually(lambda: spent(share) == 0)


async def test_a_client_that_sends_its_whole_body_before_it_reads_gets_the_refusal(paced_app, serve):
    noisy = (await serve(paced_app)).as_user("noisy", "u")

    def send():
        headers = {**noisy.headers, "content-type": "application/json", "connection": "close"}
        with closing(HTTPConnection("127.0.0.1", noisy.base_url.port)) as connection:
            connection.request("POST", "/api/v1/chat", b" " * 2**23, headers)
            return connection.getresponse().status

    assert [await asyncio.to_thread(send) for _ in range(3)] == [422, 422, 429]


async def test_a_length_that_chunks_override_is_not_believed(paced_app, serve, share):
    headers = {**(await serve(paced_app)).as_user("noisy", "u").headers, "content-type": "application/json"}
    headers |= {"content-length": "2", "transfer-encoding": "chunked"}
    host = FastAPI()
    host.include_router(paced_app.router())  # Called directly, since only some servers pass on such a request.
    async with httpx.AsyncClient(transport=httpx.ASGITransport(host), base_url="http://127.0.0.1") as client:
        answer = await client.post("/api/v1/chat", content=in_chunks({"message": LARGE}), headers=headers)
    assert (answer.status_code, spent(share)) == (202, 21)
