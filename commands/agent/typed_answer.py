"""An answer that must fit a schema. The schema may be a client's, so checking one is bounded and fetches nothing."""

import asyncio
import datetime
import json
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from turnlog.commands.agent.context import TurnContext
from turnlog.commands.agent.guards import Guard, guarded_json
from turnlog.commands.agent.patterns import check_patterns
from turnlog.commands.json_objects import json_object
from turnlog.commands.runtime.config import Config
from turnlog.domain.errors import InvalidInputError, OutputError, faults
from turnlog.domain.text import nests_deeper_than

TypeCheck = Callable[[Any], list[str]]
"""What is wrong with a value that fits the schema, by rules that no schema can hold."""

_FENCED = re.compile(r"```[A-Za-z]*\s(.*)```", re.DOTALL)
_MOST_ERRORS = 10
_LONGEST_ERROR = 300
_CHECK_SECONDS = 2.0


class Verdict(NamedTuple):
    value: Any
    errors: list[str]


def schema_of(output_type: Any, config: Config) -> dict[str, Any]:
    """The JSON Schema to store with a turn. Raises `InvalidInputError`. It blocks."""
    from jsonschema import Draft202012Validator, SchemaError

    try:
        given = output_type if isinstance(output_type, Mapping) else TypeAdapter(output_type).json_schema()
    except (PydanticUserError, NameError, SyntaxError) as error:
        raise InvalidInputError(f"output_type has no JSON Schema: {str(error).splitlines()[0]}") from None
    schema = json_object("output_type", given, config)
    schema.pop("$schema", None)
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise InvalidInputError(f"output_type is no JSON Schema: {_described(error)}") from None
    except (RecursionError, OverflowError, ValueError):
        raise InvalidInputError("output_type nests too deep, or has a pattern that is too large.") from None
    check_patterns({part["pattern"] for part in _checked_parts(schema) if "pattern" in part})
    return schema


def judge(schema: Mapping[str, Any], text: str, config: Config, type_check: TypeCheck | None = None) -> Verdict:
    """Raises `OutputError` if the schema itself is at fault. It blocks."""
    text = fenced[1] if (fenced := _FENCED.fullmatch(text.strip())) else text
    try:
        value = json.loads(text, parse_constant=_refuse, parse_float=_finite)
        if nests_deeper_than(value, config.max_json_depth):
            raise RecursionError
    except RecursionError:
        return Verdict(None, [f"It nests more than {config.max_json_depth} deep."])
    except ValueError as error:
        return Verdict(None, [f"It is not JSON: {error}."])
    try:
        errors = [_described(error) for error in islice(_validator(schema).iter_errors(value), _MOST_ERRORS)]
    except (TimeoutError, RecursionError):
        raise OutputError(
            "The answer could not be checked: its schema takes too long, or refers only to itself."
        ) from None
    return Verdict(value, errors or (type_check(value) if type_check else []))


async def judge_guarded(
    context: TurnContext, config: Config, type_check: TypeCheck | None, guard: Guard | None, text: str
) -> Verdict:
    """The guard has seen the text. But JSON's escapes may have hidden from it what the value holds."""
    assert context.output_schema is not None
    verdict = await asyncio.to_thread(judge, context.output_schema, text, config, type_check)
    if (
        guard
        and "\\" in text
        and not verdict.errors
        and await guarded_json(guard, context, verdict.value) != verdict.value
    ):
        return Verdict(None, ["It holds a text that the application does not allow."])
    return verdict


def type_errors(output_type: Any, value: Any) -> list[str]:
    try:
        TypeAdapter(output_type).validate_json(json.dumps(value))
    except ValidationError as error:
        return [faults(error)[: _MOST_ERRORS * _LONGEST_ERROR]]
    return []


def as_type(output_type: Any, value: Any) -> Any:
    """Raises `OutputError` where the type has a rule that the turn's worker did not know."""
    if output_type is None or isinstance(output_type, Mapping):
        return value
    try:
        return TypeAdapter(output_type).validate_json(json.dumps(value))
    except ValidationError as error:
        raise OutputError(f"The stored answer does not fit output_type: {faults(error)}") from None


def _validator(schema: Mapping[str, Any]) -> Any:
    """The library's own has no deadline, and `re` can't be stopped."""
    import regex
    from jsonschema import Draft202012Validator, FormatChecker
    from jsonschema import ValidationError as Misfit
    from jsonschema.validators import extend
    from referencing import Registry

    deadline = time.thread_time() + _CHECK_SECONDS
    compiled = cache(partial(regex.compile, cache_pattern=False))  # The library would keep hundreds for good.

    def pattern(validator: Any, wanted: str, instance: Any, _: Any) -> Iterator[Exception]:
        if isinstance(instance, str) and not compiled(wanted).search(instance, timeout=_CHECK_SECONDS, concurrent=True):
            yield Misfit(f"{instance!r} does not match {wanted!r}")

    def timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
        def check(*arguments: Any) -> Any:
            if time.thread_time() > deadline:
                raise TimeoutError
            return keyword(*arguments)

        return check

    formats = FormatChecker(["date", "email", "ipv4", "ipv6"])
    formats.checks("uuid", ValueError)(lambda it: not isinstance(it, str) or bool(UUID(it)))
    for name, kind in (("date-time", "datetime"), ("time", "time"), ("duration", "timedelta")):
        formats.checks(name, ValidationError)(partial(_parses_as, getattr(datetime, kind)))
    keywords = {name: timed(it) for name, it in {**Draft202012Validator.VALIDATORS, "pattern": pattern}.items()}
    return extend(Draft202012Validator, keywords)(schema, format_checker=formats, registry=Registry())


def _parses_as(kind: type, value: object) -> bool:
    if isinstance(value, str):
        TypeAdapter(kind).validate_strings(value, strict=True)
    return True


def _checked_parts(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Every schema within this one. Raises `InvalidInputError` for a reference that leads elsewhere."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = DRAFT202012.create_resource(schema)
    resolver = Registry().resolver_with_root(root)
    unseen, followed = [root], {id(schema)}
    while unseen:
        resource = unseen.pop()
        unseen += resource.subresources()
        part = resource.contents if isinstance(resource.contents, dict) else {}
        yield part
        if "$schema" in part or "$dynamicRef" in part or ("$id" in part and resource is not root):
            raise InvalidInputError("output_type may have no $dynamicRef, and $schema and $id only at its top.")
        if (target := part.get("$ref")) is not None:
            try:
                found = resolver.lookup(target).contents
            except (Unresolvable, ValueError, TypeError):
                raise InvalidInputError(f"output_type refers to {target[:200]!r}, which is not within it.") from None
            if id(found) not in followed:  # It may stand under a keyword that the draft does not know.
                followed.add(id(found))
                _check_referred(target, found)
                unseen.append(DRAFT202012.create_resource(found))


def _check_referred(target: str, found: Any) -> None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(found)
    except SchemaError:
        raise InvalidInputError(f"output_type refers to {target[:200]!r}, which is no schema.") from None


def _described(error: Any) -> str:
    """The library's message begins with the value, which may be long, and ends with the rule."""
    message, half = error.message, _LONGEST_ERROR // 2
    shown = message if len(message) <= _LONGEST_ERROR else f"{message[:half]}…{message[-half:]}"
    return f"{error.json_path[:_LONGEST_ERROR]}: {shown}"


def _refuse(word: str) -> None:
    raise ValueError(f"{word} is no JSON number")


def _finite(digits: str) -> float:
    if math.isinf(number := float(digits)):
        _refuse(digits[:40])
    return number
