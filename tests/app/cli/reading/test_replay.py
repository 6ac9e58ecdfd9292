import asyncio
import json
import re
from types import SimpleNamespace

import pytest

from tests.support.author import call, table_names
from tests.support.turns import scripted, stall, until
from turnlog import tool
from turnlog.commands.debugging import replay
from turnlog.domain.events import conversation, internal, turn
from turnlog.testing import ToolCall

SECOND = 10**6
HOSTILE = "a\x1b]0;title\x07\x1b[2J\x9b1m\r\x08\u202e\n    +0.000  v9    end        completed"
RAW = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


@tool
async def order_status(order_id: str) -> str:
    """Where an order is."""
    return "Shipped"


@pytest.fixture
async def answered(make_app):
    bill = turn.UsageEvent(input_tokens=100, output_tokens=7, cost_usd="0.01")
    model = scripted(
        [turn.ThinkingDeltaEvent(text="Hm."), "Looking. ", ToolCall("order_status", {"order_id": "17"}), bill],
        ["It has ", "shipped.", bill],
    )
    app = await make_app(model=model, tools=[order_status])
    return await app.as_user("shop", "ann").ask("Where is order 17?", stream_id="orders", metadata={"ticket": 7})


def lines(result):
    """The timeline without its times and versions."""
    text = re.sub(r"\+\d+\.\d+ +v\d+|(?<=after )[\d.]+ m?s|(?<=digest )\w+", "", result.ok().out)
    return [" ".join(line.split()) for line in text.splitlines()]


async def test_a_turn_reads_as_a_timeline(cli, answered):
    shown = lines(await cli("replay", answered.operation_id))
    assert shown[0].startswith(f"Turn {answered.operation_id} of shop/ann, stream orders, at ")
    expected = [
        "user Where is order 17?",
        'with {"metadata": {"ticket": 7}}',
        "request model call 1 to scripted, digest",
        "thinking Hm.",
        "assistant Looking.",
        "usage model call 1 after : 100 tokens in, 7 out, cost $0.0100",
        'tool order_status({"order_id": "17"})',
        "result order_status, ok after : Shipped",
        "request model call 2 to scripted, digest",
        "assistant It has shipped.",
        "= completed after ; first token after ; 2 model calls; 1 tool call; 200 tokens in, 14 out, cost $0.0200",
    ]
    assert [line for line in shown if line in expected] == expected
    whole = lines(await cli("replay", "orders"))
    assert "Conversation orders of shop/ann" in whole[0]
    assert whole[-1] == "In all: 1 turn; 200 tokens in, 14 out, cost $0.0200"


async def test_json_gives_every_version_and_until_shows_the_state_there(cli, answered):
    events = (await cli("replay", answered.operation_id, "--json")).json_lines()
    assert {tuple(event) for event in events} == {("type", "version", "at", "data")}
    assert [event["version"] for event in events] == list(range(1, len(events) + 1))
    version = next(event["version"] for event in events if event["type"] == "tool_call_start")
    assert (await cli("replay", answered.operation_id, "--json", "--until", version)).json_lines() == events[:version]
    assert lines(await cli("replay", answered.operation_id, "--until", version))[-4:] == [
        f"State at version {version}:",
        "model scripted",
        "running tools order_status",
        "text so far Looking.",
    ]


async def test_an_export_reads_as_the_database_does(cli, answered, make_app, tmp_path):
    export = tmp_path / "report.jsonl"
    await (await make_app(worker=False)).export("orders", to=export)
    content = export.read_bytes()
    assert (await cli("replay", export)).ok().out == (await cli("replay", "orders")).ok().out
    for command in (["replay", answered.operation_id, "--until", 7], ["log"], ["usage"]):
        assert (await cli(*command, "--dsn", export)).ok().out == (await cli(*command)).ok().out
    assert f"turnlog log --dsn {export}" in (await cli("replay", "x", "--dsn", export)).error()
    assert export.read_bytes() == content
    export.write_bytes(b"\n".join(content.split(b"\n")[:3])[:-5])
    assert "line 3" in (await cli("replay", export)).err.lower()


async def test_the_figures_are_the_recorded_times(cli, author):
    author.at = start = 1_000 * SECOND
    operation_id = author.ask(author.open(), "Hi")
    started, ended = call("c1", "search", "found")
    for seconds, event in ((0.25, turn.TextDeltaEvent(text="One")), (1, started), (3.5, ended)):
        author.at = start + int(seconds * SECOND)
        author.add(operation_id, event)
    author.end(operation_id, "One")
    shown = (await cli("replay", operation_id)).ok().out
    assert re.search(r"\+3\.500 +v6 +result +search, ok after 2\.50 s: found", shown)
    assert "completed after 3.50 s; first token after 250 ms" in shown


async def test_it_writes_nothing_and_needs_no_read_model(cli, author, store):
    operation_id = author.turn(author.open(), "Hi")

    def contents():
        with store.reading() as sql:
            return {name: sql.rows(f"SELECT * FROM {name}") for name in table_names(store)}

    before = contents()
    for arguments in ([operation_id], ["s", "--full"], ["s", "--json", "--until", 2]):
        assert (await cli("replay", *arguments)).ok().out
    assert contents() == before


async def test_stored_text_reaches_the_terminal_neither_raw_nor_as_a_line_of_ours(cli, author):
    conversation_id = author.open()
    author.turn(
        conversation_id,
        HOSTILE,
        turn.ThinkingDeltaEvent(text=HOSTILE),
        turn.TextDeltaEvent(text=HOSTILE),
        *call(HOSTILE, HOSTILE, HOSTILE, key=HOSTILE),
        turn.UsageEvent(model=HOSTILE),
        turn.ExtensionEvent(name=HOSTILE, payload=HOSTILE),
        internal.DiagnosticEvent(source=HOSTILE, detail=HOSTILE),
        turn.ErrorEvent(code=HOSTILE, message=HOSTILE),
        model=HOSTILE,
        metadata={"key": HOSTILE},
        status="failed",
    )
    author.add(conversation_id, conversation.ConversationRenamedEvent(title=HOSTILE))
    for command in (["replay", "s"], ["replay", "s", "--full"], ["replay", "op_2", "--until", 6], ["log"], ["usage"]):
        shown = (await cli(*command)).ok().out
        assert "\\x1b[2J" in shown and not RAW.search(shown), command
        assert not re.search(r"^ {0,8}\+0\.000  v9    end", shown, re.MULTILINE)
    printed = (await cli("replay", "op_2", "--json")).ok().out
    assert not RAW.search(printed)
    assert json.loads(printed.split("\n")[0])["data"]["text"] == HOSTILE


async def test_follow_stays_with_a_live_turn_and_a_plain_replay_does_not(cli, make_app, capsys):
    app = await make_app(model=scripted(["So far", stall]))
    client = app.as_user("t", "u")
    operation_id, _ = await client.start_chat_stream("Hi", stream_id="s")
    await until(client, operation_id, "assistant_delta")
    assert lines(await cli("replay", operation_id))[-1] == "text so far So far"
    following, seen = asyncio.create_task(cli("replay", "s", "--follow")), ""
    async with asyncio.timeout(60):
        while "So far" not in (seen := seen + capsys.readouterr().out):
            await asyncio.sleep(0.01)
        await client.cancel_chat_operation(operation_id)
        assert any(line.startswith("end cancelled") for line in lines(await following))


@pytest.mark.parametrize("dsn", ["sqlite"], indirect=True)
async def test_the_pace_is_the_recorded_one_but_for_the_time_that_people_took(cli, author, monkeypatch):
    author.at = 1_000 * SECOND
    conversation_id = author.open()
    for _ in range(2):
        operation_id = author.ask(conversation_id, "Hi")
        author.at += 10 * SECOND
        author.end(operation_id)
        author.at += 3_600 * SECOND
    clock = [0.0]

    async def sleep(seconds):
        clock[0] += max(seconds, 0)

    monkeypatch.setattr(replay, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(replay, "asyncio", SimpleNamespace(sleep=sleep))
    (await cli("replay", "s")).ok()
    assert clock == [0]
    (await cli("replay", "s", "--speed", 4)).ok()
    assert clock == [pytest.approx((10 + 2 + 10) / 4)]


async def test_an_unknown_ambiguous_or_erased_id_gets_one_line(cli, author):
    author.turn(author.open("s", "t", "ann"), "From Ann")
    bobs = author.open("s", "t", "bob")
    operation_id = author.turn(bobs, "From Bob")
    assert re.search("No turn or conversation 'x' in .+ turnlog log", (await cli("replay", "x")).error())
    assert "t/ann, t/bob" in (await cli("replay", "s")).error(2)
    shown = (await cli("replay", "s", "--user-id", "bob")).ok().out
    assert "From Bob" in shown and "From Ann" not in shown
    assert "No turn" in (await cli("replay", operation_id, "--user-id", "ann")).error()
    author.erase(bobs, operation_id)
    assert "erased" in (await cli("replay", operation_id)).error()
