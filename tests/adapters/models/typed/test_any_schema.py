"""Random schemas as pydantic writes them, and hostile ones."""

import copy
import json
from collections import Counter
from functools import cache, reduce
from random import Random

import pytest
from jsonschema import Draft202012Validator
from jsonschema.validators import extend

from tests.support.strict_provider.answer_formats import format_of
from tests.support.strict_provider.attempts import HELLO, attempt
from tests.support.strict_provider.schemas import TRIAGE, Triage, random_answer, random_model, random_type, schema_of
from turnlog.adapters.models.mock import MockModel
from turnlog.adapters.models.scripted import ScriptedModel
from turnlog.adapters.models.typed.schema import objects_in
from turnlog.commands.ports.model import ModelRequest
from turnlog.domain.errors import RequestRejectedError
from turnlog.domain.text import canonical_json

CONSTRAINTS = {"exclusiveMinimum", "exclusiveMaximum", "maximum", "multipleOf", "minLength", "minItems", "uniqueItems"}
ShapeValidator = extend(Draft202012Validator, dict.fromkeys(CONSTRAINTS, lambda *_: ()))


@cache
def random_schemas():
    return [schema_of((random_model if seed % 3 else random_type)(Random(seed))) for seed in range(120)]


async def test_the_provider_takes_each_schema_and_what_obeys_it_has_the_originals_shape(connect, wire):
    model, random, seen = connect(wire), Random(1), Counter()
    for schema in random_schemas():
        untouched = copy.deepcopy(schema)
        sent = format_of(wire, (await attempt(model, schema=schema)).prepared.body)
        is_strict = bool(sent and sent.get("strict", True))
        seen[is_strict] += 1
        assert schema == untouched
        for _ in range(5 if is_strict else 0):
            ShapeValidator(schema).validate(random_answer(random, sent["schema"], sent["schema"]))
    assert seen[True] >= 30 and seen[False] >= 10


async def test_the_mock_answers_each_schema_with_a_valid_value():
    for schema in random_schemas():
        answer = json.loads((await attempt(MockModel(), schema=schema)).text)
        assert [error.message for error in Draft202012Validator(schema).iter_errors(answer)] == [], schema


async def test_the_mocks_answer_is_small():
    done = await attempt(MockModel(), schema=TRIAGE)
    assert done.text == done.message.text == '{"reason": "mock", "team": "billing"}'
    assert Triage.model_validate_json(done.text).urgency == 3


async def test_a_script_sees_a_copy_of_the_schema_and_the_body_has_it():
    async def script(request):
        yield request.output_schema.pop("title") if request.output_schema else "none"

    typed, plain = await attempt(ScriptedModel(script), schema=TRIAGE), await attempt(ScriptedModel(script))
    assert (typed.text, plain.text, TRIAGE["title"]) == ("Triage", "none", "Triage")
    assert typed.prepared.body == plain.prepared.body | {"output_schema": TRIAGE}


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def deep(levels):
    return reduce(lambda inner, _: record(a=inner), range(levels), {"type": "string"})


def doubling(combine, last):
    steps = {f"d{n}": combine({"$ref": f"#/$defs/d{n + 1}"}) for n in range(25)}
    return record(a={"$ref": "#/$defs/d0"}) | {"$defs": steps | {"d25": last}}


HOSTILE = {
    "empty": {},
    "itself": {"$ref": "#"},
    "its own branch": record(a={"$ref": "#/$defs/a"}) | {"$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}]}}},
    "endless": record(a={"$ref": "#"}),
    "dangling": record(a={"$ref": "#/$defs/none/7"}, b={"$ref": "#anchor"}),
    "doubling fields": doubling(lambda next: record(a=next, b=next), {"type": "string"}),
    "doubling branches": doubling(lambda next: {"anyOf": [next, next]}, False),
    "deep": deep(300),
    "wide": record(**{f"f{n}": {"type": "string"} for n in range(30_000)}),
    "huge bounds": record(a={"type": "array", "minItems": 10**12}, b={"type": "string", "minLength": 10**12}),
    "not finite": record(a={"type": "number", "default": float("inf")}),
    "lone surrogate": record(**{"\ud800": {"type": "string", "description": "\udfff"}}),
}


@pytest.mark.parametrize("name", HOSTILE)
async def test_a_hostile_schema_is_sent_in_a_body_of_its_own_size(connect, wire, name):
    done = await attempt(connect(wire), schema=HOSTILE[name])
    assert done.text == "OK."
    assert len(canonical_json(done.prepared.body)) < 2 * len(canonical_json(HOSTILE[name])) + 1_000


@pytest.mark.parametrize("name", HOSTILE)
async def test_the_mock_answers_a_hostile_schema_with_a_little_json(name):
    text = (await attempt(MockModel(), schema=HOSTILE[name])).text
    assert len(text) < 100 and json.dumps(json.loads(text), ensure_ascii=False) == text


async def test_a_keyword_may_hold_anything(connect, wire):
    random, models = Random(2), (connect(wire), MockModel())
    keywords = ["type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf", "properties", "required", "items"]
    keywords += ["default", "description", "format", "pattern", "minItems", "multipleOf", "additionalProperties"]
    for schema in random_schemas() * 3:
        schema = copy.deepcopy(schema)
        part = random.choice(list(objects_in(schema)))
        part[random.choice(keywords)] = random.choice([None, True, 0, -1, "#", "object", [], [[]], [{}], {}, {"a": 1}])
        request = ModelRequest("", [HELLO], output_schema=schema)
        assert models[0].prepare(request).adjustments["schema_in"] in ("field", "prompt")
        assert (await attempt(models[1], schema=schema)).text


async def test_a_schema_that_json_cannot_hold_is_rejected(connect, wire):
    circular = {}
    circular["items"] = circular
    for schema in (circular, deep(100_000), {"default": object()}):
        with pytest.raises(RequestRejectedError, match="nests too deep, or is not plain JSON"):
            await attempt(connect(wire), schema=schema)
