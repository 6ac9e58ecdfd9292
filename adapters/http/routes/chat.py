"""Starting a turn, following it, stopping it and rating it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, cast

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.exceptions import RequestValidationError
from pydantic import AliasChoices, Field

from turnlog.adapters.http import sse
from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.subscription import subscription
from turnlog.adapters.http.wire import (
    AttachmentBody,
    IdempotencyKey,
    Items,
    OutputSchema,
    TurnChoices,
    Wire,
    attachments_from,
    event_id,
)
from turnlog.commands.record_event import LONGEST_COMMENT
from turnlog.commands.send_message import Submission
from turnlog.domain.events.record import Rating, TurnRatedEvent
from turnlog.domain.options import LONGEST_MENTION_FIELD, OnBusy
from turnlog.domain.owner import check_owner

_Short = Annotated[str, Field(max_length=LONGEST_MENTION_FIELD)]


class MentionBody(Wire):
    type: str = Field(description="`strategy`, `experiment`, or one of the application's `mentions`.")
    id: _Short
    display_name: _Short = ""


def check_mention_types(gateway: Gateway, mentions: Sequence[MentionBody] | None, *path: str) -> None:
    """Fail as FastAPI's own validation does. It can't do this itself, since each application has its own types."""
    known = gateway.use_cases.mentions.types if mentions else []
    for index, mention in enumerate(mentions or ()):
        if mention.type not in known:
            names = " or ".join(", ".join(map(repr, known)).rsplit(", ", 1))
            fault = {"loc": ("body", *path, "mentions", index, "type"), "msg": f"Input should be {names}"}
            raise RequestValidationError([{**fault, "type": "literal_error"}])


class ChatBody(TurnChoices):
    message: str = Field(description="At most `max_message_chars`. It may be blank only beside an attachment.")
    strategy_id: str | None = Field(
        None,
        validation_alias=AliasChoices("strategyId", "strategy_id", "streamId", "stream_id"),
        description="The conversation, also as `streamId`. An unknown id starts one with that id.",
    )
    site_id: str | None = None
    mentions: Items[MentionBody] | None = None
    attachments: Items[AttachmentBody] | None = None
    on_busy: OnBusy | None = Field(None, description="For a conversation with an unfinished turn. Else `enqueue`.")
    metadata: dict[str, Any] | None = Field(None, description="Kept with the turn, and handed to its callbacks.")
    output_type: OutputSchema = None


class Accepted(Wire):
    operation_id: str
    strategy_id: str


class Cancellation(Wire):
    operation_id: str
    cancelled: bool
    status: Literal["completed", "failed", "cancelled"] | None = Field(None, description="If it was already over.")


class RatingBody(Wire):
    rating: Rating | None = Field(description="Null withdraws an earlier one.")
    comment: str | None = Field(None, description=f"At most {LONGEST_COMMENT:,} characters.")


class Rated(Wire):
    operation_id: str
    rating: Rating | None
    comment: str | None


class ActiveOperation(Wire):
    operation_id: str
    stream_id: str
    type: Literal["chat"] = "chat"
    status: Literal["active"] = "active"
    waiting: bool = Field(description="For a decision or a result from outside.")
    created_at: datetime


class Me(Wire):
    tenant_id: str
    user_id: str
    admin: bool
    models: list[str] = Field(description="Those that a message may name.")


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.post("/chat", status_code=202)
    async def chat(body: ChatBody, caller: CurrentCaller, idempotency_key: IdempotencyKey = None) -> Accepted:
        """Accept a message. It is durable when this answers, and its turn runs by itself."""
        check_mention_types(gateway, body.mentions)
        submission = Submission(
            text=body.message,
            stream_id=body.strategy_id,
            site_id=body.site_id or None,
            metadata=body.metadata,
            idempotency_key=idempotency_key,
            on_busy=body.on_busy or "enqueue",
            mentions=[dict(mention) for mention in body.mentions or ()],
            attachments=await attachments_from(body.attachments or ()),
            options=body.options(),
            output_type=body.output_type,
        )
        operation_id, stream_id = await gateway.submit(caller, submission)
        return Accepted(operation_id=operation_id, strategy_id=stream_id)

    @router.get("/operations/active")
    async def active_operations(
        caller: CurrentCaller,
        stream_id: Annotated[str | None, Query(alias="streamId")] = None,
        kind: Annotated[str | None, Query(alias="type")] = None,
    ) -> list[ActiveOperation]:
        """Your turns that are queued, running or waiting, oldest first."""
        turns = await gateway.client(caller).active_operations(stream_id or None) if kind in (None, "", "chat") else []
        return [
            ActiveOperation(
                operation_id=turn.operation_id,
                stream_id=turn.stream_id,
                waiting=turn.status == "waiting",
                created_at=turn.created_at,
            )
            for turn in turns
        ]

    @router.get(
        "/operations/{operation_id}/subscribe",
        response_class=Response,
        responses=sse.DOCUMENTED,
        dependencies=[Depends(gateway.hold_subscription)],
    )
    async def subscribe(
        operation_id: str,
        caller: CurrentCaller,
        last_event_id: Annotated[str | None, Header(description="Wins over `lastEventId`.")] = None,
        after: Annotated[str | None, Query(alias="lastEventId", description="The last id that you saw.")] = None,
        format: Literal["protocol", "typed"] = "protocol",
    ) -> Response:
        """A turn's events, live or long past, up to `message_end`."""
        cursor = event_id(last_event_id or after or "0")
        return await subscription(gateway, caller, operation_id, cursor, typed=format == "typed")

    @router.post("/operations/{operation_id}/cancel", status_code=202, response_model_exclude_none=True)
    async def cancel(operation_id: str, caller: CurrentCaller) -> Cancellation:
        """Stop a turn, wherever it runs. What it has said so far is kept."""
        use_cases, owner = gateway.use_cases, await gateway.owner_for(caller, operation_id)
        if await use_cases.canceller.cancel(owner, operation_id):
            return Cancellation(operation_id=operation_id, cancelled=True)
        status = await use_cases.turns.status(owner, operation_id)
        return Cancellation(operation_id=operation_id, cancelled=False, status=status)

    @router.post("/operations/{operation_id}/rating", dependencies=[Depends(gateway.count_write)])
    async def rate(
        operation_id: str,
        body: RatingBody,
        caller: CurrentCaller,
        idempotency_key: Annotated[str | None, Header(description="A repeat gives the first rating.")] = None,
    ) -> Rated:
        """Rate one of your own turns. This replaces an earlier rating and its comment."""
        owner, key = check_owner(*caller.owner), idempotency_key or None
        logged = await gateway.use_cases.recorder.rate(owner, operation_id, body.rating, body.comment, key)
        return Rated.model_validate(cast(TurnRatedEvent, logged.event))

    @router.get("/me")
    async def me(caller: CurrentCaller) -> Me:
        """Who the server takes you for."""
        return Me(**caller._asdict(), models=list(gateway.models()))
