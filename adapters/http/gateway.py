"""What the routes are handed: the application, and the rules that hold for every protocol."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from fastapi import Request

from turnlog.adapters.http.allowed_models import allowed_options
from turnlog.adapters.http.application import Application, UseCases, User
from turnlog.adapters.http.auth import READING, CurrentCaller
from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.config import HttpConfig
from turnlog.adapters.http.filtered_views import FilteredViews
from turnlog.adapters.http.filtering import CallerFilter, EventFilter, TurnFilter
from turnlog.adapters.http.rate_limit import UserLimits
from turnlog.adapters.http.sse import EventStream
from turnlog.commands.send_message import Started, Submission
from turnlog.domain.errors import ForbiddenError
from turnlog.domain.owner import Owner, check_owner
from turnlog.projections.streams.views import MessageView


@dataclass(frozen=True, kw_only=True)
class Gateway:
    app: Application
    config: HttpConfig
    max_json_depth: int
    check_claims: Callable[[Any], Mapping[str, Any]]
    open_use_cases: Callable[[], UseCases]
    models: Callable[[], Sequence[str]]
    """Gives the models that a client may name."""
    limits: UserLimits
    event_filter: EventFilter | None = None

    @property
    def use_cases(self) -> UseCases:
        return self.open_use_cases()

    def client(self, caller: Caller) -> User:
        return self.app.as_user(caller.tenant_id, caller.user_id, claims=caller.claims or None)

    async def owner_for(self, caller: Caller, aggregate_id: str) -> Owner:
        """The owner to read a turn or an attachment as: the caller, or for an operator of its tenant, its owner."""
        found = await self.use_cases.turns.owner_of(aggregate_id) if caller.admin else None
        return found if found and found.tenant_id == caller.tenant_id else caller.owner

    def acting_for(self, caller: Caller, user_id: str | None) -> Caller:
        """The caller, or a user of its tenant whom an operator names. An operator's claims are not that user's."""
        if user_id is None or user_id == caller.user_id:
            return caller
        if not caller.admin:
            raise ForbiddenError("Only an operator can name another user.")
        return Caller(*check_owner(caller.tenant_id, user_id))

    def allowed(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Check a client's options against the allowed models. Raises `ModelNotAllowedError`."""
        names_one = options.get("provider_override") or options.get("model_override")
        return allowed_options(options, self.models() if names_one else ())

    def admitting(self, caller: Caller) -> AbstractContextManager[None]:
        """Count the enclosed start of a turn against the caller's rate limit. Raises `RateLimitedError`."""
        return self.limits.turns.admitting(caller.owner)

    async def count_write(self, request: Request, caller: CurrentCaller) -> None:
        """A dependency that counts a change, even one that is then refused. Raises `RateLimitedError`."""
        if request.method not in READING:
            with self.limits.writes.admitting(caller.owner):
                pass

    async def hold_subscription(self, caller: CurrentCaller) -> AsyncIterator[None]:
        """A streaming route's dependency. FastAPI ends it once the response is over, however that comes about."""
        with self.limits.subscriptions.holding(caller.owner):
            yield

    async def submit(self, caller: Caller, submission: Submission, instead_of: str | None = None) -> Started:
        """Start a turn, or edit the turn `instead_of`, within the allowed models and the rate limit."""
        owner = check_owner(*caller.owner)
        submission = replace(submission, options=self.allowed(dict(submission.options)), claims=caller.claims)
        with self.admitting(caller):
            if instead_of:
                return await self.use_cases.editor.in_place(owner, instead_of, submission)
            return await self.use_cases.sender.send(owner, submission)

    async def regenerate(
        self, caller: Caller, operation_id: str, user_id: str | None = None, **arguments: Any
    ) -> Started:
        """Within the rate limit. A trigger may have its tools act for the application, so no user may repeat one."""
        user = self.acting_for(caller, user_id)
        if not caller.admin and (await self.use_cases.turns.opening(caller.owner, operation_id)).triggered:
            raise ForbiddenError("The application began this turn, so only an operator can run it again.")
        with self.admitting(user):
            return await self.client(user).regenerate(operation_id, **arguments)

    def filter_for(self, caller: Caller) -> CallerFilter | None:
        return None if self.event_filter is None else CallerFilter(self.event_filter, caller)

    def turn_filter(self, caller: Caller) -> TurnFilter | None:
        """A new one, for one reading of one turn."""
        caller_filter = self.filter_for(caller)
        return TurnFilter(caller_filter, self.use_cases.turns.host_events) if caller_filter else None

    def filtered_views(self, caller: Caller, user_id: str | None = None) -> FilteredViews | None:
        caller_filter, user = self.filter_for(caller), self.acting_for(caller, user_id)
        return (
            FilteredViews(caller_filter, self.use_cases.turns, self.client(user), user.owner) if caller_filter else None
        )

    async def shown_messages(
        self, caller: Caller, messages: list[MessageView], user_id: str | None = None
    ) -> list[MessageView]:
        """Stored messages as the caller may see them."""
        views = self.filtered_views(caller, user_id)
        return await views.messages(messages) if views else messages

    def stream(self, chunks: AsyncGenerator[bytes, None], headers: Mapping[str, str] | None = None) -> EventStream:
        return EventStream(chunks, self.config.keepalive_seconds, headers)
