"""A host's own events in every protocol, and behind an `event_filter`."""

import json
from datetime import date
from typing import ClassVar

import pytest
from fastapi import FastAPI
from pydantic import ConfigDict, Field

from tests.support.documents import Audited, Cited, CitedV2, calling, cite, citing
from tests.support.filters import changing, everything, hiding, holding
from tests.support.front_ends import AgUi, AiSdk, of_kind
from tests.support.service import data_of
from tests.support.turns import crash, stall, until
from turnlog import ToolContext, tool
from turnlog.events import Event, ExtensionEvent

STREAMS = {"frames", "typed", "ai-sdk", "ag-ui"}


class PrivateCited(Cited):
    internal: ClassVar[bool] = True


class PublicAudited(Audited):
    internal: ClassVar[bool] = False


@pytest.fixture
def mounted(make_app, serve):
    """`await mounted(event_filter, **arguments)` gives a client of another server on the same database."""

    async def mount(event_filter=None, **arguments):
        host = FastAPI()
        host.include_router((await make_app(worker=False, **arguments)).router(event_filter=event_filter))
        return (await serve(host)).api

    return mount


async def asked(make_app, **arguments):
    """The ids of a finished turn and of its first call."""
    app = await make_app(**(arguments or citing()))
    turn = (await app.as_user("t1", "u1").ask("Hi", "s")).operation_id
    return turn, next(
        (item.event.tool_call_id for item in await app.replay(turn) if item.type == "tool_call_start"), ""
    )


async def sent(api, turn, name="docs.cited"):
    """By protocol, the data of each event of this name."""
    routes = await everything(api, turn)
    assert holding("*.*", routes) | holding("HostEvent", routes) | holding("audit of", routes) == set()
    found = {route: json.loads(routes[route]) for route in STREAMS}
    return {
        "frames": [data for _, event, data in found["frames"] if event == name],
        "typed": [data["data"] for _, event, data in found["typed"] if event == name],
        "ai-sdk": [part["data"] for part in of_kind(found["ai-sdk"], f"data-{name}")],
        "ag-ui": [event["value"] for event in of_kind(found["ag-ui"], "CUSTOM") if event["name"] == name],
    }


def everywhere(*data):
    return {route: list(data) for route in STREAMS}


FILTERS = pytest.mark.parametrize("event_filter", [None, hiding()], ids=["plain", "filtered"])


@FILTERS
async def test_it_goes_out_under_its_type_with_its_fields_and_its_call(make_app, mounted, event_filter):
    turn, call = await asked(make_app)
    api = await mounted(event_filter, events=[Cited, Audited])
    assert await sent(api, turn) == everywhere({"document_id": 7, "quote": "Hi", "toolCallId": call})
    assert data_of(await api.frames(turn, format="typed"), "docs.cited")[0]["event_type"] == "Cited"

    newer = await mounted(event_filter, events=[CitedV2])
    assert await sent(newer, turn) == everywhere({"key": "doc-7", "toolCallId": call})


async def test_a_live_turn_sends_the_same(make_service):
    api = (await make_service(**citing())).api
    frames = await api.ask("Hi")
    [start] = data_of(frames, "tool_call_start")
    assert data_of(frames, "docs.cited") == [{"document_id": 7, "quote": "Hi", "toolCallId": start["id"]}]
    for page in (AgUi(api), AiSdk(api)):
        text = json.dumps(await page.say("Hi"))
        assert ('"document_id": 7, "quote": "Hi", "toolCallId"' in text, "audit" in text) == (True, False)


@FILTERS
async def test_a_server_that_lacks_the_class_sends_it_as_it_was_stored(make_app, mounted, event_filter):
    turn, call = await asked(make_app)
    api, fields = await mounted(event_filter), {"document_id": 7, "quote": "Hi", "toolCallId": call}
    assert await sent(api, turn) == {**everywhere(fields), "typed": []}
    [typed] = data_of(await api.frames(turn, format="typed"), "extension")
    assert (typed["event_type"], typed["data"]) == ("ExtensionEvent", {"name": "docs.cited", "payload": fields})


@FILTERS
async def test_it_is_internal_if_it_was_stored_so_or_its_class_is_now(make_app, mounted, event_filter):
    turn, _ = await asked(make_app)
    api = await mounted(event_filter, events=[PrivateCited, PublicAudited])
    assert holding("docs.", await everything(api, turn)) == set()


@FILTERS
@pytest.mark.parametrize("format", ["protocol", "typed"])
async def test_a_stream_resumes_after_any_frame(make_app, mounted, event_filter, format):
    turn, _ = await asked(make_app)
    api = await mounted(event_filter, events=[Cited, Audited])
    frames = await api.frames(turn, format=format)
    assert [bool(frame.id) for frame in frames if frame.event == "docs.cited"] == [True]
    for place, frame in enumerate(frames):
        if frame.id:
            assert await api.frames(turn, frame.id, format=format) == frames[place + 1 :]


async def test_fields_keep_their_own_names_and_win_over_ours(make_app, mounted):
    class Booked(Event):
        model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)
        type: ClassVar[str] = "shop.Booked"
        first_day: date = Field(alias="from")
        toolCallId: str
        name: str = "graph_snapshot"

    @tool
    async def book(ctx: ToolContext, word: str) -> str:
        """Book it."""
        await ctx.emit(Booked(first_day=date(2030, 1, 2), toolCallId="mine"))
        return "booked"

    turn, _ = await asked(make_app, model=calling("book"), tools=[book], events=[Booked])
    fields = {"first_day": "2030-01-02", "toolCallId": "mine", "name": "graph_snapshot"}
    assert await sent(await mounted(events=[Booked]), turn, "shop.Booked") == everywhere(fields)


async def test_an_agents_event_names_no_call(make_app, mounted):
    class Citer:
        async def run(self, ctx):
            yield Cited(document_id=1)
            yield "Done."

    turn, _ = await asked(make_app, agent=Citer(), events=[Cited])
    assert await sent(await mounted(events=[Cited]), turn) == everywhere({"document_id": 1, "quote": ""})


async def test_an_agent_that_starts_over_takes_back_its_text_and_not_its_event(make_app, mounted):
    class Citer:
        runs = 0

        async def run(self, ctx):
            Citer.runs += 1
            yield "As it says"
            yield Cited(document_id=1)
            yield Cited(document_id=2, quote=f"run {Citer.runs}")
            yield ExtensionEvent(name="cited")
            if Citer.runs == 1:
                await stall()

    arguments = {"agent": Citer(), "events": [Cited], "lease_seconds": 0.3}
    first = await make_app(**arguments)
    turn, _ = await first.as_user("t1", "u1").start_chat_stream("Hi", "s")
    await until(first, turn, "extension")
    crash(first)
    await (await make_app(**arguments)).as_user("t1", "u1").wait(turn)
    api = await mounted(events=[Cited])
    wanted = [(1, ""), (2, "run 1"), (2, "run 2", True)]
    assert [tuple(data.values()) for data in (await sent(api, turn))["frames"]] == wanted
    chunks = json.loads((await everything(api, turn))["ai-sdk"])
    kept = chunks[chunks.index({"type": "reset-step"}) :]
    assert [tuple(part["data"].values()) for part in of_kind(kept, "data-docs.cited")] == wanted


async def test_an_unregistered_event_stays_an_extension(make_app, mounted):
    turn, _ = await asked(make_app, model=calling("cite"), tools=[cite])
    api, fields = await mounted(events=[Cited]), {"document_id": 7, "quote": "Hi"}
    assert await sent(api, turn) == {**everywhere(fields), "typed": []}
    [typed] = data_of(await api.frames(turn, format="typed"), "extension")
    assert typed["data"] == {"name": "docs.cited", "payload": fields}


async def test_a_filter_gets_the_class_and_may_hide_or_change_it(make_app, mounted):
    turn, call = await asked(make_app)
    seen = set()

    async def hide(event, caller):
        seen.add(type(event))
        return not isinstance(event, Cited)

    assert await sent(await mounted(hide, events=[Cited, Audited]), turn) == everywhere()
    assert {kind for kind in seen if "." in kind.type or issubclass(kind, ExtensionEvent)} == {Cited}
    changed = await mounted(changing("docs.cited", quote="(hidden)"), events=[Cited])
    assert await sent(changed, turn) == everywhere({"document_id": 7, "quote": "(hidden)", "toolCallId": call})


async def test_a_hidden_call_is_not_named(make_app, mounted):
    turn, _ = await asked(make_app)
    api = await mounted(hiding("tool_call_start"), events=[Cited])
    assert await sent(api, turn) == everywhere({"document_id": 7, "quote": "Hi"})


async def test_what_its_class_cannot_read_does_not_slip_past_a_filter(make_app, mounted):
    @tool
    async def cite_anew(ctx: ToolContext, word: str) -> str:
        """Cite a document."""
        await ctx.emit(CitedV2(key="private"))
        return "cited"

    turn, _ = await asked(make_app, model=calling("cite_anew"), tools=[cite_anew], events=[CitedV2])
    assert holding("private", await everything(await mounted(events=[Cited]), turn)) == STREAMS
    assert holding("private", await everything(await mounted(hiding("docs.cited"), events=[Cited]), turn)) == set()
