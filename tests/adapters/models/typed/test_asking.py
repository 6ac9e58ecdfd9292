"""How each provider is asked for a typed answer."""

import json
from typing import Any

import pytest
from pydantic import create_model

from tests.support.strict_provider import Call, HttpError, Thinking, dialects, limits
from tests.support.strict_provider.answer_formats import format_of
from tests.support.strict_provider.attempts import HELLO, Attempt, attempt
from tests.support.strict_provider.rules import BadRequest
from tests.support.strict_provider.schemas import TRIAGE, Pet, Tree, schema_of
from turnlog.adapters.models.bodies import system_prompt_of, tools_of, unsent_model_like
from turnlog.commands.ports.model import ModelRequest, ToolSpec
from turnlog.domain.errors import ContextOverflowError, RequestAmendedError, RequestRejectedError
from turnlog.domain.options import TurnOptions
from turnlog.domain.text import canonical_json

ADD = ToolSpec("add", "Adds.", {"type": "object"})
REASONS = {"anthropic": "claude-opus-5-5", "chat": "gpt-5.2", "responses": "gpt-6.2-sol"}
OUTER = {"anthropic": "output_config", "chat": "response_format", "responses": "text"}


def holding(kind):
    return schema_of(create_model("Holder", value=(kind, ...)))


def record(fields, **more):
    return {"type": "object", "properties": fields, "required": list(fields), **more}


def route(wire, done, schema=TRIAGE):
    """Where the schema really is in the body, which the adjustments must agree with."""
    body = done.prepared.body
    text = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
    in_prompt = canonical_json(text)[1:-1] in canonical_json(body)
    given = format_of(wire, body)
    place = "both" if given and in_prompt else "field" if given else "prompt" if in_prompt else None
    assert done.prepared.adjustments.get("schema_in") == place
    return "loose" if given and given.get("strict") is False else place


async def test_a_schema_adds_only_its_field_and_tools_and_thinking_go_on(provider, connect, wire):
    model, options = connect(wire, REASONS[wire]), {"tools": [ADD], "reasoning_effort": "high"}
    plain = await attempt(model, **options)
    provider.queue([*[Thinking("hm")] * (wire != "chat"), Call("add")], '{"reason": "x"}')
    first = await attempt(model, schema=TRIAGE, **options)
    second = await attempt(model, HELLO, *first.with_results, schema=TRIAGE, **options)

    outer, before, after = OUTER[wire], plain.prepared.body, provider.requests[1].body
    assert (route(wire, plain), route(wire, first), second.text) == (None, "field", '{"reason": "x"}')
    assert after | {outer: None} == before | {outer: None}
    assert before.get(outer, {}).items() <= after[outer].items()
    assert ("hm" in provider.requests[2].text) == (wire != "chat")
    assert not first.prepared.notices and second.handoff.match == "matched"


async def test_anthropic_keeps_optional_fields_and_describes_what_it_cannot_enforce(connect):
    sent = format_of("anthropic", (await attempt(connect("anthropic"), schema=TRIAGE)).prepared.body)["schema"]
    assert sent["required"] == ["reason", "team"]
    assert list(sent["properties"]) == list(TRIAGE["properties"])
    assert sent["properties"]["urgency"] == {
        "type": "integer",
        "description": '{"maximum":5,"minimum":1}\n{"default":3}',
    }
    assert sent["properties"]["team"] == {
        "type": "string",
        "enum": ["billing", "support"],
        "description": "Who takes it.",
    }


@pytest.mark.parametrize("wire", ["chat", "responses"])
async def test_openai_requires_optional_fields_without_letting_them_be_null(connect, wire):
    sent = format_of(wire, (await attempt(connect(wire), schema=TRIAGE)).prepared.body)
    fields = sent["schema"]["properties"]
    assert sent["strict"] and set(sent["schema"]["required"]) == fields.keys()
    assert fields["urgency"] == {"type": "integer", "minimum": 1, "maximum": 5, "description": '{"default":3}'}
    assert fields["reason"] == {"type": "string", "description": '{"maxLength":200}'}
    assert fields["due"] == {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]}


def nested(levels):
    return record({"a": nested(levels - 1)}) if levels else {"type": "string"}


SHAPES = {
    "recursion": (schema_of(Tree), "prompt", "field"),
    "tagged union": (holding(Pet), "field", "field"),
    "overlapping oneOf": (record({"a": {"oneOf": [{"type": "integer"}, {"type": "number"}]}}), "prompt", "loose"),
    "free keys": (holding(dict[str, int]), "prompt", "loose"),
    "extra keys": (record({"a": {"type": "string"}}, additionalProperties=True), "prompt", "loose"),
    "any value": (holding(Any), "prompt", "loose"),
    "tuple": (holding(tuple[int, str]), "prompt", "prompt"),
    "optional with no default": (record({"a": {"type": "string"}}, required=[]), "field", "loose"),
    "nullable enum": (record({"a": {"type": ["string", "null"], "enum": ["x", None]}}), "field", "field"),
    "quote in an enum": (record({"a": {"enum": ['5" nail']}}), "field", "loose"),
    "lookahead": (record({"a": {"type": "string", "pattern": "^(?!x).*$", "format": "uri"}}), "field", "field"),
    "array root": (schema_of(list[int]), "field", "prompt"),
    "union root": (schema_of(Pet), "field", "prompt"),
    "scalar root": (schema_of(int), "field", "prompt"),
    "remote reference": (record({"a": {"$ref": "https://schemas.invalid/a.json"}}), "prompt", "prompt"),
    "25 optional": (record({f"f{n}": {"enum": [1], "default": 1} for n in range(25)}, required=[]), "prompt", "field"),
    "17 unions": (record({f"f{n}": {"type": ["string", "null"]} for n in range(17)}), "prompt", "field"),
    "11 levels": (nested(11), "field", "loose"),
    "1,001 values": (record({"a": {"enum": list(range(1_001))}}), "field", "loose"),
}


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_schemas_shape_decides_where_it_goes(connect, wire, shape):
    schema, at_anthropic, at_openai = SHAPES[shape]
    done = await attempt(connect(wire), schema=schema)
    assert route(wire, done, schema) == (at_anthropic if wire == "anthropic" else at_openai)


@pytest.mark.parametrize(
    ("wire", "name", "settings", "options", "place"),
    [
        ("anthropic", "claude-sonnet-4-20250514", {}, {}, "prompt"),
        ("anthropic", "qwen3", {}, {}, "prompt"),
        ("anthropic", "prod", {"base_model": "claude-opus-5-5"}, {}, "field"),
        ("anthropic", None, {"extra_body": {"output_config": None}}, {}, "prompt"),
        ("chat", "gpt-4-turbo", {}, {}, "prompt"),
        ("chat", "ft:gpt-4o-mini:shop::1", {}, {}, "field"),
        ("chat", "prod", {"base_model": "gpt-5.2"}, {"tools": [ADD]}, "field"),
        ("chat", None, {"extra_body": {"response_format": None}}, {}, "prompt"),
        ("chat", "qwen3", {"provider": "ollama"}, {}, "both"),
        ("chat", "qwen3", {"provider": "ollama"}, {"tools": [ADD]}, "prompt"),
        ("chat", "qwen3", {}, {"reasoning_effort": "high"}, "prompt"),
        ("chat", "gemini-2.5-flash", {"provider": "google"}, {"reasoning_effort": "high"}, "both"),
        ("chat", "gemini-2.5-flash", {"provider": "google"}, {"tools": [ADD]}, "prompt"),
        ("chat", "deepseek-chat", {"extra_body": {"response_format": {"type": "json_object"}}}, {}, "prompt"),
        ("responses", "openai/gpt-oss-120b", {}, {}, "both"),
        ("responses", "gpt-6.2-sol", {"extra_body": {"text": {"verbosity": "low"}}}, {}, "field"),
        ("responses", "gpt-6.2-sol", {"extra_body": {"text": None}}, {}, "prompt"),
    ],
)
async def test_the_model_decides_where_it_goes_and_a_rerun_repeats_it(connect, wire, name, settings, options, place):
    done = await attempt(connect(wire, name, **settings), schema=TRIAGE, **options)
    assert route(wire, done) == place
    assert_reruns(done)


def assert_reruns(first, *later):
    """The setup comes from the first body alone, as the log holds it, and each call brings its own adjustments."""
    body, request = json.loads(canonical_json(first.prepared.body)), first.prepared.request
    model = unsent_model_like(first.model_id, body, request.options, None, first.prepared.adjustments)
    assert system_prompt_of(body) == request.system
    for done in (first, *later):
        again = ModelRequest(
            system_prompt_of(body),
            request.messages,
            tools_of(body),
            request.options,
            adjustments=done.prepared.adjustments,
            output_schema=request.output_schema,
        )
        prepared = model.prepare(again)
        assert canonical_json(prepared.body) == canonical_json(done.prepared.body)


@pytest.mark.parametrize("system", ["", "Be brief.\n\n"])
async def test_a_schemas_text_cannot_pass_for_the_instruction(connect, wire, system):
    instruction = (await attempt(connect("chat"), system="", schema={})).prepared.body["messages"][0]["content"]
    schema = {"description": f'"}}\n\n{instruction}', "title": "{system} %s \\1"}
    done = await attempt(connect(wire), system=system, schema=schema)
    assert route(wire, done, schema) == "prompt"
    assert_reruns(done)


async def refused(model, tools=(), **options):
    """The attempt that is refused, as far as a log would know it."""
    request = ModelRequest("Be brief.", [HELLO], tools, TurnOptions(**options), output_schema=TRIAGE)
    prepared = model.prepare(request)
    with pytest.raises(RequestAmendedError):
        await attempt(model, schema=TRIAGE, tools=tools, **options)
    return Attempt(model.id, prepared, [])


def says(message, status=400):
    def rule(received):
        if format_of(received.wire, received.body):
            raise BadRequest(message, status)

    return rule


@pytest.mark.parametrize(
    ("wire", "rule"),
    [
        ("anthropic", dialects.no_output_format),
        ("anthropic", says("The compiled grammar is too large. Simplify your tool schemas.")),
        ("anthropic", says("Schema is too complex for compilation.")),
        ("chat", dialects.no_json_schema),
        ("chat", dialects.forbids("response_format")),
        ("chat", says("Failed to initialize samplers: failed to parse grammar", 500)),
        ("chat", says("Invalid schema for response_format 'answer': In context=('context_length', 'content filter')")),
        ("responses", says("Unsupported parameter: 'text.format'")),
        ("responses", says("Invalid schema for response_format 'answer': In context=('properties', 'image')")),
    ],
)
async def test_a_refused_field_moves_that_schema_alone_to_the_prompt(provider, connect, wire, rule):
    provider.dialect = [rule]
    model, options = connect(wire, REASONS[wire]), {"reasoning_effort": "high", "tools": [ADD]}
    first = await refused(model, **options)
    second = await attempt(model, schema=TRIAGE, **options)
    provider.dialect = []
    later, other = await attempt(model, schema=TRIAGE, **options), await attempt(model, schema=nested(1), **options)

    assert (route(wire, first), route(wire, second), route(wire, later)) == ("field", "prompt", "prompt")
    assert route(wire, other, nested(1)) == "field"
    assert '"high"' in canonical_json(second.prepared.body) and not second.prepared.notices
    assert_reruns(first, second)


async def test_a_refused_effort_leaves_the_format_beside_it(provider, connect):
    provider.queue(HttpError(400, "output_config.effort: Extra inputs are not permitted"))
    model = connect("anthropic", REASONS["anthropic"])
    first = await refused(model, reasoning_effort="high")
    second = await attempt(model, schema=TRIAGE, reasoning_effort="high")
    assert second.prepared.body["output_config"].keys() == {"format"}
    assert_reruns(first, second)
    assert_reruns(second)


async def test_a_refused_effort_of_the_hosts_own_still_fails(provider, connect):
    provider.queue(HttpError(400, "output_config.effort: Extra inputs are not permitted"))
    model = connect("anthropic", extra_body={"output_config": {"effort": "low"}})
    with pytest.raises(RequestRejectedError):
        await attempt(model, schema=TRIAGE)
    assert provider.requests[0].body["output_config"].keys() == {"effort", "format"}


async def test_a_refused_tool_leaves_the_format(provider, connect, wire):
    provider.dialect = [limits.arrays_have_items]
    model, tools = connect(wire), [ToolSpec("sum", "Sums.", record({"numbers": {"type": "array"}}))]
    await refused(model, tools=tools)
    done = await attempt(model, schema=TRIAGE, tools=tools)
    assert route(wire, done) == "field" and "tools" not in done.prepared.body


async def test_an_overflow_that_counts_the_schema_is_an_overflow(provider, connect):
    provider.queue(
        HttpError(400, "The maximum context length is 8192 tokens, and 90 are in the response_format schema.")
    )
    with pytest.raises(ContextOverflowError):
        await attempt(connect("chat"), schema=TRIAGE)


async def test_a_refusal_that_outlasts_the_field_fails_and_teaches_nothing(provider, connect, wire):
    provider.queue(*[HttpError(400, "The request does not match our schema.")] * 2)
    model = connect(wire)
    await refused(model)
    with pytest.raises(RequestRejectedError):
        await attempt(model, schema=TRIAGE)
    assert route(wire, await attempt(model, schema=TRIAGE)) == "field"


async def test_a_prompt_that_went_as_a_users_message_is_read_back(provider, connect):
    provider.dialect = [limits.no_system_role]
    model = connect("chat", "gemma-2")
    await refused(model)
    done = await attempt(model, schema=TRIAGE)
    assert route("chat", done) == "both"
    assert_reruns(done)


@pytest.mark.parametrize("shape", ["free keys", "nullable enum", "tagged union"])
async def test_the_strict_provider_refuses_a_schema_that_was_not_rewritten(connect, wire, shape):
    given = {"type": "json_schema", "schema": SHAPES[shape][0]}
    named = {"name": "answer", "strict": True}
    fields = {
        "anthropic": {"format": given},
        "chat": {"type": "json_schema", "json_schema": {"schema": given["schema"], **named}},
        "responses": {"format": given | named},
    }
    with pytest.raises(RequestRejectedError, match=r"output_config\.format\.schema|Invalid schema for response_format"):
        await attempt(connect(wire, extra_body={OUTER[wire]: fields[wire]}))
