"""A request's body as a patch on an earlier one, so that the log grows with what is new and not with the prompt.

A patch has a key for each top-level key that changed: `{"set": value}`, `{"drop": true}`, or for a list
`{"list": [piece, ...]}`, where a piece is `[start, stop]` (these elements of the old list) or `{"add": [elements]}`.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from turnlog.domain.text import canonical_json, parse_json, scrub

Body = dict[str, str | list[str]]
"""A JSON object whose values, or list elements, are JSON text. Unlike in Python, `1` differs from `true`."""
Form = Callable[[Any], str]
"""How those texts are written: `canonical` for a digest, and `as_sent` for a patch. Any patch applies in either."""


def canonical(value: Any) -> str:
    """The log holds null for NaN and the infinities, such as a default in a tool's schema, so the digest must too."""
    text = canonical_json(value)
    if "NaN" in text or "Infinity" in text:
        return canonical_json(json.loads(text, parse_constant=lambda _: None))
    return text


def as_sent(value: Any) -> str:
    """With each object's keys in their own order, which a model sees."""
    try:
        return to_json(value, inf_nan_mode="null").decode()
    except ValueError:  # The quick writer takes neither a lone surrogate nor deep nesting.
        finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
        return scrub(json.dumps(finite, separators=(",", ":"), ensure_ascii=False))


def split(body: dict[str, Any], form: Form = canonical) -> Body:
    return {
        scrub(key): [*map(form, value)] if isinstance(value, (list, tuple)) else form(value)
        for key, value in body.items()
    }


def size_of(body: Body) -> int:
    """About how many characters the whole takes."""
    return sum(len(value) if isinstance(value, str) else sum(map(len, value)) for value in body.values())


def join(body: Body) -> str:
    """The JSON of the whole, which is canonical if its parts are."""
    values = ((key, value if isinstance(value, str) else f"[{','.join(value)}]") for key, value in sorted(body.items()))
    return "{" + ",".join(f"{canonical_json(key)}:{value}" for key, value in values) + "}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def diff(old: Body, new: Body) -> tuple[dict[str, Any], int]:
    """The patch from `old` to `new`, and about how many characters it takes."""
    patch: dict[str, Any] = {key: {"drop": True} for key in old if key not in new}
    size = 0
    for key, value in new.items():
        before = old.get(key)
        if value == before:
            continue
        if isinstance(value, str):
            patch[key] = {"set": parse_json(value)}
            size += len(value)
        else:
            pieces, added = _diff_lists(before if isinstance(before, list) else [], value)
            patch[key] = {"list": pieces}
            size += added
    return patch, size


def apply(old: Body, patch: dict[str, Any], form: Form = canonical_json) -> Body:
    body = dict(old)
    for key, change in patch.items():
        if "set" in change:
            body[key] = form(change["set"])
        elif "list" in change:
            elements: list[str] = []
            for piece in change["list"]:
                elements += map(form, piece["add"]) if isinstance(piece, dict) else old[key][slice(*piece)]
            body[key] = elements
        else:
            del body[key]
    return body


def _diff_lists(old: list[str], new: list[str]) -> tuple[list[Any], int]:
    if new[: len(old)] == old:
        rest = new[len(old) :]
        copied = [[0, len(old)]] if old else []
        return [*copied, {"add": [*map(parse_json, rest)]}], sum(map(len, rest))
    places = {item: index for index, item in reversed(list(enumerate(old)))}
    pieces: list[Any] = []
    size = 0
    for item in new:
        last = pieces[-1] if pieces else None
        if isinstance(last, list) and last[1] < len(old) and old[last[1]] == item:
            last[1] += 1
        elif item in places:
            pieces.append([places[item], places[item] + 1])
            size += 12
        else:
            if not isinstance(last, dict):
                pieces.append({"add": []})
            pieces[-1]["add"].append(parse_json(item))
            size += len(item)
    return pieces, size
