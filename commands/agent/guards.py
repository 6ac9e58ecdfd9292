"""The application's guards, which see a text before the log does. Whatever goes wrong in one, its text is withheld."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from turnlog.commands.agent.context import ToolContext, TurnContext, handed_out, with_fields
from turnlog.commands.runtime.callbacks import call, check_callback
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.domain.errors import GuardError, Refused
from turnlog.domain.events.base import Event
from turnlog.domain.events.conversation import MessageRememberedEvent
from turnlog.domain.events.internal import DiagnosticEvent
from turnlog.domain.events.turn import NoticeEvent
from turnlog.domain.text import scrub
from turnlog.domain.turn.tool_calls import ToolOutput

TextGuard = Callable[[TurnContext, str], Any]
ResultGuard = Callable[[ToolContext, str], Any]

NOTHING_LEFT = "Nothing is left of the message once the application has checked it."


@dataclass(frozen=True)
class Guard:
    name: str
    function: Callable[[Any, str], Any]
    seconds: float

    async def check(self, context: TurnContext, text: str) -> str:
        """The text to store. Raises `Refused` or `GuardError`. A blank text is not put to the guard."""
        if not text.strip():
            return text
        verdict = await self._verdict(handed_out(context), scrub(text))
        if isinstance(verdict, str):
            return scrub(str.__str__(verdict))
        if isinstance(verdict, Refused):  # A new one, since the guard's own may have a cause that quotes the text.
            raise Refused(str(verdict) or "The application refused this text.")
        cause = describe(verdict) if isinstance(verdict, BaseException) else f"It gave {type(verdict).__name__}."
        get_logger().error("guard_failed", guard=self.name, error=cause)
        if isinstance(verdict, _TooSlow):
            raise GuardError(f"The guard {self.name} took more than {self.seconds:g} s (guard_timeout_seconds).")
        if isinstance(verdict, BaseException):
            raise GuardError(f"The guard {self.name} raised {type(verdict).__name__}, so the text was withheld.")
        raise GuardError(f"The guard {self.name} must give a string, and gave {type(verdict).__name__}.")

    async def _verdict(self, context: TurnContext, text: str) -> object:
        """What the guard gave or raised. An error is given and not raised, so that no traceback holds its message."""
        task = asyncio.current_task()
        cancels = task.cancelling() if task else 0
        try:
            async with asyncio.timeout(self.seconds) as deadline:
                return await call(self.function, context, text)
        except GeneratorExit as error:
            if asyncio.current_task(task.get_loop() if task else None) is not task:  # This coroutine is being closed.
                raise
            return error
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling() > cancels:
                raise
            return _TooSlow() if deadline.expired() else error


class _TooSlow(TimeoutError):
    pass


@dataclass(frozen=True)
class Guards:
    on_input: Guard | None = None
    on_tool_result: Guard | None = None
    on_output: Guard | None = None

    @classmethod
    def of(cls, seconds: float, **given: Callable[[Any, str], Any] | None) -> "Guards":
        """Raises `ConfigurationError` for one that can't be called with a context and a text."""
        wanted = {name: function for name, function in given.items() if function is not None}
        return cls(
            **{name: Guard(name, check_callback(name, it, "ctx", "text"), seconds) for name, it in wanted.items()}
        )

    def __bool__(self) -> bool:
        return bool(self.on_input or self.on_tool_result or self.on_output)

    async def said(self, context: TurnContext, role: str, text: str) -> str:
        """A whole message, by the guard of its role."""
        if role == "user":
            return await self.on_input.check(with_fields(context, message=text), text) if self.on_input else text
        return await self.on_output.check(context, text) if self.on_output else text

    async def message(self, context: TurnContext, message: MessageRememberedEvent) -> MessageRememberedEvent:
        """One that has no turn, with its calls. Their arguments count too, since no guard stood before that model."""
        content, calls = await self.said(context, message.role, message.content), list(message.tool_calls)
        for place, past in enumerate(calls if self.on_tool_result else ()):
            assert self.on_tool_result
            of_call = ToolContext(**vars(context), tool_call_id=past.id, tool_name=past.name)
            arguments = await guarded_json(self.on_tool_result, of_call, past.arguments)
            result = await self.on_tool_result.check(of_call, past.result)
            calls[place] = past.model_copy(update={"arguments": arguments, "result": result})
        return message.model_copy(update={"content": content, "tool_calls": tuple(calls)})

    async def tool_output(self, context: ToolContext, output: ToolOutput) -> ToolOutput:
        """A result that is withheld becomes an error, and the turn goes on, since the tool has had its effect."""
        if (guard := self.on_tool_result) is None:
            return output
        try:
            result = await guard.check(context, output.result)
            return replace(output, result=result, events=[await _traceback(guard, context, it) for it in output.events])
        except Refused as error:
            return ToolOutput(str(error), "error", (), output.aggregates)
        except GuardError as error:
            notice = NoticeEvent(code=error.code, message=f"The result of {context.tool_name} was withheld. {error}")
            withheld = (
                f"{context.tool_name} may have taken effect, but its result could not be checked and is withheld."
            )
            return ToolOutput(withheld, "error", [notice], output.aggregates)


async def _traceback(guard: Guard, context: ToolContext, event: Event) -> Event:
    """A tool's exception often quotes what the tool was working on."""
    if isinstance(event, DiagnosticEvent):
        return event.model_copy(update={"detail": await guard.check(context, event.detail)})
    return event


async def guarded_json(guard: Guard, context: TurnContext, value: Any) -> Any:
    """With each string in it, and each key, checked by itself."""
    if isinstance(value, dict):
        return {
            await guarded_json(guard, context, key): await guarded_json(guard, context, item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [await guarded_json(guard, context, item) for item in value]
    return await guard.check(context, value) if isinstance(value, str) else value
