"""`app.rerun_many`: each turn gets a verdict, whatever goes wrong with it."""

import asyncio
import os
import sys
import threading
from contextlib import aclosing
from pathlib import Path

import pytest

from tests.support.damage import damage
from tests.support.strict_provider import Call
from tests.support.turns import assert_sound
from turnlog import Attachment, ConfigurationError, Delegate, Domain, InvalidInputError, ToolContext, Turnlog, tool
from turnlog.commands.debugging import staging
from turnlog.commands.debugging.report import Difference
from turnlog.testing import ScriptedModel, ToolCall


async def asked(app, *messages, stream_id=None):
    client = app.as_user("t", "u")
    return [(await client.ask(message, stream_id)).operation_id for message in messages]


async def judged(app, turns, **options):
    return {verdict.operation_id: verdict async for verdict in app.rerun_many(turns, **options)}


async def test_only_the_turns_that_a_change_touches_differ_and_nothing_real_is_run(make_app, provider):
    ran = []

    def status(order: int) -> str:
        """Where an order is."""
        ran.append(order)
        return "On its way."

    provider.respond = lambda received: "Soon." if received.follows_tools else Call("status", {"order": 17})
    setup = {"model": provider.model("anthropic"), "tools": [status]}
    old = await make_app(**setup, system_prompt="Be brief.")
    ids = await asked(old, "One", "Refund", "Three", "Four", "Five", stream_id="chat")
    new = await make_app(**setup, system_prompt=lambda ctx: "Be kind." if ctx.message == "Refund" else "Be brief.")
    before = len(ran), len(provider.requests), len([logged async for logged in new.events()])

    found = await judged(new, await new.log())

    assert [found[key].problem for key in ids] == [None, "differs", None, None, None]
    assert found[ids[1]].result == await new.rerun(ids[1])
    assert not found[ids[1]] and "-Be brief.\n+Be kind." in str(found[ids[1]])
    assert (len(ran), len(provider.requests), len([logged async for logged in new.events()])) == before
    await assert_sound(new)


async def test_a_turn_that_cannot_be_rerun_is_not_ok_and_the_rest_go_on(make_app):
    @tool(needs_approval=True)
    def refund() -> str:
        return "Done."

    async def script(request):
        yield ToolCall("refund") if request.messages[-1].text == "Refund" else "Hi."

    class Own:
        async def run(self, ctx):
            yield "Mine."

    app = await make_app(model=ScriptedModel(script), tools=[refund])
    client = app.as_user("t", "u")
    first, last, damaged = await asked(app, "First", "Last", "Damaged")
    [waiting], [erased] = await asked(app, "Refund"), await asked(app, "Gone", stream_id="gone")
    own_app = await make_app(agent=Own(), name="own")
    [own] = await asked(own_app, "Hello")
    assert (await client.wait(waiting)).status == "waiting"
    await assert_sound(app)
    damage(app, damaged, "internal:model_response")

    async def erase_meanwhile(result):
        if result.operation_id == first:
            await app.erase(tenant_id="t", user_id="u", stream_id="gone", vacuum=False)
        return True

    turns = [first, waiting, erased, own, damaged, "op_none", last]
    found = await judged(app, turns, check=erase_meanwhile, concurrency=1)

    assert [verdict.problem for verdict in found.values()] == [None, *["not_rerun"] * 5, None]
    words = ["has not ended", "has been erased", "built-in agent", damaged, "No turn op_none"]
    assert all(word in found[key].reason for key, word in zip(turns[1:], words, strict=False)), found
    assert "has one of its own" in (await judged(own_app, [first]))[first].reason


async def test_only_true_passes_a_check(open_app):
    def refuse(error):
        raise error

    cases = {
        "True": (lambda: True, None, None),
        "False": (lambda: False, "check_failed", "returned False"),
        "reason": (lambda: "Too rude \ud800", "check_failed", "Too rude"),
        "empty": (lambda: "", "check_failed", "returned ''"),
        "assert": (lambda: refuse(AssertionError("no thanks")), "check_failed", "no thanks"),
        "None": (lambda: None, "check_error", "returned None"),
        "one": (lambda: 1, "check_error", "returned 1"),
        "list": (lambda: ["rude"], "check_error", "must return True"),
        "raises": (lambda: {}["key"], "check_error", f"KeyError: 'key' ({__file__}:"),
        "exit": (lambda: sys.exit(0), "check_error", "SystemExit"),
        "skip": (lambda: pytest.skip("later"), "check_error", "later"),
        "cancelled": (lambda: refuse(asyncio.CancelledError()), "check_error", "CancelledError"),
    }
    app = await open_app(":memory:")
    by_id = dict(zip(await asked(app, *cases), cases.values(), strict=True))

    def check(result):
        return by_id[result.operation_id][0]()

    async def async_check(result):
        return check(result)

    for given in (check, async_check):
        for key, verdict in (await judged(app, by_id, check=given)).items():
            _, problem, words = by_id[key]
            assert (verdict.ok, verdict.problem) == (problem is None, problem)
            assert words is None or words in verdict.reason
            assert verdict.model_dump_json()


async def test_a_check_sees_a_turn_that_differs_but_cannot_pass_it(open_app, sqlite_dsn):
    [turn] = await asked(await open_app(sqlite_dsn), "Hello")
    app = await open_app(sqlite_dsn, system_prompt="New.")
    assert (await judged(app, [turn], check=lambda result: True))[turn].problem == "differs"
    verdict = (await judged(app, [turn], check=lambda result: result.difference.kind))[turn]
    assert (verdict.problem, verdict.check_said) == ("differs", "the system prompt")
    assert str(verdict).endswith("\nCheck: the system prompt")


async def test_what_todays_code_raises_is_named_with_its_place(open_app, sqlite_dsn):
    [turn] = await asked(await open_app(sqlite_dsn), "Hello")
    app = await open_app(sqlite_dsn, system_prompt=lambda ctx: ctx.metadata["shop"])
    for model in (None, "mock"):
        verdict = (await judged(app, [turn], model=model))[turn]
        assert not verdict and f"The turn raised KeyError: 'shop' ({__file__}:" in verdict.result.rerun.error
        assert "KeyError: 'shop'" in str(verdict)


async def test_a_turn_or_a_check_that_hangs_is_given_up(open_app, sqlite_dsn):
    ids = await asked(await open_app(sqlite_dsn), "async", "sync", "check")
    released = threading.Event()

    def prompt(ctx):
        if ctx.message == "sync":
            released.wait()
        return asyncio.Event().wait() if ctx.message == "async" else ""

    app = await open_app(sqlite_dsn, system_prompt=prompt)
    tasks = len(asyncio.all_tasks())
    found = await judged(app, ids, check=lambda result: released.wait(), timeout=0.5)
    released.set()
    assert {verdict.problem for verdict in found.values()} == {"timed_out"} and len(found) == 3
    assert found[ids[0]].reason == "The rerun had not ended after 0.5 s."
    assert len(asyncio.all_tasks()) <= tasks + 2  # The application's own come and go.


async def test_so_many_run_at_once_and_none_goes_on_after_the_caller_leaves(open_app, sqlite_dsn):
    ids = await asked(await open_app(sqlite_dsn), *"abcdefgh")
    started, stopped, full = [], [], asyncio.Event()

    async def prompt(ctx):
        started.append(ctx.message)
        if len(started) == 3:
            full.set()
        try:
            await (full if ctx.message == "a" else asyncio.Event()).wait()
        finally:
            stopped.append(ctx.message)

    app = await open_app(sqlite_dsn, system_prompt=prompt)
    async with aclosing(app.rerun_many(ids, concurrency=3)) as verdicts:
        assert (await anext(verdicts)).operation_id == ids[0]
    assert sorted(started) == sorted(stopped) == ["a", "b", "c"]


async def test_reruns_at_once_keep_their_own_tool_results_and_leave_the_application_whole(open_app):
    def look_up(ctx: ToolContext, key: str) -> str:
        return f"Found for {ctx.message}"

    async def script(request):
        last = request.messages[-1].parts[0]
        yield last.result if last.type == "tool_result" else ToolCall("look_up", {"key": "k"}, id="same")

    app = await open_app(":memory:", model=ScriptedModel(script), tools=[look_up])
    ids = await asked(app, *"abcdef")
    for model in (None, ScriptedModel(script, id="other")):
        found = await judged(app, ids, model=model, concurrency=6)
        assert [found[key].result.rerun.text for key in ids] == [f"Found for {letter}" for letter in "abcdef"]
        assert all(found.values())
    assert (await app.as_user("t", "u").ask("g")).text == "Found for g"


async def test_children_replaced_and_cancelled_turns_are_each_rerun(open_app):
    speaking = asyncio.Event()

    def ask_billing() -> Delegate:
        return Delegate("billing", "What is owed?")

    async def script(request):
        text = request.messages[-1].text
        yield ToolCall("ask_billing") if text == "Bill" else "Hi."
        if text == "Slow":
            speaking.set()
            await asyncio.Event().wait()

    app = await open_app(":memory:", model=ScriptedModel(script), tools=[ask_billing], domains=[Domain("billing")])
    client = app.as_user("t", "u")
    _, replaced = await asked(app, "Bill", "Again", stream_id="chat")
    await client.wait((await client.regenerate(replaced))[0])
    slow, _ = await client.start_chat_stream("Slow", "chat")
    await speaking.wait()
    never_asked, _ = await client.start_chat_stream("Queued", "chat")
    for turn in (never_asked, slow):
        await app.cancel(turn)
    await client.wait(never_asked)

    found = await judged(app, await app.log())

    assert len(found) == 6 and [key for key, verdict in found.items() if not verdict] == [never_asked]
    assert "was cancelled before" in found[never_asked].reason
    await assert_sound(app)


async def test_a_conversations_history_is_read_once_with_its_files(open_app, monkeypatch):
    app, read, copies = await open_app(":memory:"), [], staging._copies
    file = Attachment(b"%PDF-1.4 Order 17", "application/pdf", "order.pdf")
    first = await app.as_user("t", "u").ask("Read this", "chat", attachments=[file])
    ids = [first.operation_id, *await asked(app, *"abcd", stream_id="chat")]
    monkeypatch.setattr(staging, "_copies", lambda rows, keys: read.extend(keys) or copies(rows, keys))
    assert all((await judged(app, ids, concurrency=1)).values())
    assert read == ids[:-1]


@pytest.mark.slow
async def test_an_mcp_server_is_started_once_for_all_and_then_stopped(open_app, tmp_path):
    server, starts = Path(__file__).parents[2] / "adapters/mcp/server.py", tmp_path / "starts"
    arguments = ["-c", 'echo $$ >> "$0"; exec "$1" "$2"', str(starts), sys.executable, str(server)]
    app = await open_app(":memory:", mcp_servers={"test": {"command": "sh", "args": arguments}})
    assert all((await judged(app, await asked(app, *"abcde"))).values())
    _, for_reruns = starts.read_text().split()
    with pytest.raises(ProcessLookupError):
        os.kill(int(for_reruns), 0)


async def test_a_wrong_call_is_refused_before_any_turn_runs(open_app):
    app = await open_app(":memory:")
    ids = await asked(app, "Hello")
    for turns, options in [([], {}), (ids[0], {}), ([7], {}), (ids, {"concurrency": 0}), (ids, {"timeout": 0})]:
        with pytest.raises(InvalidInputError):
            await judged(app, turns, **options)
    for options in [{"model": "nobody"}, {"model": "openai/gpt-4.1"}, {"check": "polite"}, {"check": lambda: True}]:
        with pytest.raises(ConfigurationError):
            await judged(app, ids, **options)


def test_blocking_code_gets_the_same():
    with Turnlog(":memory:").sync() as blocking:
        blocking.as_user("t", "u").ask("Hello")
        assert [verdict.ok for verdict in blocking.rerun_many(blocking.log())] == [True]


@pytest.mark.parametrize(
    ("where", "path", "kind"),
    [
        ("the tools of request 12", "tools[0].name", "the tools"),
        ("request 2", "input[3].content", "the messages"),
        ("request 2", "thinking.budget_tokens", "the request's thinking"),
        ("the tool_call_end event after request 1", "result", "the tool_call_end event"),
        ("the number of requests", "", "the number of requests"),
    ],
)
def test_a_kind_holds_for_any_request(where, path, kind):
    assert Difference(where=where, path=path, recorded=1, rerun=2).kind == kind
