"""Comparing a host's value with what the log makes of it."""

import math
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel, RootModel

from turnlog.domain.jsonable import NotJsonError, jsonable, plain
from turnlog.domain.text import canonical_json

_SEQUENCES = (list, tuple, deque)
_SETS = (set, frozenset)
_FLAT = (str, int, float, bytes, type(None))


def comes_back(given: Any, back: Any) -> bool:
    """A value may come back as its plain JSON, such as a tuple as a list, but not as an object of another class."""
    if type(given) in _FLAT and type(back) is type(given):
        return bool(given == back)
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
    with suppress(ValueError, TypeError):  # numpy refuses to compare arrays of different shapes.
        if (given == back) is True:
            return True
    if isinstance(given, _SETS) and isinstance(back, _SETS + _SEQUENCES):
        return comes_back(sorted(given, key=_rank), sorted(back, key=_rank))
    return back is not None and not _is_masked(given) and jsonable(given) == jsonable(back)


def sort_sets(given: Any, stored: Any) -> None:
    """Sort each list in `stored` that stands for a set, since each process has its own order for one."""
    if isinstance(given, RootModel):
        sort_sets(given.root, stored)
    elif isinstance(stored, dict) and isinstance(named := _members(given) or given, Mapping):
        for key, value in named.items():
            if isinstance(item := stored.get(key if isinstance(key, str) else str(key)), list | dict):
                sort_sets(value, item)
    elif isinstance(stored, list) and isinstance(given, _SETS + _SEQUENCES) and len(given) == len(stored):
        for value, item in zip(given, stored, strict=True):
            if isinstance(item, list | dict):
                sort_sets(value, item)
        if isinstance(given, _SETS):
            stored.sort(key=_rank)


def _members(value: Any) -> dict[str, Any] | None:
    """The fields of a model or a dataclass."""
    if isinstance(value, BaseModel):
        return dict(BaseModel.__iter__(value))  # A subclass may iterate something else.
    if is_dataclass(value) and not isinstance(value, type):
        own = (field.name for field in fields(value) if field.init or field.compare)  # Not a cache or the like.
        return {name: getattr(value, name, None) for name in own}
    return None


def _is_masked(value: Any) -> bool:
    """Whether it holds something that JSON hides: a secret as stars, or NaN and the infinities as null."""
    if isinstance(value, _FLAT):
        return isinstance(value, float) and not math.isfinite(value)
    if hasattr(type(value), "get_secret_value"):
        return True
    inside: Collection[Any] = ()
    if (members := _members(value)) is not None:
        declared = type(value).model_fields if isinstance(value, BaseModel) else {}
        inside = [member for name, member in members.items() if not (name in declared and declared[name].exclude)]
    elif isinstance(value, dict):
        inside = [*value, *value.values()]
    elif isinstance(value, _SETS + _SEQUENCES):
        inside = value
    else:
        with suppress(NotJsonError):  # Such as a date, which pydantic writes by itself.
            inside = [plain(value)]
    return any(map(_is_masked, inside))


def _rank(value: Any) -> tuple[int, Any]:
    """Its place in a set: the same for a value as for its JSON."""
    value = value if type(value) in (str, int, float) else jsonable(value)
    if isinstance(value, str | int | float):
        return isinstance(value, str), value
    return 2, canonical_json(value)


def _class_of(value: object) -> type:
    """Without a generic model's parameters."""
    origin: type | None = getattr(value, "__pydantic_generic_metadata__", {}).get("origin")
    return origin or type(value)
