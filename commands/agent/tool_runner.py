"""Running the calls of the model's last reply. Each step reads the turn's state, so it also serves after a crash."""

import asyncio
import inspect
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from turnlog.commands.agent.context import ToolContext
from turnlog.commands.agent.intake import take_event
from turnlog.commands.agent.tools import Tool, ToolOutput
from turnlog.commands.runtime.claim import Running, diagnostic
from turnlog.commands.runtime.clock import now
from turnlog.commands.runtime.concurrency import call as call_back
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.commands.runtime.repository import CONFLICT_TRIES, pause_after_conflict
from turnlog.commands.runtime.turn_buffer import BufferClosedError
from turnlog.domain.content import ToolCallPart
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import Refused, ToolError, VersionConflictError
from turnlog.domain.events.base import Event, to_datetime, to_microseconds
from turnlog.domain.events.turn import (
    ApprovalDecidedEvent,
    ApprovalRequestedEvent,
    ToolCallStartEvent,
    ToolResultEvent,
)
from turnlog.domain.text import scrub, scrub_deep, utf8_size

INTERRUPTED = "The tool was interrupted, and may or may not have taken effect. Check before calling it again."
_NOT_FOR_TOOLS = frozenset(
    {"assistant_delta", "thinking_delta", "tool_call_delta", "tool_call_start", "tool_call_end"}
    | {"assistant_message", "error", "attempt_superseded", "usage"}
)


def start_of(call: ToolCallPart) -> ToolCallStartEvent:
    return ToolCallStartEvent(tool_call_id=call.id, tool_name=call.name, arguments=call.arguments)


class ToolCalls:
    def __init__(self, running: Running, tools: Mapping[str, Tool]) -> None:
        self._running = running
        self._tools = tools
        self._abandoned = False
        """One call's result could not be logged, which cancels the others."""

    async def run(self) -> None:
        """Give a result to each call that does not wait for approval."""
        running = self._running
        await self._take_decisions()
        ready: list[tuple[ToolCallPart, Tool, dict[str, Any]]] = []
        refusals: list[tuple[ToolCallPart, ToolOutput]] = []
        to_ask: list[tuple[ToolCallPart, Tool]] = []
        for call in running.turn.unanswered_calls:
            if call.id in running.turn.undecided:
                continue
            try:
                tool, arguments = self._checked(call)
                if refusal := self._refusal(call, tool):
                    refusals.append((call, refusal))
                elif await self._needs_approval(call, tool, arguments):
                    to_ask.append((call, tool))
                else:
                    ready.append((call, tool, arguments))
            except Exception as error:
                started = call.id in running.turn.calls
                refusals.append((call, ToolOutput(INTERRUPTED, "unknown") if started else _failure(call, error)))
        starting = {*(item[0].id for item in ready), *(item[0].id for item in refusals)} - running.turn.calls.keys()
        await running.buffer.commit(
            [
                *(start_of(call) for call in running.turn.unanswered_calls if call.id in starting),
                *(event for call, output in refusals for event in _ending(call, output)),
            ]
        )
        if to_ask:
            await self._ask(to_ask)
        if ready:
            await running.buffer.sync()
            await self._run_all(ready)

    def _checked(self, call: ToolCallPart) -> tuple[Tool, dict[str, Any]]:
        tool = self._tools.get(call.name)
        if call.error:
            raise ToolError(f"{call.name} was not run. {call.error}")
        if tool is None:
            raise ToolError(f"There is no tool {call.name!r}. The tools are: {', '.join(self._tools) or 'none'}.")
        # A copy, since the history holds the same arguments and a tool may change what it is given.
        return tool, tool.parse(scrub_deep(call.arguments))

    def _refusal(self, call: ToolCallPart, tool: Tool) -> ToolOutput | None:
        turn = self._running.turn
        decision = turn.decisions.get(call.id)
        if decision and not decision.approved:
            return ToolOutput(f"The call was denied, and did not run. {decision.reason or ''}".strip(), "denied")
        if call.id in turn.calls and not tool.idempotent:
            return ToolOutput(INTERRUPTED, "unknown")
        return None

    async def _needs_approval(self, call: ToolCallPart, tool: Tool, arguments: dict[str, Any]) -> bool:
        rule, turn = tool.needs_approval, self._running.turn
        if call.id in turn.decisions or call.id in turn.calls:
            return False
        if not callable(rule):
            return bool(rule)
        context = self._context(call)
        names = list(inspect.signature(rule).parameters)
        by_name = {"ctx": context, "context": context, **arguments}
        if all(name in by_name for name in names):
            return bool(await call_back(lambda: rule(**{name: by_name[name] for name in names})))
        if len(names) == 1:
            return bool(await call_back(rule, arguments))
        return bool(await call_back(rule, context, arguments))

    async def _ask(self, calls: list[tuple[ToolCallPart, Tool]]) -> None:
        running = self._running
        expires_at = now() + int(running.services.config.approval_timeout_seconds * 1e6)

        async def ask(conversation: Conversation) -> None:
            events = []
            for call, tool in calls:
                conversation.open_approval(call.id, tool.approver, expires_at)
                when = to_datetime(expires_at)
                events.append(ApprovalRequestedEvent(**dict(start_of(call)), approver=tool.approver, expires_at=when))
            await running.buffer.commit(events, [conversation])

        await running.with_conversation(ask)

    async def _take_decisions(self) -> None:
        running = self._running
        deadlines = (running.turn.approvals[call_id].expires_at for call_id in running.turn.undecided)
        overdue = any(deadline and to_microseconds(deadline) <= now() for deadline in deadlines)

        async def take(conversation: Conversation) -> None:
            conversation.expire(now())
            answers = (conversation.answers.get(call_id) for call_id in running.turn.undecided)
            await running.buffer.commit(
                [ApprovalDecidedEvent(**dict(item)) for item in answers if item], [conversation]
            )

        if overdue:
            await running.with_conversation(take)
        for call_id in running.turn.undecided:
            if answer := running.conversation.answers.get(call_id):
                running.buffer.add(ApprovalDecidedEvent(**dict(answer)))

    async def _run_all(self, ready: list[tuple[ToolCallPart, Tool, dict[str, Any]]]) -> None:
        async def in_order(items: list[tuple[ToolCallPart, Tool, dict[str, Any]]]) -> None:
            try:
                for item in items:
                    self._running.stop_if_asked()
                    await self._run_one(*item)
            except BaseException:
                self._abandoned = True
                raise

        lanes = [[item] for item in ready if not item[1].sequential]
        if sequential := [item for item in ready if item[1].sequential]:
            lanes.append(sequential)
        if len(lanes) == 1:
            return await in_order(lanes[0])
        try:
            async with asyncio.TaskGroup() as group:
                for lane in lanes:
                    group.create_task(in_order(lane))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _run_one(self, call: ToolCallPart, tool: Tool, arguments: dict[str, Any]) -> None:
        context, buffer = self._context(call), self._running.buffer
        output = await self._execute(call, tool, context, arguments)
        for attempt in range(CONFLICT_TRIES):
            final = await self._reacted(call, context, output)
            try:
                return await buffer.commit(_ending(call, final), final.aggregates)
            except VersionConflictError:
                await pause_after_conflict(attempt)
            if output.aggregates:
                if not tool.idempotent:
                    break
                output = await self._execute(call, tool, context, arguments)
        lost = ToolOutput("Something else changed the same thing at the same time, so nothing was saved.", "error")
        return await buffer.commit(_ending(call, lost))

    async def _execute(
        self, call: ToolCallPart, tool: Tool, context: ToolContext, arguments: dict[str, Any]
    ) -> ToolOutput:
        config = self._running.services.config
        seconds = tool.timeout or config.tool_timeout_seconds
        try:
            async with asyncio.timeout(seconds) as deadline:
                output = _as_output(await tool.run(context, arguments))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, BufferClosedError) or self._running.stopping:
                raise
            if deadline.expired():
                return ToolOutput(f"{call.name} timed out after {seconds:g} s, and may have taken effect.", "unknown")
            if isinstance(error, asyncio.CancelledError) and self._abandoned:
                raise
            return _failure(call, error)
        if (size := utf8_size(output.result)) > config.max_tool_result_bytes:
            limit = f"the limit is {config.max_tool_result_bytes:,} (max_tool_result_bytes)"
            return ToolOutput(f"{call.name} ran, but its result has {size:,} bytes, and {limit}.", "error")
        return output

    async def _reacted(self, call: ToolCallPart, context: ToolContext, output: ToolOutput) -> ToolOutput:
        for react in self._running.services.hooks.on_result:
            try:
                output = await react(context, output)
            except Exception as error:
                # The tool has run, so its result must be kept whatever became of the reaction.
                events = [*output.events, diagnostic("on_result", error, call.id)]
                output = ToolOutput(output.result, output.outcome, events, output.aggregates)
        return output

    def _context(self, call: ToolCallPart) -> ToolContext:
        buffer = self._running.buffer

        async def emit(event: Event) -> None:
            if buffer.crowded:
                await buffer.sync()
            await buffer.settled()
            if call.id in buffer.turn.open_calls:
                take_event(buffer, event, reserved=_NOT_FOR_TOOLS)

        return ToolContext(**vars(self._running.context), tool_call_id=call.id, tool_name=call.name, emit=emit)


def _ending(call: ToolCallPart, output: ToolOutput) -> list[Event]:
    return [ToolResultEvent(tool_call_id=call.id, result=scrub(output.result), outcome=output.outcome), *output.events]


def _as_output(value: Any) -> ToolOutput:
    if isinstance(value, ToolOutput):
        return value
    if isinstance(value, str):
        return ToolOutput(value)
    try:
        return ToolOutput(to_json(value, fallback=str, inf_nan_mode="null").decode())
    except ValueError:
        return ToolOutput(to_json(scrub_deep(value), fallback=str, inf_nan_mode="null", bytes_mode="base64").decode())


def _failure(call: ToolCallPart, error: BaseException) -> ToolOutput:
    if isinstance(error, ToolError | Refused):
        return ToolOutput(str(error) or f"{call.name} failed.", "error")
    get_logger().warning("tool_failed", tool=call.name, error=describe(error))
    return ToolOutput(f"{call.name} failed with an internal error.", "error", [diagnostic("tool", error, call.id)])
