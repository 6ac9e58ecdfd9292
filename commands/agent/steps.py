"""`ctx.step`: a call that is logged, so that code which runs again after a crash gets its result and not its effect."""

import asyncio
import itertools
import json
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from turnlog.commands.agent.context import ToolContext, TurnContext
from turnlog.commands.agent.guards import Guard
from turnlog.commands.agent.step_values import as_declared, digest_of, error_of, is_corrupted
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
from turnlog.domain.jsonable import NotJsonError, json_text
from turnlog.domain.owner import check_name
from turnlog.domain.text import clip, nests_deeper_than, utf8_size

_LONGEST_NAME = 200
_running: ContextVar[str | None] = ContextVar("turnlog_step", default=None)
_branch: "ContextVar[tuple[Steps, object, str] | None]" = ContextVar("turnlog_branch", default=None)
"""The run and the task that last took a step in this context, and that task's branch."""


class Steps:
    """For one run of an agent, or of one call's tool."""

    def __init__(
        self, buffer: TurnBuffer, context: TurnContext, call_id: str | None, guard: Guard | None, most_bytes: int
    ) -> None:
        self._buffer, self._context, self._call_id = buffer, context, call_id
        self._guard, self._most_bytes = guard, most_bytes
        self._loop = asyncio.get_running_loop()
        self._task = asyncio.current_task()
        self._numbers: dict[tuple[str, str], Iterator[int]] = {}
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
        digest = digest_of(name, arguments, keywords)
        branch, number = self._place_of(name)
        started = StepStartedEvent(name=name, number=number, branch=branch, tool_call_id=self._call_id, digest=digest)
        return _for_any_thread(self._take(started, partial(function, *arguments, **keywords), idempotent), self._loop)

    def check(self) -> None:
        """The code may have caught the error, but what it did since rests on another past."""
        if self._changed:
            raise self._changed

    def close(self) -> None:
        self._over = True

    def _place_of(self, name: str) -> tuple[str, int]:
        """Each task counts for itself. Tasks start in the same order on every run, but may then overtake each other."""
        held, task = _branch.get(), None
        _, holder, branch = held if held and held[0] is self else (self, self._task, "")
        with suppress(RuntimeError):  # Sync code has no task.
            task = asyncio.current_task()
        is_new = task is not None and task is not holder
        counted_in = f"{branch}/" if is_new else branch
        number = next(self._numbers.setdefault((counted_in, name), itertools.count(1)))
        if is_new:
            _branch.set((self, task, f"{counted_in}{name}#{number}"))
        return counted_in, number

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
                raise error_of(ended)
            if ended.redacted and idempotent:
                result, error = await self._outcome(started, work)
                if error is not None:
                    raise error
                return as_declared(result, work.func)
            if ended.redacted:
                raise StepError(f"{subject} ran before the turn was taken over, but on_tool_result changed its result.")
            return as_declared(ended.result, work.func)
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
            return as_declared(result, work.func)
        # The same class as after a crash, or an `except` that works in every test would fail only then.
        if type(again := error_of(ended)) is type(error):
            raise error
        raise again from error

    def _check_running(self, subject: str) -> None:
        if self._over:
            raise ConflictError(f"{subject} was not logged: its tool or agent has ended.")

    async def _outcome(self, started: StepStartedEvent, work: "partial[Any]") -> tuple[Any, Exception | None]:
        """The result as JSON values, or an error's message and the error."""
        token = _running.set(started.name)
        try:
            return self._storable(started.name, await call(work), work.func), None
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

    def _storable(self, name: str, value: object, function: Callable[..., Any]) -> Any:
        try:
            if utf8_size(text := json_text(value)) > self._most_bytes:
                raise NotJsonError(f"It has more than {self._most_bytes:,} bytes (max_tool_result_bytes).")
            if nests_deeper_than(result := json.loads(text), DEEPEST - 2):
                raise NotJsonError(f"It nests more than {DEEPEST - 2} deep.")
            if is_corrupted(value, as_declared(result, function)):
                raise NotJsonError("It would come back changed, as bytes, a secret, an excluded field or infinity do.")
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
