"""A finished turn as it was logged: its model calls, and the context that it started from."""

import json
import re
from bisect import bisect
from dataclasses import dataclass, field
from typing import Any, Self, cast

from turnlog.commands.agent.compaction import OUTPUT_LIMIT_REFUSED
from turnlog.commands.agent.old_files import REASONS
from turnlog.commands.agent.request_log import checked_json, follow_chain
from turnlog.commands.ports.admin import Rows
from turnlog.commands.ports.store import EventStore
from turnlog.domain.errors import (
    ConflictError,
    ContextOverflowError,
    FilesRefusedError,
    ModelError,
    NotFoundError,
    StoreError,
)
from turnlog.domain.events.base import Event, Recorded, parse_reference
from turnlog.domain.events.erasure import TombstoneEvent
from turnlog.domain.events.internal import (
    AnswerRejectedEvent,
    DiagnosticEvent,
    FellBackEvent,
    ModelRequestEvent,
    ModelResponseEvent,
)
from turnlog.domain.events.turn import AttemptSupersededEvent, ModelSelectedEvent, UserMessageEvent
from turnlog.domain.turn.aggregate import Turn

_RAISED_IN_CHECK = re.compile(r'tool_runner\.py", line \d+, in _check$', re.MULTILINE)


@dataclass
class ModelCall:
    """One request with its retries. Those depend on the provider and not on the code, so they are not compared."""

    request: ModelRequestEvent
    """The last attempt."""
    reference: str
    digests: set[str]
    reply: ModelResponseEvent | None = None
    refusal: ModelError | None = None
    """The provider's refusal of its length or its files, or a failure after which a backup took over."""
    events: list[Event] = field(default_factory=list)
    """What followed, up to the next call."""


@dataclass(frozen=True)
class Recording:
    store: EventStore
    turn: Turn
    calls: list[ModelCall]
    changed_model: bool
    """The default took over in mid-turn."""
    first_calls: list[ModelCall | None]
    """The first for an answer, of the turn's model and of each backup that took over. None if that one made none."""

    @classmethod
    async def read(cls, store: EventStore, operation_id: str) -> Self:
        events = await store.read(operation_id)
        if events and isinstance(events[0].event, TombstoneEvent):
            raise NotFoundError(f"Turn {operation_id} has been erased.")
        if not events or not isinstance(events[0].event, UserMessageEvent):
            raise NotFoundError(f"No turn {operation_id[:200]} in {store.location}.")
        models = {item.event.model for item in events if isinstance(item.event, ModelSelectedEvent | ModelRequestEvent)}
        turn, calls = Turn.fold(events), _model_calls(events)
        takeovers = [item.originator_version for item in events if isinstance(item.event, FellBackEvent)]
        first_calls: list[ModelCall | None] = [None] * (len(takeovers) + 1)
        for call in (call for call in reversed(calls) if call.request.purpose == "answer"):
            first_calls[bisect(takeovers, parse_reference(call.reference)[1])] = call
        return cls(store, turn, calls, len(models) > 1 and not takeovers, first_calls)

    @property
    def obstacle(self) -> str | None:
        """Why it can't be run again."""
        if self.turn.status is None:
            return "it has not ended"
        if not self.calls:
            ending = {"cancelled": "was cancelled", "failed": "failed"}.get(self.turn.status)
            cause = f"it {ending} before it logged a model request" if ending else "it has no logged model request"
            return f"{cause}, and only the built-in agent logs them"
        if self.turn.opening.detached and not self.turn.opening.parent_id:
            return "it is a detached turn, whose context is not stored"
        return None

    @property
    def first_answer_call(self) -> ModelCall:
        return next((call for call in self.calls if call.request.purpose == "answer"), self.calls[0])

    def has(self, event_type: str) -> bool:
        return any(event.type == event_type for call in self.calls for event in call.events)

    def was_turned_down(self, call_id: str) -> bool:
        """Whether its argument checks or its approval rule kept this call from running. Only their words show that."""
        call, result = self.turn.calls.get(call_id), self.turn.results.get(call_id)
        if call is None or result is None or result.outcome != "error":
            return False
        if re.match(rf"Invalid arguments for {re.escape(call.tool_name)}: \S*: ", result.result):
            return True
        events = (event for item in self.calls for event in item.events if isinstance(event, DiagnosticEvent))
        return any(event.tool_call_id == call_id and _RAISED_IN_CHECK.search(event.detail) for event in events)

    def check(self) -> None:
        if self.obstacle:
            raise ConflictError(f"Turn {self.turn.id} can't be run again: {self.obstacle}.")

    async def body(self, call: ModelCall) -> dict[str, Any]:
        """As the turn prepared it, before any middleware of the user's."""
        name = f"{call.request.attempt} of {self.turn.id}"

        def rebuild(rows: Rows) -> Any:
            logged = follow_chain(rows, call.reference)
            if logged is None:
                raise StoreError(f"Attempt {name} builds on a request that is missing or damaged.")
            return json.loads(checked_json(rows, logged.body, call.request.digest, name))

        return cast(dict[str, Any], await self.store.admin.read(rebuild))


def _model_calls(events: list[Recorded]) -> list[ModelCall]:
    calls: list[ModelCall] = []
    for recorded in events:
        event, last = recorded.event, calls[-1] if calls else None
        if isinstance(event, ModelRequestEvent):
            if last and not (last.reply or last.refusal) and last.request.purpose == event.purpose:
                last.request, last.reference = event, recorded.reference
                last.digests.add(event.digest)
            else:
                calls.append(ModelCall(event, recorded.reference, {event.digest}))
        elif last and isinstance(event, ModelResponseEvent):
            last.reply = event
        elif last and isinstance(event, AnswerRejectedEvent):
            last.reply = ModelResponseEvent(attempt=event.attempt, parts=event.parts, stop_reason=event.stop_reason)
        elif last and isinstance(event, FellBackEvent):
            if not (last.reply or last.refusal) and last.request.purpose == "answer":
                last.refusal = ModelError("The recorded model failed here.")
        elif last and isinstance(event, AttemptSupersededEvent):
            last.refusal = _refusal(event.reason)
        elif last:
            last.events.append(event)
    return calls


def _refusal(reason: str | None) -> ModelError | None:
    if reason in (ContextOverflowError.code, OUTPUT_LIMIT_REFUSED):
        return ContextOverflowError(
            "The provider found this prompt too long.", counts_output=reason == OUTPUT_LIMIT_REFUSED
        )
    kind = next((kind for kind, known in REASONS.items() if known == reason), None)
    return FilesRefusedError("The provider refused this request's files.", kind) if kind else None
