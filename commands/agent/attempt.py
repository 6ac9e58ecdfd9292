"""One attempt at a model call: logged before it is made, and billed however it ends."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace

from turnlog.commands.agent.hooks import TextFilter
from turnlog.commands.agent.intake import take_event
from turnlog.commands.agent.request_log import LoggedBody, logged_form
from turnlog.commands.ports.model import Model, ModelError, ModelReply, ModelRequest, Prepared, RequestSent, TokenCounts
from turnlog.commands.runtime.claim import Running
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.concurrency import call
from turnlog.domain import request_patch
from turnlog.domain.content import Part, ToolCallPart
from turnlog.domain.events.base import Event
from turnlog.domain.events.internal import ModelRequestEvent, ModelResponseEvent, RequestObservedEvent
from turnlog.domain.events.turn import TextDeltaEvent, ThinkingDeltaEvent, ToolCallDeltaEvent, UsageEvent
from turnlog.domain.text import canonical_json, estimate_tokens, nests_deeper_than, scrub_deep

_TURNLOGS_OWN = frozenset({"tool_call_start", "tool_call_end", "assistant_message", "error", "attempt_superseded"})


def usage_event(
    model: Model | None, model_id: str, attempt: int, counts: TokenCounts, estimated: bool, tools: int = 0
) -> UsageEvent:
    cost = counts.cost_usd if counts.cost_usd is not None or model is None else model.price(counts)
    return UsageEvent(
        input_tokens=max(counts.input_tokens, 0),
        output_tokens=max(counts.output_tokens, 0),
        cache_read_tokens=max(counts.cache_read_tokens, 0),
        cache_write_tokens=max(counts.cache_write_tokens, 0),
        cost_usd=f"{round(cost, 12).normalize():f}" if cost is not None and 0 <= cost < 10**9 else None,
        model=model_id,
        attempt=attempt,
        estimated=estimated,
        tools_offered=tools,
    )


class Attempt:
    def __init__(self, running: Running, model: Model, request: ModelRequest, tokens: int) -> None:
        self._running = running
        self._model = model
        self._request = request
        self._tokens = tokens
        self._number = running.turn.attempt + 1
        self._visible = request.purpose == "answer"
        self._filters: list[TextFilter] = []
        self._counts: TokenCounts | None = None
        self._characters = 0
        self._call_ids: dict[str, str] = {}

    async def make(self) -> ModelReply:
        """Raises `ModelError`, leaving the attempt open: it is superseded only if another follows."""
        running, buffer = self._running, self._running.buffer
        if before := running.services.setup.before_model_call:
            await buffer.sync()  # So that a budget sees this turn's earlier usage.
            await call(before, running.context)
        prepared = self._model.prepare(self._request)
        if self._visible:
            for message in prepared.notices:
                running.notice("option_ignored", message)
            self._filters = [found for make in running.services.hooks.filters if (found := make(running.context))]
        logged = await self._log_request(prepared)
        sent = False
        try:
            await buffer.sync()
            sent = True
            # In a task of its own, or each delta would resume every coroutine between here and the turn's start.
            reply = await asyncio.create_task(self._read(prepared, logged))
            if isinstance(reply, SystemExit):
                raise reply
        except BaseException as error:
            self._flush_filters()
            silent = self._counts is None and not self._characters
            self._bill(used_nothing=not sent or (silent and isinstance(error, ModelError)))
            raise
        self._flush_filters()
        parts = self._usable(reply.parts)
        if not self._characters:
            self._characters = sum(len(canonical_json(part.model_dump(exclude_none=True))) for part in parts)
        response = ModelResponseEvent(
            attempt=self._number, parts=parts, stop_reason=reply.stop_reason, binding=prepared.binding
        )
        buffer.add(response, more_to_come=True)
        self._bill(used_nothing=False)
        for event in (event for text_filter in self._filters for event in text_filter.events()):
            buffer.add(event)
        return ModelReply(parts, reply.stop_reason)

    async def _log_request(self, prepared: Prepared) -> LoggedBody:
        running, requests = self._running, self._running.services.requests
        previous = running.turn.request_reference or running.conversation.request_base
        base, patch, logged = await requests.patch(previous, logged_form(prepared.body, running.attachments))
        running.buffer.add(
            ModelRequestEvent(
                attempt=self._number,
                digest=logged.digest,
                model=self._model.id,
                purpose=self._request.purpose,
                base=base,
                patch=patch,
                estimated_tokens=self._tokens,
                context_window=self._model.context_window,
                system_tokens=estimate_tokens(self._request.system),
            )
        )
        return logged

    async def _read(self, prepared: Prepared, logged: LoggedBody) -> ModelReply | SystemExit:
        running, buffer = self._running, self._running.buffer
        # Only now that it is durable, since another worker's event could have taken this version.
        if running.turn.request and running.turn.request_reference:
            running.services.requests.keep(running.turn.request_reference, logged, running.turn.request.base)
        show = buffer.text if self._visible and not self._filters else self._show
        reply: ModelReply | None = None
        try:
            async with aclosing(self._model.stream(prepared)) as items:
                async for item in items:
                    if type(item) is str:
                        self._characters += len(item)
                        show(item)
                    elif isinstance(item, ModelReply):
                        reply = item
                    elif isinstance(item, TokenCounts):
                        self._counts = item
                    elif isinstance(item, RequestSent):
                        self._observe(item, logged)
                    else:
                        self._take(TextDeltaEvent(text=str(item)) if isinstance(item, str) else item)
                    if buffer.crowded:
                        await buffer.sync()
        except SystemExit as error:  # Leaving a task, it would stop the event loop.
            return error
        if reply is None:
            raise ModelError(f"The stream of {self._model.id} ended before its answer did.", retryable=True)
        return reply

    def _show(self, text: str) -> None:
        for text_filter in self._filters:
            text = text_filter.feed(text)
        if text and self._visible:
            self._running.buffer.text(text)

    def _flush_filters(self) -> None:
        rest = ""
        for text_filter in self._filters:
            rest = text_filter.feed(rest) + text_filter.flush()
        if rest:
            self._running.buffer.text(rest)

    def _take(self, event: Event) -> None:
        if type(event) is TextDeltaEvent:
            self._characters += len(event.text)
            self._show(event.text)
            return
        if type(event) is ThinkingDeltaEvent:
            self._characters += len(event.text)
        elif type(event) is ToolCallDeltaEvent:
            self._characters += len(event.args_delta)
            if (call_id := self._unique(event.tool_call_id)) != event.tool_call_id:
                event = event.model_copy(update={"tool_call_id": call_id})
        if self._visible:
            take_event(self._running.buffer, event, reserved=_TURNLOGS_OWN | {"usage"})

    def _observe(self, handoff: RequestSent, logged: LoggedBody) -> None:
        digest, patch = None, None
        if handoff.body is not None:
            real = logged_form(handoff.body, self._running.attachments)
            digest = real.digest
            patch = request_patch.diff(logged.body, real.body)[0] if digest != logged.digest else None
        event = RequestObservedEvent(attempt=self._number, match=handoff.match, digest=digest, patch=patch)
        self._running.buffer.add(event)

    def _unique(self, call_id: str) -> str:
        """Some servers number their calls from 0 in each reply, and a turn needs each id once."""
        if call_id not in self._call_ids:
            taken = not call_id or call_id in self._running.turn.calls or not call_id.isprintable()
            self._call_ids[call_id] = new_id("call") if taken or len(call_id) > 1_000 else call_id
        return self._call_ids[call_id]

    def _usable(self, parts: Sequence[Part]) -> tuple[Part, ...]:
        usable: list[Part] = []
        seen: set[str] = set()
        depth = self._running.services.config.max_json_depth
        for part in parts:
            if type(part) is ToolCallPart:
                call_id = self._unique(part.id)
                call_id = new_id("call") if call_id in seen else call_id
                seen.add(call_id)
                if call_id != part.id:
                    part = part.model_copy(update={"id": call_id})
                if nests_deeper_than(part.arguments, depth):
                    error = f"The arguments nest more than {depth} deep (max_json_depth)."
                    part = part.model_copy(update={"arguments": {}, "error": error})
            try:
                part.model_dump_json()
            except ValueError:  # Lone surrogates, which no SDK could send back.
                part = part.model_validate(scrub_deep(part.model_dump()))
            usable.append(part)
        return tuple(usable)

    def _bill(self, *, used_nothing: bool) -> None:
        counts, output = self._counts, -(-self._characters // 4)
        estimated = not used_nothing and (counts is None or not counts.final)
        if used_nothing:
            counts = TokenCounts()
        elif counts is None:
            counts = TokenCounts(input_tokens=self._tokens, output_tokens=output)
        elif not counts.final:
            counts = replace(counts, output_tokens=max(counts.output_tokens, output))
        tools = len(self._request.tools)
        usage = usage_event(self._model, self._model.id, self._number, counts, estimated, tools)
        self._running.buffer.add(usage, more_to_come=True)
