"""The schema of a typed answer as `response_format` or `text.format`."""

import re
from dataclasses import replace

from turnlog.adapters.models.transcript import Json
from turnlog.adapters.models.typed.asking import Place
from turnlog.adapters.models.typed.schema import objects_in, target_of
from turnlog.adapters.models.typed.strict import Subset, parts_of, strict_form
from turnlog.commands.ports.model import ModelRequest

_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems")
_SUBSET = Subset(
    {"format": _FORMATS, "pattern": None, **dict.fromkeys(_BOUNDS)}, has_optional_fields=False, has_recursion=True
)
_FINE_TUNED_SUBSET = replace(_SUBSET, constraints={})
_TOO_OLD = re.compile(r"(ft:)?(gpt-3|gpt-4($|[-:])|gpt-4o-2024-05-13|chatgpt-4o|o1-(mini|preview))")
_REFUSED_AT_ROOT = frozenset({"anyOf", "oneOf", "allOf", "enum", "not", "$ref"})
_MOST_LEVELS = 10
_MOST_FIELDS = 5_000
_MOST_ENUM_VALUES = 1_000
_MOST_CHARACTERS = 120_000
_LONG_ENUM, _MOST_CHARACTERS_OF_LONG_ENUM = 250, 15_000


def usual_place(base_model: str, request: ModelRequest, *, is_openais: bool, at_google: bool) -> Place:
    if is_openais:
        return "prompt" if _TOO_OLD.match(base_model) else "field"
    # Other servers hold the whole reply to the schema, which can shut out tool calls and reasoning with no error.
    reasons = request.options.reasoning_effort not in (None, "none") and not at_google
    if request.tools or reasons or "deepseek" in base_model.lower():
        return "prompt"
    # Some never show the field to the model, and some ignore it.
    return "both"


def answer_format(schema: Json, base_model: str, api: str, *, must_be_strict: bool) -> Json | None:
    """None for a schema that the field can't hold."""
    strict = strict_form(schema, _FINE_TUNED_SUBSET if base_model.startswith("ft:") else _SUBSET)
    if strict and strict.get("type") == "object" and _is_within_limits(strict):
        named = {"name": "answer", "schema": strict, "strict": True}
    elif not must_be_strict and _can_go_as_it_is(schema):
        named = {"name": "answer", "schema": schema, "strict": False}
    else:
        return None
    return {"type": "json_schema"} | (named if api == "responses" else {"json_schema": named})


def _is_within_limits(strict: Json) -> bool:
    parts = parts_of(strict)
    fields = [name for part, _ in parts for name in part.get("properties", ())]
    enums = [[str(value) for value in part["enum"]] for part, _ in parts if "enum" in part]
    text = "".join([*fields, *strict.get("$defs", ()), *map("".join, enums)])
    return (
        max(level for _, level in parts) <= _MOST_LEVELS
        and len(fields) <= _MOST_FIELDS
        and sum(map(len, enums)) <= _MOST_ENUM_VALUES
        and all(len(enum) <= _LONG_ENUM or len("".join(enum)) <= _MOST_CHARACTERS_OF_LONG_ENUM for enum in enums)
        and len(text) <= _MOST_CHARACTERS
        and not re.search('["\n]', text)  # Strict mode refuses these in names and values.
    )


def _can_go_as_it_is(schema: Json) -> bool:
    """A reference that leads outside is never passed on, since a server might fetch it."""
    if schema.get("type") != "object" or "properties" not in schema or schema.keys() & _REFUSED_AT_ROOT:
        return False
    return not any(
        ("$ref" in part and target_of(part["$ref"], schema) is None)
        or part.keys() & {"$id", "$dynamicRef"}
        or (part.get("type") == "array" and "items" not in part)
        for part in objects_in(schema)
    )
