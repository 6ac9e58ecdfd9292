"""A host's events inside a turn."""

import asyncio
import copy
import dataclasses
import inspect
import io
import pickle
from typing import ClassVar

import pytest

from tests.support.documents import Audited, Citations, Cited, CitedV2, calling, citing, quotes
from tests.support.lifecycle import events_in, exported
from tests.support.turns import assert_sound, collect, crash, of_type, scripted, stall, until
from turnlog import ConfigurationError, InvalidInputError, Projector, Table, ToolContext, tool
from turnlog.domain.options import TurnOptions
from turnlog.events import Event, ExtensionEvent, UnknownEvent


async def ask(app, message="kinase"):
    client = app.as_user("t", "u")
    return client, (await client.ask(message, "s")).operation_id


async def emitted(source, operation_id):
    return [item.event async for item in source.subscribe(operation_id) if item.tool_call_id]


async def test_everyone_gets_a_registered_event_as_its_class_with_its_call(make_app):
    app = await make_app(**citing(), projectors=[Citations()])
    client, operation_id = await ask(app)
    cited, audited = Cited(document_id=7, quote="kinase"), Audited(note="audit of kinase")
    [start] = of_type(await collect(client, operation_id), "tool_call_start")
    elsewhere = await make_app(events=[Cited, Audited], worker=False)
    for one in (app, elsewhere):
        assert await emitted(one.as_user("t", "u"), operation_id) == [cited]
        assert await emitted(one, operation_id) == [cited, audited]
        replayed = [item for item in await one.replay(operation_id) if "." in item.type]
        logged = [item async for item in one.events(types={"docs.cited", "docs.audited"})]
        for items in (replayed, logged):
            assert [(item.event, item.tool_call_id) for item in items] == [
                (cited, start.tool_call_id),
                (audited, start.tool_call_id),
            ]
    assert await app.query("citations", "SELECT turn, quote FROM {citations}") == [(operation_id, "kinase")]
    stored = [(line["type"], line.get("internal")) for line in events_in(await exported(app)) if "." in line["type"]]
    assert stored == [("docs.cited", None), ("docs.audited", True)]
    assert not (await app.rerun(operation_id)).difference
    await assert_sound(app)


async def test_a_process_that_lacks_the_class_carries_the_event_along(make_app, open_app, tmp_path):
    _, operation_id = await ask(await make_app(**citing()))
    plain = await make_app()
    cited = ExtensionEvent(name="docs.cited", payload={"document_id": 7, "quote": "kinase"})
    audited = UnknownEvent(name="docs.audited", payload={"note": "audit of kinase"})
    assert await emitted(plain.as_user("t", "u"), operation_id) == [cited]
    assert await emitted(plain, operation_id) == [cited, audited]
    shown = [(item.to_dict()["type"], item.to_dict()["data"]) for item in await plain.replay("s") if item.tool_call_id]
    assert shown == [("docs.cited", cited.payload), ("docs.audited", audited.payload)]
    assert (await plain.as_user("t", "u").ask("next", "s")).status == "completed"
    copy = await open_app(tmp_path / "copy.db", events=[Cited])
    await copy.import_(io.BytesIO(await exported(plain)))
    assert await emitted(copy.as_user("t", "u"), operation_id) == [Cited(document_id=7, quote="kinase")]
    await assert_sound(plain)


class Keys(Projector):
    name = "keys"
    types = frozenset({"docs.cited"})
    tables: ClassVar = {"keys": Table("position BIGINT, key TEXT")}

    def apply(self, sql, events):
        sql.insert("keys", ["position", "key"], [(logged.position, logged.event.key) for logged in events])


async def test_version_1_is_read_as_version_2_by_a_projector_a_subscriber_and_an_import(make_app, open_app, tmp_path):
    old = await make_app(**citing())
    client, operation_id = await ask(old)
    await client.record(Cited(document_id=8), stream_id="s")
    new = await make_app(events=[CitedV2], projectors=[Keys()])
    imported = await open_app(tmp_path / "copy.db", events=[CitedV2], projectors=[Keys()])
    export = await exported(old)
    assert {line["schema"] for line in events_in(export)} == {1}
    await imported.import_(io.BytesIO(export))
    for app in (new, imported):
        assert await app.query("keys", "SELECT key FROM {keys} ORDER BY position") == [("doc-7",), ("doc-8",)]
        assert await emitted(app.as_user("t", "u"), operation_id) == [CitedV2(key="doc-7")]
        replayed = [item.event for item in await app.replay("s") if item.type == "docs.cited"]
        assert replayed == [CitedV2(key="doc-7"), CitedV2(key="doc-8")]
    assert await exported(imported) == export


async def test_a_broken_upcaster_stops_its_projector_and_nothing_else(make_app):
    _, operation_id = await ask(await make_app(**citing()))
    broken = type("Broken", (CitedV2,), {"upcasters": {1: lambda fields: fields["absent"]}})
    app = await make_app(events=[broken], projectors=[Keys()])
    with pytest.raises(Exception, match="has stopped"):
        await app.query("keys", "SELECT 1")
    [failed] = [status for status in await app.projector_status() if status.state == "failed"]
    assert failed.error.startswith(f"docs.cited {operation_id}@")
    assert "its upcaster 1 raised KeyError('absent')" in failed.error
    client = app.as_user("t", "u")
    assert [event.name for event in await emitted(client, operation_id)] == ["docs.cited"]
    assert (await client.ask("next", "s")).status == "completed"
    assert len(await client.messages("s")) == 4
    assert any("its upcaster 1 raised" in problem for problem in (await app.verify()).problems if "Turn" in problem)
    await app.skip("keys", failed.failed_at, reason="It lacks a field.")
    await assert_sound(app)


async def test_an_event_is_hidden_if_it_was_internal_or_has_become_so(make_app):
    _, operation_id = await ask(await make_app(**citing()))
    swapped = [type("Hidden", (Cited,), {"internal": True}), type("Open", (Audited,), {"internal": False})]
    app = await make_app(events=swapped, projectors=[Citations()])
    assert await emitted(app.as_user("t", "u"), operation_id) == []
    assert await quotes(app) == ["kinase"]


async def test_a_projector_of_a_type_that_is_not_registered_is_refused(make_app):
    with pytest.raises(ConfigurationError, match=r"'docs\.cited'\. Pass its class in events="):
        await make_app(projectors=[Citations()])


async def test_a_projector_of_extensions_gets_no_hosts_event_however_pages_are_shared(make_app):
    class Extensions(Projector):
        name, types, tables = "extensions", frozenset({"extension"}), {"names": Table("name TEXT")}

        def apply(self, sql, events):
            sql.insert("names", ["name"], [(logged.event.name,) for logged in events])

    await ask(await make_app(**citing()))
    app = await make_app(projectors=[Extensions()])
    await app.rebuild()
    assert await app.query("extensions", "SELECT * FROM {names}") == []


async def test_unregistered_events_stay_extensions_and_internal_ones_reach_no_client(make_app):
    app = await make_app(**{**citing(), "events": []})
    client, operation_id = await ask(app)
    assert await emitted(client, operation_id) == [
        ExtensionEvent(name="docs.cited", payload={"document_id": 7, "quote": "kinase"})
    ]
    assert "audit" not in repr(await collect(client, operation_id))
    [hidden] = of_type(await emitted(app, operation_id), "diagnostic")
    assert (hidden.source, hidden.detail) == ("docs.audited", '{"note":"audit of kinase"}')


@pytest.mark.parametrize("way", ["calls", "runs", "awaits on its own loop", "sends to the loop"])
async def test_a_sync_tool_emits_once_however_it_tries(make_app, way):
    loop, event = asyncio.get_running_loop(), Cited(document_id=1)

    @tool
    def work(ctx: ToolContext, word: str) -> str:
        """Work."""

        assert inspect.iscoroutinefunction(ctx.emit)

        async def inner():
            await ctx.emit(event)

        {
            "calls": lambda: ctx.emit(event),
            "runs": lambda: asyncio.run(ctx.emit(event)),
            "awaits on its own loop": lambda: asyncio.run(inner()),
            "sends to the loop": lambda: asyncio.run_coroutine_threadsafe(ctx.emit(event), loop).result(),
        }[way]()
        return "worked"

    client, operation_id = await ask(await make_app(model=calling("work"), tools=[work], events=[Cited]))
    assert await emitted(client, operation_id) == [event]
    assert (await client.operation(operation_id)).tool_calls[0].result == "worked"


@pytest.mark.filterwarnings("error")
def test_a_sync_tools_unit_test_may_emit_too():
    emitting = ToolContext().emit(Cited(document_id=1))
    assert asyncio.run(emitting) is None
    ToolContext().emit(Cited(document_id=1))


async def test_a_tool_is_told_of_an_event_that_cannot_be_stored(make_app):
    class Scanned(Event):
        type: ClassVar[str] = "docs.scanned"
        image: bytes

    @tool
    def scan(ctx: ToolContext, word: str) -> str:
        """Scan."""
        with pytest.raises(InvalidInputError, match="Binary data needs") as refusal:
            ctx.emit(Scanned(image=b"\x89PNG"))
        ctx.emit(Scanned(image=b"text"))
        return str(refusal.value)

    client, operation_id = await ask(await make_app(model=calling("scan"), tools=[scan], events=[Scanned]))
    assert await emitted(client, operation_id) == [Scanned(image=b"text")]
    assert (await client.operation(operation_id)).tool_calls[0].outcome == "ok"


async def test_a_tool_that_runs_again_after_a_crash_logs_only_what_is_new(make_app):
    one, progress, runs = Cited(document_id=1), ExtensionEvent(name="progress", payload={"done": 1}), []

    @tool(idempotent=True)
    async def work(ctx: ToolContext, word: str) -> str:
        """Work."""
        runs.append(word)
        for event in (one, one, progress):
            await ctx.emit(event)
        if len(runs) == 1:
            await stall()
        for event in (one, Cited(document_id=2)):
            await ctx.emit(event)
        return "worked"

    arguments = {"model": calling("work"), "tools": [work], "events": [Cited], "lease_seconds": 0.3}
    first = await make_app(**arguments)
    operation_id, _ = await first.as_user("t", "u").start_chat_stream("go", "s")
    await until(first, operation_id, "extension")
    crash(first)
    second = await make_app(**arguments)
    assert await emitted(second, operation_id) == [one, one, progress, one, Cited(document_id=2)]
    assert runs == ["go", "go"]


async def test_a_repeat_that_differs_is_marked(make_app):
    runs = []

    @tool(idempotent=True)
    async def work(ctx: ToolContext, word: str) -> str:
        """Work."""
        runs.append(word)
        await ctx.emit(Cited(document_id=1, quote=f"run {len(runs)}"))
        if len(runs) == 1:
            await stall()
        await ctx.emit(Cited(document_id=2, quote="new"))
        return "worked"

    arguments = {"model": calling("work"), "tools": [work], "events": [Cited], "lease_seconds": 0.3}
    first = await make_app(**arguments)
    operation_id, _ = await first.as_user("t", "u").start_chat_stream("go", "s")
    await until(first, operation_id, "docs.cited")
    crash(first)
    second = await make_app(**arguments)
    live = [item async for item in second.subscribe(operation_id) if item.tool_call_id]
    replayed = [item for item in await first.replay(operation_id) if item.tool_call_id]
    for items in (live, replayed, [logged async for logged in first.events(types={"*.*"})]):
        assert [(item.event.quote, item.repeat) for item in items] == [
            ("run 1", False),
            ("run 2", True),
            ("new", False),
        ]


def test_a_context_can_still_be_copied_and_compared():
    assert copy.deepcopy(ToolContext()) == ToolContext(**dataclasses.asdict(ToolContext()) | {"options": TurnOptions()})
    assert pickle.loads(pickle.dumps(ToolContext(tool_name="a"))).tool_name == "a"


async def test_an_agent_that_starts_over_logs_its_event_once(make_app):
    class Agent:
        runs = 0

        async def run(self, ctx):
            Agent.runs += 1
            yield Cited(document_id=1)
            if Agent.runs == 1:
                await stall()
            yield CitedV2(key="not registered")
            yield "Done."

    first = await make_app(agent=Agent(), events=[Cited], lease_seconds=0.3)
    operation_id, _ = await first.as_user("t", "u").start_chat_stream("go", "s")
    await until(first, operation_id, "docs.cited")
    crash(first)
    events = await collect(await make_app(agent=Agent(), events=[Cited], lease_seconds=0.3), operation_id)
    assert of_type(events, "docs.cited") == [Cited(document_id=1)]
    assert [notice.code for notice in of_type(events, "notice")] == ["event_left_out"]
    assert (Agent.runs, events[-1].status) == (2, "completed")


async def test_a_scripted_model_may_yield_one(make_app):
    client, operation_id = await ask(await make_app(model=scripted([Cited(document_id=1), "Hi"]), events=[Cited]))
    assert Cited(document_id=1) in await collect(client, operation_id)


async def test_the_log_finds_a_turn_by_its_events_name_or_text(make_app):
    app = await make_app(**citing())
    _, operation_id = await ask(app)
    plain = await make_app(name="plain")
    other = (await plain.as_user("t", "u").ask("other")).operation_id
    for text in ("DOCS.CITED", "audit of", '"document_id":7'):
        assert [found.operation_id for found in await plain.log(text=text)] == [operation_id]
    await app.as_user("t", "u").record(Cited(document_id=1, quote='said "no"\0C:\\tmp'), operation_id=other)
    for text in ('said "no"', "C:\\tmp"):
        assert [found.operation_id for found in await plain.log(text=text)] == [other]


async def test_verify_names_a_field_that_was_renamed_with_no_upcaster(make_app):
    class Renamed(Event):
        type: ClassVar[str] = "docs.cited"
        document_id: int
        passage: str = ""

    class Extended(Cited):
        page: int = 0

    for _ in range(2):
        await ask(await make_app(**citing()))
    [problem] = (await (await make_app(events=[Renamed])).verify()).problems
    assert "of the type docs.cited, has quote, which its class ignores" in problem
    await assert_sound(await make_app(events=[Extended]))
