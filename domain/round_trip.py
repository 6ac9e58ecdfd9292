"""Comparing a host's value with what the log makes of it."""

import math
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel, RootModel

from turnlog.domain.jsonable import jsonable
from turnlog.domain.text import canonical_json

_SEQUENCES = (list, tuple, deque)
_SETS = (set, frozenset)


def comes_back(given: Any, back: Any) -> bool:
    """A value may come back as its plain JSON, such as a tuple as a list, but not as an object of another class."""
    members = _members(given)
    if _members(back) is not None:
        if members is None or _class_of(given) is not _class_of(back):
            return False
        return all(comes_back(value, getattr(back, name, None)) for name, value in members.items())
    if members is not None:
        return back is not None and not _is_masked(given)
    if isinstance(given, _SEQUENCES) and isinstance(back, _SEQUENCES):
        return len(given) == len(back) and all(map(comes_back, given, back))
    if isinstance(given, Mapping) and isinstance(back, Mapping):
        keys_are_whole = given.keys() == back.keys() or not _is_masked(list(given))
        return keys_are_whole and comes_back([*given.values()], [*back.values()])
    if (given == back) is True:
        return True
    if isinstance(given, _SETS) and isinstance(back, _SETS + _SEQUENCES):
        return comes_back(sorted(given, key=_text), sorted(back, key=_text))
    return back is not None and not _is_masked(given) and jsonable(given) == jsonable(back)


def sort_sets(given: Any, stored: Any) -> None:
    """Sort each list in `stored` that stands for a set, since each process has its own order for one."""
    if isinstance(given, RootModel):
        sort_sets(given.root, stored)
    elif isinstance(stored, dict) and (members := _members(given)) is not None:
        for name in members.keys() & stored.keys():
            sort_sets(members[name], stored[name])
    elif isinstance(stored, dict) and isinstance(given, Mapping):
        sort_sets([*given.values()], [*stored.values()])
    elif isinstance(stored, list) and isinstance(given, _SETS + _SEQUENCES):
        for value, item in zip(given, stored, strict=False):
            if isinstance(item, list | dict):
                sort_sets(value, item)
        if isinstance(given, _SETS):
            stored.sort(key=canonical_json)


def _members(value: Any) -> dict[str, Any] | None:
    """The fields of a model or a dataclass."""
    if isinstance(value, BaseModel):
        return dict(BaseModel.__iter__(value))  # A subclass may iterate something else.
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return None


def _is_masked(value: Any) -> bool:
    """Whether it holds something that JSON hides: a secret as stars, or NaN and the infinities as null."""
    if hasattr(value, "get_secret_value") or (isinstance(value, float) and not math.isfinite(value)):
        return True
    inside: Collection[Any] = value if isinstance(value, _SETS + _SEQUENCES) else ()
    if isinstance(named := _members(value) or value, Mapping):
        inside = [*named, *named.values()]
    return any(map(_is_masked, inside))


def _text(value: Any) -> str:
    return canonical_json(jsonable(value))


def _class_of(value: object) -> type:
    """Without a generic model's parameters."""
    origin: type | None = getattr(value, "__pydantic_generic_metadata__", {}).get("origin")
    return origin or type(value)
