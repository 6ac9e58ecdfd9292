import asyncio
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support.strict_provider import StrictProvider
from tests.support.turns import said, scripted, stall
from turnlog import Turnlog, tool
from turnlog.chat import ChatError, ChatOutcome, ChatRequest, build_provider, run_chat, select_runtime
from turnlog.testing import ToolCall

HI = ChatRequest("Hi", "t1", None, "mock", False, "generic")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def test_a_plain_chat_touches_no_disk(tmp_path):
    outcome = await run_chat(HI, build_provider(HI.model, HI.query))
    assert (outcome.text, outcome.runtime, outcome.status) == ("[mock] Responding to: Hi", "facade", "completed")
    assert outcome.memory_entries_used == 0 and outcome.duration_ms > 0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("asked", [{"enable_hms": True}, {"domain": "strategy"}, {"stream_id": "s"}, {"dsn": "my.db"}])
async def test_whatever_must_last_runs_on_a_database(asked, tmp_path):
    request = replace(HI, **asked)
    outcome = await run_chat(request, None)
    assert select_runtime(request) == outcome.runtime == "platform"
    async with Turnlog(asked.get("dsn"), worker=False, create=False) as app:
        assert (await app.operation(outcome.operation_id)).status == "completed"


async def test_a_dsn_in_the_environment_counts(monkeypatch, tmp_path):
    monkeypatch.setenv("TURNLOG_DSN", "env.db")
    assert select_runtime(HI) == (await run_chat(HI, None)).runtime == "platform"
    assert (tmp_path / "env.db").exists()


def test_further_fields_are_keywords_with_defaults():
    assert ChatOutcome("Hi", "facade", 0, 0, 1.0).status == "completed"
    with pytest.raises(TypeError):
        ChatRequest("Hi", "t1", None, "mock", False, "generic", "ada")


async def test_a_stream_id_carries_the_history_for_its_owner_alone(dsn):
    model, request = scripted(["Hello"]), replace(HI, dsn=dsn, stream_id="s")
    for changes in ({}, {"query": "Again"}, {"user_id": "bob"}):
        await run_chat(replace(request, **changes), model)
    assert said(model.requests[1]) == [("user", "Hi"), ("assistant", "Hello"), ("user", "Again")]
    assert said(model.requests[2]) == [("user", "Hi")]


async def test_recalled_memories_and_the_system_prompt_are_counted(dsn, make_app):
    await (await make_app()).as_user("t1", "local").memory.remember("My cat is called Miso.")
    request = replace(HI, query="What is my cat called?", dsn=dsn)
    without, with_memory = await run_chat(request, None), await run_chat(replace(request, enable_hms=True), None)
    assert (without.memory_entries_used, with_memory.memory_entries_used) == (0, 1)
    assert with_memory.system_prompt_tokens > without.system_prompt_tokens


async def test_the_requests_model_is_not_ignored_when_no_provider_is_given():
    with pytest.raises(ChatError, match="Unknown model 'gpt'"):
        await run_chat(replace(HI, model="gpt"), None)


async def test_a_given_provider_overrules_the_application():
    app = Turnlog(model=scripted(["The application's"]), system_prompt="Be brief.")
    app.configure(resolve_model_id_fn=lambda context: "mock")
    given = scripted(["The given one"])
    assert (await run_chat(HI, given, app=app)).text == "The given one"
    assert given.requests[0].system == "Be brief."


def test_a_provider_serves_one_event_loop_after_another():
    with StrictProvider("One", "Two") as server:
        provider = server.model("chat")
        assert [asyncio.run(run_chat(HI, provider)).text for _ in range(2)] == ["One", "Two"]


async def test_a_failed_turn_raises_with_how_far_it_got():
    with pytest.raises(RuntimeError) as raised:
        await run_chat(HI, scripted(["Half", ValueError("broken")]))
    assert isinstance(raised.value, ChatError)
    assert (raised.value.outcome.status, raised.value.outcome.text) == ("failed", "Half")


async def test_cancelling_the_call_cancels_the_turn(dsn, make_app):
    streaming = asyncio.Event()

    def on_event(event):
        assert not event.internal
        if event.type == "assistant_delta":
            streaming.set()

    chat = asyncio.create_task(run_chat(replace(HI, dsn=dsn), scripted(["Half", stall]), on_event=on_event))
    await streaming.wait()
    chat.cancel()
    with pytest.raises(asyncio.CancelledError):
        await chat
    assert [turn.status for turn in await (await make_app(worker=False)).log()] == ["cancelled"]


@pytest.mark.parametrize("approved", [True, False])
async def test_a_tool_runs_only_if_approved(approved):
    paid = []

    @tool(needs_approval=True)
    def refund(order_id: str) -> None:
        """Pay an order back."""
        paid.append(order_id)

    async def approve(request):
        return approved

    model = scripted([ToolCall("refund", {"order_id": "17"})], ["Done"])
    outcome = await run_chat(HI, model, app=Turnlog(tools=[refund]), approve=approve)
    assert (outcome.text, paid) == ("Done", ["17"] if approved else [])


async def test_it_leaves_other_turns_on_the_database_alone(dsn, make_app):
    server = await make_app(worker=False, name="cli")
    queued = await server.as_user("t1", "local").start_chat_stream("For another process")
    await run_chat(replace(HI, dsn=dsn), None)
    assert [item.type for item in await server.replay(queued.operation_id)] == ["user_message"]


def test_it_needs_no_command_line_library():
    check = "import sys, turnlog.chat; sys.exit(bool({'typer', 'click'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-P", "-c", check]).returncode == 0
