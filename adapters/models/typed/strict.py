"""Rewrites a schema in the subset that a provider can enforce.

Whatever matches the result matches the original too, but for constraints that had to go into a description. A schema
that would lose answers of substance, such as a dict's free keys, has no strict form.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from turnlog.adapters.models.transcript import Json
from turnlog.adapters.models.typed.schema import target_of
from turnlog.domain.text import canonical_json

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_CONSTRAINTS = {
    "string": ("format", "pattern", "minLength", "maxLength", "contentEncoding", "contentMediaType"),
    "integer": _BOUNDS,
    "number": _BOUNDS,
    "array": ("minItems", "maxItems", "uniqueItems"),
    "object": (),
    "boolean": (),
    "null": (),
}
_ANY_CONSTRAINT = frozenset(key for keys in _CONSTRAINTS.values() for key in keys)
_HINTS = ("default", "examples")
_STANDS_ALONE = frozenset({"$ref", "allOf", "anyOf", "oneOf"})
_SHAPES = frozenset({"type", "enum", "const", "properties", "required", "additionalProperties", "items"})
_NO_STRICT_FORM = frozenset(
    {"not", "if", "then", "else", "prefixItems", "contains", "unevaluatedItems", "unevaluatedProperties"}
    | {"patternProperties", "propertyNames", "minProperties", "maxProperties"}
    | {"dependentRequired", "dependentSchemas", "dependencies", "$dynamicRef", "$recursiveRef"}
)
_TYPE_OF = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_BEYOND_A_GRAMMAR = re.compile(r"\(\?[^:]|\\[1-9bBkpP]")
_DEEPEST = 60
_MOST_PARTS = 20_000
_MOST_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Subset:
    """What one provider can enforce."""

    constraints: Mapping[str, Collection[Any] | None]
    """The keywords that it takes, each with the values that it takes, or None for any."""
    has_optional_fields: bool
    has_recursion: bool
    """Without it, every reference is written out in its place."""


class _NoStrictFormError(Exception):
    pass


def strict_form(schema: Json, subset: Subset) -> Json | None:
    rewriter = _Rewriter(schema, subset)
    try:
        strict = rewriter.rewrite(schema, level=0)
    except _NoStrictFormError:
        return None
    return strict | ({"$defs": rewriter.definitions} if rewriter.definitions else {})


class _Rewriter:
    """`level` counts the objects and arrays around a part."""

    def __init__(self, root: Json, subset: Subset) -> None:
        self.definitions: Json = {}
        self._root = root
        self._subset = subset
        self._names: dict[str, str] = {}
        self._open: dict[str, int] = {}
        """The references that are being followed, each with the level at which it was met."""
        self._depth = self._parts = self._characters = 0

    def rewrite(self, node: Any, level: int) -> Json:
        _need(isinstance(node, dict) and self._depth < _DEEPEST)
        self._spend(parts=len(node))
        # An inner `$id` changes what the references below it mean.
        _need(not node.keys() & _NO_STRICT_FORM and (node is self._root or "$id" not in node))
        self._depth += 1
        if alone := node.keys() & _STANDS_ALONE:
            _need(len(alone) == 1 and not node.keys() & _SHAPES)
            strict = self._described(self._composed(alone.pop(), node, level), node, _ANY_CONSTRAINT)
        elif "enum" in node or "const" in node:
            strict = self._described(self._literals(node), node, _ANY_CONSTRAINT)
        else:
            strict = _union([self._typed(kind, node, level) for kind in _types(node)])
        self._depth -= 1
        if isinstance(title := node.get("title"), str) and strict.get("type") == "object":
            self._spend(text=title)
            strict["title"] = title
        return self._described(strict, node, _HINTS, node.get("description"))

    def _composed(self, keyword: str, node: Json, level: int) -> Json:
        if keyword == "$ref":
            return self._reference(node["$ref"], level)
        branches = node[keyword]
        _need(isinstance(branches, list) and branches and (keyword != "allOf" or len(branches) == 1))
        strict = [self.rewrite(branch, level) for branch in branches]
        if keyword == "oneOf" and len(branches) > 1:
            tag = self._tag_of(branches)
            for branch in strict:
                if "required" in branch:  # A branch that is a reference requires all of its fields already.
                    branch["required"] = sorted({*branch["required"], tag})
        return _union(strict)

    def _tag_of(self, branches: list[Json]) -> str:
        """A field whose value tells the branches apart. Only with one does `anyOf` mean the same as `oneOf`."""
        objects = [self._followed(branch) for branch in branches]
        _need(all(it.get("type") == "object" and isinstance(it.get("properties"), dict) for it in objects))
        self._spend(parts=len(objects[0]["properties"]))
        for name in sorted(objects[0]["properties"]):
            choices = [_values(self._followed(it["properties"].get(name))) for it in objects]
            self._spend(parts=len(choices) + sum(map(len, choices)))
            values = [value for some in choices for value in some]
            if all(choices) and all(type(it) in _TYPE_OF for it in values) and len(set(values)) == len(values):
                return str(name)
        raise _NoStrictFormError

    def _followed(self, node: Any) -> Json:
        if isinstance(node, dict) and "$ref" in node:
            self._spend(text=str(node["$ref"]))
            node = target_of(node["$ref"], self._root)
        return node if isinstance(node, dict) else {}

    def _reference(self, reference: Any, level: int) -> Json:
        _need(isinstance(reference, str))
        self._spend(text=reference)
        if reference in self._open:
            # A cycle that passes through no object or array describes no value.
            _need(self._subset.has_recursion and level > self._open[reference])
        elif level == 0 or not self._subset.has_recursion:
            return self._target(reference, level)
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_]", "_", reference.rpartition("/")[2])[:64]
            while name in self._names.values():
                name += "_"
                self._spend(parts=len(self._names))
            self._names[reference] = name
            self.definitions[name] = self._target(reference, level)
        return {"$ref": f"#/$defs/{self._names[reference]}"}

    def _target(self, reference: str, level: int) -> Json:
        outer, self._open = self._open, self._open | {reference: level}
        strict = self.rewrite(target_of(reference, self._root), level)
        self._open = outer
        return strict

    def _literals(self, node: Json) -> Json:
        """One `enum` for each type, since Anthropic refuses an `enum` beside a list of types."""
        _need(not ("enum" in node and "const" in node))
        values, allowed = _values(node), _types(node) if "type" in node else list(_CONSTRAINTS)
        self._spend(parts=len(values), text=canonical_json(values))
        by_type: dict[str, list[Any]] = {}
        for value in values:
            _need(type(value) in _TYPE_OF)
            kind = "integer" if isinstance(value, float) and value.is_integer() else _TYPE_OF[type(value)]
            if kind in allowed or (kind == "integer" and "number" in allowed):
                by_type.setdefault(kind, []).append(value)
        return _union([{"type": kind} | ({} if kind == "null" else {"enum": some}) for kind, some in by_type.items()])

    def _typed(self, kind: str, node: Json, level: int) -> Json:
        kept = {key: node[key] for key in _CONSTRAINTS[kind] if key in node and self._takes(key, node[key])}
        self._spend(text=canonical_json(kept))
        strict: Json = {"type": kind, **kept}
        if kind == "object":
            strict |= self._fields(node, level + 1)
        elif kind == "array":
            strict["items"] = self.rewrite(node.get("items"), level + 1)
        return self._described(strict, node, [key for key in _CONSTRAINTS[kind] if key not in kept])

    def _takes(self, keyword: str, value: Any) -> bool:
        if keyword not in self._subset.constraints:
            return False
        if keyword == "pattern":
            # A grammar matches the whole text, whereas a pattern without anchors may match any part of it.
            is_anchored = isinstance(value, str) and value.startswith("^") and value.endswith("$")
            return is_anchored and not _BEYOND_A_GRAMMAR.search(value)
        if type(value) not in ((str,) if keyword == "format" else (int, float)):
            return False
        taken = self._subset.constraints[keyword]
        return taken is None or value in taken

    def _fields(self, node: Json, level: int) -> Json:
        fields, required = node.get("properties", {}), node.get("required", [])
        _need(isinstance(fields, dict) and isinstance(required, list))
        self._spend(parts=len(required), text="".join(fields))
        _need(all(isinstance(name, str) and name in fields for name in required))
        # An object that lists its fields and says nothing of others is taken to want no others.
        _need(node.get("additionalProperties", not fields) is False)
        strict = {name: self.rewrite(field, level) for name, field in fields.items()}
        if not self._subset.has_optional_fields:
            _need(all(self._can_say_nothing(fields[name]) for name in fields.keys() - required))
            required = fields
        return {"properties": strict, "required": sorted(set(required)), "additionalProperties": False}

    def _can_say_nothing(self, field: Json) -> bool:
        """Whether an optional field has a value that is as good as none. If not, requiring it would make one up."""
        if not isinstance(field.get("default"), dict | None):
            return True
        target = self._followed(field)
        for branch in target.get("anyOf") or target.get("oneOf") or [target]:
            if not isinstance(branch, dict):
                continue
            self._spend(parts=1 + len(_values(branch)))
            kinds = _types(branch) if "type" in branch else []
            if "enum" in branch or "const" in branch:
                if None in _values(branch):
                    return True
            elif "null" in kinds or ("array" in kinds and not branch.get("minItems")):
                return True
        return False

    def _described(self, strict: Json, node: Json, keywords: Collection[str], text: Any = None) -> Json:
        """Add `text` and the node's `keywords` to the description."""
        notes = {key: node[key] for key in keywords if node.get(key) is not None}
        added = [text if isinstance(text, str) else "", canonical_json(notes) if notes else ""]
        if not any(added):
            return strict
        description = "\n".join(filter(None, [added[0], strict.get("description"), added[1]]))
        self._spend(text=description)
        # OpenAI takes no keyword beside a reference.
        return ({"anyOf": [strict]} if "$ref" in strict else strict) | {"description": description}

    def _spend(self, parts: int = 0, text: str = "") -> None:
        """References that are written out can make a small schema grow exponentially."""
        self._parts += parts
        self._characters += len(text)
        _need(self._parts <= _MOST_PARTS and self._characters <= _MOST_CHARACTERS)


def _need(condition: object) -> None:
    if not condition:
        raise _NoStrictFormError


def _types(node: Json) -> list[str]:
    given = node.get("type")
    kinds: list[Any] = given if isinstance(given, list) else [given]
    _need(len(kinds) <= len(_CONSTRAINTS) and all(isinstance(kind, str) and kind in _CONSTRAINTS for kind in kinds))
    return kinds


def _values(node: Json) -> list[Any]:
    values = [node["const"]] if "const" in node else node.get("enum")
    return values if isinstance(values, list) else []


def _union(branches: list[Json]) -> Json:
    _need(branches)
    return branches[0] if len(branches) == 1 else {"anyOf": branches}


def parts_of(strict: Json, level: int = 0) -> list[tuple[Json, int]]:
    """Each schema within a strict form, with the number of objects and arrays around it. No reference is followed."""
    beside = [*strict.get("anyOf", ()), *strict.get("$defs", {}).values()]
    inside = [*strict.get("properties", {}).values(), *([strict["items"]] if "items" in strict else ())]
    below = [parts_of(part, level) for part in beside] + [parts_of(part, level + 1) for part in inside]
    return [(strict, level), *(found for some in below for found in some)]
