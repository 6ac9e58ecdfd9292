"""Tools, agents and callbacks that do ordinary things which a turn might take amiss."""

import asyncio
import contextlib

import pytest

from tests.support.turns import assert_sound, collect, eventually, of_type, scripted, stall
from turnlog import ConfigurationError, InvalidInputError, NotFoundError, Refused, ToolContext, tool
from turnlog.events import ErrorEvent
from turnlog.testing import ToolCall


async def fan_out() -> str:
    """Before Python 3.13 this leaves its task's `cancelling()` above 0."""

    async def fail():
        await asyncio.sleep(0)
        raise ValueError

    async with asyncio.TaskGroup() as group:
        group.create_task(fail())
    return "unreached"


async def fall_back(*_) -> str:
    with contextlib.suppress(ExceptionGroup):
        await fan_out()
    return "fallback"


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize("count", [1, 2])
async def test_a_task_group_that_fails_in_a_tool_is_no_cancel(open_app, sequential, count):
    @tool(sequential=sequential)
    async def careful() -> str:
        return await fall_back()

    @tool(sequential=sequential, timeout=0.05)
    async def slow() -> None:
        await fall_back()
        await stall()

    replies = [[ToolCall(name)] * count for name in ("fan_out", "careful", "slow")]
    tools = [tool(sequential=sequential)(fan_out), careful, slow]
    app = await open_app(":memory:", model=scripted(*replies, ["Done."]), tools=tools, before_model_call=fall_back)
    client = app.as_user("t", "u")
    outcome = await client.ask("Go")
    results = of_type(await collect(client, outcome.operation_id), "tool_call_end")
    assert [result.outcome for result in results] == ["error"] * count + ["ok"] * count + ["unknown"] * count
    assert (outcome.status, outcome.text) == ("completed", "Done.")


@pytest.mark.parametrize(
    "rule",
    [
        lambda action: action == "delete",
        lambda ctx, action: ctx.user_id == "u" and action == "delete",
        lambda action, context: context.user_id == "u" and action == "delete",
        lambda arguments: arguments["action"] == "delete",
        lambda ctx, arguments: ctx.user_id == "u" and arguments["action"] == "delete",
    ],
)
async def test_each_form_of_an_approval_rule_sees_the_arguments(open_app, rule):
    done = []

    @tool(needs_approval=rule)
    async def files(action: str) -> None:
        done.append(action)

    model = scripted([ToolCall("files", {"action": "list"}), ToolCall("files", {"action": "delete"})], ["Done."])
    outcome = await (await open_app(":memory:", model=model, tools=[files])).as_user("t", "u").ask("Go")
    assert (outcome.status, done) == ("waiting", ["list"])


async def test_an_error_that_is_no_exception_ends_the_turn(open_app):
    model = scripted(["So far", pytest.fail.Exception("secret")], ["Fine."])
    app = await open_app(":memory:", model=model, lease_seconds=600)
    client = app.as_user("t", "u")
    async with asyncio.timeout(30):
        outcome = await client.ask("Go", "s")
    assert (outcome.status, outcome.text, outcome.error.code) == ("failed", "So far", "internal_error")
    assert (await client.ask("Again", "s")).text == "Fine."
    await assert_sound(app)


async def test_an_agent_that_swallows_its_cancellation_is_closed_at_its_next_event(open_app):
    entered, steps = asyncio.Event(), []

    class Stubborn:
        async def run(self, ctx):
            with contextlib.suppress(asyncio.CancelledError):
                entered.set()
                await stall()
            yield "Late"
            steps.append("went on")

    client = (await open_app(":memory:", agent=Stubborn())).as_user("t", "u")
    operation_id, _ = await client.start_chat_stream("Go")
    await entered.wait()
    await client.cancel_chat_operation(operation_id)
    assert ((await client.wait(operation_id)).status, steps) == ("cancelled", [])


async def test_a_budget_holds_for_an_agent_of_the_users_own(open_app):
    ran = []

    class Agent:
        async def run(self, ctx):
            ran.append(ctx.tenant_id)
            yield "Hello"

    def hold(ctx):
        if ctx.tenant_id == "poor":
            raise Refused("The budget is used up.")

    app = await open_app(":memory:", agent=Agent(), before_model_call=hold)
    assert (await app.as_user("poor", "u").ask("Go")).error.code == "refused"
    assert (await app.as_user("rich", "u").ask("Go")).text == "Hello"
    assert ran == ["rich"]


async def test_a_call_from_another_event_loop_is_refused_and_stores_nothing(open_app):
    app = await open_app(":memory:")
    client, loop = app.as_user("t", "u"), asyncio.get_running_loop()
    with pytest.raises(ConfigurationError, match="another event loop"):
        await asyncio.to_thread(asyncio.run, client.ask("Go"))
    assert [event async for event in app.events()] == []
    outcome = await asyncio.to_thread(lambda: asyncio.run_coroutine_threadsafe(client.ask("Go"), loop).result(30))
    assert outcome.status == "completed"


@pytest.mark.parametrize("after", [None, "1", -1, 2**70])
async def test_a_position_that_is_none_of_the_logs_is_refused(open_app, after):
    with pytest.raises(InvalidInputError, match="position"):
        await anext((await open_app(":memory:")).events(after))


@pytest.mark.parametrize("failure", [ValueError("A filter refused it"), ErrorEvent(message="A filter refused it")])
async def test_a_message_that_an_agent_fails_on_does_not_spoil_the_next(open_app, failure):
    class Agent:
        async def run(self, ctx):
            said = [message.text for message in await ctx.history()]
            if "Poison" not in said:
                yield "|".join(said)
            elif isinstance(failure, Exception):
                raise failure
            else:
                yield failure

    client = (await open_app(":memory:", agent=Agent())).as_user("t", "u")
    failed = await client.ask("Poison", "s")
    assert (failed.status, (await client.ask("Hi", "s")).text) == ("failed", "Hi")
    assert (await client.messages("s"))[0].text == "Poison"
    edited, _ = await client.edit(failed.operation_id, "Milder")
    assert (await client.wait(edited)).text == "Milder"


async def test_a_tool_can_erase_its_own_conversation(make_app):
    async def forget_this(ctx: ToolContext) -> None:
        await client.delete(ctx.stream_id)

    async def is_gone():
        return not await client.conversations()

    app = await make_app(model=scripted([ToolCall("forget_this")], [stall]), tools=[forget_this])
    client = app.as_user("t", "u")
    operation_id, _ = await client.start_chat_stream("Forget this")
    await eventually(is_gone)
    with pytest.raises(NotFoundError):
        await client.wait(operation_id)


@pytest.mark.parametrize("default", ["mock", scripted(["Default."])])
async def test_a_provider_by_itself_means_the_model_that_was_given_for_it(open_app, default):
    app = await open_app(":memory:", model=default, models=[scripted(["Given."], id="anthropic/own")])
    outcome = await app.as_user("t", "u").ask("Go", provider_override="anthropic")
    assert (outcome.text, outcome.model) == ("Given.", "anthropic/own")
