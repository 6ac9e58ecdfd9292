"""Forking, editing, regenerating and deleting."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Response
from pydantic import AliasChoices, Field

from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.routes.chat import MentionBody, check_mention_types
from turnlog.adapters.http.wire import (
    AttachmentBody,
    IdempotencyKey,
    Items,
    OutputSchema,
    TurnChoices,
    WhoseId,
    Wire,
    attachments_from,
)
from turnlog.commands.runtime.logger import get_logger

ERASURE_HEADER = "Turnlog-Erasure"
_PENDING = {"description": "`pending` if something could not be cleared just now.", "schema": {"type": "string"}}
_ERASED: dict[int | str, dict[str, Any]] = {204: {"headers": {ERASURE_HEADER: _PENDING}}}


class ForkBody(Wire):
    new_stream_id: str | None = Field(None, description="Else a new UUID.")


class Forked(Wire):
    stream_id: str


class RegenerateBody(TurnChoices):
    """What is left out is as in the turn that is replaced."""

    stream_id: str | None = Field(
        None,
        validation_alias=AliasChoices("streamId", "stream_id", "strategyId", "strategy_id"),
        description="The conversation, where that is not the turn's own but a fork that shares it.",
    )
    fork: bool = Field(False, description="Leave the conversation as it is, and ask in a new fork.")
    last_seen: str | None = Field(
        None, description="The last turn or added message that you have seen. A 409 says that there are later ones."
    )
    metadata: dict[str, Any] | None = None
    output_type: OutputSchema = None

    def arguments(self, gateway: Gateway) -> dict[str, Any]:
        given = {
            name: value
            for name in ("metadata", "output_type", "last_seen")
            if (value := getattr(self, name)) is not None
        }
        return {**gateway.allowed(self.options()), **given, "stream_id": self.stream_id, "fork": self.fork}


class EditBody(RegenerateBody):
    message: str
    mentions: Items[MentionBody] | None = None
    attachments: Items[AttachmentBody] | None = None


class AskedAgain(Wire):
    operation_id: str
    stream_id: str


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.post("/operations/{operation_id}/fork", status_code=201)
    async def fork(operation_id: str, caller: CurrentCaller, body: Annotated[ForkBody | None, Body()] = None) -> Forked:
        """Start a conversation that shares the history up to and including this turn."""
        new_stream_id = body.new_stream_id if body else None
        with gateway.admitting(caller):
            return Forked(stream_id=await gateway.client(caller).fork(operation_id, new_stream_id=new_stream_id))

    @router.post("/operations/{operation_id}/edit", status_code=202)
    async def edit(
        operation_id: str, body: EditBody, caller: CurrentCaller, idempotency_key: IdempotencyKey = None
    ) -> AskedAgain:
        """Ask another message in this turn's place. It and all later turns leave the conversation."""
        check_mention_types(gateway, body.mentions)
        arguments = body.arguments(gateway)
        if body.mentions is not None:
            arguments["mentions"] = [dict(mention) for mention in body.mentions]
        if body.attachments is not None:
            arguments["attachments"] = await attachments_from(body.attachments)
        with gateway.admitting(caller):
            client = gateway.client(caller)
            started = await client.edit(operation_id, body.message, idempotency_key=idempotency_key, **arguments)
        return AskedAgain.model_validate(started)

    @router.post("/operations/{operation_id}/regenerate", status_code=202)
    async def regenerate(
        operation_id: str,
        caller: CurrentCaller,
        body: Annotated[RegenerateBody | None, Body()] = None,
        idempotency_key: IdempotencyKey = None,
        user_id: WhoseId = None,
    ) -> AskedAgain:
        """Ask this turn's message again. It and all later turns leave the conversation."""
        arguments = body.arguments(gateway) if body else {}
        started = await gateway.regenerate(caller, operation_id, user_id, idempotency_key=idempotency_key, **arguments)
        return AskedAgain.model_validate(started)

    @router.delete("/streams/{stream_id}", status_code=204, response_class=Response, responses=_ERASED)
    async def delete_stream(stream_id: str, caller: CurrentCaller, response: Response) -> None:
        """Stop a conversation's turns and erase it for good. Its forks stay whole, and its id starts afresh."""
        if pending := (await gateway.client(caller).delete(stream_id)).pending:
            get_logger().warning("erasure_pending", reasons=pending)
            response.headers[ERASURE_HEADER] = "pending"  # The reasons may name the server's files.
