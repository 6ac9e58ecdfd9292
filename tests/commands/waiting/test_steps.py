"""`ctx.step` in agents and tools, through a crash."""

import asyncio
from functools import partial

import pytest
from pydantic import BaseModel, Field, SecretStr

from tests.support.guards import CARD, GUARDS, leaks
from tests.support.lifecycle import exported
from tests.support.turns import assert_sound, collect, crash, eventually, of_type, scripted, stall
from turnlog import ConfigurationError, ConflictError, StepError, StepInterruptedError, ToolContext, TurnContext, tool
from turnlog.events import (
    AttemptSupersededEvent,
    ExtensionEvent,
    ThinkingDeltaEvent,
    ToolCallStartEvent,
    ToolResultEvent,
    UsageEvent,
)
from turnlog.testing import ToolCall


class Receipt(BaseModel):
    amount: int


class Till:
    """`await till.crash_point()` stops the first run dead, once all that it gave is durable."""

    def __init__(self, make_app):
        self.charges, self.crashed, self._make_app = [], False, make_app

    def charge(self, amount) -> Receipt:
        self.charges.append(amount)
        return Receipt(amount=amount)

    async def crash_point(self):
        if not self.crashed:
            await next(iter(self.app._inside.parts.worker.runners.values())).buffer.sync()
            self.crashed = True
            crash(self.app)
            await stall()

    async def run(self, run=None, output_type=None, **arguments):
        """The turn's events, as its user sees them."""
        if run:
            arguments["agent"] = type("Agent", (), {"run": staticmethod(run)})()
        self.app = await self._make_app(lease_seconds=0.3, **arguments)
        self.turn, _ = await self.app.as_user("t", "u").start_chat_stream("Pay", output_type=output_type)
        await eventually(lambda: self.crashed)
        self.app = await self._make_app(lease_seconds=0.3, **arguments)
        events = await collect(self.app.as_user("t", "u"), self.turn)
        await assert_sound(self.app)
        return events


@pytest.fixture
def till(make_app):
    return Till(make_app)


def streamed(events):
    return "".join(event.text for event in of_type(events, "assistant_delta"))


async def test_an_agent_runs_again_and_nothing_that_it_did_or_said_is_doubled(till):
    async def run(ctx):
        yield ThinkingDeltaEvent(text="Hm.")
        yield "Charging"
        yield ToolCallStartEvent(tool_call_id="c", tool_name="charge")
        first, second = await asyncio.gather(*(ctx.step("charge", till.charge, amount) for amount in (250, 5)))
        yield ToolResultEvent(tool_call_id="c", result="ok")
        yield UsageEvent(input_tokens=3)
        yield ExtensionEvent(name="progress", payload=1)
        yield f"Paid {first.amount}"
        await till.crash_point()
        yield f" and {second.amount} and {(await ctx.step('charge', till.charge, amount=1)).amount}."

    events = await till.run(run)
    assert sorted(till.charges) == [1, 5, 250]
    assert (streamed(events), events[-2].text) == ("ChargingPaid 250 and 5 and 1.", "Charging\n\nPaid 250 and 5 and 1.")
    once = ("thinking_delta", "tool_call_start", "tool_call_end", "usage", "extension")
    assert [len(of_type(events, name)) for name in (*once, "attempt_superseded")] == [1] * 5 + [0]
    with pytest.raises(ConflictError, match="only the built-in agent"):
        await till.app.rerun(till.turn)


@pytest.mark.parametrize(("before", "after"), [("One two", "One more"), ("One two", "One"), ("One", "")])
async def test_text_that_differs_on_the_second_run_is_withdrawn(till, before, after):
    async def run(ctx):
        await ctx.step("charge", till.charge, 1)
        for letter in after if till.crashed else before:
            yield letter
        await till.crash_point()

    events = await till.run(run)
    [withdrawn] = of_type(events, "attempt_superseded")
    assert withdrawn.after_version == 0 and streamed(events[events.index(withdrawn) :]) == events[-2].text == after


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_step_that_was_caught_running_runs_again_only_if_it_may(till, idempotent):
    async def slow():
        till.charges.append(1)
        await till.crash_point()
        return "paid"

    async def run(ctx):
        yield await ctx.step("slow", slow, idempotent=idempotent)

    events = await till.run(run)
    assert len(till.charges) == 1 + idempotent
    assert events[-2].text == "paid" if idempotent else events[-2].code == StepInterruptedError.code


async def test_changed_arguments_fail_the_turn_even_if_that_is_caught(till):
    async def run(ctx):
        try:
            await ctx.step("charge", till.charge, 5 if till.crashed else 250)
        except Exception:
            yield "Never mind."
        await till.crash_point()

    events = await till.run(run)
    assert (events[-2].code, till.charges, streamed(events)) == ("step_changed", [250], "")


async def test_a_step_that_raised_raises_again_without_running(till):
    class Local(Exception):
        pass

    def decline(kind):
        till.charges.append(kind)
        raise kind("Declined")

    caught = []

    async def run(ctx):
        for kind in (ValueError, Local):
            try:
                await ctx.step("decline", partial(decline, kind))
            except Exception as error:
                caught.append(error)
        await till.crash_point()
        yield "Sorry."

    await till.run(run)
    assert [type(error) for error in caught] == [ValueError, StepError] * 2
    assert isinstance(caught[1].__cause__, Local) and str(caught[1]) == str(caught[3])
    assert (str(caught[2]), len(till.charges)) == ("Declined", 2)


@pytest.mark.parametrize("kind", ["sync", "async", "changed"])
async def test_a_tool_that_has_taken_a_step_goes_on_after_a_crash(till, kind):
    loop = asyncio.get_running_loop()

    def sync(ctx: ToolContext) -> int:
        """Pay."""
        receipt = ctx.step("charge", till.charge, 250)
        if not till.crashed:
            asyncio.run_coroutine_threadsafe(till.crash_point(), loop).result(20)
        return receipt.amount

    async def awaiting(ctx: ToolContext) -> int:
        """Pay."""
        receipt = await ctx.step("charge", till.charge, 5 if till.crashed and kind == "changed" else 250)
        await till.crash_point()
        return receipt.amount

    pay = tool(name="pay")(sync if kind == "sync" else awaiting)
    events = await till.run(model=scripted([ToolCall("pay")], ["Done."]), tools=[pay])
    assert till.charges == [250]
    if kind == "changed":
        assert events[-2].code == "step_changed"
    else:
        assert [(it.result, it.outcome) for it in of_type(events, "tool_call_end")] == [("250", "ok")]
        assert (await till.app.rerun(till.turn)).difference is None


async def test_what_cannot_be_a_step_is_refused_with_the_cause(make_app):
    errors, runs = [], []

    class Own:
        async def run(self, ctx):
            for attempt in (
                lambda: ctx.step("", print),
                lambda: ctx.step("value", 7),
                lambda: ctx.step("argument", runs.append, object()),
                lambda: ctx.step("iterator", runs.append, iter([1])),
                lambda: ctx.step("result", object),
                lambda: ctx.step("outer", lambda: ctx.step("inner", runs.append, 1)),
            ):
                try:
                    await attempt()
                except Exception as error:
                    errors.append(str(error))
            yield "Done."

    def prompt(ctx):
        with pytest.raises(ConfigurationError, match="Only an agent or a tool"):
            ctx.step("prompt", print)

    assert (await (await make_app(agent=Own(), system_prompt=prompt)).as_user("t", "u").ask("Hi")).text == "Done."
    causes = (
        "name is empty",
        "takes a function",
        "functools.partial",
        "only once",
        "can't be logged",
        "inside the step",
    )
    assert [cause in error for cause, error in zip(causes, errors, strict=True)] == [True] * 6 and runs == []


@pytest.mark.parametrize("value", [{"cards": [CARD]}, {CARD: "visa"}, 4111111111111111])
async def test_a_guard_keeps_a_steps_result_out_of_the_log_and_gives_the_code_no_other(till, value):
    got = []

    def fail(card):
        raise ValueError(card)

    async def run(ctx):
        with pytest.raises(ValueError, match="card" if till.crashed else CARD):
            await ctx.step("fail", fail, CARD)
        got.append(await ctx.step("fetch", lambda card: value, CARD))
        await till.crash_point()
        yield "Done."

    events = await till.run(run, on_tool_result=GUARDS["on_tool_result"])
    assert (got, events[-2].code, "on_tool_result changed" in events[-2].message) == ([value], "step_failed", True)
    assert not leaks(log := await exported(till.app)) and b"4111111111111111" not in log


@pytest.mark.parametrize("again", ["Charging now.", "I will charge."])
async def test_a_repeated_call_still_parts_the_text_before_it_from_a_typed_answer(till, again):
    async def run(ctx):
        yield again if till.crashed else "I will charge."
        yield ToolCallStartEvent(tool_call_id="c", tool_name="charge")
        await ctx.step("charge", till.charge, 1)
        yield ToolResultEvent(tool_call_id="c", result="ok")
        yield '{"paid": 1' if till.crashed else '{"paid": 2'
        await till.crash_point()
        yield "}"

    answer = (await till.run(run, output_type=dict))[-2]
    assert (answer.text, answer.output) == (f'{again}\n\n{{"paid": 1}}', {"paid": 1})


async def test_an_idempotent_step_whose_result_was_redacted_runs_again(till, caplog):
    async def run(ctx):
        card = await ctx.step("fetch", lambda: CARD, idempotent=True)
        await till.crash_point()
        yield card[-4:]

    assert (await till.run(run, on_tool_result=GUARDS["on_tool_result"]))[-2].text == "1111"
    assert "step_result_redacted" in caplog.text and not leaks(await exported(till.app))


async def test_what_a_restarted_agent_withdraws_is_no_part_of_its_typed_answer(till):
    async def run(ctx):
        await ctx.step("charge", till.charge, 1)
        await till.crash_point()
        yield "A draft"
        yield AttemptSupersededEvent(attempt=1, after_version=0, reason="retry")
        yield '{"paid": 1}'

    assert (await till.run(run, output_type=dict))[-2].output == {"paid": 1}


@pytest.mark.parametrize("bound", [False, True])
async def test_branches_that_overtake_each_other_keep_their_own_results(till, bound):
    b_has_saved = asyncio.Event()

    async def fetch(name):
        if name == "a":
            await b_has_saved.wait()

    def save(name):
        till.charges.append(name)
        return name

    async def run(ctx):
        async def branch(name):
            await ctx.step("fetch", fetch, name)
            saved = await (ctx.step("save", partial(save, name)) if bound else ctx.step("save", save, name))
            b_has_saved.set()
            return name + saved

        both = await asyncio.gather(branch("a"), branch("b"))
        last = await ctx.step("save", save, "c")
        await till.crash_point()
        yield " ".join([*both, last])

    assert (getattr((await till.run(run))[-2], "text", None), till.charges) == ("aa bb c", ["b", "a", "c"])


class Login(BaseModel):
    password: SecretStr | None = None
    tries: int = Field(0, exclude=True)


@pytest.mark.parametrize(
    ("kind", "value"),
    [(bytes, b"\x89PNG"), (Login, Login(password="abc")), (list[Login], [Login(tries=5)]), (dict, {"x": float("inf")})],
    ids=["bytes", "secret", "excluded", "infinite"],
)
async def test_a_result_that_json_would_change_is_refused(sqlite_dsn, open_app, kind, value):
    def give() -> kind:
        return value

    class Own:
        async def run(self, ctx):
            yield repr(await ctx.step("give", give))

    error = (await (await open_app(sqlite_dsn, agent=Own())).as_user("t", "u").ask("Hi")).error
    assert error and error.code == "step_failed" and "would come back changed" in error.message


async def test_a_context_with_no_turn_only_calls_the_function():
    assert await TurnContext().step("add", sum, [1, 2], idempotent=True) == 3
    assert await asyncio.to_thread(ToolContext().step, "add", sum, [1, 2]) == 3
