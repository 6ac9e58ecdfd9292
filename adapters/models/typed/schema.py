"""Reads the schema of a typed answer, which may come from any client."""

import json
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from turnlog.adapters.models.transcript import Json
from turnlog.domain.errors import RequestRejectedError
from turnlog.domain.text import nests_deeper_than, scrub

_DEEPEST_IN_A_BODY = 100


def schema_text(schema: Mapping[str, Any]) -> str:
    """One line of JSON. Keys keep their order, since a model writes its fields in that order."""
    try:
        return scrub(json.dumps(dict(schema), ensure_ascii=False, separators=(",", ":")))
    except (RecursionError, TypeError, ValueError):
        raise RequestRejectedError("The answer's schema nests too deep, or is not plain JSON.") from None


def plain_schema(schema: Mapping[str, Any]) -> Json | None:
    """A copy that an SDK can send and the log can hold, or None if it nests too deep for them."""
    try:
        copy: Json = json.loads(schema_text(schema), parse_constant=lambda _: None)
    except RecursionError:
        return None
    return None if nests_deeper_than(copy, _DEEPEST_IN_A_BODY) else copy


def target_of(reference: Any, root: Json) -> Any:
    """What a `$ref` points to within the schema, or else None. Nothing is ever fetched."""
    if not isinstance(reference, str) or not f"{reference}/".startswith("#/"):
        return None
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(target, list):
            target = target[int(step)] if step.isdecimal() and len(step) < 9 and int(step) < len(target) else None
        elif isinstance(target, dict):
            target = target.get(step.replace("~1", "/").replace("~0", "~"))
        else:
            return None
    return target


def objects_in(schema: Json) -> Iterator[Json]:
    """Every JSON object in it, whether that is a schema or data such as a default."""
    unseen: list[Any] = [schema]
    while unseen:
        value = unseen.pop()
        if isinstance(value, dict):
            yield value
            unseen += value.values()
        elif isinstance(value, list):
            unseen += value
