"""`ctx.step`: a call that is logged, so that code which runs again after a crash gets its result and not its effect."""

import asyncio
import hashlib
import inspect
import itertools
import json
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any

from pydantic import BaseModel, TypeAdapter

from turnlog.commands.agent.context import ToolContext, TurnContext
from turnlog.commands.agent.guards import Guard
from turnlog.commands.runtime.callbacks import call, refuse_generator
from turnlog.commands.runtime.logger import get_logger
from turnlog.commands.runtime.turn_buffer import TurnBuffer
from turnlog.domain.errors import (
    ConfigurationError,
    ConflictError,
    GuardError,
    InvalidInputError,
    Refused,
    StepChangedError,
    StepError,
    StepInterruptedError,
)
from turnlog.domain.events.step import StepEndedEvent, StepStartedEvent
from turnlog.domain.host_events import DEEPEST
from turnlog.domain.jsonable import NotJsonError, json_text, jsonable
from turnlog.domain.owner import check_name
from turnlog.domain.text import canonical_json, clip, nests_deeper_than, utf8_size

_LONGEST_NAME = 200
_running: ContextVar[str | None] = ContextVar("turnlog_step", default=None)


class Steps:
    """For one run of an agent, or of one call's tool."""

    def __init__(
        self, buffer: TurnBuffer, context: TurnContext, call_id: str | None, guard: Guard | None, most_bytes: int
    ) -> None:
        self._buffer, self._context, self._call_id = buffer, context, call_id
        self._guard, self._most_bytes = guard, most_bytes
        self._loop = asyncio.get_running_loop()
        self._numbers: dict[str, Iterator[int]] = {}
        self._changed: StepChangedError | None = None
        self._over = False

    def step(
        self, name: str, function: Callable[..., Any], /, *arguments: Any, idempotent: bool = False, **keywords: Any
    ) -> Any:
        """It is numbered at once, so steps that run side by side keep the order in which the code names them."""
        check_name("A step's name", name, _LONGEST_NAME)
        if not callable(function):
            raise InvalidInputError(
                f"ctx.step({name!r}, …) takes a function and its arguments, not {type(function).__name__}."
            )
        refuse_generator(f"The step {name}", function)
        if outer := _running.get():  # After a crash it would be skipped with the outer one, and shift later numbers.
            raise ConfigurationError(f"The step {name} can't be taken inside the step {outer}.")
        digest = _digest(name, arguments, keywords)
        number = next(self._numbers.setdefault(name, itertools.count(1)))
        started = StepStartedEvent(name=name, number=number, tool_call_id=self._call_id, digest=digest)
        return _for_any_thread(self._take(started, partial(function, *arguments, **keywords), idempotent), self._loop)

    def check(self) -> None:
        """The code may have caught the error, but what it did since rests on another past."""
        if self._changed:
            raise self._changed

    def close(self) -> None:
        self._over = True

    async def _take(self, started: StepStartedEvent, work: "partial[Any]", idempotent: bool) -> Any:
        buffer, subject = self._buffer, f"The step {started.name} (number {started.number})"
        await buffer.settled()
        self.check()
        self._check_running(subject)
        if (digest := buffer.turn.steps.get(started.key)) is None:
            await buffer.commit(lambda turn: turn.log_step(started))
        elif digest != started.digest:
            self._changed = StepChangedError(
                f"{subject} has other arguments than it had before the turn was taken over."
            )
            raise self._changed
        elif ended := buffer.turn.step_ends.get(started.key):
            if ended.error is not None:
                raise _error_of(ended)
            if ended.redacted and idempotent:
                result, error = await self._outcome(started, work)
                if error is not None:
                    raise error
                return _typed(result, work.func)
            if ended.redacted:
                raise StepError(f"{subject} ran before the turn was taken over, but on_tool_result changed its result.")
            return _typed(ended.result, work.func)
        elif not idempotent:
            raise StepInterruptedError(f"{subject} was running when its worker stopped, and may have taken effect.")
        await buffer.sync()  # Its start is durable before it has any effect.
        result, error = await self._outcome(started, work)
        try:
            logged = await self._guarded(started, result)
        except (Refused, GuardError) as withheld:
            logged, error = str(withheld), withheld
        kind = None if error is None else f"{type(error).__module__}:{type(error).__qualname__}"
        redacted, logged = logged is not result, clip(logged, 1_000) if kind else logged
        ended = StepEndedEvent(**dict(started), result=logged, error=kind, redacted=redacted)
        await buffer.settled()
        self._check_running(subject)
        await buffer.commit(lambda turn: turn.log_step(ended))
        await buffer.sync()
        if error is None:
            if redacted:  # Said now, since it does harm only after a crash.
                get_logger().warning("step_result_redacted", step=started.name, idempotent=idempotent)
            return _typed(result, work.func)
        # The same class as after a crash, or an `except` that works in every test would fail only then.
        if type(again := _error_of(ended)) is type(error):
            raise error
        raise again from error

    def _check_running(self, subject: str) -> None:
        if self._over:
            raise ConflictError(f"{subject} was not logged: its tool or agent has ended.")

    async def _outcome(self, started: StepStartedEvent, work: Callable[[], Any]) -> tuple[Any, Exception | None]:
        """The result as JSON values, or an error's message and the error."""
        token = _running.set(started.name)
        try:
            return self._storable(started.name, await call(work)), None
        except Exception as error:
            return str(error), error
        finally:
            _running.reset(token)

    async def _guarded(self, started: StepStartedEvent, result: Any) -> Any:
        """The result itself, or else the text that the guard made of it."""
        if self._guard is None:
            return result
        names = {"tool_call_id": self._call_id or "", "tool_name": started.name}
        text = result if isinstance(result, str) else json_text(result)
        kept = await self._guard.check(ToolContext(**{**vars(self._context), **names}), text)
        return result if kept == text else kept

    def _storable(self, name: str, value: object) -> Any:
        try:
            if utf8_size(text := json_text(value)) > self._most_bytes:
                raise NotJsonError(f"It has more than {self._most_bytes:,} bytes (max_tool_result_bytes).")
            if nests_deeper_than(result := json.loads(text), DEEPEST - 2):
                raise NotJsonError(f"It nests more than {DEEPEST - 2} deep.")
        except NotJsonError as error:
            raise StepError(f"The step {name} ran, but its result can't be logged. {error}") from None
        return result


def _for_any_thread(work: Coroutine[Any, Any, Any], loop: asyncio.AbstractEventLoop) -> Any:
    """Something to await, or for sync code, which can't, the result itself."""
    try:
        here = asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run_coroutine_threadsafe(work, loop).result()
    return work if here is loop else _on(loop, work)


async def _on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, Any]) -> Any:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def _digest(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> str:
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


def _typed(result: Any, function: Callable[..., Any]) -> Any:
    """The same before and after a crash: the logged JSON, as the function's declared return type if that fits."""
    text = json.dumps(result)
    with suppress(Exception):  # Whatever keeps the annotation from being read, or the value from fitting it.
        hint = inspect.signature(function, eval_str=True).return_annotation
        if hint is not inspect.Signature.empty:
            return TypeAdapter(hint).validate_json(text, strict=True)
    return json.loads(text)


def _error_of(ended: StepEndedEvent) -> Exception:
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
