"""The one conversion of a user's Python value to JSON. It gives the value whole, or raises."""

import json
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any, cast

from pydantic import BaseModel
from pydantic_core import to_json

from turnlog.domain.errors import InvalidInputError
from turnlog.domain.text import scrub

_TEXT_TYPES = frozenset(
    {"builtins.BaseException", "fractions.Fraction", "zoneinfo.ZoneInfo", "datetime.timezone", "packaging.Version"}
    | {"email.Message", "bson.ObjectId", "bson.Decimal128", "ulid.ULID"}
    | {"httpx.URL", "httpx2.URL", "yarl.URL", "starlette.URL"}
)
"""By package and class, so that none is imported."""


class NotJsonError(InvalidInputError):
    """A value has no JSON form. The message names its type, and never shows it."""


def json_text(value: object) -> str:
    """Compact JSON. NaN and the infinities become null, and bytes that are not UTF-8 become URL-safe base64.

    Raises `NotJsonError`.
    """
    refused: list[NotJsonError] = []

    def fallback(item: object) -> object:
        try:
            return scrub(plain(item))
        except NotJsonError as error:
            refused.append(error)  # pydantic wraps it in an error of its own.
            raise

    value = list(value) if isinstance(value, Iterator) else value
    try:
        try:
            return to_json(value, fallback=fallback, inf_nan_mode="null").decode()
        except ValueError:  # Binary data or a lone surrogate. Looking for them first would cost far more than a retry.
            if refused or _holds_iterator(value):
                raise
            return to_json(scrub(value), fallback=fallback, inf_nan_mode="null", bytes_mode="base64").decode()
    except (ValueError, TypeError, RecursionError) as error:
        if refused:
            raise refused[0] from None
        raise NotJsonError("The value has no JSON form: it holds itself, nests too deep or can't be read.") from error


def jsonable(value: object) -> Any:
    """A copy made only of dicts, lists, strings, numbers, booleans and None. Raises `NotJsonError`."""
    return json.loads(json_text(value))


def _holds_iterator(value: Any) -> bool:
    """An iterator gives its items once, so a second try would lack those that the first took."""
    if isinstance(value, Iterator):
        return True
    if isinstance(value, BaseModel | SimpleNamespace) or is_dataclass(value):
        value = {name: getattr(value, name) for name in getattr(value, "__dataclass_fields__", None) or vars(value)}
    members = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return any(map(_holds_iterator, members))


def plain(value: Any) -> object:
    """For a type that pydantic does not know. `str()` won't do: arrays and frames abridge it, and objects omit all."""
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if hasattr(value, "iloc"):  # A pandas frame or series. As records it would lose its index and repeated names.
        frame = value if value.ndim == 2 else value.to_frame()
        return frame.astype(object).where(frame.notna(), None).to_dict("split")
    if hasattr(type(value), "dtype") and getattr(value.dtype, "kind", "") in ("m", "M"):
        return value.astype(str).tolist()  # numpy's `tolist` gives a time in nanoseconds as a bare number.
    for method in ("_asdict", "to_dicts", "to_pylist", "tolist"):  # Database rows, Polars, Arrow, numpy and tensors.
        if callable(getattr(type(value), method, None)):
            return getattr(value, method)()
    if _is_its_text(value):
        return str(value)
    # Only what declares itself a container: an object that merely has their methods may hold more than its items.
    if isinstance(value, Mapping):
        return _by_name(list(getattr(value, "multi_items", value.items)()))
    if isinstance(value, Sequence) and hasattr(type(value), "keys"):  # A row of sqlite3 or asyncpg.
        return _by_name(list(zip(cast(Any, value).keys(), value, strict=True)))
    if isinstance(value, Sequence | Set | ValuesView):
        return list(value)
    kind = type(value).__name__
    raise NotJsonError(f"A value of the type {kind} has no JSON form. Give a dict, dataclass or pydantic model.")


def _by_name(pairs: list[tuple[Any, Any]]) -> object:
    """An object, unless a name comes twice."""
    return named if len(named := dict(pairs)) == len(pairs) else pairs


def _is_its_text(value: object) -> bool:
    """Whether `str()` loses nothing of it. A lazy translation is known by being equal to its text."""
    names = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(value).__mro__}
    return not names.isdisjoint(_TEXT_TYPES) or (
        type(value).__str__ is not object.__str__ and (value == str(value)) is True
    )
