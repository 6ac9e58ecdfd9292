import asyncio
import contextlib
import threading
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from tests.support.turns import assert_sound, collect, of_type, said, scripted
from turnlog import ConfigurationError, ToolContext, ToolError, tool
from turnlog.events import ExtensionEvent
from turnlog.testing import ToolCall


async def run_calls(open_app, tools, *calls, **arguments):
    model = scripted(calls, ["Done."])
    app = await open_app(":memory:", model=model, tools=tools, **arguments)
    client = app.as_user("north", "ann")
    operation_id, _ = await client.start_chat_stream("Go", metadata={"plan": "gold"})
    events = await collect(client, operation_id)
    assert events[-1].status == "completed"
    return of_type(events, "tool_call_end"), events, await collect(app, operation_id), model


def test_the_schema_comes_from_the_signature_and_hides_the_context():
    @tool
    def find(ctx: ToolContext, json: Annotated[str, Field(description="What")], title: Literal["a", "b"] = "a"):
        """Look it up."""

    assert find.spec.description == "Look it up."
    assert find.spec.parameters["required"] == ["json"]
    assert find.spec.parameters["properties"] == {
        "json": {"type": "string", "description": "What"},
        "title": {"type": "string", "enum": ["a", "b"], "default": "a"},
    }


def test_a_tool_that_no_model_could_call_is_refused_at_once():
    def opaque(lock: threading.Thread): ...

    for bad in (lambda: tool(opaque), lambda: tool(lambda: 1), lambda: tool(name="x", timeout=0)(lambda: 1)):
        with pytest.raises(ConfigurationError):
            bad()


async def test_a_tool_gets_typed_arguments_and_knows_its_caller(open_app):
    class Place(BaseModel):
        city: str

    async def weather(place: Place, days: int, ctx: ToolContext):
        await ctx.emit(ExtensionEvent(name="progress", payload=50))
        return {"for": [ctx.tenant_id, ctx.user_id, ctx.metadata["plan"]], "in": place.city, "days": days + 1}

    [end], events, _, _ = await run_calls(
        open_app, [weather], ToolCall("weather", {"place": {"city": "Ås"}, "days": "2"})
    )
    assert end.result == '{"for":["north","ann","gold"],"in":"Ås","days":3}'
    assert of_type(events, "extension") == [ExtensionEvent(name="progress", payload=50)]


async def test_sync_and_async_tools_run_at_the_same_time(open_app):
    together = threading.Barrier(3, timeout=30)

    def blocking() -> str:
        return str(together.wait())

    async def waiting() -> str:
        return str(await asyncio.to_thread(together.wait))

    calls = ToolCall("blocking", {}), ToolCall("waiting", {}), ToolCall("blocking", {})
    ends, *_ = await run_calls(open_app, [blocking, waiting], *calls)
    assert sorted(end.result for end in ends) == ["0", "1", "2"]


@pytest.mark.parametrize("error", [KeyError, TimeoutError, SystemExit, asyncio.CancelledError, StopIteration])
@pytest.mark.parametrize("in_thread", [False, True])
async def test_an_exceptions_text_is_for_operators_alone(open_app, error, in_thread):
    def broken():
        raise error("hunter2")

    async def broken_async():
        broken()

    chosen = tool(name="broken")(broken if in_thread else broken_async)
    [end], events, internal, model = await run_calls(open_app, [chosen], ToolCall("broken", {}))
    assert end.outcome == "error"
    assert "hunter2" not in repr((events, model.requests))
    assert "hunter2" in of_type(internal, "diagnostic")[0].detail


async def test_what_the_model_can_mend_is_told_to_it(open_app):
    def order(number: int) -> str:
        if number == 1:
            return "x" * 101
        raise ToolError(f"No order {number}.")

    calls = [ToolCall("order", {"number": n}) for n in (7, "seven", 1)] + [ToolCall("nope", {})]
    ends, _, _, model = await run_calls(open_app, [order], *calls, max_tool_result_bytes=100)
    assert {end.outcome for end in ends} == {"error"}
    told = [part.result for part in model.requests[-1].messages[-1].parts]
    for text, cause in zip(
        told, ["No order 7.", "number: Input should", "max_tool_result_bytes", "are: order"], strict=True
    ):
        assert cause in text


async def test_a_timeout_has_an_unknown_outcome(open_app):
    @tool(timeout=0.01)
    async def slow():
        await asyncio.sleep(60)

    [end], *_ = await run_calls(open_app, [slow], ToolCall("slow", {}))
    assert (end.outcome, "timed out" in end.result) == ("unknown", True)


async def test_later_turns_see_earlier_calls_even_in_another_process(make_app):
    def pop(items: list[str]) -> str:
        return items.pop()

    first = await make_app(
        model=scripted(["Looking.", ToolCall("pop", {"items": ["a", "b"]})], ["It is b."]), tools=[pop]
    )
    outcome = await first.as_user("t", "u").ask("Which?", stream_id="s")
    assert outcome.text == "Looking.\n\nIt is b."
    model = scripted(["Yes."])
    second = await make_app(model=model)
    await second.as_user("t", "u").ask("Sure?", stream_id="s")
    roles = [("user", "Which?"), ("assistant", "Looking."), ("tool", "b"), ("assistant", "It is b."), ("user", "Sure?")]
    assert said(model.requests[0]) == roles
    assert model.requests[0].messages[1].tool_calls[0].arguments == {"items": ["a", "b"]}
    await assert_sound(second)


async def test_a_model_that_never_stops_calling_meets_the_limit(open_app):
    model = scripted([ToolCall("nope", {})])
    outcome = await (await open_app(":memory:", model=model, max_model_calls=3)).as_user("t", "u").ask("Go")
    assert (outcome.status, outcome.error.code, len(model.requests)) == ("failed", "model_call_limit", 3)


async def test_a_tool_that_swallows_its_cancellation_starts_no_model_call(open_app):
    entered = asyncio.Event()

    async def stubborn() -> str:
        with contextlib.suppress(asyncio.CancelledError):
            entered.set()
            await asyncio.Event().wait()
        return "finished anyway"

    model = scripted([ToolCall("stubborn")], ["Too late."])
    client = (await open_app(":memory:", model=model, tools=[stubborn])).as_user("t", "u")
    operation_id, _ = await client.start_chat_stream("go")
    await entered.wait()
    await client.cancel_chat_operation(operation_id)
    assert (await client.wait(operation_id)).status == "cancelled"
    assert len(model.requests) == 1
