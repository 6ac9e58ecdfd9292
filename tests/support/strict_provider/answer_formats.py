"""What Anthropic and OpenAI refuse in the schema of a structured answer."""

import re

from tests.support.strict_provider.rules import BadRequest, require

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_NOTES = {"title", "description"}
_COMMON = {"type", "enum", "const", "anyOf", "$ref", "$defs", "properties", "required", "additionalProperties", "items"}
_ANTHROPIC_TAKES = _COMMON | _NOTES | {"allOf", "definitions", "default", "format", "pattern", "minItems"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
_OPENAI_CONSTRAINTS = _BOUNDS | {"format", "pattern"}


def format_of(wire, body):
    """The part of a body that has `schema`, if there is one."""
    if wire == "chat":
        return body.get("response_format", {}).get("json_schema")
    return body.get("output_config" if wire == "anthropic" else "text", {}).get("format")


def check(received):
    body, wire = received.body, received.wire
    foreign = {"anthropic": {"response_format", "text"}, "chat": {"text"}, "responses": {"response_format"}}[wire]
    require(not body.keys() & foreign, f"Unknown parameter: {sorted(body.keys() & foreign)}")
    given = format_of(wire, body)
    if given is None or "schema" not in given:
        return
    if wire == "anthropic":
        _check_anthropic(body, given)
        return
    try:
        _check_openai(body["model"], given)
    except BadRequest as error:
        message = f"Invalid schema for response_format '{given.get('name')}': {error}"
        param = "response_format" if wire == "chat" else "text.format.schema"
        said = {"message": message, "type": "invalid_request_error", "param": param}
        raise BadRequest(message, 400, {"error": said}) from None


def _children(node):
    """Each schema right below this one, and whether its value is inside this one's."""
    yield from ((child, False) for child in (*node.get("anyOf", ()), *node.get("allOf", ())))
    yield from ((child, True) for child in node.get("properties", {}).values())
    yield from [(node["items"], True)] if "items" in node else ()


def _target(reference, root):
    name = reference.removeprefix("#/$defs/")
    return root if reference == "#" else root.get("$defs", {}).get(name) if name != reference else None


def _check_anthropic(body, given):
    def need(condition, message):
        require(condition, f"output_config.format.schema: {message}")

    def visit(node, followed):
        need(isinstance(node, dict) and node.keys() & {"type", "enum", "const", "anyOf", "allOf", "$ref"}, "No type")
        need(node.keys() <= _ANTHROPIC_TAKES, f"properties {sorted(node.keys() - _ANTHROPIC_TAKES)} are not supported")
        if "$ref" in node:
            need(_target(node["$ref"], root) is not None, "External references are not supported")
            need(node["$ref"] not in followed, "Circular reference detected in schema definitions")
            yield from visit(_target(node["$ref"], root), {*followed, node["$ref"]})
        if "anyOf" in node:
            beside = sorted(node.keys() - _NOTES - {"anyOf", "default"})
            need(not beside, f"For 'anyOf', {beside} is not supported")
        need(not ("enum" in node and isinstance(node.get("type"), list)), "Enum value does not match declared type")
        need(not any(isinstance(value, dict | list) for value in node.get("enum", ())), "Complex types in an enum")
        need(node.get("type") != "object" or node.get("additionalProperties") is False, "Objects must be closed")
        need(node.get("format", "uri") in {*_FORMATS, "uri"}, "This format is not supported")
        need(node.get("minItems", 0) in (0, 1), "'minItems' values other than 0 or 1 are not supported")
        yield node
        for child, _ in _children(node):
            yield from visit(child, followed)

    require(given.keys() == {"type", "schema"}, "output_config.format: Extra inputs are not permitted")
    too_old = re.match(r"claude-(3|(opus|sonnet)-4(-0|-\d{8}|$))", body["model"])
    require(not too_old, f"'{body['model']}' does not support output format.")
    root = given["schema"]
    nodes = list(visit(root, set()))
    optional = sum(len(node.get("properties", {}).keys() - node.get("required", ())) for node in nodes)
    require(optional <= 24, f"Schemas contains too many optional parameters ({optional})")
    unions = sum("anyOf" in node or isinstance(node.get("type"), list) for node in nodes)
    require(unions <= 16, f"Schemas contains too many parameters with union types ({unions})")


def _check_openai(model, given):
    def visit(node, level):
        require(isinstance(node, dict) and node.keys() & {"type", "anyOf", "$ref"}, "schema must have a 'type' key.")
        require(node.keys() <= taken, f"{sorted(node.keys() - taken)} is not permitted.")
        require(level <= 10, "More than 10 levels of nesting")
        if "$ref" in node:
            require(len(node) == 1, f"$ref cannot have keywords {node.keys() - {'$ref'}}.")
            require(_target(node["$ref"], root) is not None, "reference can only point to definitions at the top level")
        if node.get("type") == "object":
            require(node.get("additionalProperties") is False, "'additionalProperties' is required to be false.")
            require(set(node.get("required", ())) == node["properties"].keys(), "'required' must include every key")
        require(node.get("type") != "array" or "items" in node, "array schema missing items.")
        require(node.get("format", "date") in _FORMATS, f"{node.get('format')!r} is not a valid format.")
        require(not re.search(r"\(\?<?[=!]", node.get("pattern", "")), "regex lookaround is not supported.")
        yield node
        for child, is_inside in _children(node):
            yield from visit(child, level + is_inside)

    require(not re.match(r"gpt-3|gpt-4($|-)|gpt-4o-2024-05-13", model), "'json_schema' is not supported by this model.")
    require(re.fullmatch(r"[\w-]{1,64}", given.get("name", "")), "The name is missing or malformed.")
    root = given["schema"]
    require(root.get("type") == "object", "schema must be a JSON Schema of 'type: \"object\"'.")
    require(not root.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}, "No 'anyOf' or its like at the top level.")
    if not given.get("strict"):
        return
    taken = _COMMON | _NOTES | (set() if model.startswith("ft:") else _OPENAI_CONSTRAINTS)
    nodes = [node for top in (root, *root.get("$defs", {}).values()) for node in visit(top, 0)]
    names = [name for node in nodes for name in node.get("properties", ())]
    enums = [[str(value) for value in node["enum"]] for node in nodes if "enum" in node]
    literals = "".join([*names, *root.get("$defs", ()), *map("".join, enums)])
    require(len(names) <= 5_000 and sum(map(len, enums)) <= 1_000, "Too many properties or enum values.")
    require(len(literals) <= 120_000, "The names and values are too long.")
    require(all(len(enum) <= 250 or len("".join(enum)) <= 15_000 for enum in enums), "An enum is too long.")
    require(not {'"', "\n"} & set(literals), "A character is not allowed in string literals for structured outputs.")
