"""The group writer and the journal, seen from outside."""

import asyncio
import gc
import weakref

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.inside import parts, sql_store
from tests.support.turns import collect, eventually, of_type, scripted, stall, until
from turnlog import Turnlog
from turnlog.domain.errors import VersionConflictError
from turnlog.domain.events.base import Recorded
from turnlog.events import ExtensionEvent, ThinkingDeltaEvent
from turnlog.testing import ToolCall


async def test_the_first_delta_goes_at_once_and_later_ones_merge(make_app):
    seen = asyncio.Event()

    async def breathe():
        await asyncio.sleep(0.001)

    app = await make_app(model=scripted(["One", seen.wait, " two", breathe, " three"]), commit_window_ms=60_000)
    client = app.as_user("t", "u")
    operation_id, _ = await client.start_chat_stream("Count")
    assert (await until(client, operation_id, "assistant_delta")).text == "One"
    seen.set()
    deltas = of_type(await collect(client, operation_id), "assistant_delta")
    assert [delta.text for delta in deltas] == ["One", " two three"]


async def test_a_waiting_delta_goes_when_its_window_ends(open_app):
    seen = asyncio.Event()
    client = (await open_app(":memory:", model=scripted(["One", seen.wait, " two", stall]))).as_user("t", "u")
    operation_id, _ = await client.start_chat_stream("Count")
    async with asyncio.timeout(30):
        async for item in client.subscribe(operation_id):
            if item.event.type == "assistant_delta":
                seen.set()
                if item.event.text == " two":
                    break


async def test_many_turns_share_commits(make_app):
    app = await make_app()
    sizes = []
    parts(app).hooks.on_commit.append(lambda events, _: sizes.append(len(events)))
    outcomes = await asyncio.gather(*(app.as_user("t", "u").ask(f"Hi {n}") for n in range(40)))
    assert [outcome.text for outcome in outcomes] == [f"[mock] Responding to: Hi {n}" for n in range(40)]
    assert len(sizes) < 40


async def test_a_conflict_fails_only_its_own_unit(make_app):
    app = await make_app()

    def write(name, payload):
        return parts(app).writer.write([Recorded(name, 1, 1, ExtensionEvent(name="n", payload=payload))])

    results = await asyncio.gather(write("a", 1), write("a", 2), write("b", 3), return_exceptions=True)
    assert [type(result) for result in results] == [type(None), VersionConflictError, type(None)]
    assert [sql_store(app).read(name)[0].event.payload for name in "ab"] == [1, 3]


async def test_a_producer_that_never_pauses_is_slowed_by_the_buffer(open_app, sqlite_dsn):
    app = await open_app(sqlite_dsn, model=scripted(["x" * 10_000] * 600))
    commits = []
    parts(app).hooks.on_commit.append(
        lambda events, _: commits.append(sum(len(item.event.text) for item in events if "delta" in item.event.type))
    )
    assert len((await app.as_user("t", "u").ask("Go")).text) == 6_000_000
    assert max(commits) < 1_200_000


pieces = st.lists(st.tuples(st.booleans(), st.text("a\0\n\ud83d\ude00é", max_size=3), st.booleans()), max_size=12)


@settings(max_examples=40)
@given(pieces)
def test_any_pieces_reach_live_and_late_subscribers_alike(pieces):
    async def pause():
        await asyncio.sleep(0.001)

    async def check():
        script = []
        for thinking, text, paused in pieces:
            script += [ThinkingDeltaEvent(text=text) if thinking else text, *[pause] * paused]
        async with Turnlog(":memory:", model=scripted(script), commit_window_ms=0) as app:
            client = app.as_user("t", "u")
            operation_id, _ = await client.start_chat_stream("Go")
            live = await collect(client, operation_id)
            assert live == await collect(client, operation_id)
        assert live[-1].status == "completed"
        if not any(thinking for thinking, _, _ in pieces):
            whole = "".join(text for _, text, _ in pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            assert "".join(delta.text for delta in of_type(live, "assistant_delta")) == whole

    asyncio.run(check())


async def test_text_that_resumes_after_a_tool_does_not_wait_for_the_window(open_app):
    def ping() -> str:
        return "pong"

    model = scripted([ToolCall("ping")], ["Back.", stall])
    client = (await open_app(":memory:", model=model, tools=[ping], commit_window_ms=60_000)).as_user("t", "u")
    operation_id, _ = await client.start_chat_stream("go")
    async with asyncio.timeout(30):
        assert (await until(client, operation_id, "assistant_delta")).text == "Back."


async def test_a_finished_turn_leaves_nothing_for_the_garbage_collector(open_app):
    app = await open_app(":memory:")
    gc.collect()
    gc.disable()
    try:
        operation_id, _ = await app.as_user("t", "u").start_chat_stream("hello")
        buffer = weakref.ref(parts(app).worker.runners[operation_id].buffer)
        await eventually(lambda: buffer() is None, 10)
    finally:
        gc.enable()
