"""`output_type`: an answer is checked, sent back with its errors, and given as its type."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, Field, field_validator

from tests.support.cli import turnlog
from tests.support.lifecycle import look_up
from tests.support.memory import block, fact
from tests.support.strict_provider import Call, Stop, Text
from tests.support.strict_provider.fixtures import provider, wire  # noqa: F401
from tests.support.turns import assert_sound, collect, of_type, said, scripted
from turnlog import InvalidInputError, OutputError, Turnlog
from turnlog.testing import ToolCall


class Triage(BaseModel):
    team: Literal["billing", "support"]
    urgency: int = Field(ge=1, le=5)


class Even(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def is_even(cls, number):
        if number % 2:
            raise ValueError("it must be even")
        return number


GOOD, BAD = '{"team": "billing", "urgency": 2}', '{"team": "sales", "urgency": 9}'
TRIAGE = Triage(team="billing", urgency=2)


async def test_an_answer_that_does_not_fit_is_sent_back_and_withdrawn(make_app):
    model = scripted(
        ["Sure!"], [BAD], ["Looking.", ToolCall("look_up", {"word": "tea"})], [f"```json\n{GOOD}\n```"], ["Bye"]
    )
    app = await make_app(model=model, tools=[look_up])
    client = app.as_user("t", "u")
    outcome = await client.ask("Triage this", "s", output_type=Triage)
    assert (outcome.output, len(outcome.usage), outcome.text) == (TRIAGE, 4, f"Looking.\n\n```json\n{GOOD}\n```")
    assert model.requests[0].output_schema == Triage.model_json_schema()
    assert "not JSON" in model.requests[1].messages[-1].text
    assert all(word in model.requests[2].messages[-1].text for word in ("$.team", "$.urgency", "maximum of 5"))
    assert model.requests[3].messages[:5] == model.requests[2].messages
    withdrawn = of_type(await collect(client, outcome.operation_id), "attempt_superseded")
    assert [event.reason for event in withdrawn] == ["invalid_output"] * 2
    assert (await client.wait(outcome.operation_id)).output == dict(TRIAGE)

    assert (await client.ask("Thanks", "s")).output is None
    assert model.requests[-1].output_schema is None and "sales" not in repr(said(model.requests[-1]))
    assert (await app.rerun(outcome.operation_id)).difference is None
    await assert_sound(app)


async def test_after_so_many_tries_the_turn_fails_with_its_own_code(make_app):
    model = scripted([BAD])
    app = await make_app(model=model, output_retries=1)
    outcome = await app.as_user("t", "u").ask("Triage this", output_type=Triage)
    assert (outcome.status, outcome.error.code, outcome.output, outcome.text) == ("failed", "invalid_output", None, "")
    assert len(model.requests) == 2 and "$.team" in outcome.error.message
    assert (await app.rerun(outcome.operation_id)).difference is None
    await assert_sound(app)


async def test_another_worker_checks_by_the_stored_schema_and_a_regenerate_keeps_it(make_app):
    await make_app(model=scripted([BAD], [GOOD]))
    client = (await make_app(worker=False)).as_user("t", "u")
    outcome = await client.ask("Triage this", output_type=Triage)
    assert outcome.output == TRIAGE
    again = await client.regenerate(outcome.operation_id)
    assert (await client.wait(again.operation_id, output_type=Triage)).output == TRIAGE


async def test_a_types_own_validators_count_where_the_turn_was_accepted(make_app):
    app = await make_app(model=scripted(['{"number": 1}'], ['{"number": 2}'], ['{"number": 3}']))
    outcome = await app.as_user("t", "u").ask("A number", output_type=Even)
    assert outcome.output == Even(number=2)
    assert (await app.rerun(outcome.operation_id)).difference is None
    with pytest.raises(OutputError, match="must be even"):
        await (await make_app(worker=False)).as_user("t", "u").ask("A number", output_type=Even)


@pytest.mark.parametrize(
    ("output_type", "wrong", "right", "value"),
    [
        (list[int], '["a"]', "[1]", [1]),
        (float, "NaN", "1.5", 1.5),
        (float, "1e999", "0", 0),
        (int | None, "[" * 5_000, "null", None),
        (datetime, '"soon"', '"2026-01-02T03:04:05"', datetime(2026, 1, 2, 3, 4, 5)),
        ({"type": "string", "pattern": r"^(?!x)\w+$"}, '"xy"', '"yx"', "yx"),
        (
            {"$schema": "http://json-schema.org/draft-07/schema#", "items": {"$ref": "#"}, "type": "array"},
            "[1]",
            "[[]]",
            [[]],
        ),
        ({}, "", "7", 7),
    ],
    ids=str,
)
async def test_any_type_or_schema_will_do(sqlite_dsn, open_app, output_type, wrong, right, value):
    await open_app(sqlite_dsn, model=(model := scripted([wrong], [right])))
    outcome = await (await open_app(sqlite_dsn, worker=False)).as_user("t", "u").ask("Say", output_type=output_type)
    assert (outcome.status, outcome.output, len(model.requests)) == ("completed", value, 2)


@pytest.mark.parametrize(
    "output_type",
    [
        object(),
        Turnlog,
        "Triage",
        {"type": "thing"},
        {"pattern": "("},
        {"pattern": "a{" + "9" * 5_000 + "}"},
        {"items": {"pattern": "(a{1000}){1000}"}},
        {"pattern": "(" * 20 + "[)]" + "+)" * 20},
        {"anyOf": [{"pattern": f"{letter}{{60000}}"} for letter in "ab"]},
        {"pattern": "(?x)(a{1 000}){1 000}"},
        {"$ref": "http://127.0.0.1:9/schema"},
        {"$ref": "#/$defs/missing"},
        {"$ref": "#/title", "title": "x"},
        {"items": {"$schema": "http://json-schema.org/draft-07/schema#"}},
        {"description": "x" * 2**16},
    ],
    ids=lambda given: str(given)[:30].partition(" at ")[0],
)
async def test_a_wrong_type_is_refused_before_anything_is_stored(sqlite_dsn, open_app, output_type):
    app = await open_app(sqlite_dsn)
    with pytest.raises(InvalidInputError, match="output_type"):
        await app.as_user("t", "u").ask("Say", output_type=output_type)
    assert await app.log() == []


async def test_usual_patterns_are_taken(sqlite_dsn, open_app):
    address = "|".join(rf"(?:[0-9a-f]{{1,4}}:){{{n}}}(?::[0-9a-f]{{1,4}}){{1,7}}" for n in range(1, 8))
    client = (await open_app(sqlite_dsn, model=scripted(['"1.50"']))).as_user("t", "u")
    assert (await client.ask("Say", output_type=Decimal)).output == Decimal("1.50")
    assert (await client.ask("Say", output_type={"pattern": rf"{address}|[:/(]|\(|^.{{1,100000}}$"})).output == "1.50"


@pytest.mark.parametrize("own_agent", [False, True])
async def test_an_escape_gets_no_text_past_the_guard(make_app, own_agent):
    class Own:
        async def run(self, ctx):
            yield '["M\\u00fcller"]'

    answers = {"agent": Own()} if own_agent else {"model": scripted(['["M\\u00fcller"]'], ['["Müller", "a\\nb"]'])}
    app = await make_app(**answers, on_output=lambda ctx, text: text.replace("Müller", "[name]"))
    outcome = await app.as_user("t", "u").ask("Who?", output_type=list[str])
    assert outcome.output == (None if own_agent else ["[name]", "a\nb"])
    assert outcome.status == ("failed" if own_agent else "completed")


async def test_an_escape_gets_no_key_past_the_guard(sqlite_dsn, open_app):
    model = scripted(['{"M\\u00fcller": 1}'], ["{}"])
    app = await open_app(sqlite_dsn, model=model, on_output=lambda ctx, text: text.replace("Müller", "[name]"))
    assert (await app.as_user("t", "u").ask("Who?", output_type=dict)).output == {}


DOUBLING = {f"n{n}": {"allOf": [{"$ref": f"#/$defs/n{n + 1}"}] * 2} for n in range(50)} | {"n50": {}}


@pytest.mark.parametrize(
    "schema",
    [{"$ref": "#"}, {"$defs": DOUBLING, "$ref": "#/$defs/n0"}, {"pattern": "^(a|a)*$"}],
    ids=["loop", "doubling", "pattern"],
)
async def test_a_schema_that_would_take_for_ever_fails_its_turn(sqlite_dsn, open_app, schema):
    app = await open_app(sqlite_dsn, model=scripted([f'"{"a" * 60}b"']))
    assert (await app.as_user("t", "u").ask("Say", output_type=schema)).error.code == "invalid_output"


async def test_each_provider_is_asked_in_its_own_way_and_the_turn_reruns_without_its_application(
    sqlite_dsn,
    tmp_path,
    provider,  # noqa: F811
    wire,  # noqa: F811
):
    provider.queue([Call("look_up", {"word": "tea"})], BAD, GOOD, [Text("I won't."), Stop("refusal")])
    async with Turnlog(sqlite_dsn, model=(model := provider.model(wire)), tools=[look_up]) as app:
        outcome = await app.as_user("t", "u").ask("Triage this", output_type=Triage)
        assert (outcome.output, provider.rejections) == (TRIAGE, [])
        assert "urgency" in str(await app.request(outcome.operation_id, 1))
        assert (await app.rerun(outcome.operation_id)).difference is None
        if wire == "anthropic":
            refused = await app.as_user("t", "u").ask("Triage this", output_type=Triage)
            assert (refused.stop_reason, refused.output) == ("refusal", None)
    await model.aclose()
    assert turnlog("rerun", outcome.operation_id, "--dsn", sqlite_dsn, cwd=tmp_path).code == 0


async def test_a_memory_block_is_no_part_of_the_answer(make_app):
    app = await make_app(model=scripted([GOOD, block(fact("pug", "Rex"))]), enable_hms=True)
    assert (await app.as_user("t", "u").ask("My pug is Rex", output_type=Triage)).output == TRIAGE


async def test_an_agent_of_your_own_gets_the_schema_and_one_try(make_app):
    class Own:
        async def run(self, ctx):
            assert ctx.output_schema == Triage.model_json_schema()
            yield ctx.message

    client = (await make_app(agent=Own())).as_user("t", "u")
    assert (await client.ask(GOOD, output_type=Triage)).output == TRIAGE
    assert (await client.ask(BAD, output_type=Triage)).error.code == "invalid_output"
