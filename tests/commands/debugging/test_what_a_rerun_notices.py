"""Changes that leave every request as it was, and results that must not pass for good ones."""

import asyncio
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator

from tests.commands.debugging.test_many_reruns import asked, judged
from tests.support.strict_provider import HttpError
from tests.support.turns import assert_sound, scripted
from turnlog import InvalidInputError, ToolError, Turnlog, testing, tool
from turnlog.application import internals
from turnlog.cli.rerun_summary import Summary
from turnlog.commands.debugging.compare import first_difference
from turnlog.commands.debugging.recording import Recording
from turnlog.commands.debugging.verdict import verdict_of
from turnlog.domain.events.turn import ApprovalRequestedEvent
from turnlog.events import UsageEvent
from turnlog.reruns import rerun_turn
from turnlog.testing import ScriptedModel, ToolCall


async def script(request):
    yield ToolCall("pay", {"n": 5}) if request.messages[-1].role == "user" else "Done."


def paying(check=lambda n: n, fault=None, **options):
    @tool(**options)
    def pay(n: Annotated[int, AfterValidator(check)]) -> str:
        if fault:
            raise fault
        return "Paid."

    return {"model": ScriptedModel(script), "tools": [pay]}


def too_much(n):
    raise ValueError("too much")


def broken(n):
    raise KeyError(n)


async def recorded(app, cancel=False):
    client = app.as_user("t", "u")
    outcome = await client.ask("Pay")
    for call in outcome.approvals:
        await (
            app.cancel(outcome.operation_id)
            if cancel
            else app.decide(outcome.operation_id, call.tool_call_id, approve=True)
        )
        await client.wait(outcome.operation_id)
    return outcome.operation_id


async def without_app(app, turn):
    return await rerun_turn(internals(Turnlog()), internals(app).parts.store, turn, None, as_recorded=True)


@pytest.mark.parametrize(
    ("old", "new", "cancel", "kind"),
    [
        ({"check": too_much}, {}, False, "the tool_call_end event"),
        ({"check": broken}, {}, False, "the tool_call_end event"),
        ({"needs_approval": broken}, {}, False, "the tool_call_end event"),
        ({"fault": ToolError("Invalid arguments for pay: try less")}, {}, False, None),
        ({"fault": KeyError()}, {}, False, None),
        ({"needs_approval": True}, {"approver": "operator"}, False, "the approvals"),
        ({"approver": "operator"}, {"needs_approval": True}, False, "the approvals"),
        ({"needs_approval": True}, {}, False, "the approvals"),
        ({}, {"needs_approval": True}, False, "the approvals"),
        ({"needs_approval": True}, {}, True, "the approvals"),
        ({"needs_approval": True}, {"approver": "operator"}, True, "the approvals"),
    ],
)
async def test_changed_checks_and_approval_rules_differ(open_app, sqlite_dsn, old, new, cancel, kind):
    app = await open_app(sqlite_dsn, **paying(**old))
    turn = await recorded(app, cancel)
    assert (await app.rerun(turn)).ok and (await without_app(app, turn)).ok
    difference = (await (await open_app(sqlite_dsn, **paying(**new))).rerun(turn)).difference
    assert (difference and difference.kind) == kind
    await assert_sound(app)


async def test_a_log_that_names_no_approver_fits_any(open_app):
    app = await open_app(":memory:", **paying(approver="operator"))
    turn, store = await recorded(app), internals(app).parts.store
    old, new = await Recording.read(store, turn), await Recording.read(store, turn)
    old.calls[0].events[:] = [
        type(it)(**it.model_dump(exclude={"approver"})) if isinstance(it, ApprovalRequestedEvent) else it
        for it in old.calls[0].events
    ]
    assert await first_difference(old, new, ()) is None


async def test_a_turn_that_did_not_complete_gets_no_invented_ending(open_app):
    speaking = asyncio.Event()

    async def failing(request):
        if (text := request.messages[-1].text) != "Fail":
            yield "Half"
        if text == "Slow":
            speaking.set()
            await asyncio.Event().wait()
        raise RuntimeError

    app = await open_app(":memory:", model=ScriptedModel(failing))
    ids = await asked(app, "Fail", "Break off")
    slow, _ = await app.as_user("t", "u").start_chat_stream("Slow", "chat")
    await speaking.wait()
    await app.cancel(slow)
    await app.as_user("t", "u").wait(slow)
    for verdict in (await judged(app, [*ids, slow])).values():
        again = verdict.result.rerun
        assert (verdict.ok, again.status, again.error, again.stop_reason) == (True, "stopped", None, None)


async def test_a_live_models_empty_answer_is_not_ok(open_app):
    async def silent(request):
        if request.messages[-1].role == "user":
            yield "Let me pay."
            yield ToolCall("pay", {"n": 5})

    app = await open_app(":memory:", **paying())
    turn = await recorded(app)
    for model in (scripted([" "]), ScriptedModel(silent)):
        verdict = (await judged(app, [turn], model=model))[turn]
        assert verdict.problem == "no_answer" and "empty" in verdict.reason


async def test_the_summary_shows_answers_that_were_cut_off_and_all_that_is_priced(open_app, capsys):
    async def partly_priced(request):
        first = request.messages[-1].role == "user"
        yield ToolCall("pay", {"n": 5}) if first else "Done."
        yield UsageEvent(input_tokens=9, output_tokens=9, cost_usd="0.2" if first else None)

    app = await open_app(":memory:", **paying())
    turn = await recorded(app)
    verdict = (await judged(app, [turn], model=ScriptedModel(partly_priced)))[turn]
    assert verdict.result.rerun.known_cost_usd == Decimal("0.2")
    side = verdict.result.rerun.model_copy(update={"stop_reason": "max_tokens", "cost_usd": None})
    summary = Summary([turn], live=True)
    summary.add(verdict_of(verdict.result.model_copy(update={"rerun": side})))
    summary.show("")
    out = capsys.readouterr().out
    assert "an answer cut off by length" in out and "rerun $0.2000 + ?" in out
    assert isinstance(verdict, testing.Verdict) and isinstance(verdict.result, testing.Rerun)


async def test_a_refused_key_is_not_tried_on_every_turn(open_app, provider):
    app = await open_app(":memory:")
    ids = await asked(app, *"abc")
    provider.queue(HttpError(401, "Bad key."))
    found = await judged(app, ids, model=provider.model("chat"), concurrency=1)
    assert [verdict.problem for verdict in found.values()] == ["no_answer", "not_rerun", "not_rerun"]
    assert len(provider.requests) == 1 and "key" in found[ids[2]].reason


async def test_a_check_may_fail_as_a_test_does_and_a_reference_names_its_turn(open_app):
    app = await open_app(":memory:")
    [turn] = await asked(app, "Hello")
    [verdict] = (await judged(app, [f"{turn}@3", turn], check=lambda result: pytest.fail("Rude"))).values()
    assert verdict.problem == "check_failed" and verdict.reason.startswith(f"The check failed: Rude ({__file__}:")
    with pytest.raises(InvalidInputError, match="an int"):
        await judged(app, [7])
