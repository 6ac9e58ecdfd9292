"""A backup takes over a turn from a model that fails."""

import pytest

from tests.support.cli import turnlog
from tests.support.lifecycle import picture, refund
from tests.support.strict_provider import Call, Fail, HttpError, Stop, StrictProvider, Text
from tests.support.turns import assert_sound, collect, of_type, scripted
from turnlog import ConfigurationError, Fallback, Refused, Turnlog
from turnlog.commands.ports.model import as_policy_block
from turnlog.domain.errors import ContextOverflowError, ModelError
from turnlog.events import UsageEvent
from turnlog.testing import ToolCall

DOWN = ModelError("Overloaded.", retryable=True)
USED = UsageEvent(input_tokens=10, output_tokens=3)


async def test_each_attempt_is_billed_under_its_own_model_and_the_next_turn_tries_the_primary(make_app):
    primary = scripted([USED, "Half an ans", DOWN], [USED, DOWN], ["Back."], id="primary")
    second, third = scripted([ConnectionError()], id="second"), scripted([USED, "Here."], id="third")
    app = await make_app(model=Fallback(primary, Fallback(second, third)), model_retries=1)
    client = app.as_user("t", "u")
    outcome = await client.ask("Hi", "s")
    assert (outcome.text, outcome.model, (await client.messages("s"))[1].model) == ("Here.", "third", "third")
    assert {row.model: row.calls for row in await client.usage(by=["model"])} == {"primary": 2, "second": 1, "third": 1}
    assert [notice.message for notice in of_type(await collect(client, outcome.operation_id), "notice")] == [
        "primary failed (model_error), so second answers.",
        "second failed (internal_error), so third answers.",
    ]
    assert [(await app.request(outcome.operation_id, n))["model"] for n in (2, 4)] == ["primary", "third"]
    assert (await app.rerun(outcome.operation_id)).difference is None
    following = await client.ask("Again", "s")
    assert (following.text, of_type(await collect(client, following.operation_id), "notice")) == ("Back.", [])
    await assert_sound(app)


@pytest.mark.parametrize("error", [as_policy_block(ModelError("Blocked.")), Refused("No.")], ids=["policy", "refused"])
async def test_a_block_or_a_refusal_does_not_fall_back(make_app, error):
    backup = scripted(["Sure."], id="backup")
    app = await make_app(model=Fallback(scripted([error]), backup))
    assert (await app.as_user("t", "u").ask("Hi")).error.message == str(error) and backup.requests == []


async def test_a_callbacks_error_does_not_fall_back_and_the_last_models_error_stands(make_app):
    def budget(ctx):
        if ctx.message == "broken":
            raise KeyError

    last = scripted([ModelError("Also down.")], id="last")
    app = await make_app(model=lambda ctx: Fallback(scripted([ModelError("Down.")]), last), before_model_call=budget)
    client = app.as_user("t", "u")
    assert (await client.ask("broken")).error.code == "internal_error" and last.requests == []
    outcome = await client.ask("Hi")
    assert outcome.error.message == "Also down."
    assert (await app.rerun(outcome.operation_id)).difference is None


async def test_a_turn_stays_with_its_backup_after_a_wait_even_if_both_have_one_name(make_app):
    primary, backup = scripted([ModelError("Down.")]), scripted([ToolCall("refund", {"word": "tea"})], ["Done."])
    client = (await make_app(model=Fallback(primary, backup), tools=[refund])).as_user("t", "u")
    waiting = await client.ask("Refund")
    await client.decide(waiting.operation_id, waiting.approvals[0].tool_call_id)
    assert ((await client.wait(waiting.operation_id)).text, len(primary.requests)) == ("Done.", 1)


async def test_a_model_that_the_turn_names_has_no_backup(make_app):
    named, backup = scripted([ModelError("Down.")], id="named"), scripted(["Here."], id="backup")
    client = (await make_app(model=Fallback("mock", backup), models=[named])).as_user("t", "u")
    assert (await client.ask("Hi", model_override="named")).status == "failed"


async def test_a_larger_window_takes_over_and_the_small_ones_limit_is_not_kept(make_app):
    small, large = scripted([ContextOverflowError("Too long.")], id="small"), scripted(["Read."], id="large")
    app = await make_app(model=Fallback(small, large))
    outcome = await app.as_user("t", "u").ask("word " * 5_000)
    assert outcome.text == "Read." and (await app.rerun(outcome.operation_id)).difference is None


@pytest.mark.parametrize(
    ("reply", "falls_back"),
    [
        (HttpError(401, "invalid x-api-key"), True),
        (HttpError(429, "Slow down", headers={"retry-after": "40"}), True),
        ([Text("Half"), Fail()], True),
        ("cannot take the file", True),
        ([Text("I won't."), Stop("refusal")], False),
        (HttpError(400, "Output blocked by content filtering policy"), False),
    ],
    ids=["key", "long wait", "mid-stream", "file", "refusal", "policy"],
)
async def test_from_one_provider_to_another(sqlite_dsn, tmp_path, reply, falls_back):
    with StrictProvider(reply, reply) as first, StrictProvider([Call("refund", {"word": "tea"})], "Done.") as second:
        no_files = {"media_types": []} if isinstance(reply, str) else {}
        models = first.model("anthropic", **no_files), second.model("responses")
        async with Turnlog(sqlite_dsn, model=Fallback(*models), model_retries=1, retry_seconds=0) as app:
            outcome = await app.as_user("t", "u").ask("Hi", attachments=[picture("cat")])
            assert (outcome.text == "Done.", second.rejections) == (falls_back, [])
            if falls_back:
                assert (await app.rerun(outcome.operation_id)).difference is None
        for model in models:
            await model.aclose()
    done = turnlog("rerun", outcome.operation_id, "--dsn", sqlite_dsn, cwd=tmp_path)
    assert done.code == 0, done


async def test_a_wrong_backup_is_refused_before_it_is_needed(sqlite_dsn, open_app):
    with pytest.raises(ConfigurationError, match="not NoneType"):
        Fallback("mock", None)
    with pytest.raises(ConfigurationError):
        await open_app(sqlite_dsn, model=Fallback("mock", "anthropic"))
