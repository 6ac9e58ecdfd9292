import asyncio
import json

import httpx
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client.parser import text_string_to_metric_families

from tools.servers import accepts, free_port, wait_until
from turnlog import ConfigurationError, ToolError, tool
from turnlog.domain.errors import ModelError
from turnlog.events import UsageEvent
from turnlog.testing import ScriptedModel, ToolCall

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"


@tool
def look(what: str) -> str:
    raise ToolError("PRIVATE result")


@tool(needs_approval=True)
def pay() -> str:
    return "paid"


async def script(request):
    last = request.messages[-1]
    if last.role == "tool":
        yield "PRIVATE answer"
    elif last.text == "fail":
        raise ModelError("PRIVATE failure")
    else:
        yield ToolCall("pay", {}) if last.text == "pay" else ToolCall("look", {"what": "PRIVATE argument"})
    yield UsageEvent(input_tokens=10, output_tokens=2, cache_read_tokens=4)


SETUP = {"model": ScriptedModel(script, id="openai/gpt-x"), "tools": [look, pay]}


@pytest.fixture
def tracing():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    async def spans(runs=1):
        finished = exporter.get_finished_spans
        await asyncio.to_thread(wait_until, lambda: sum(s.name.startswith("invoke_agent") for s in finished()) == runs)
        return sorted(finished(), key=lambda span: span.start_time)

    return provider, spans


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


async def test_a_turn_has_spans_for_its_model_calls_and_tools_without_any_text(make_app, tracing):
    provider, spans = tracing
    await make_app(**SETUP, tracer_provider=provider)
    front = await make_app(worker=False)
    metadata = {"traceparent": f"00-{TRACE_ID}-b7ad6b7169203331-01"}
    await front.as_user("t", "u").ask("PRIVATE question", stream_id="s1", metadata=metadata)

    turn, *inner = await spans()
    assert [span.name for span in inner] == ["chat gpt-x", "execute_tool look", "chat gpt-x"]
    assert turn.context.trace_id == int(TRACE_ID, 16)
    assert all(s.parent.span_id == turn.context.span_id and s.start_time <= s.end_time <= turn.end_time for s in inner)
    assert (turn.attributes["gen_ai.conversation.id"], turn.attributes["gen_ai.usage.input_tokens"]) == ("s1", 20)
    assert inner[0].attributes["gen_ai.provider.name"] == "openai"
    assert inner[0].attributes["gen_ai.usage.cache_read.input_tokens"] == 4
    assert [span.status.is_ok for span in (turn, *inner)] == [True, True, False, True]
    assert not any("PRIVATE" in span.to_json() for span in (turn, *inner))


async def test_text_is_in_spans_when_asked_for(open_app, sqlite_dsn, tracing):
    provider, spans = tracing
    app = await open_app(sqlite_dsn, **SETUP, tracer_provider=provider, otel_content=True)
    await app.as_user("t", "u").ask("PRIVATE question")
    turn, _, call, chat = await spans()
    assert json.loads(turn.attributes["gen_ai.input.messages"])[0]["parts"][0]["content"] == "PRIVATE question"
    assert call.attributes["gen_ai.tool.call.result"] == "PRIVATE result"
    assert "PRIVATE answer" in chat.attributes["gen_ai.output.messages"]


async def test_a_failure_marks_the_turn_and_its_call(open_app, sqlite_dsn, tracing):
    provider, spans = tracing
    await (await open_app(sqlite_dsn, **SETUP, tracer_provider=provider)).as_user("t", "u").ask("fail")
    turn, chat = await spans()
    assert (turn.attributes["error.type"], chat.status.is_ok) == ("model_error", False)
    assert "PRIVATE" not in turn.to_json()


async def test_a_waiting_turn_holds_no_span_and_counts_one_first_token(make_app, tracing):
    provider, spans = tracing
    app = await make_app(**SETUP, tracer_provider=provider, metrics=True)
    client = app.as_user("t", "u")
    waiting = await client.ask("pay")
    assert (await spans())[0].attributes["turnlog.status"] == "waiting"
    assert samples(await app.metrics())["turnlog_live_turns", "waiting"] == 1

    await client.decide(waiting.operation_id, waiting.approvals[0].tool_call_id)
    await client.wait(waiting.operation_id)
    assert [span.attributes["gen_ai.operation.name"] for span in (await spans(2))[2:]] == [
        "invoke_agent",
        "execute_tool",
        "chat",
    ]
    await client.conversations()
    found = samples(await app.metrics())
    assert found["turnlog_live_turns", "waiting"] == found["turnlog_projector_lag_events", "streams"] == 0
    assert found["turnlog_time_to_first_token_seconds_count",] == found["turnlog_turns_total", "completed"] == 1
    assert found["turnlog_commit_seconds_count",] >= 4


async def test_a_read_model_that_nobody_advances_shows_its_lag(open_app, sqlite_dsn):
    app = await open_app(sqlite_dsn, worker=False, metrics=True)
    await app.as_user("t", "u").start_chat_stream("hi")
    found = samples(await app.metrics())
    assert found["turnlog_projector_lag_events", "streams"] > 0
    assert found["turnlog_live_turns", "ready"] == 1


async def test_a_worker_serves_metrics_on_its_own_port(open_app, sqlite_dsn):
    port = free_port()
    await open_app(sqlite_dsn, metrics_port=port)
    await asyncio.to_thread(wait_until, lambda: accepts(port))
    async with httpx.AsyncClient(trust_env=False) as http:
        assert samples((await http.get(f"http://127.0.0.1:{port}/metrics")).text)["turnlog_store_up",] == 1


async def test_metrics_that_are_off_say_how_to_switch_them_on(open_app, sqlite_dsn):
    with pytest.raises(ConfigurationError, match="TURNLOG_METRICS"):
        await (await open_app(sqlite_dsn)).metrics()
