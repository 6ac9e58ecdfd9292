"""What the routes are handed: the application, and the rules that hold for every protocol."""

from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, aclosing
from dataclasses import dataclass, replace
from typing import Any

from turnlog.adapters.http.allowed_models import allowed_options
from turnlog.adapters.http.application import Application, UseCases, User
from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.config import HttpConfig
from turnlog.adapters.http.filtering import EventFilter, shown, shown_message
from turnlog.adapters.http.rate_limit import RateLimit
from turnlog.adapters.http.sse import EventStream
from turnlog.commands.send_message import Started, Submission
from turnlog.domain.events.base import Event, Recorded, TimestampedEvent
from turnlog.domain.events.turn import TextDeltaEvent, ThinkingDeltaEvent, ToolCallDeltaEvent
from turnlog.domain.owner import Owner, check_owner
from turnlog.projections.streams.views import MessageView


@dataclass(frozen=True, kw_only=True)
class Gateway:
    app: Application
    config: HttpConfig
    max_json_depth: int
    open_use_cases: Callable[[], UseCases]
    models: Callable[[], Sequence[str]]
    """Gives the models that a client may name."""
    rate_limit: RateLimit
    event_filter: EventFilter | None = None

    @property
    def use_cases(self) -> UseCases:
        return self.open_use_cases()

    def client(self, caller: Caller) -> User:
        return self.app.as_user(caller.tenant_id, caller.user_id)

    async def owner_for(self, caller: Caller, aggregate_id: str) -> Owner:
        """The owner to read a turn or an attachment as: the caller, or for an operator of its tenant, its owner."""
        found = await self.use_cases.turns.owner_of(aggregate_id) if caller.admin else None
        return found if found and found.tenant_id == caller.tenant_id else caller.owner

    def allowed(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Check a client's options against the allowed models. Raises `ModelNotAllowedError`."""
        names_one = options.get("provider_override") or options.get("model_override")
        return allowed_options(options, self.models() if names_one else ())

    def admitting(self, caller: Caller) -> AbstractContextManager[None]:
        """Count the enclosed start of a turn against the caller's rate limit. Raises `RateLimitedError`."""
        return self.rate_limit.admitting(caller.owner)

    async def submit(self, caller: Caller, submission: Submission, instead_of: str | None = None) -> Started:
        """Start a turn, or edit the turn `instead_of`, within the allowed models and the rate limit."""
        owner = check_owner(*caller.owner)
        submission = replace(submission, options=self.allowed(dict(submission.options)))
        with self.admitting(caller):
            if instead_of:
                return await self.use_cases.editor.in_place(owner, instead_of, submission)
            return await self.use_cases.sender.send(owner, submission)

    def shown(self, caller: Caller, event: Event) -> Event | None:
        """An event as this caller may see it, if at all."""
        return shown(event, caller, self.event_filter)

    def shown_messages(self, caller: Caller, messages: Iterable[MessageView]) -> list[MessageView]:
        """Stored messages as this caller may see them."""
        return [kept for message in messages if (kept := shown_message(message, caller, self.event_filter))]

    async def batches(
        self, caller: Caller, operation_id: str, after: int = 0
    ) -> AsyncGenerator[list[TimestampedEvent], None]:
        """The turn's events that the caller may see, in batches as they arrive, with adjacent deltas merged."""
        owner = await self.owner_for(caller, operation_id)
        async with aclosing(self.use_cases.turns.batches(owner, operation_id, after)) as batches:
            async for opening, batch in batches:
                if items := self._visible(caller, opening, batch):
                    yield items
                del items, batch  # Free the batch while waiting for the next.

    def stream(self, chunks: AsyncGenerator[bytes, None], headers: Mapping[str, str] | None = None) -> EventStream:
        return EventStream(chunks, self.config.keepalive_seconds, headers)

    def _visible(self, caller: Caller, opening: Recorded, batch: Sequence[Recorded]) -> list[TimestampedEvent]:
        groups: list[tuple[Recorded, list[Event]]] = []
        for recorded in batch:
            if (event := self.shown(caller, recorded.event)) is None:
                continue
            last, events = groups[-1] if groups else (None, [])
            if last and last.originator_version + 1 == recorded.originator_version and _continues(events[0], event):
                events.append(event)
                groups[-1] = recorded, events
            else:
                groups.append((recorded, [event]))
        return [
            TimestampedEvent(_joined(events), max(last.at - opening.at, 0) / 1000, last.originator_version)
            for last, events in groups
        ]


def _continues(first: Event, event: Event) -> bool:
    if isinstance(first, ToolCallDeltaEvent):
        return isinstance(event, ToolCallDeltaEvent) and event.tool_call_id == first.tool_call_id
    return type(event) is type(first) and isinstance(first, TextDeltaEvent | ThinkingDeltaEvent)


def _joined(events: Sequence[Event]) -> Event:
    if len(events) == 1:
        return events[0]
    field = "args_delta" if isinstance(events[0], ToolCallDeltaEvent) else "text"
    return events[0].model_copy(update={field: "".join(getattr(event, field) for event in events)})
