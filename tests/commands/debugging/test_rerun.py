import asyncio

import pytest

from tests.support.strict_provider import Call, Thinking, Usage
from tests.support.strict_provider.scenario import rerun_without_app
from tests.support.turns import scripted, stall, until
from turnlog import Attachment, Turnlog, tool
from turnlog.domain.errors import ConfigurationError, ConflictError, InvalidInputError, NotFoundError, ToolError
from turnlog.testing import ToolCall

PROMPT = "You work for a shop.\nBe brief."


@pytest.fixture
def ran():
    return []


@pytest.fixture
def status(ran):
    @tool
    async def status(order: int, verbose: bool = False) -> str:
        """Where an order is."""
        ran.append(order)
        await asyncio.sleep(0.02 * (order == 17))  # So that parallel results come in another order than the calls.
        return f"{order} is on its way"

    return status


@pytest.fixture
def shop(status):
    calls = [ToolCall("status", {"order": 17}), ToolCall("status", {"order": 18})]
    model = scripted(["Hello."], ["Let me ", "look.", *calls], ["Both are ", "on their way."], ["Bye."])
    return {"model": model, "tools": [status], "system_prompt": PROMPT}


async def middle_turn(app):
    client = app.as_user("t1", "u1")
    outcomes = [await client.ask(text, "main") for text in ("Hi", "Where are 17 and 18?", "Thanks")]
    return outcomes[1].operation_id


async def assert_no_difference(app, operation_id):
    assert (await app.rerun(operation_id)).difference is None
    assert (await rerun_without_app(app, operation_id)).difference is None


async def test_with_nothing_changed_nothing_differs_runs_or_is_written(make_app, shop, ran):
    charged = []
    app = await make_app(**shop, before_model_call=charged.append)
    operation_id = await middle_turn(app)
    before = [item async for item in app.events()]

    result = await app.rerun(operation_id)

    assert result.ok and result.rerun.text == result.recorded.text == "Let me look.\n\nBoth are on their way."
    assert (len(ran), len(shop["model"].requests), len(charged)) == (2, 4, 4)
    assert [item async for item in app.events()] == before


async def test_a_changed_system_prompt_is_pointed_at_in_every_format(sqlite_dsn, open_app, provider, wire, status):
    model = provider.model(wire)
    app = await open_app(sqlite_dsn, model=model, tools=[status], system_prompt=PROMPT)
    provider.queue([Thinking("hm"), "Hello."], [Thinking("so"), Call("status", {"order": 17})])
    operation_id = await middle_turn(app)
    sent = await app.request(operation_id, 1)

    app = await open_app(sqlite_dsn, model=model, tools=[status], system_prompt="You work for a shop.\nBe thorough.")
    result = await app.rerun(operation_id)

    assert not result.ok and result.difference.where == "the system prompt of request 1"
    assert str(result.difference).endswith(" You work for a shop.\n-Be brief.\n+Be thorough.")
    assert await app.request(operation_id, 1) == sent == provider.requests[1].body
    await model.aclose()


async def test_each_kind_of_change_is_named(sqlite_dsn, open_app, shop, status):
    operation_id = await middle_turn(await open_app(sqlite_dsn, **shop))

    async def where(**changes):
        today = await open_app(sqlite_dsn, **shop | changes, worker=False)
        difference = (await today.rerun(operation_id)).difference
        return difference.where, difference.path

    def broken(_):
        raise ConfigurationError("No prompt for this tenant.")

    reworded, gated = tool(description="Tracks.")(status.function), tool(needs_approval=True)(status.function)
    assert await where(system_prompt="") == ("the system prompt of request 1", "system")
    assert await where(tools=[reworded]) == ("the tools of request 1", "tools[0].description")
    assert await where(tools=[]) == ("the tools of request 1", "tools[0]")
    assert await where(tools=[gated]) == ("the approvals after request 1", "")
    assert await where(max_model_calls=1) == ("the events after request 1", "")
    assert await where(system_prompt=broken) == ("before the first request", "")


async def test_a_live_model_gets_the_recorded_results_and_runs_no_tool(open_app, shop, ran, provider):
    app, live = await open_app(":memory:", **shop), provider.model("anthropic")
    operation_id = await middle_turn(app)
    provider.queue([Call("status", {"order": 18, "verbose": False}), Call("status", {"order": 19}), Usage(500, 100)])
    provider.queue(["18 is coming.", Usage(500, 900)])

    result = await app.rerun(operation_id, model=live)

    assert result.ok and result.live and sorted(ran) == [17, 18]
    assert (result.rerun.text, str(result.rerun.cost_usd), result.rerun.model) == ("18 is coming.", "0.006", live.id)
    assert [call.outcome for call in result.rerun.tool_calls] == ["ok", "error"]
    sent = provider.requests[-1].text
    assert "Hello." in sent and "18 is on its way" in sent and "Thanks" not in sent
    await live.aclose()


async def test_approvals_and_failed_tools_are_replayed(open_app):
    @tool(needs_approval=True, approver="operator")
    async def refund(euros: int) -> str:
        """Refund."""
        raise ToolError("The till is closed.")

    calls = [ToolCall("refund", {"euros": euros}, id=str(euros)) for euros in (5, 500, "many")]
    app = await open_app(":memory:", model=scripted([*calls, ToolCall("nothing")], ["Sorry."]), tools=[refund])
    client = app.as_user("t1", "u1")
    operation_id = (await client.ask("Refund me.")).operation_id
    with pytest.raises(ConflictError, match="has not ended"):
        await app.rerun(operation_id)
    await app.decide(operation_id, "5")
    await app.decide(operation_id, "500", False, reason="Too much.")
    assert (await client.wait(operation_id)).text == "Sorry."
    await assert_no_difference(app, operation_id)


async def test_a_cancelled_turn_and_the_one_queued_behind_it_are_rerun(open_app):
    app = await open_app(":memory:", model=scripted(["Boil the water, then", stall], ["Done."]))
    client = app.as_user("t1", "u1")
    first, _ = await client.start_chat_stream("Tea?", "main")
    await until(client, first, "assistant_delta")
    second, _ = await client.start_chat_stream("Coffee?", "main", on_busy="interrupt")
    await client.wait(second)
    for operation_id in (first, second):
        await assert_no_difference(app, operation_id)


async def test_callbacks_see_the_recorded_ids_and_metadata(open_app):
    def prompt(ctx):
        return f"{ctx.tenant_id} {ctx.user_id} {ctx.stream_id} {ctx.operation_id} {ctx.metadata}"

    app = await open_app(":memory:", system_prompt=prompt)
    await assert_no_difference(app, (await app.as_user("t1", "u1").ask("Hi", metadata={"plan": "pro"})).operation_id)


async def test_what_was_recalled_then_is_used_and_nothing_is_remembered_again(open_app):
    app = await open_app(":memory:", enable_hms=True)
    client = app.as_user("t1", "u1")
    await client.memory.remember("My cat is called Tiddles.")
    operation_id = (await client.ask("What is my cat called?")).operation_id
    await client.memory.remember("My other cat is called Mog.")
    assert "Tiddles" in str(await app.request(operation_id))
    await assert_no_difference(app, operation_id)


async def test_a_strategy_turn_and_a_turn_of_a_fork_are_rerun(open_app, shop):
    app = await open_app(":memory:", **shop)
    client = app.as_user("t1", "u1")
    fork = await client.fork(await middle_turn(app))
    operation_id = (await client.ask("And 19?", fork, domain="strategy")).operation_id
    assert "Where are 17" in str(await app.request(operation_id))
    await assert_no_difference(app, operation_id)


async def test_a_models_own_settings_are_read_back_from_its_request(open_app, provider, wire):
    images = provider.model(wire)
    plain = provider.model(wire, "plain", media_types=(), extra_body={"service_tier": "flex"})
    app = await open_app(":memory:", model=images, models=[plain])
    client = app.as_user("t1", "u1")
    await client.ask("This?", "main", attachments=[Attachment(b"GIF89a...")])
    outcome = await client.ask("And?", "main", model_override=images.id, temperature=0.5, response_tokens=99)
    await assert_no_difference(app, outcome.operation_id)
    await assert_no_difference(app, (await client.ask("Or?", "main", model_override=plain.id)).operation_id)
    assert "service_tier" in provider.requests[-1].body and "not shown" in provider.requests[-1].text
    await asyncio.gather(images.aclose(), plain.aclose())


async def test_what_cannot_be_done_is_said(open_app):
    class Agent:
        async def run(self, ctx):
            yield "Mine."

    app, own = await open_app(":memory:"), await open_app(":memory:", agent=Agent())
    operation_id = (await app.as_user("t1", "u1").ask("Hi")).operation_id
    own_id = (await own.as_user("t1", "u1").ask("Hi")).operation_id
    for failing, kind, words in [
        (app.request("op_none"), NotFoundError, "op_none"),
        (app.rerun("op_none"), NotFoundError, "op_none"),
        (app.request(operation_id, 2), NotFoundError, "attempts are 1 to 1"),
        (app.request(operation_id, 0), InvalidInputError, "from 1"),
        (app.rerun(operation_id, model="gpt"), ConfigurationError, "Unknown model"),
        (app.rerun(operation_id, model="anthropic"), ConfigurationError, "ANTHROPIC_API_KEY"),
        (own.request(own_id), NotFoundError, "built-in agent"),
        (own.rerun(own_id), ConflictError, "built-in agent"),
        (Turnlog().rerun(operation_id), ConfigurationError, "not open"),
    ]:
        with pytest.raises(kind, match=words):
            await failing
