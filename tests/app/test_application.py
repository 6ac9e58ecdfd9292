import logging
import subprocess
import sys

import pytest
import structlog

from tests.support.turns import assert_sound, collect, of_type, said, scripted
from turnlog import Attachment, ConfigurationError, Domain, InvalidInputError, NotFoundError, Refused, Turnlog
from turnlog import events as ev
from turnlog.domain.errors import ModelError
from turnlog.testing import ToolCall

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40


async def test_a_client_sees_the_contracts_events_and_no_internal_one(make_app):
    app = await make_app(system_prompt="Secret prompt")
    client = app.as_user(tenant_id="t", user_id="u")
    operation_id, _ = await client.start_chat_stream("Hello")
    events = await collect(client, operation_id)
    assert list(dict.fromkeys(event.type for event in events)) == [
        "user_message", "model_selected", "message_start", "assistant_delta",
        "usage", "assistant_message", "message_end",
    ]  # fmt: skip
    assert "Secret prompt" not in repr(events)
    assert "Secret prompt" in repr(await collect(app, operation_id))
    logged = [item async for item in app.events()]
    assert [item.position async for item in app.events(after=logged[2].position)] == [i.position for i in logged[3:]]
    for stranger in (app.as_user("t", "other"), app.as_user("other", "u")):
        with pytest.raises(NotFoundError):
            await collect(stranger, operation_id)


@pytest.mark.parametrize(
    ("message", "arguments", "cause"),
    [
        (" \n\t", {}, "blank"),
        (None, {}, "is a string"),
        ("x" * 200_001, {}, "max_message_chars"),
        ("Hi", {"stream_id": ""}, "stream_id is empty"),
        ("Hi", {"stream_id": "a\0b"}, "NUL"),
        ("Hi", {"idempotency_key": "k" * 2_000}, "idempotency_key is longer"),
        ("Hi", {"on_busy": "wait"}, "on_busy"),
        ("Hi", {"temprature": 1}, "Unknown option 'temprature'"),
        ("Hi", {"temperature": float("nan")}, "temperature"),
        ("Hi", {"disabled_tools": "search"}, "disabled_tools"),
        ("Hi", {"metadata": {"when": object()}}, "must be JSON"),
        ("Hi", {"mentions": [{"type": "strategy", "id": "s"}] * 51}, "max_mentions"),
        ("Hi", {"mentions": [{"id": "s"}]}, "needs a type"),
        ("Hi", {"attachments": [Attachment(b"MZ", name="a.exe")]}, "not a PNG"),
        ("Hi", {"attachments": [Attachment(PNG * 600)]}, "max_attachment_bytes"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
async def test_bad_input_names_its_cause_and_stores_nothing(open_app, message, arguments, cause):
    app = await open_app(":memory:")
    with pytest.raises(InvalidInputError, match=cause):
        await app.as_user("t", "u").start_chat_stream(message, **arguments)
    assert [item async for item in app.events()] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"model": "gpt"}, "Unknown model 'gpt'"),
        ({"model": "anthropic"}, "ANTHROPIC_API_KEY"),
        ({"domain": "law"}, "Unknown domain 'law'"),
        ({"lease_seconds": 0}, "lease_seconds"),
        ({"lease": 5}, "no setting 'lease'"),
        ({"redis_url": "localhost"}, "Redis URL"),
        ({"agent": print}, "agent must be an object with run"),
    ],
)
async def test_a_wrong_set_up_is_refused_at_once(open_app, arguments, cause):
    with pytest.raises(ConfigurationError, match=cause):
        await open_app(":memory:", **arguments)


async def test_settings_come_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("TURNLOG_DSN", str(tmp_path / "env.db"))
    async with Turnlog():
        assert (tmp_path / "env.db").exists()
    monkeypatch.setenv("TURNLOG_COMMIT_WINDOW_MS", "soon")
    with pytest.raises(ConfigurationError, match="TURNLOG_COMMIT_WINDOW_MS"):
        Turnlog()


async def test_each_tenant_gets_its_own_model_prompt_tools_and_budget(open_app):
    models = {name: scripted([name]) for name in ("north", "south", "broke")}

    async def tools(ctx):
        return [len_of] if ctx.tenant_id == "north" else []

    def len_of(text: str) -> int:
        return len(text)

    def budget(ctx):
        if ctx.tenant_id == "broke":
            raise Refused("The budget is spent.")

    app = await open_app(
        ":memory:",
        model=lambda ctx: models[ctx.tenant_id],
        system_prompt=lambda ctx: f"Serve {ctx.tenant_id}.",
        tools=tools,
        before_model_call=budget,
        domains=[Domain("law", "Cite cases.")],
    )
    outcomes = {name: await app.as_user(name, "u").ask("Hi", domain="law") for name in models}
    assert [outcome.text for outcome in outcomes.values()] == ["north", "south", ""]
    assert (outcomes["broke"].error.code, outcomes["broke"].error.message) == ("refused", "The budget is spent.")
    north, south = models["north"].requests[0], models["south"].requests[0]
    assert (north.system, len(north.tools), len(south.tools)) == ("Serve north.\n\nCite cases.", 1, 0)
    await app.as_user("north", "u").ask("Hi", disabled_tools=["len_of"])
    assert not models["north"].requests[1].tools


async def test_the_model_is_the_override_else_the_last_else_the_default(make_app):
    client = (await make_app(model=scripted(["default"]))).as_user("t", "u")
    assert (await client.ask("Hi", "s", model_override="mock")).model == "mock"
    assert (await client.ask("Hi", "s", model_override="nonsense/1")).error.code == "configuration_error"
    assert (await client.ask("Hi", "s")).model == "mock"
    assert (await client.ask("Hi")).text == "default"


async def test_retries_are_bounded_and_the_conversation_goes_on(make_app):
    model = scripted(*[["Half", ModelError("Overloaded.", retryable=True)]] * 4, ["Back."])
    app = await make_app(model=model)
    outcome = await app.as_user("t", "u").ask("Hi", "s")
    assert (outcome.status, outcome.error.message, outcome.text, len(outcome.usage)) == (
        "failed",
        "Overloaded.",
        "Half",
        4,
    )
    assert (await app.as_user("t", "u").ask("Again", "s")).text == "Back."
    await assert_sound(app)


async def test_old_history_becomes_a_summary_that_other_processes_use(make_app):
    model = scripted(["word " * 60], context_window=1_500)
    app = await make_app(model=model)
    for n in range(70):
        await app.as_user("t", "u").ask(f"Question {n}", "s")
    summaries = [request for request in model.requests if request.purpose == "summary"]
    assert 3 < len(summaries) < 20
    assert "Question 0" in summaries[0].messages[0].text
    fresh = scripted(["Hm."], context_window=1_500)
    await (await make_app(model=fresh)).as_user("t", "u").ask("Last", "s")
    assert "summary" in said(fresh.requests[-1])[0][1]
    assert ("user", "Question 69") in said(fresh.requests[-1])
    await assert_sound(app)


async def test_an_attachment_is_stored_once_for_each_owner(make_app):
    model = scripted(["Nice."])
    app = await make_app(model=model)
    for user in ("ann", "ann", "bob"):
        await app.as_user("t", user).ask("Look", "s", attachments=[Attachment(PNG)])
    data = model.requests[0].messages[0].parts[0].data
    holders = [item.identity.user_id async for item in app.events() if data in item.event.model_dump_json()]
    assert holders == ["ann", "bob"]
    await assert_sound(app)


async def test_an_agent_of_the_users_own_cannot_break_its_turn(make_app):
    class Agent:
        async def run(self, ctx):
            yield ev.MessageStartEvent()
            yield ev.TextDeltaEvent(text=f"{len(await ctx.history())} {ctx.message} {ctx.model_id}")
            yield ev.ToolResultEvent(tool_call_id="never started", result="")
            yield {"not": "an event", "odd": {1, 2}}
            yield ev.ToolCallStartEvent(tool_call_id="left open", tool_name="t")
            yield ev.UsageEvent(input_tokens=5)

    app = await make_app()
    app.configure(create_agent_fn=lambda ctx: Agent(), resolve_model_id_fn=lambda ctx: "own-1")
    client = app.as_user("t", "u")
    await client.ask("One", "s")
    outcome = await client.ask("Two", "s")
    assert (outcome.status, outcome.text, outcome.usage[0].model) == ("completed", "3 Two own-1", "own-1")
    events = await collect(client, outcome.operation_id)
    assert [event.name for event in of_type(events, "extension")] == ["tool_call_end", "dict"]
    assert [event.outcome for event in of_type(events, "tool_call_end")] == ["unknown"]
    await assert_sound(app)


async def test_log_lines_name_the_turn_and_hold_no_text(open_app, caplog):
    def broken(word: str):
        raise ValueError(word)

    structlog.reset_defaults()
    model = scripted([ToolCall("broken", {"word": "hunter2"})], [RuntimeError("hunter2")])
    with caplog.at_level(logging.DEBUG, "turnlog"):
        outcome = (
            await (await open_app(":memory:", model=model, tools=[broken])).as_user("north", "u").ask("hunter2", "s")
        )
    assert "hunter2" not in caplog.text + outcome.error.message
    lines = [line for line in caplog.messages if "tool_failed" in line or "turn_failed" in line]
    assert len(lines) == 2
    assert all(f"tenant_id='north' stream_id='s' operation_id='{outcome.operation_id}'" in line for line in lines)


def test_an_embedded_turn_prints_nothing_and_imports_no_sdk_or_web_framework(tmp_path):
    program = """
import asyncio, sys, turnlog
assert "pydantic" not in sys.modules
async def main():
    async with turnlog.Turnlog(":memory:") as app:
        await app.as_user("t", "u").ask("Hi")
asyncio.run(main())
sys.exit(str({"anthropic", "openai", "fastapi", "psycopg", "redis", "numpy"} & set(sys.modules) or "") or 0)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr, list(tmp_path.iterdir())) == (0, "", "", [])
