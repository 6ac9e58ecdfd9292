"""Makes up a small value for a schema, for the mock model."""

import math
from fractions import Fraction
from typing import Any

from turnlog.adapters.models.transcript import Json
from turnlog.adapters.models.typed.schema import target_of

_OF_FORMAT = {
    "date-time": "2000-01-01T00:00:00Z",
    "date": "2000-01-01",
    "time": "00:00:00Z",
    "duration": "PT1S",
    "email": "mock@example.com",
    "hostname": "example.com",
    "uri": "https://example.com/",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
}
_BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf")
_DEEPEST = 40
_MOST_WORK = 100_000


class _NoExampleError(Exception):
    pass


def example_of(schema: Json) -> Any:
    """Valid for an ordinary schema, and None where no value was found. A `pattern` needs a default or an example."""
    try:
        return _Examples(schema).of(schema, (), 0)
    except (_NoExampleError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return None  # A keyword may hold anything.


class _Examples:
    def __init__(self, root: Json) -> None:
        self._root = root
        self._work = 0

    def of(self, node: Any, above: tuple[Any, ...], nth: int) -> Any:
        """`above` has what was followed to get here. Each `nth` gives another value, for items that must differ."""
        node = {} if node is True else node
        if not isinstance(node, dict) or len(above) > _DEEPEST:
            raise _NoExampleError
        self._spend(len(node) + 1)
        if "$ref" in node:
            self._spend(len(node["$ref"]) // 100)
            if node["$ref"] in above:
                raise _NoExampleError
            return self.of(self._merged(node, "$ref", target_of(node["$ref"], self._root)), (*above, node["$ref"]), nth)
        above = (*above, None)
        if "allOf" in node:
            first, *others = node["allOf"]
            return self.of(self._merged(node, "allOf", first) | ({"allOf": others} if others else {}), above, nth)
        for keyword in ("anyOf", "oneOf"):
            if keyword in node:
                return self._first(node, keyword, node[keyword], above, nth)
        if "const" in node or "enum" in node:
            values = [node["const"]] if "const" in node else node["enum"]
            return self._paid_for(values[nth % len(values)])
        kind = node.get("type") or ("object" if "properties" in node else "array" if "items" in node else "string")
        if isinstance(kind, list):
            self._spend(len(kind))
            return self._first(node, "type", [{"type": one} for one in kind], above, nth)
        return self._typed(kind, node, above, nth)

    def _typed(self, kind: str, node: Json, above: tuple[Any, ...], nth: int) -> Any:
        match kind:
            case "object":
                return self._object(node, above, nth)
            case "array":
                first, count = node.get("prefixItems", []), int(node.get("minItems", 0))
                self._spend(count)
                items = [*first[:count], *[node.get("items", True)] * (count - len(first))]
                step = bool(node.get("uniqueItems"))
                return [self.of(item, above, nth + place * step) for place, item in enumerate(items)]
            case "string":
                return self._paid_for(self._text(node, nth))
            case "integer" | "number":
                given = self._paid_for({key: node[key] for key in _BOUNDS if type(node.get(key)) in (int, float)})
                return self._paid_for(_number(given, kind == "integer", nth))
            case "boolean":
                return bool(nth % 2)
        return None

    def _object(self, node: Json, above: tuple[Any, ...], nth: int) -> Json:
        fields, required, least = node.get("properties", {}), node.get("required", []), node.get("minProperties", 0)
        self._spend(len(fields) + len(required) + least)
        # A union's tag often has a default, yet only the tag tells its branches apart.
        tags = [name for name, field in fields.items() if isinstance(field, dict) and "const" in field]
        names = list(dict.fromkeys([*required, *tags]))
        spare = dict.fromkeys([*names, *fields, *(f"key{number}" for number in range(least))])
        names = list(spare)[: max(least, len(names))]
        other = node.get("additionalProperties", True)
        return {self._paid_for(name): self.of(fields.get(name, other), above, nth) for name in names}

    def _text(self, node: Json, nth: int) -> Any:
        if "pattern" in node and (given := node.get("default") or next(iter(node.get("examples", ())), None)):
            return given
        if node.get("format") in _OF_FORMAT:
            return _OF_FORMAT[node["format"]]
        self._spend(least := int(node.get("minLength", 0)))
        text = f"mock{nth or ''}".ljust(least, "x")
        return text[max(len(text) - int(node.get("maxLength", len(text))), 0) :]

    def _first(self, node: Json, keyword: str, branches: list[Any], above: tuple[Any, ...], nth: int) -> Any:
        """The first branch that has a value. One that only leads back to itself has none."""
        for branch in branches:
            self._spend(1)
            try:
                return self.of(self._merged(node, keyword, branch), above, nth)
            except _NoExampleError:
                continue
        raise _NoExampleError

    def _merged(self, node: Json, keyword: str, other: Any) -> Json:
        """The node with `other` in the place of `keyword`."""
        other = {} if other is True else other
        if not isinstance(other, dict):
            raise _NoExampleError
        fields = node.get("properties", {}) | other.get("properties", {})
        required = [*node.get("required", ()), *other.get("required", ())]
        self._spend(len(node) + len(other) + len(fields) + len(required))
        merged = {key: value for key, value in node.items() if key != keyword} | other
        return merged | ({"properties": fields} if fields else {}) | {"required": required}

    def _paid_for(self, value: Any) -> Any:
        self._spend(len(str(value)))
        return value

    def _spend(self, work: int) -> None:
        self._work += max(work, 0)
        if self._work > _MOST_WORK:
            raise _NoExampleError


def _number(bounds: Json, is_whole: bool, nth: int) -> int | float:
    """A multiple of the step that is near zero and within the bounds."""
    given = {key: Fraction(str(value)) for key, value in bounds.items()}
    step = given.get("multipleOf", Fraction(1))
    step = Fraction(step.numerator) if is_whole else step
    lows = [math.ceil(given["minimum"] / step)] if "minimum" in given else []
    lows += [math.floor(given["exclusiveMinimum"] / step) + 1] if "exclusiveMinimum" in given else []
    highs = [math.floor(given["maximum"] / step)] if "maximum" in given else []
    highs += [math.ceil(given["exclusiveMaximum"] / step) - 1] if "exclusiveMaximum" in given else []
    if lows and highs and max(lows) > min(highs):  # No multiple lies between them, as between 0 and 1.
        low = max(given[key] for key in _BOUNDS[:2] if key in given)
        high = min(given[key] for key in _BOUNDS[2:4] if key in given)
        return float(low + (high - low) / (nth + 2))
    near = min([max([0, *lows]), *highs])
    value = step * (near + nth if near + nth <= min(highs, default=near + nth) else min(highs) - nth)
    return int(value) if value.denominator == 1 else float(value)
