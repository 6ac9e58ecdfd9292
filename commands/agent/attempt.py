"""One attempt at a model call: logged before it is made, and billed however it ends."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import aclosing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from turnlog.commands.agent.guarded_output import GuardedText, model_items
from turnlog.commands.agent.hooks import Findings
from turnlog.commands.agent.reply_limits import LEAST_PIECE, ReplySize, check_call_count, check_reply
from turnlog.commands.agent.request_log import LoggedBody, RequestLog, logged_form, observed_patch
from turnlog.commands.agent.typed_answer import Verdict
from turnlog.commands.ports.model import Model, ModelReply, ModelRequest, Prepared, ReplyLimitError, RequestSent
from turnlog.commands.runtime.beat import current_beat
from turnlog.commands.runtime.claim import Claim
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.deltas import as_piece
from turnlog.domain.content import Message, TextPart, ToolCallPart
from turnlog.domain.errors import ModelError
from turnlog.domain.events.base import Event
from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.domain.events.turn import DELTAS, ToolCallDeltaEvent
from turnlog.domain.host_events import HostEvents
from turnlog.domain.options import ModelOrigin
from turnlog.domain.text import canonical_json, estimate_tokens, nests_deeper_than, scrub
from turnlog.domain.turn.agent_output import AgentOutput, TextFilter
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.tool_calls import split_key
from turnlog.domain.turn.usage import Meter, TokenCounts

T = TypeVar("T")

_MOST_TOKENS_ON_THE_LOOP = 20_000


@dataclass(slots=True)
class Attempts:
    """Makes one turn's attempts."""

    claim: Claim
    model: Model
    origin: ModelOrigin
    requests: RequestLog
    files: Mapping[str, str]
    """The data of the attachments that the turn has loaded, by id."""
    before: Callable[[], Awaitable[object]] | None
    make_filters: Callable[[], Sequence[TextFilter]]
    review: Callable[[Findings], Awaitable[Sequence[Event]]]
    config: Config
    host_events: HostEvents
    guard_text: Callable[[ReplySize], GuardedText] | None = None
    judge: Callable[[str], Awaitable[Verdict]] | None = None
    """For a turn whose answer must fit a schema."""

    async def make(self, request: ModelRequest, tokens: int) -> ModelReply:
        """Raises `ModelError`, and then leaves the attempt open: it is superseded only if another follows.

        One that passed a limit is superseded at once, since its text would crowd out the conversation's history.
        """
        buffer, config = self.claim.buffer, self.config
        if request.max_stream_bytes != config.max_stream_bytes:
            request = replace(request, max_stream_bytes=config.max_stream_bytes)
        if self.before:
            await buffer.sync()  # So that a budget sees this turn's earlier usage.
            await self.before()
        prepared = await self._worked_out(tokens, partial(self.model.prepare, request))
        output = AgentOutput("model", self.make_filters, self.host_events) if request.purpose == "answer" else None
        for message in prepared.notices if output else ():
            buffer.execute(partial(Turn.notify, code="option_ignored", message=message))
        logged = await self._log_request(prepared, request, tokens)
        meter = Meter(lambda _, counts: self.model.price(counts), len(request.tools))
        call_ids = _CallIds(buffer.turn.calls, config.max_tool_calls)
        try:
            try:
                await buffer.sync()
                meter.sent = True
                # In a task of its own, or each delta would resume every coroutine between here and the turn's start.
                reply = await asyncio.create_task(self._read(prepared, logged, tokens, output, meter, call_ids))
                if isinstance(reply, SystemExit):
                    raise reply
                check_reply(reply.parts, config)
            except Exception as error:
                self.claim.model_failure = error
                raise
            finally:
                buffer.add(output.flush() if output else None)
            value, errors = await self._verdict(reply) if output else (None, [])
            # Before the reply is logged, so that no crash can keep the one and lose the other.
            if found := output and not errors and output.found():
                found = list(await self.review(Findings(found, buffer.turn, reply.parts, request.tools)))
        except BaseException as error:
            buffer.execute(partial(Turn.fail_attempt, error=error, meter=meter), more_to_come=True)
            if isinstance(error, ReplyLimitError):
                buffer.execute(partial(Turn.supersede_attempt, reason=error.code))
            raise
        parts = [
            call_ids.usable(part, config.max_json_depth) if type(part) is ToolCallPart else part for part in reply.parts
        ]
        if not meter.characters:
            meter.characters = sum(len(canonical_json(part.model_dump(exclude_none=True))) for part in parts)
        if errors:
            buffer.execute(lambda turn: turn.reject_answer(parts, reply.stop_reason, errors, meter), more_to_come=True)
        else:
            ending = (parts, reply.stop_reason, prepared.binding, meter, value)
            buffer.execute(lambda turn: turn.finish_attempt(*ending), more_to_come=True)
        for event in found or ():
            buffer.add(event)
        return ModelReply(parts, reply.stop_reason)

    async def _verdict(self, reply: ModelReply) -> tuple[object, list[str]]:
        """Only a last reply is the answer. It is judged as it was shown, without what the filters took out."""
        goes_on = reply.stop_reason == "pause_turn" or any(type(part) is ToolCallPart for part in reply.parts)
        if self.judge is None or goes_on or reply.stop_reason == "refusal":
            return None, []
        self.claim.buffer.seal()
        shown = "".join(self.claim.buffer.turn.streamed) or Message(role="assistant", parts=tuple(reply.parts)).text
        verdict = await self.judge(shown)
        *remarks, last = [part.text for part in reply.parts if type(part) is TextPart] or [""]
        if verdict.errors and remarks and not (alone := await self.judge(last)).errors:
            return alone  # Some models remark on their work in a block of its own.
        return verdict

    async def _log_request(self, prepared: Prepared, request: ModelRequest, tokens: int) -> LoggedBody:
        buffer = self.claim.buffer
        previous = buffer.turn.request_reference or self.claim.conversation.request_base
        whole = await self._worked_out(tokens, partial(logged_form, prepared.body, self.files))
        base, patch, logged = await self.requests.patch(previous, whole)
        event = ModelRequestEvent(
            attempt=buffer.turn.attempt + 1,
            digest=logged.digest,
            model=scrub(self.model.id),
            purpose=request.purpose,
            base=base,
            patch=patch,
            key_order=tuple(logged.body),
            estimated_tokens=tokens,
            context_window=self.model.context_window,
            system_tokens=estimate_tokens(request.system),
            origin=self.origin,
            adjustments=dict(prepared.adjustments),
        )
        buffer.execute(lambda turn: turn.begin_attempt(event))
        return logged

    async def _read(
        self,
        prepared: Prepared,
        logged: LoggedBody,
        tokens: int,
        output: AgentOutput | None,
        meter: Meter,
        call_ids: "_CallIds",
    ) -> ModelReply | SystemExit:
        """With no `output`, as for a summary, nothing is shown."""
        buffer = self.claim.buffer
        current_beat.set(buffer.beat)
        # Only now that it is durable, since another worker's event could have taken this version.
        if buffer.turn.request and buffer.turn.request_reference:
            self.requests.keep(buffer.turn.request_reference, logged, buffer.turn.request.base)
        unfiltered = output is not None and not output.filters
        reply: ModelReply | None = None
        size, seconds = ReplySize(self.config.max_reply_chars), self.config.model_timeout_seconds
        guarded = self.guard_text(ReplySize(self.config.max_reply_chars)) if output and self.guard_text else None
        try:
            async with (
                asyncio.timeout(seconds) as deadline,
                aclosing(self.model.stream(prepared)) as raw,
                aclosing(model_items(raw, guarded)) if guarded else nullcontext(raw) as items,
            ):
                async for item in items:
                    if unfiltered and type(item) is str:  # Nearly every item, so it takes the shortest way.
                        meter.characters += (length := len(item))
                        size.left -= length if length > LEAST_PIECE else LEAST_PIECE
                        if size.left < 0:
                            size.check()
                        buffer.text(item)
                    elif isinstance(item, ModelReply):
                        size.add(item)
                        reply = item
                    elif isinstance(item, TokenCounts):
                        size.add(item)
                        meter.reported = item
                    elif isinstance(item, RequestSent):
                        await self._observe(item, logged, tokens)
                    else:
                        if type(item) is ToolCallDeltaEvent:
                            item = call_ids.renamed(item)
                        piece = item if isinstance(item, str) else as_piece(item)[0] if type(item) in DELTAS else ""
                        meter.characters += len(piece)
                        read = output.read(item) if output else None
                        size.add(read or item)
                        buffer.add(read)
                    if buffer.crowded:
                        await buffer.sync()
        except SystemExit as error:  # Raised out of a task, it would stop the event loop.
            return error
        except TimeoutError:
            if not deadline.expired():
                raise
            raise ReplyLimitError(f"The reply took more than {seconds:g} s (model_timeout_seconds).") from None
        finally:
            meter.characters += guarded.withheld if guarded else 0
        if reply is None:
            raise ModelError(f"The stream of {self.model.id} ended before its answer did.", retryable=True)
        return reply

    async def _observe(self, sent: RequestSent, logged: LoggedBody, tokens: int) -> None:
        def compare() -> tuple[str | None, dict[str, Any] | None, tuple[str, ...] | None]:
            if sent.body is None:
                return None, None, None
            real = logged_form(sent.body, self.files, like=logged)
            return real.digest, *observed_patch(logged, real)

        found = await self._worked_out(tokens, compare)
        self.claim.buffer.note(lambda turn: turn.observe_request(sent.match, *found))

    async def _worked_out(self, tokens: int, work: Callable[[], T]) -> T:
        """Work that grows with a request. For a small one, going to a thread would cost more than it saves."""
        return await asyncio.to_thread(work) if self.files or tokens > _MOST_TOKENS_ON_THE_LOOP else work()


class _CallIds:
    """A turn needs each call's id once, and some servers number their calls from 0 in every reply."""

    def __init__(self, taken: Collection[str], max_calls: int) -> None:
        self._taken, self._max_calls = taken, max_calls
        self._given: dict[str, str] = {}
        self._in_reply: set[str] = set()

    def renamed(self, delta: ToolCallDeltaEvent) -> ToolCallDeltaEvent:
        call_id = self._unique(delta.tool_call_id)
        check_call_count(len(self._given), self._max_calls)
        return delta if call_id == delta.tool_call_id else delta.model_copy(update={"tool_call_id": call_id})

    def usable(self, call: ToolCallPart, max_depth: int) -> ToolCallPart:
        call_id = self._unique(call.id)
        call_id = new_id("call") if call_id in self._in_reply else call_id
        self._in_reply.add(call_id)
        if nests_deeper_than(call.arguments, max_depth):
            error = f"The arguments nest more than {max_depth} deep (max_json_depth)."
            call = call.model_copy(update={"arguments": {}, "error": error})
        return call if call_id == call.id else call.model_copy(update={"id": call_id})

    def _unique(self, call_id: str) -> str:
        if call_id not in self._given:
            unusable = not call_id or call_id in self._taken or not call_id.isprintable() or len(call_id) > 1_000
            self._given[call_id] = new_id("call") if unusable or split_key(call_id)[0] else call_id
        return self._given[call_id]
