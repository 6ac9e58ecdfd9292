"""Spans and metrics of children, pending calls, fallbacks and rejected answers."""

import asyncio

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from tests.support.turns import eventually, scripted, until
from tests.support.waiting import Desk, delegating, doing
from turnlog import Domain, Fallback, Turnlog, tool
from turnlog.domain.errors import ModelError
from turnlog.testing import ScriptedModel, ToolCall


class Tracing(SpanProcessor):
    def __init__(self):
        self.open, self.ended, self.provider = {}, [], TracerProvider()
        self.provider.add_span_processor(self)

    def on_start(self, span, parent_context=None):
        self.open[span.context.span_id] = span

    def on_end(self, span):
        del self.open[span.context.span_id]
        self.ended.append(span)

    def named(self, start):
        return [span for span in self.ended if span.name.startswith(start)]

    async def finished(self, turns):
        await eventually(lambda: self.statuses().count("completed") == turns and not self.open)

    def statuses(self):
        return [span.attributes.get("turnlog.status") for span in self.named("invoke_agent")]


@pytest.fixture
def tracing():
    return Tracing()


async def test_a_child_on_another_worker_is_under_the_call_that_delegated(dsn, make_app, tracing):
    desk, elsewhere = Desk(), Tracing()
    async with Turnlog(dsn, **desk.arguments, tracer_provider=tracing.provider) as first:
        waiting = await first.as_user("t", "u").ask(doing(delegating(doing("refund", delegating("deep")))))
    assert not tracing.open
    second = await make_app(**desk.arguments, tracer_provider=elsewhere.provider)
    await second.decide(waiting.operation_id, waiting.approvals[0].tool_call_id)
    await elsewhere.finished(2)

    by_id = {span.context.span_id: span for span in tracing.ended}
    parents = {view.operation_id: view.parent_id for view in await second.log() if view.parent_id}
    runs = [span for it in (tracing, elsewhere) for span in it.named("invoke_agent")]
    of_children = [span for span in runs if span.attributes["turnlog.operation_id"] in parents]
    assert len(parents) == 2 and any(span in elsewhere.ended for span in of_children)
    assert len({span.context.trace_id for span in (runs[0], *of_children)}) == 1
    for span in of_children:
        call, child_id = by_id[span.parent.span_id], span.attributes["turnlog.operation_id"]
        assert (call.name, call.attributes["turnlog.child_id"]) == ("execute_tool delegate", child_id)
        above = by_id[call.parent.span_id].attributes["turnlog.operation_id"]
        assert above == span.attributes["turnlog.parent_id"] == parents[child_id]


async def test_a_childs_work_is_counted_once(make_app, tracing):
    app = await make_app(**Desk().arguments, tracer_provider=tracing.provider, metrics=True)
    client = app.as_user("t", "u")
    waiting = await client.ask(doing(delegating(doing("export"))))
    await client.resolve(waiting.operation_id, waiting.pending[0].tool_call_id, "done")
    await tracing.finished(2)
    assert sorted(span.name for span in tracing.named("chat")) == ["chat cheap"] * 2 + ["chat main"] * 2
    assert sorted((span.name, span.attributes.get("turnlog.pending")) for span in tracing.named("execute_tool")) == [
        ("execute_tool delegate", "child"),
        ("execute_tool export", "deferred"),
    ]
    assert sum(span.attributes["gen_ai.usage.input_tokens"] for span in tracing.named("invoke_agent")) == 40
    metrics = await app.metrics()
    assert "turnlog_time_to_first_token_seconds_count 1.0" in metrics
    assert 'turnlog_turns_total{status="completed"} 2.0' in metrics


async def test_a_suspended_turn_leaves_no_span_open(make_app, tracing):
    gate, desk = asyncio.Event(), Desk()

    async def slow(request):
        await gate.wait()
        yield "Done."

    domain = Domain("billing", model=ScriptedModel(slow, id="slow"))
    app = await make_app(**desk.arguments | {"domains": [domain]}, tracer_provider=tracing.provider)
    turn, _ = await app.as_user("t", "u").start_chat_stream(doing(delegating("Hi")))
    await eventually(lambda: tracing.statuses() and len(tracing.open) == 2)
    assert tracing.statuses() == ["suspended"]
    assert all(span.attributes.get("turnlog.operation_id") != turn for span in tracing.open.values())
    assert "chat slow" in [span.name for span in tracing.open.values()]
    gate.set()
    await tracing.finished(2)


async def test_a_fallback_and_a_rejected_answer_are_under_their_own_models(make_app, tracing):
    @tool(needs_approval=True)
    def pay() -> str:
        """Pay."""
        return "paid"

    backup = scripted([ToolCall("pay", {}, id="c")], ["seven"], ["7"], id="openai/backup")
    model = Fallback(scripted([ModelError("Down.")], id="anthropic/first"), backup)
    client = (await make_app(model=model, tools=[pay], tracer_provider=tracing.provider)).as_user("t", "u")
    turn = (await client.ask("Pay", output_type=int)).operation_id
    await client.decide(turn, "c")
    await until(client, turn, "message_end")
    await tracing.finished(1)
    assert [
        (span.name, span.attributes["gen_ai.provider.name"], span.attributes.get("error.type"))
        for span in tracing.named("chat")
    ] == [
        ("chat first", "anthropic", "incomplete"),
        ("chat backup", "openai", None),
        ("chat backup", "openai", "invalid_output"),
        ("chat backup", "openai", None),
    ]
    assert [span.attributes["gen_ai.request.model"] for span in tracing.named("invoke_agent")] == ["backup"] * 2
