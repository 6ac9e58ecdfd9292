"""Finding a turn on Operations, and what has stopped a projector or a consumer."""

import asyncio
import io
import re
from contextlib import asynccontextmanager
from urllib.parse import parse_qs

import pytest
from playwright.async_api import expect

from tests.support.inspector import button, forgive_failed_requests
from tests.support.lifecycle import exported
from tests.support.operations import Shop, fetch, places, rows_of
from tests.support.strict_provider import HttpError
from tests.support.strict_provider.fixtures import provider  # noqa: F401
from tests.support.strict_provider.server import KEY
from tests.support.turns import assert_sound, eventually, scripted
from turnlog import Projector, Table, Turnlog, tool
from turnlog.adapters.http.fair_share import FairShare
from turnlog.domain.errors import ModelError
from turnlog.testing import ScriptedModel, ToolCall

CAUSE = "track failed: ConnectionError: The carrier's <b>API</b> is down"


def address_of(page):
    return {name: value for name, [value] in parse_qs(page.url.partition("#")[2]).items()}


async def test_an_operator_finds_the_turn_whose_tool_failed_and_sends_its_address(make_service, browse):
    service = await make_service(**Shop().arguments)
    app, ann = service.app, service.app.as_user("t1", "ann")
    failed = (await ann.ask("track 13", "parcel")).operation_id
    await ann.ask("track 1", "parcel")
    for number in range(50):
        await app.as_user("t1", "bob").ask(f"Hello {number}")
    page = await browse(service, "page=operations", admin=True)
    rows, filters = rows_of(page), page.get_by_role("search", name="Filters")
    await expect(rows).to_have_count(50)

    await page.get_by_role("link", name="Older").dblclick()
    await expect(rows).to_contain_text(["track 1", CAUSE])
    await page.reload()
    await expect(rows).to_have_count(2)
    await filters.get_by_label("User").fill("ann")
    await filters.get_by_label("A tool failed").check()
    await expect(rows).to_have_count(1)
    assert address_of(page) == {"page": "operations", "userId": "ann", "toolFailed": "true"}
    await expect(rows.locator(".badge")).to_have_text("completed")

    colleague = await browse(service, page.url.partition("#")[2], admin=True)
    await expect(rows_of(colleague)).to_contain_text([CAUSE])
    await rows.get_by_role("link", name="track 13").click()
    await expect(page.locator(".panel > .bar")).to_contain_text(failed)
    await page.go_back()
    await expect(rows).to_contain_text([CAUSE])
    await expect(filters.get_by_label("User")).to_have_value("ann")
    await page.go_back()
    await expect(rows).to_have_count(2)
    await expect(filters.get_by_label("User")).to_have_value("")

    await page.get_by_label("Open an id").fill(f" {failed} ")
    await page.keyboard.press("Enter")
    await expect(page.locator(".panel > .bar")).to_contain_text(failed)
    await assert_sound(app)


@pytest.mark.slow
async def test_a_bad_filter_gives_its_cause_and_a_search_runs_once(quick_service, browse):
    service = await quick_service(**Shop().arguments)
    ann = service.app.as_user("t1", "ann")
    await ann.ask(f"{'Well, ' * 100}I lost my résumé")
    page = await browse(service, "page=operations&since=03/04/2026", admin=True)
    rows, filters = rows_of(page), page.get_by_role("search", name="Filters")
    await expect(page.get_by_role("alert")).to_contain_text("whose day and month may be in either order")

    await filters.get_by_label("Since").fill("2h")
    await filters.get_by_label("Text").fill("resume")
    await page.keyboard.press("Enter")
    await expect(rows.locator(".excerpt")).to_contain_text(["lost my résumé"])
    await ann.ask("My resume again")
    for _ in range(3):
        async with page.expect_response(re.compile("/_inspector/projectors")):
            pass
    assert len([url for url in page.requests if "text=resume" in url]) == 1
    await button(page, "Find").click()
    await expect(rows).to_have_count(2)

    await filters.get_by_label("Metadata").fill("plan")
    await button(page, "Find").click()
    await expect(page.get_by_role("alert")).to_contain_text("Metadata takes pairs")
    await expect(rows).to_have_count(0)
    await button(page, "Clear").click()
    await expect(rows).to_have_count(2)
    assert address_of(page) == {"page": "operations"}
    forgive_failed_requests(page)
    await assert_sound(service.app)


@pytest.mark.slow
async def test_long_names_hide_no_column(quick_service, browse):
    service = await quick_service(**Shop().arguments)
    await service.app.as_user("t1", "u" * 200).ask(f"refund 1 {'x' * 300}", "s" * 200)
    page = await browse(service, "page=operations", admin=True)
    await expect(button(rows_of(page), "Stop")).to_be_visible()
    for width in (1280, 800, 390):
        await page.set_viewport_size({"width": width, "height": 900})
        cells = await places(page.locator(".turn-rows td, .approval, .approval header > *"))
        assert all(cell["width"] > 10 and cell["right"] <= width for cell in cells)
    targets = await places(
        page.locator("main :is(a, button:not(.menu), input:not([type=checkbox]), .switches label):visible")
    )
    assert [target for target in targets if min(target["width"], target["height"]) < 32] == []


async def test_each_filter_of_the_log_narrows_the_turns(make_service):
    service = await make_service(**Shop().arguments)
    app, api = service.app, service.as_user(admin=True)
    ann, bob = app.as_user("t1", "ann"), app.as_user("t1", "bob")
    await app.as_user("t2", "ann").ask("track 13", "a")
    await ann.ask("track 13", "a", metadata={"plan": "pro", "city": "New York"})
    await bob.rate((await bob.ask("track 1", "a", metadata={"plan": "pro"})).operation_id, "down")
    await ann.ask("stock 2", "b")
    await bob.ask("crash", "c")

    async def found(**filters):
        return [row["text"] for row in (await fetch(api, "/turns", **filters)).json()["items"]]

    everything = ["crash", "stock 2", "track 1", "track 13"]
    for filters, expected in [
        ({"userId": "ann"}, ["stock 2", "track 13"]),
        ({"streamId": "a"}, ["track 1", "track 13"]),
        ({"since": "2h", "until": "2999-01-01", "model": "script", "status": ""}, everything),
        ({"until": "2020-01-01"}, []),
        ({"since": "2999-01-01"}, []),
        ({"model": "gpt"}, []),
        ({"status": "failed"}, ["crash"]),
        ({"tool": "track"}, ["track 1", "track 13"]),
        ({"toolFailed": True}, ["stock 2", "track 13"]),
        ({"toolFailed": True, "tool": "stock"}, ["stock 2"]),
        ({"metadata": 'plan=pro city="New York"'}, ["track 13"]),
        ({"text": "no item"}, ["stock 2"]),
        ({"rating": "down"}, ["track 1"]),
    ]:
        assert await found(**filters) == expected, filters

    first = (await fetch(api, "/turns", limit=3)).json()
    assert await found(before=first["nextCursor"]) == ["track 13"]
    assert first["items"][0]["error"] == "RuntimeError: The prompt is missing"
    assert first["items"][1]["failures"] == [{"name": "stock", "outcome": "error", "cause": "No item 2."}]

    for filters, cause in [
        ({"status": "done"}, "Choose among"),
        ({"since": "soon"}, "Since takes a time"),
        ({"since": "1h", "until": "2h"}, "Until 2h is before Since 1h"),
        ({"metadata": "a=1 a=2"}, "one value for each key"),
        ({"metadata": "name=O'Hara"}, "left open"),
        ({"before": "x"}, "before"),
    ]:
        answer = await fetch(api, "/turns", **filters)
        assert (answer.status_code, cause in answer.json()["detail"]) == (422, True), answer.text
    for name in ("userId", "streamId", "tool", "model", "text", "metadata", "since"):
        assert (await fetch(api, "/turns", **{name: "a=\0"})).status_code in (200, 422)
    assert (await fetch(api, "/rows", turns="nothing,,é\0")).json() == []
    await assert_sound(app)


async def test_a_row_is_small_and_gives_what_was_raised_last(quick_service):
    async def search():
        raise TimeoutError("The archive is slow")

    @tool
    async def read(page: int, padding: str) -> str:
        """Fails in several ways."""
        if page == 0:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(search())
        try:
            raise KeyError("first")
        except KeyError as error:
            raise ValueError("No page\nhere" + "!" * 50_000 * (page - 1)) from error

    calls = [ToolCall("read", {"page": page, "padding": "x" * 5_000}) for page in range(8)]
    service = await quick_service(model=scripted(calls, ["word " * 5_000]), tools=[read])
    await service.app.as_user("t1", "u1").ask("word " * 5_000)
    answer = await fetch(service.as_user(admin=True), "/turns", text="word")
    [row] = answer.json()["items"]
    causes = [failure["cause"][:33] for failure in row["failures"]]
    assert causes == [
        "TimeoutError: The archive is slow",
        "ValueError: No page here",
        "ValueError: No page here!!!!!!!!!",
    ]
    assert row["failedCalls"] == 8 and len(answer.content) < 2_000


async def test_a_failed_row_has_the_words_of_the_failure_that_ended_its_turn(quick_service, provider):  # noqa: F811
    async def errors(service):
        await service.app.as_user("t1", "u1").ask("Hi")
        return [row["error"] for row in (await fetch(service.as_user(admin=True), "/turns")).json()["items"]]

    provider.queue(HttpError(529, "Overloaded"), HttpError(401, f"No such key: {KEY}"))
    [error] = await errors(await quick_service(model=provider.model("anthropic"), retry_seconds=0))
    assert error.endswith("(HTTP 401): No such key: [key]")

    class Unprepared(ScriptedModel):
        def prepare(self, request):
            if request.messages[-1].role != "user":
                raise ModelError("A result can't be sent.")
            return super().prepare(request)

    replies = [ModelError("Overloaded", retryable=True), ToolCall("track", {"order": 1})]

    async def script(request):
        if isinstance(reply := replies.pop(0), Exception):
            raise reply
        yield reply

    service = await quick_service(model=Unprepared(script), tools=Shop().arguments["tools"], retry_seconds=0)
    assert (await errors(service))[0] == "A result can't be sent."
    await assert_sound(service.app)


async def test_old_turns_that_are_imported_do_not_head_the_list(make_service, open_app):
    elsewhere = await open_app(":memory:", model="mock")
    for text in ("Oldest", "Old"):
        await elsewhere.as_user("t1", "bob").ask(text)
    service = await make_service(model="mock")
    await service.app.as_user("t1", "ann").ask("New")
    await service.app.import_(io.BytesIO(await exported(elsewhere)))

    api = service.as_user(admin=True)
    first = (await fetch(api, "/turns", limit=2)).json()
    rest = (await fetch(api, "/turns", before=first["nextCursor"])).json()
    assert [[row["text"] for row in page["items"]] for page in (first, rest)] == [["New", "Old"], ["Oldest"]]
    await assert_sound(service.app)


async def test_an_operators_searches_take_their_share(quick_service, monkeypatch):
    routes = []

    @asynccontextmanager
    async def searching(self, owner, route):
        routes.append(route)
        yield

    monkeypatch.setattr(FairShare, "searching", searching)
    api = (await quick_service(model="mock")).as_user(admin=True)
    for path, name in (("/turns", "text"), ("/streams", "search")):
        await fetch(api, path)
        await fetch(api, path, **{name: "word"})
    assert routes == ["tenant_turns", "tenant_streams"]


class Picky(Projector):
    name, version, types = "picky", 1, frozenset({"user_message"})
    tables = {"seen": Table("id TEXT")}  # noqa: RUF012

    def apply(self, sql, events):
        for logged in events:
            if "aurora" in logged.event.text:
                raise ValueError(f"Can't fold {logged.event.text}")


@pytest.fixture
async def stuck(dsn, open_app, serve):
    """A service whose projector is stuck on a turn of t1, and whose consumer on one of t2."""
    app = Turnlog(dsn, model="mock", projectors=[Picky()])

    @app.consumer("crm sync", types=["user_message"])
    async def send(logged):
        if "borealis" in logged.event.text:
            raise ValueError(f"Can't send {logged.event.text}")

    async def both_have_failed():
        status = await app.status()
        return [one.state for one in (*status.projectors, *status.consumers)].count("failed") == 2

    async with app:
        service = await serve(app)
        service.ours = (await app.as_user("t1", "ann").ask("aurora")).operation_id
        service.theirs = (await app.as_user("t2", "zed").ask("borealis")).operation_id
        await eventually(both_have_failed)
        yield service


async def test_only_its_own_tenant_sees_what_a_reader_is_stuck_on(stuck):
    async def seen_by(tenant):
        answer = await fetch(stuck.as_user(tenant, admin=True), "/projectors")
        return answer.text, {row["name"]: row["stuckOn"] for row in answer.json() if row["state"] == "failed"}

    for tenant, own, turn, other, secrets in (
        ("t1", "picky", stuck.ours, "crm sync", ("borealis", stuck.theirs, "zed")),
        ("t2", "crm sync", stuck.theirs, "picky", ("aurora", stuck.ours, "ann")),
    ):
        text, events = await seen_by(tenant)
        assert (events[own]["turn"], events[own]["type"]) == (turn, "user_message") and "Can't" in events[own]["error"]
        assert events[other].keys() == {"position", "type"}
        assert not any(secret in text for secret in secrets)


@pytest.mark.slow
async def test_a_stuck_reader_leads_to_its_turn(stuck, browse):
    page = await browse(stuck, "page=operations", admin=True)
    await button(page, "⚠ picky and 1 more are stuck").click()
    ours, theirs = (page.locator(".stuck").filter(has_text=name) for name in ("picky", "crm sync"))
    await expect(ours).to_contain_text("Can't fold aurora")
    await expect(theirs).to_contain_text("turnlog skip 'crm sync' --position")
    await expect(theirs.get_by_role("link")).to_have_count(0)
    await expect(page.locator("body")).not_to_contain_text("borealis")
    await ours.get_by_role("link", name="Open its turn").click()
    await expect(page.locator(".panel > .bar")).to_contain_text(stuck.ours)
