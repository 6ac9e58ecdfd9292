"""Running the tool calls that `Turn.plan_tool_calls` allows."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from turnlog.commands.agent.approval_rule import BoundRule, Verdict
from turnlog.commands.agent.context import ToolContext, TurnContext, for_call, with_fields
from turnlog.commands.agent.emitting import Emitter, Repeats
from turnlog.commands.agent.guards import Guards
from turnlog.commands.agent.hooks import ResultHook
from turnlog.commands.agent.later_results import Deferred, Delegate
from turnlog.commands.agent.pending_calls import PendingCalls
from turnlog.commands.agent.steps import Steps
from turnlog.commands.agent.tools import Tool, find_tool, read_arguments
from turnlog.commands.runtime.any_thread import FromAnyThread
from turnlog.commands.runtime.claim import Claim
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.logger import describe, diagnostic, get_logger
from turnlog.commands.runtime.repository import Repository
from turnlog.commands.runtime.turn_buffer import BufferClosedError
from turnlog.domain.content import ToolCallPart
from turnlog.domain.errors import Refused, StepInterruptedError, ToolError, VersionConflictError
from turnlog.domain.events.base import Recorded
from turnlog.domain.host_events import HostEvents
from turnlog.domain.jsonable import NotJsonError, json_text
from turnlog.domain.text import utf8_size
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.long_turn import READER
from turnlog.domain.turn.tool_calls import INTERRUPTED, CheckedCall, ToolOutput, ToolPlan

_NOT_SAVED = ToolOutput("Something else changed the same thing at the same time, so nothing was saved.", "error")
_NEEDS_OPERATOR = ToolOutput(
    "The call did not run: the user approved it, but this tool now needs an operator. Call it again to ask one.",
    "denied",
)


@dataclass
class ToolRunner:
    claim: Claim
    turn_context: TurnContext
    tools: Mapping[str, Tool]
    on_result: Sequence[ResultHook]
    repository: Repository
    config: Config
    host_events: HostEvents
    guards: Guards
    pending: PendingCalls
    make_reader: Callable[[], Tool]
    """It is always taken, since a history may tell of it, and offered only where it is needed."""
    _reader: Tool | None = None
    _arguments: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Parsed, by call id."""
    _ran: set[str] = field(default_factory=set)
    """The calls that have run before, here or on another worker."""
    _abandoned: bool = False
    """One call's result could not be logged, which cancels the others."""

    async def take_answers(self) -> None:
        """Bring the turn the decisions and the results that came while it waited."""
        await self.pending.take_decisions()
        for call in [call for call in self.claim.buffer.turn.unanswered_calls if self.pending.is_resolved(call)]:
            context, (output, is_unguarded) = self._context(call, Repeats()), await self.pending.result_of(call)
            if is_unguarded:
                output = await self._checked(call, context, output)
            tool = self.tools.get(call.name)
            await self._log(call, output, extract=bool(tool and tool.extract))

    async def run(self, calls: Sequence[ToolCallPart]) -> None:
        """Give each call a result, or make it wait."""
        checked = [await self._check(call) for call in calls]
        self._ran.update(self.claim.buffer.turn.open_calls)
        plan = await self.claim.buffer.commit(partial(self._plan, checked))
        if plan.ask:
            await self.pending.ask(plan.ask)
        for item in plan.hand_over:
            await self.pending.hand_over(item, self.tools[item.call.name].timeout)
        if plan.run:
            await self.claim.buffer.sync()  # A call's start is durable before it has any effect.
            may_have_children = len(plan.run) > 1 or self.claim.buffer.turn.pending
            async with self.pending.children.following(self.claim) if may_have_children else nullcontext():
                await self._run_all(plan.run)

    def _plan(self, checked: Sequence[CheckedCall], turn: Turn) -> ToolPlan:
        plan = turn.plan_tool_calls(checked)
        turn.sequence_calls([call.id for call in plan.run if self._tool(call).sequential])
        return plan

    async def _check(self, call: ToolCallPart) -> CheckedCall:
        turn, verdict = self.claim.buffer.turn, "run"
        try:
            if call.error:
                raise ToolError(f"{call.name} was not run. {call.error}")
            tool = self._tool(call)
            self._arguments[call.id] = read_arguments(tool, call.arguments)
            if turn.may_need_approval(call.id):
                verdict = await self._verdict(call, tool)
        except Exception as error:
            return CheckedCall(call, failure=_failure(call, error))
        if verdict == "unclear":
            await self.claim.buffer.commit(partial(Turn.notify, code="approval_rule_unclear", message=_unclear(tool)))
        conversation = self.claim.conversation
        if tool.approver == "operator" and conversation.approved_by_its_user(conversation.key_of(turn.id, call.id)):
            return CheckedCall(call, failure=_NEEDS_OPERATOR)
        return CheckedCall(
            call,
            idempotent=tool.idempotent and tool.runs_on == "server",
            approver=None if verdict == "run" else tool.approver,
            on_client=tool.runs_on == "client",
            outlasts_messages=tool.on_new_message == "wait",
        )

    def _tool(self, call: ToolCallPart) -> Tool:
        if call.name != READER or call.name in self.tools:
            return find_tool(self.tools, call.name)
        self._reader = self._reader or self.make_reader()
        return self._reader

    async def _verdict(self, call: ToolCallPart, tool: Tool) -> Verdict:
        if not callable(tool.needs_approval):
            return "ask" if tool.needs_approval else "run"
        rule = BoundRule(tool.needs_approval, tool.name, tool.spec.parameters)
        async with asyncio.timeout(tool.timeout or self.config.tool_timeout_seconds):
            # Read afresh, so that the rule can't change what runs.
            return await rule.verdict(self._context(call, Repeats()), read_arguments(tool, call.arguments))

    async def _run_all(self, calls: list[ToolCallPart]) -> None:
        async def in_order(lane: list[ToolCallPart]) -> None:
            try:
                for call in lane:
                    self.claim.stop_if_asked()
                    await self._run_one(call, self._tool(call))
            except BaseException:
                self._abandoned = True
                raise

        lanes = [[call] for call in calls if not self._tool(call).sequential]
        if sequential := [call for call in calls if self._tool(call).sequential]:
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
        async def run() -> ToolOutput | None:
            context = await self._context_of_run(call)
            output = await self._execute(call, tool, context)
            return output if isinstance(output, ToolOutput) else await self.pending.defer(call, context, output)

        if output := await run():
            again = run if tool.idempotent else None
            await self._log(call, output, extract=tool.extract, run_again=again)

    async def _log(
        self,
        call: ToolCallPart,
        first: ToolOutput,
        *,
        extract: bool,
        run_again: Callable[[], Awaitable[ToolOutput | None]] | None = None,
    ) -> None:
        output: ToolOutput | None = first
        stale = False

        async def current_output() -> ToolOutput | None:
            """After a conflict the tool's own aggregates are out of date, and only running it again renews them."""
            nonlocal output, stale
            if stale:
                output = await run_again() if run_again else _NOT_SAVED
            stale = bool(output and output.aggregates)
            return await self._reacted(call, output) if output and extract and self.on_result else output

        async def log(final: ToolOutput | None) -> None:
            if final:
                await self.claim.buffer.commit(lambda turn: turn.end_tool_call(call.id, final), final.aggregates)

        try:
            await self.repository.execute(current_output, log)
        except VersionConflictError:
            await log(_NOT_SAVED)

    async def _execute(self, call: ToolCallPart, tool: Tool, context: ToolContext) -> ToolOutput | Deferred | Delegate:
        config = self.config
        seconds = tool.timeout or config.tool_timeout_seconds
        steps = Steps(self.claim.buffer, context, call.id, self.guards.on_tool_result, config.max_tool_result_bytes)
        try:
            async with asyncio.timeout(seconds) as deadline:
                output = _as_output(
                    call, await tool.run(with_fields(context, step=steps.step), self._arguments[call.id])
                )
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, BufferClosedError) or self.claim.stopping:
                raise
            steps.check()
            if deadline.expired():
                return ToolOutput(f"{call.name} timed out after {seconds:g} s, and may have taken effect.", "unknown")
            if isinstance(error, asyncio.CancelledError) and self._abandoned:
                raise
            output = _failure(call, error)
        finally:
            steps.close()
        steps.check()
        is_new = isinstance(output, ToolOutput) and tool is not self._reader
        return await self._checked(call, context, cast(ToolOutput, output)) if is_new else output

    async def _checked(self, call: ToolCallPart, context: ToolContext, output: ToolOutput) -> ToolOutput:
        output = self._within_limit(call, output)
        return self._within_limit(call, await self.guards.tool_output(context, output)) if self.guards else output

    def _within_limit(self, call: ToolCallPart, output: ToolOutput) -> ToolOutput:
        if (size := utf8_size(output.result)) > self.config.max_tool_result_bytes:
            limit = f"the limit is {self.config.max_tool_result_bytes:,} (max_tool_result_bytes)"
            return ToolOutput(f"{call.name} ran, but its result has {size:,} bytes, and {limit}.", "error")
        return output

    async def _reacted(self, call: ToolCallPart, output: ToolOutput) -> ToolOutput:
        context = self._context(call, Repeats())
        for react in self.on_result:
            try:
                output = await react(context, output)
            except Exception as error:
                # The tool has run, so its result must be kept whatever became of the reaction.
                events = [*output.events, diagnostic("on_result", error, call.id)]
                output = ToolOutput(output.result, output.outcome, events, output.aggregates)
        return output

    async def _context_of_run(self, call: ToolCallPart) -> ToolContext:
        earlier: list[Recorded] = []
        if call.id in self._ran:
            await self.claim.buffer.sync()
            earlier = await self.repository.events(self.claim.buffer.turn.id)
        self._ran.add(call.id)
        return self._context(call, Repeats(item for item in earlier if item.tool_call_id == call.id))

    def _context(self, call: ToolCallPart, repeats: Repeats) -> ToolContext:
        emitter = Emitter(self.claim.buffer, call, self.host_events, self.config.max_reply_chars, repeats)
        emit = FromAnyThread(emitter.emit, asyncio.get_running_loop())
        return for_call(self.turn_context, call.id, call.name, emit)


def _unclear(tool: Tool) -> str:
    names = ", ".join(tool.spec.parameters.get("properties") or ["none"])
    return (
        f"The approval rule of {tool.name} said no, but may have missed an argument, so the call waits for approval. "
        f"One of the rule's parameters may be misnamed. The tool's are: {names}."
    )


def _as_output(call: ToolCallPart, value: Any) -> ToolOutput | Deferred | Delegate:
    if isinstance(value, ToolOutput | Deferred | Delegate):
        return value
    try:
        return ToolOutput(value if isinstance(value, str) else json_text(value))
    except NotJsonError as error:
        return ToolOutput(f"{call.name} ran, but its result can't be given. {error}", "error")


def _failure(call: ToolCallPart, error: BaseException) -> ToolOutput:
    if isinstance(error, StepInterruptedError):
        return INTERRUPTED
    if isinstance(error, ToolError | Refused):
        return ToolOutput(str(error) or f"{call.name} failed.", "error")
    get_logger().warning("tool_failed", tool=call.name, error=describe(error))
    return ToolOutput(f"{call.name} failed with an internal error.", "error", [diagnostic("tool", error, call.id)])
