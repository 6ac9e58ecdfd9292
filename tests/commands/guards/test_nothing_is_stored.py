"""What a guard takes out is nowhere: in no byte of the database, and not in Redis, an export, a span or a log line."""

import asyncio
import logging
from itertools import takewhile

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.guards import CARD, GUARDS, leaks
from tests.support.lifecycle import exported
from tests.support.memory import block, fact
from tests.support.needs import running
from tests.support.strict_provider import Call, Text
from tests.support.strict_provider.fixtures import provider, wire  # noqa: F401
from tests.support.turns import assert_sound, collect, of_type, scripted
from tools.servers import Postgres
from turnlog import ToolError, tool
from turnlog.events import ResponseCompleteEvent, TextDeltaEvent, ToolCallStartEvent, ToolResultEvent
from turnlog.testing import ToolCall

ANSWER = f"Noted. It is {CARD}. Thanks!"
GUARDED = "Noted. It is [card]. Thanks!"
SPLITS = [(ANSWER[:place], ANSWER[place:]) for place in range(1, len(ANSWER))] + [tuple(ANSWER)]


@tool
def wallet(how: str = "") -> dict:
    """Look in the wallet."""
    if how:
        raise (ToolError if how == "declines" else ValueError)(f"No card {CARD}")
    return {"card": CARD}


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """A DSN, and what gives all the bytes of its files. PostgreSQL's include its write-ahead log."""
    if request.param == "sqlite":
        yield tmp_path / "chat.db", lambda: b"".join(file.read_bytes() for file in tmp_path.glob("chat.db*"))
        return
    with running(Postgres()) as server:

        def stored():
            server.execute("CHECKPOINT")
            files = [*server.folder.glob("data/base/*/*"), *server.folder.glob("data/pg_wal/0*")]
            return b"".join(file.read_bytes() for file in files)

        yield server.dsn(), stored


@pytest.mark.parametrize("guards", [GUARDS, {}], ids=["guarded", "unguarded"])
async def test_a_card_number_is_nowhere(database, open_app, redis_server, caplog, guards):
    """Without guards the same search finds it, which shows that it can."""
    caplog.set_level(logging.DEBUG, "turnlog")
    (dsn, stored), spans, tracing = database, InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    calls = [ToolCall("wallet", {"how": how}) for how in ("", "declines", "breaks")]
    model = scripted(calls, *SPLITS, [ANSWER, block(fact("card", f"Card {CARD}"))])
    telemetry = {"tracer_provider": tracing, "otel_content": True}
    app = await open_app(
        dsn, model=model, tools=[wallet], redis_url=redis_server.url, enable_hms=True, **telemetry, **guards
    )
    client = app.as_user("t", "u")
    result = {"role": "tool", "tool_call_id": "c", "content": CARD}
    function = {"name": "wallet", "arguments": {"cards": [CARD]}}
    calling = {"role": "assistant", "content": CARD, "tool_calls": [{"id": "c", "function": function}]}
    await client.import_messages("s", [{"role": "user", "content": CARD}, calling, result])
    for role in ("user", "assistant"):
        await client.add_message("s", f"Mine is {CARD}", role=role)
    turns = [(await client.ask(f"Pay with {CARD}", "s")).operation_id for _ in SPLITS]
    for start in (
        lambda: client.trigger("s", f"{CARD} was charged"),
        lambda: client.edit(turns[-1], f"No, {CARD}", fork=True),
        lambda: client.edit(turns[-1], f"No, {CARD}"),
    ):
        await client.wait(turn := (await start()).operation_id)
        turns.append(turn)

    requests = [await app.request(turn) for turn in turns]
    for turn in turns[:2] + turns[-4:]:
        assert (await app.rerun(turn)).difference is None
    await client.memory.list()
    await assert_sound(app)
    with redis_server.client() as redis:
        relayed = [redis.xrange(key) for key in redis.scan_iter()]
    assert relayed and caplog.text and not leaks(relayed) and not leaks(caplog.text)
    places = {
        "database": await asyncio.to_thread(stored),
        "export": await exported(app),
        "requests": requests,
        "model": model.requests,
        "spans": [span.to_json() for span in spans.get_finished_spans()],
    }
    assert [name for name, held in places.items() if leaks(held)] == ([] if guards else list(places))
    assert {turn.answer for turn in await app.log(limit=None)} == {GUARDED if guards else ANSWER}


async def test_a_providers_text_blocks_are_guarded_as_one_text(make_app, provider, wire):  # noqa: F811
    provider.queue([Text("It is 4111 11"), Text("11 1111 1111. ", "I'll look"), Call("wallet")], "Done.")
    model = provider.model(wire)
    app = await make_app(model=model, tools=[wallet], **GUARDS)
    client = app.as_user("t", "u")
    outcome = await client.ask("Hi", "s")
    assert (outcome.text, provider.rejections) == ("It is [card]. I'll look\n\nDone.", [])
    before_the_call = takewhile(
        lambda event: event.type != "tool_call_delta", await collect(client, outcome.operation_id)
    )
    assert "".join(event.text for event in of_type(before_the_call, "assistant_delta")) == "It is [card]. I'll look"
    assert not leaks(await exported(app))
    assert (await app.rerun(outcome.operation_id)).difference is None
    await assert_sound(app)
    await model.aclose()


async def test_an_agent_of_your_own_is_guarded_too(make_app):
    class Own:
        async def run(self, ctx):
            pieces = SPLITS[int(ctx.metadata["split"])]
            assert not leaks(ctx.message) and not leaks(await ctx.history())
            if ctx.metadata["calls"]:
                yield ToolCallStartEvent(tool_call_id="c", tool_name="wallet")
                yield ToolResultEvent(tool_call_id="c", result=CARD)
            yield pieces[0]
            yield {"progress": 1}
            for piece in pieces[1:]:
                yield TextDeltaEvent(text=piece)
            if ending := ctx.metadata["ending"]:
                yield ResponseCompleteEvent(text={"same": ANSWER, "other": f"In short: {CARD}"}[ending])

    app = await make_app(agent=Own(), **GUARDS)
    client = app.as_user("t", "u")
    for split in range(len(SPLITS)):
        for calls, ending, text in [
            (False, None, GUARDED),
            (True, "same", GUARDED),
            (True, "other", "In short: [card]"),
        ]:
            outcome = await client.ask(CARD, "s", metadata={"split": split, "calls": calls, "ending": ending})
            assert (outcome.status, outcome.text) == ("completed", text)
    assert not leaks(await exported(app))
    await assert_sound(app)
