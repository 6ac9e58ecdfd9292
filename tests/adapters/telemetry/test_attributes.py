import json
from datetime import datetime

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from tests.support.documents import Cited, citing
from turnlog import Turnlog
from turnlog.events import ToolCallStartEvent, ToolResultEvent, UsageEvent

CACHE_WRITES = ("gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_creation.input_tokens")


class Booking:
    async def run(self, ctx):
        arguments = {"at": datetime(2026, 3, 1, 9), "seats": {7}}
        yield ToolCallStartEvent(tool_call_id="c", tool_name="book", arguments=arguments)
        yield ToolResultEvent(tool_call_id="c", result="Booked.")
        yield "Done."
        yield UsageEvent(input_tokens=10, output_tokens=2, cache_write_tokens=6, model="openai/gpt-x")


async def attributes_by_operation(dsn):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    async with Turnlog(dsn, agent=Booking(), tracer_provider=provider, otel_content=True) as app:
        await app.as_user("t", "u").ask("Book it", temperature=0.5, seed=1, response_tokens=9)
    return {span.attributes["gen_ai.operation.name"]: span.attributes for span in exporter.get_finished_spans()}


async def test_cache_writes_have_both_names_and_every_name_is_the_conventions(sqlite_dsn):
    spans = await attributes_by_operation(sqlite_dsn)
    assert [spans["chat"].get(name) for name in CACHE_WRITES] == [6, 6]
    # The package's constants lag behind the conventions, and lack the newer name.
    known = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")} | {*CACHE_WRITES}
    assert {name for span in spans.values() for name in span if name.startswith("gen_ai.")} <= known


async def test_a_spans_content_is_the_json_that_the_log_holds(sqlite_dsn):
    arguments = (await attributes_by_operation(sqlite_dsn))["execute_tool"]["gen_ai.tool.call.arguments"]
    assert json.loads(arguments) == {"at": "2026-03-01T09:00:00", "seats": [7]}


async def test_a_hosts_events_and_ratings_add_nothing_to_spans_or_metrics(dsn):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    async with Turnlog(dsn, **citing(), metrics=True, tracer_provider=provider, otel_content=True) as app:
        client = app.as_user("t", "u")
        turn = (await client.ask("Hi")).operation_id
        await client.record(Cited(document_id=1), operation_id=turn)
        await client.rate(turn, "up")
        metrics = await app.metrics()
    spans = exporter.get_finished_spans()
    assert [span.name.split()[0] for span in spans] == ["chat", "execute_tool", "chat", "invoke_agent"]
    told = metrics + "".join(span.to_json() for span in spans)
    assert [word for word in ("*.*", "docs.", "audit of") if word in told] == []
