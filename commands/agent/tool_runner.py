"""Running the tool calls that `Turn.plan_tool_calls` allows."""

import asyncio
import inspect
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic_core import to_json

from turnlog.commands.agent.context import ToolContext, TurnContext
from turnlog.commands.agent.hooks import ResultHook
from turnlog.commands.agent.tools import ApprovalRule, Tool
from turnlog.commands.runtime.claim import Claim
from turnlog.commands.runtime.clock import now
from turnlog.commands.runtime.concurrency import call as call_back
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.logger import describe, diagnostic, get_logger
from turnlog.commands.runtime.repository import Repository
from turnlog.commands.runtime.turn_buffer import BufferClosedError
from turnlog.domain.content import ToolCallPart
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import Refused, ToolError, VersionConflictError
from turnlog.domain.events.base import Event, to_datetime, to_microseconds
from turnlog.domain.text import scrub, utf8_size
from turnlog.domain.turn.agent_output import AgentOutput
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.tool_calls import CheckedCall, ToolOutput

_NOT_SAVED = ToolOutput("Something else changed the same thing at the same time, so nothing was saved.", "error")


@dataclass
class ToolRunner:
    claim: Claim
    turn_context: TurnContext
    tools: Mapping[str, Tool]
    on_result: Sequence[ResultHook]
    repository: Repository
    config: Config
    _arguments: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Parsed, by call id."""
    _abandoned: bool = False
    """One call's result could not be logged, which cancels the others."""

    async def take_decisions(self) -> None:
        """Bring the turn the decisions that its conversation has, and deny the calls that have expired."""

        def expire(turn: Turn, conversation: Conversation) -> None:
            conversation.expire(now())
            turn.take_decisions(conversation.answers)

        if (deadline := self.claim.buffer.turn.approval_deadline) and to_microseconds(deadline) <= now():
            await self.claim.commit_both(expire)
        self.claim.buffer.execute(lambda turn: turn.take_decisions(self.claim.conversation.answers))

    async def run(self, calls: Sequence[ToolCallPart]) -> None:
        """Give each call a result, or ask for its approval."""
        checked = [await self._check(call) for call in calls]
        plan = await self.claim.buffer.commit(lambda turn: turn.plan_tool_calls(checked))
        if plan.ask:
            await self.claim.commit_both(
                partial(_ask, plan.ask, now() + int(self.config.approval_timeout_seconds * 1e6))
            )
        if plan.run:
            await self.claim.buffer.sync()  # A call's start is durable before it has any effect.
            await self._run_all(plan.run)

    async def _check(self, call: ToolCallPart) -> CheckedCall:
        tool = self.tools.get(call.name)
        try:
            if call.error:
                raise ToolError(f"{call.name} was not run. {call.error}")
            if tool is None:
                raise ToolError(f"There is no tool {call.name!r}. The tools are: {', '.join(self.tools) or 'none'}.")
            # A copy, since the history holds the same arguments and a tool may change what it is given.
            self._arguments[call.id] = tool.parse(deepcopy(call.arguments))
            ask = self.claim.buffer.turn.may_need_approval(call.id) and await self._needs_approval(
                call, tool.needs_approval
            )
        except Exception as error:
            return CheckedCall(call, failure=_failure(call, error))
        return CheckedCall(call, idempotent=tool.idempotent, approver=tool.approver if ask else None)

    async def _needs_approval(self, call: ToolCallPart, rule: ApprovalRule) -> bool:
        if not callable(rule):
            return bool(rule)
        context, arguments = self._context(call), self._arguments[call.id]
        names = list(inspect.signature(rule).parameters)
        by_name = {"ctx": context, "context": context, **arguments}
        if all(name in by_name for name in names):
            return bool(await call_back(lambda: rule(**{name: by_name[name] for name in names})))
        if len(names) == 1:
            return bool(await call_back(rule, arguments))
        return bool(await call_back(rule, context, arguments))

    async def _run_all(self, calls: list[ToolCallPart]) -> None:
        async def in_order(lane: list[ToolCallPart]) -> None:
            try:
                for call in lane:
                    self.claim.stop_if_asked()
                    await self._run_one(call, self.tools[call.name])
            except BaseException:
                self._abandoned = True
                raise

        lanes = [[call] for call in calls if not self.tools[call.name].sequential]
        if sequential := [call for call in calls if self.tools[call.name].sequential]:
            lanes.append(sequential)
        if len(lanes) == 1:
            return await in_order(lanes[0])
        try:
            async with asyncio.TaskGroup() as group:
                for lane in lanes:
                    group.create_task(in_order(lane))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _run_one(self, call: ToolCallPart, tool: Tool) -> None:
        context = self._context(call)
        output, stale = await self._execute(call, tool, context), False

        async def current_output() -> ToolOutput:
            """After a conflict the tool's own aggregates are out of date, and only running it again renews them."""
            nonlocal output, stale
            if stale:
                if not tool.idempotent:
                    return _NOT_SAVED
                output = await self._execute(call, tool, context)
            stale = bool(output.aggregates)
            return await self._reacted(call, context, output)

        async def log(final: ToolOutput) -> None:
            await self.claim.buffer.commit(lambda turn: turn.end_tool_call(call.id, final), final.aggregates)

        try:
            await self.repository.execute(current_output, log)
        except VersionConflictError:
            await log(_NOT_SAVED)

    async def _execute(self, call: ToolCallPart, tool: Tool, context: ToolContext) -> ToolOutput:
        config = self.config
        seconds = tool.timeout or config.tool_timeout_seconds
        try:
            async with asyncio.timeout(seconds) as deadline:
                output = _as_output(await tool.run(context, self._arguments[call.id]))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, BufferClosedError) or self.claim.stopping:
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
        for react in self.on_result:
            try:
                output = await react(context, output)
            except Exception as error:
                # The tool has run, so its result must be kept whatever became of the reaction.
                events = [*output.events, diagnostic("on_result", error, call.id)]
                output = ToolOutput(output.result, output.outcome, events, output.aggregates)
        return output

    def _context(self, call: ToolCallPart) -> ToolContext:
        buffer = self.claim.buffer

        async def emit(event: Event) -> None:
            if buffer.crowded:
                await buffer.sync()
            await buffer.settled()
            if call.id in buffer.turn.open_calls:
                buffer.add(AgentOutput("tool").read(event))

        return ToolContext(**vars(self.turn_context), tool_call_id=call.id, tool_name=call.name, emit=emit)


def _ask(calls: Sequence[CheckedCall], expires_at: int, turn: Turn, conversation: Conversation) -> None:
    for checked in calls:
        assert checked.approver is not None
        conversation.open_approval(checked.call.id, checked.approver, expires_at)
        turn.request_approval(checked.call, checked.approver, to_datetime(expires_at))


def _as_output(value: Any) -> ToolOutput:
    if isinstance(value, ToolOutput):
        return value
    if isinstance(value, str):
        return ToolOutput(value)
    try:
        return ToolOutput(to_json(value, fallback=str, inf_nan_mode="null").decode())
    except ValueError:  # Binary data or a lone surrogate. Looking for them first would cost far more than this retry.
        return ToolOutput(to_json(scrub(value), fallback=str, inf_nan_mode="null", bytes_mode="base64").decode())


def _failure(call: ToolCallPart, error: BaseException) -> ToolOutput:
    if isinstance(error, ToolError | Refused):
        return ToolOutput(str(error) or f"{call.name} failed.", "error")
    get_logger().warning("tool_failed", tool=call.name, error=describe(error))
    return ToolOutput(f"{call.name} failed with an internal error.", "error", [diagnostic("tool", error, call.id)])
