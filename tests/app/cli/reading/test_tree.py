"""Children, waits, steps, typed answers and fallbacks in `replay`, `log` and `status`."""

import asyncio
import re
import time
from itertools import pairwise

import pytest

from tests.support.lifecycle import exported
from tests.support.turns import eventually, scripted, until
from tests.support.waiting import Desk, delegating, doing
from turnlog import Fallback, ToolContext, tool
from turnlog.domain.errors import ModelError
from turnlog.testing import ToolCall

NESTED = doing(delegating(doing(delegating("deep"))), delegating("beside", "plain"))


@pytest.fixture
async def app(make_app):
    return await make_app(**Desk().arguments)


def labelled(text, label):
    """Each line with this label, as its depth and its text."""
    found = re.findall(rf"^((?:    \| )*) +\+[\d.]+  v\d+ +{label} +(.*)", text, re.MULTILINE)
    return [(margin.count("|"), rest) for margin, rest in found]


async def test_each_child_comes_once_under_the_call_that_started_it(app, cli):
    client = app.as_user("t", "u")
    turn = (await client.ask(NESTED, "s")).operation_id
    items = await app.replay(turn)
    assert "child_event" not in {item.type for item in items}
    starts = [(before, item) for before, item in pairwise(items) if item.type == "user_message"]
    assert sorted(item.depth for _, item in starts) == [1, 1, 2]
    for call, child in starts:
        assert (call.event.child_id, call.depth + 1) == (child.aggregate_id, child.depth)
        alone = [item for item in await app.replay(child.aggregate_id) if not item.depth]
        nested = [item for item in items if item.aggregate_id == child.aggregate_id]
        assert [item.event for item in nested] == [item.event for item in alone]
    turn_ids = {item.aggregate_id for item in items}
    assert [item for item in await app.replay("s") if item.aggregate_id in turn_ids] == items

    lines = (await cli("replay", turn, "--json")).json_lines()
    assert [(it.get("operation_id", turn), it.get("depth", 0)) for it in lines] == [
        (item.aggregate_id, item.depth) for item in items
    ]
    text = (await cli("replay", "s")).ok().out
    assert re.findall(r"^Turn (\w+)", text, re.MULTILINE) == [turn]
    assert sorted(labelled(text, "assistant")) == [
        (0, "ok: ok: re: deep | ok: re: beside"),
        (1, "ok: re: deep"),
        (1, "re: beside"),
        (2, "re: deep"),
    ]
    assert "with 3 child turns, 60 tokens in, 18 out, cost $1.5000\n" in text
    assert text.endswith("In all: 1 turn; 60 tokens in, 18 out, cost $1.5000\n")
    child = starts[0][1].aggregate_id
    assert f"stream s, child of {turn}, at" in (await cli("replay", child)).ok().out

    await client.rate(child, "down")
    assert [(await app.replay(turn))[-1].type, [it.type for it in await app.replay("s")].count("turn_rated")] == [
        "turn_rated",
        1,
    ]


async def test_an_export_of_a_fork_has_an_inherited_child_once(app, cli, tmp_path):
    client = app.as_user("t", "u")
    turn = (await client.ask(doing(delegating("shared")), "s")).operation_id
    await client.fork(turn, new_stream_id="fork")
    await client.delete("s")
    (file := tmp_path / "fork.jsonl").write_bytes(await exported(app, "fork"))
    assert labelled((await cli("replay", file)).ok().out, "asked") == [(1, "shared")]


async def test_what_a_child_waits_for_is_listed_and_replayed_with_who_gave_it(app, cli):
    client = app.as_user("t", "u")
    waiting = await client.ask(doing(delegating(doing("refund", "export", "pick_date"))), "s")
    turn, calls = waiting.operation_id, {call.tool_name: call for call in waiting.pending}
    [child] = [view.operation_id for view in await app.log() if view.parent_id]
    before = (await cli("replay", turn)).ok().out
    deadline = f"{calls['export'].expires_at:%Y-%m-%d %H:%M:%S} UTC"
    assert (1, f"result of export until {deadline}, call c1") in labelled(before, "pending")
    assert [depth for depth, _ in labelled(before, "pending") + labelled(before, "approval")] == [1, 1, 1]
    assert f"refund in {child}" in labelled(before, "waiting")[-1][1]
    assert re.search(rf"^    waiting for +child {child}$", before, re.MULTILINE)

    for command in ("log", "status"):
        rows = {re.search(r"op_\w+", row)[0]: row for row in re.findall(".*op_.*", (await cli(command)).ok().out)}
        assert f"of refund in {child}" in rows[turn] or f"of export in {child}" in rows[turn]
        assert all(it in rows[child] for it in (turn, "approval of refund", "client's result of pick_date"))
    listed = {view["operation_id"]: view["waits_for"] for view in (await cli("log", "--json")).json()}
    assert {it["kind"] for it in listed[turn]} == {"child", "approval", "deferred", "client"}

    version = (await app.replay(turn))[-1].version
    await client.decide(turn, waiting.approvals[0].tool_call_id)
    await app.resolve(turn, calls["export"].tool_call_id, "done\x1b[2J\nTurn op_1", actor="jobs")
    await client.resolve(turn, calls["pick_date"].tool_call_id, "Friday")
    await until(client, turn, "message_end")
    assert (await cli("replay", turn, "--until", version)).ok().out == before
    after = (await cli("replay", turn)).ok().out
    assert sorted(re.findall(r"result +(\w+), ok after .*, resolved by (\w+):", after)) == [
        ("export", "jobs"),
        ("pick_date", "u"),
    ]
    assert "\x1b" not in after and not re.search(r"^[ |]{0,12}Turn op_1$", after, re.MULTILINE)
    assert "WAITS FOR" not in (await cli("log")).ok().out


async def test_a_call_that_times_out_was_resolved_by_nobody(app, cli):
    client = app.as_user("t", "u")
    turn, _ = await client.start_chat_stream(doing(("export", {"timeout": 0.05})))
    await until(client, turn, "message_end")
    assert "resolved by nobody: No result came in time" in (await cli("replay", turn)).ok().out


async def test_following_stays_with_a_child_and_a_paced_replay_plays_its_time_once(make_app):
    gate, desk, seen = asyncio.Event(), Desk(), []

    @tool
    async def work() -> str:
        """Take a while."""
        await gate.wait()
        await asyncio.sleep(1)
        return "worked"

    app = await make_app(**desk.arguments | {"tools": [work, *desk.tools]})
    turn, _ = await app.as_user("t", "u").start_chat_stream(doing(delegating(doing("work"))))
    async for item in app.replay(turn, follow=True):
        seen.append(item)
        if item.depth and item.type == "tool_call_start":
            gate.set()
    assert seen == await app.replay(turn) and seen[-1].type == "message_end"

    async def is_played_once():
        began = time.monotonic()
        await app.replay(turn, speed=2)
        return 0.5 <= time.monotonic() - began < (seen[-1].at - seen[0].at).total_seconds() / 2 + 0.4

    await eventually(is_played_once)


async def test_a_fallback_a_rejected_answer_the_output_and_steps_each_have_a_line(make_app, cli):
    def fail():
        raise ValueError("declined")

    @tool
    async def pay(ctx: ToolContext) -> str:
        """Charge a card."""
        await ctx.step("charge", lambda: {"receipt": 7})
        return await ctx.step("charge", fail)

    backup = scripted([ToolCall("pay", {})], ['"seven"'], ["7"], id="backup")
    app = await make_app(model=Fallback(scripted([ModelError("Down.")], id="first"), backup), tools=[pay])
    outcome = await app.as_user("t", "u").ask("Pay", output_type=int)
    text = re.sub(r" after \d[\d.]* m?s", "", (await cli("replay", outcome.operation_id)).ok().out)
    assert {label: [it for _, it in labelled(text, label)] for label in ("fallback", "rejected", "output", "step")} == {
        "fallback": ["from first to backup, after model_error"],
        "rejected": ["model call 3 does not fit the schema: $: 'seven' is not of type 'integer'"],
        "output": ["7"],
        "step": [
            "charge in pay",
            'ended charge in pay, ok: {"receipt": 7}',
            "charge #2 in pay",
            'ended charge #2 in pay, raised builtins:ValueError: "declined"',
        ],
    }
    assert labelled(text, "event") == []


async def test_room_that_a_long_turn_made_has_a_line(make_app, cli):
    @tool
    def page() -> str:
        """A long page."""
        return "word " * 800

    model = scripted(*[[ToolCall("page", {})]] * 10, ["Done."], context_window=8_000)
    app = await make_app(model=model, tools=[page])
    turn = (await app.as_user("t", "u").ask("Read")).operation_id
    made = [item.event for item in await app.replay(turn) if item.type == "room_made"]
    assert made and labelled((await cli("replay", turn)).ok().out, "room made") == [
        (0, f"of its replies, {event.clipped} clipped and 0 summarised") for event in made
    ]
