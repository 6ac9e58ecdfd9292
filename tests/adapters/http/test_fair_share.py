"""A tenant's large requests wait for its budget while another tenant is there, and nothing else does."""

import asyncio
import json

import pytest
from fastapi import FastAPI, Request

from tests.support.turns import assert_sound
from turnlog import Caller
from turnlog.adapters.http import fair_share
from turnlog.adapters.http.errors import RateLimitedError
from turnlog.adapters.http.fair_share import FREE_BYTES, FairShare
from turnlog.application import internals
from turnlog.domain.owner import Owner

RATE = 1_000
LARGE = "a" * 150_000
"""More than a full budget, so it leaves the most that can be owed."""
NOISY, QUIET = Owner("noisy", "u"), Owner("quiet", "u")


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def share(clock):
    return FairShare(RATE, clock)


@pytest.fixture(params=["token", "host's auth"])
async def tenants(request, open_app, sqlite_dsn, serve, share):
    """The clients of a noisy tenant and of a quiet one."""
    app = served = await open_app(sqlite_dsn)
    internals(app).user_limits.fair_share = share
    if request.param != "token":

        def auth(request: Request):
            return Caller(*internals(app).tokens.read(request.headers["authorization"].split()[1]).owner)

        served = FastAPI()
        served.include_router(app.router(auth=auth))
    service = await serve(served)
    yield service.as_user("noisy", "u"), service.as_user("quiet", "u")
    await assert_sound(app)


async def waiting(share, work):
    """Start a request, and give its task once it stands at the head of the noisy tenant's queue."""
    task = asyncio.create_task(work)
    async with asyncio.timeout(60):
        while not share._budget("noisy").queue.locked():
            assert not task.done()
            await asyncio.sleep(0.01)
    return task


async def in_chunks(body):
    yield json.dumps(body).encode()


@pytest.mark.parametrize("declared", [True, False])
async def test_a_large_message_waits_and_small_ones_pass_it(tenants, share, clock, declared):
    noisy, quiet = tenants
    await quiet.start()
    first = await noisy.start(LARGE)
    body = {"json": {"message": LARGE}} if declared else {"content": in_chunks({"message": LARGE})}
    second = await waiting(share, noisy.post("/chat", **body, headers={"Content-Type": "application/json"}))

    assert (await noisy.ask("Small"))[-1].data["status"] == "completed"
    assert (await noisy.post(f"/operations/{first}/cancel")).status_code == 202
    await quiet.start(LARGE)
    assert not second.done()
    clock.now += 30
    await quiet.start()
    assert (await second).status_code == 202


async def test_a_tenant_that_is_alone_never_waits(tenants):
    noisy, _ = tenants
    for _ in range(4):
        assert (await noisy.ask(LARGE))[-1].data["status"] == "completed"


async def test_a_large_answer_makes_the_next_such_request_wait_until_the_other_tenant_has_gone(tenants, share, clock):
    noisy, quiet = tenants
    await noisy.ask(LARGE, "s")
    await quiet.start()
    await noisy.read("/streams/s/messages")
    again = await waiting(share, noisy.read("/streams/s/messages"))
    await noisy.read("/streams")
    clock.now += fair_share.COMPANY_SECONDS
    assert len((await again)["items"]) == 2


async def test_a_request_that_waits_too_long_is_refused_with_the_setting(tenants, monkeypatch):
    noisy, quiet = tenants
    monkeypatch.setattr(fair_share, "_LONGEST_WAIT_SECONDS", 0.05)
    await quiet.start()
    await noisy.start(LARGE)
    refusal = await noisy.post("/chat", json={"message": LARGE})
    assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "30")
    assert "tenant_bytes_per_second" in refusal.json()["detail"]


async def test_a_body_that_never_comes_costs_nothing(open_app, sqlite_dsn, serve, share):
    app = await open_app(sqlite_dsn)
    internals(app).user_limits.fair_share = share
    service = await serve(app)
    noisy, budget = service.as_user("noisy", "u"), share._budget("noisy")
    await service.api.start()
    _, writer = await asyncio.open_connection("127.0.0.1", noisy.base_url.port)
    head = f"Host: x\r\nAuthorization: {noisy.headers['authorization']}\r\nContent-Length: {FREE_BYTES + 50 * RATE}"
    writer.write(f"POST /api/v1/chat HTTP/1.1\r\n{head}\r\n\r\n".encode())
    async with asyncio.timeout(60):
        while budget.owed_seconds != 20:
            await asyncio.sleep(0.01)
        writer.close()
        while budget.owed_seconds != -30:
            await asyncio.sleep(0.01)


async def test_a_slow_search_is_counted_and_a_quick_one_is_not(share, clock):
    await share.admit(QUIET, "chat", 0)
    for seconds in [0.02] * 10 + [1]:
        await share.admit(NOISY, "search", 0)
        with share.searching(NOISY, "search"):
            clock.now += seconds
    again = await waiting(share, share.admit(NOISY, "search", 0))
    await share.admit(Owner("noisy", "another"), "search", 0)
    clock.now += 30
    await again


async def test_a_user_who_keeps_being_refused_is_not_taken_for_a_cheap_one(share, clock, monkeypatch):
    monkeypatch.setattr(fair_share, "_LONGEST_WAIT_SECONDS", 0.01)
    share.count(NOISY, "history", 2**23)
    for _ in range(4):
        await share.admit(QUIET, "chat", 0)
        share.count(Owner("noisy", "another"), "history", 2**23)
        with pytest.raises(RateLimitedError):
            await share.admit(NOISY, "history", 0)
        clock.now += 40


async def test_a_rate_of_zero_is_no_limit(clock):
    share = FairShare(0, clock)
    async with asyncio.timeout(60):
        for owner in (QUIET, NOISY, NOISY):
            await share.admit(owner, "chat", 2**23)
            share.count(owner, "chat", 2**23)
    assert not share._budgets
