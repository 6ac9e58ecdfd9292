"""A step's arguments, result and exception, on their way to the log and back."""

import hashlib
import inspect
import json
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from types import ModuleType
from typing import Any

from pydantic import BaseModel, TypeAdapter

from turnlog.domain.errors import InvalidInputError, StepError
from turnlog.domain.events.step import StepEndedEvent
from turnlog.domain.jsonable import NotJsonError, json_text, jsonable
from turnlog.domain.text import canonical_json


def digest_of(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    try:
        return hashlib.sha256(canonical_json(jsonable(_comparable([arguments, keywords]))).encode()).hexdigest()
    except (NotJsonError, RecursionError) as error:
        advice = "Bind such a value to the function with functools.partial."
        raise InvalidInputError(
            f"The arguments of the step {name} can't be compared after a crash. {error} {advice}"
        ) from None


def _comparable(value: Any) -> Any:
    """A set has another order in each process, and reading an iterator would use it up."""
    if isinstance(value, Iterator):
        raise NotJsonError("An iterator can be read only once.")
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, dict):
        return {key: _comparable(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(json_text(_comparable(item)) for item in value)
    return [_comparable(item) for item in value] if isinstance(value, list | tuple) else value


def as_declared(result: Any, function: Callable[..., Any]) -> Any:
    """The same before and after a crash: the logged JSON, as the function's declared return type if that fits."""
    text = json.dumps(result)
    with suppress(Exception):  # Whatever keeps the annotation from being read, or the value from fitting it.
        hint = inspect.signature(function, eval_str=True).return_annotation
        if hint is not inspect.Signature.empty:
            return TypeAdapter(hint).validate_json(text, strict=True)
    return json.loads(text)


def error_of(ended: StepEndedEvent) -> Exception:
    """Nothing is imported for it, so the log can't make code run."""
    module, _, name = (ended.error or "").partition(":")
    kind: Any = sys.modules.get(module)
    for part in name.split("."):
        kind = vars(kind).get(part) if isinstance(kind, type | ModuleType) else None
    if isinstance(kind, type) and issubclass(kind, Exception):
        with suppress(Exception):
            return kind(ended.result)
    advice = "To act on it, catch it inside the step."
    return StepError(f"The step {ended.name} raised {name}, which can't be made again after a crash. {advice}")


def is_corrupted(value: Any, back: Any) -> bool:
    """Whether a part came back as a wrong value of its own type, as bytes or a secret do."""
    if isinstance(value, float):
        return back is None and not math.isfinite(value)
    if type(value) is not type(back) or isinstance(value, str):  # A plainer type, or a mended text, is no fault.
        return False
    if isinstance(value, BaseModel):
        return is_corrupted(dict(value), dict(back))
    if is_dataclass(value):
        return any(is_corrupted(getattr(value, it.name), getattr(back, it.name)) for it in fields(value))
    if isinstance(value, dict):
        return any(is_corrupted(item, back[key]) for key, item in value.items() if key in back)
    if isinstance(value, list | tuple):
        return any(map(is_corrupted, value, back))
    return bool(value != back)
