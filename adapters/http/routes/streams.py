"""The caller's conversations, their messages and their attachments."""

import base64
from contextlib import nullcontext
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Query, Response
from pydantic import Field

from turnlog.adapters.http import sse
from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.following import following
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.paging import read_page
from turnlog.adapters.http.wire import Before, PageSize, WhoseId, Wire, event_id
from turnlog.commands.follow_conversation import After
from turnlog.domain.content import Outcome
from turnlog.domain.events.record import Rating
from turnlog.domain.events.turn import Approver
from turnlog.projections.streams.views import ConversationView, MessageView, OperationStatus

_FILES: dict[int | str, dict[str, Any]] = {
    200: {"description": "The file", "content": {"image/*": {}, "application/pdf": {}}}
}


class StreamMatch(Wire):
    operation_id: str | None = None
    message_id: str | None = None
    excerpt: str


class Stream(Wire):
    stream_id: str
    title: str
    site_id: str | None = None
    model_id: str | None = None
    created_at: datetime
    updated_at: datetime
    turns: int = Field(description="Those that it shows.")
    forked_from: str | None = None
    branch: str | None = Field(None, description="The start of a fork's first own message.")
    match: StreamMatch | None = Field(None, description="Where a search found it, unless that was in its name.")


class StreamPage(Wire):
    items: list[Stream]
    next_cursor: int | None = Field(None, description="Absent on the last page.")


class Rename(Wire):
    title: str


class MessageMention(Wire):
    type: str
    id: str
    display_name: str


class MessageAttachment(Wire):
    attachment_id: str
    media_type: str
    name: str | None = None
    size: int


class MessageToolCall(Wire):
    id: str
    name: str
    arguments: dict[str, Any]
    result: str | None = None
    outcome: Outcome | None = None
    approval: Literal["pending", "approved", "denied"] | None = None
    approver: Approver | None = None


class MessageUsage(Wire):
    calls: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cost_usd: str | None = None
    unpriced_calls: int = Field(0, description="Calls that the cost leaves out.")
    estimated_calls: int = Field(0, description="Calls whose tokens the provider did not report.")


class MessageNotice(Wire):
    code: str
    message: str


class StreamMessage(Wire):
    role: Literal["user", "assistant"]
    content: str
    timestamp: datetime
    status: OperationStatus = Field(description="Its turn's.")
    operation_id: str | None = None
    mentions: list[MessageMention] | None = None
    attachments: list[MessageAttachment] | None = None
    model_id: str | None = None
    reasoning: str | None = None
    tool_calls: list[MessageToolCall] | None = None
    citations: list[Any] | None = None
    planning_artifacts: list[dict[str, Any]] | None = None
    usage: MessageUsage | None = None
    stop_reason: str | None = None
    error_code: str | None = None
    error: str | None = None
    rating: Rating | None = Field(None, description="The user's latest, on an answer.")
    rating_comment: str | None = None
    message_id: str | None = Field(None, description="Of a message that was added or imported, and so has no turn.")
    author: str | None = None
    triggered: bool | None = Field(None, description="It answers the application, and follows no user's message.")
    output: Any = Field(None, description="The answer as JSON, if its turn had an `outputType`.")
    notices: list[MessageNotice] | None = None
    earlier_ids: list[str] | None = Field(None, description="The turns that this one replaced, oldest first.")


class MessagePage(Wire):
    items: list[StreamMessage]
    next_cursor: int | None = Field(None, description="For the page of earlier messages. Absent if there are none.")


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/streams", response_model_exclude_none=True)
    async def list_streams(
        caller: CurrentCaller,
        search: Annotated[str | None, Query(max_length=1_000, description="Words, in titles and messages.")] = None,
        site_id: Annotated[str | None, Query(alias="siteId")] = None,
        limit: PageSize = 50,
        before: Before = None,
    ) -> StreamPage:
        """Your conversations, the most recently active first."""
        views, site_id = gateway.filtered_views(caller), site_id or None
        async with gateway.limits.fair_share.searching(caller.owner, "list_streams") if search else nullcontext():
            if views and search:
                found = await views.search(search, site_id=site_id, limit=limit + 1, before=before)
            else:
                found = await gateway.client(caller).conversations(
                    search=search or None, site_id=site_id, limit=limit + 1, before=before
                )
                found = await views.conversations(found) if views else found
        cursor = found[limit - 1].cursor if len(found) > limit else None
        return StreamPage(items=[_stream(view) for view in found[:limit]], next_cursor=cursor)

    @router.get("/streams/{stream_id}", response_model_exclude_none=True)
    async def get_stream(stream_id: str, caller: CurrentCaller, user_id: WhoseId = None) -> Stream:
        view = await gateway.client(gateway.acting_for(caller, user_id)).conversation(stream_id)
        views = gateway.filtered_views(caller, user_id)
        return _stream((await views.conversations([view]))[0] if views else view)

    @router.patch("/streams/{stream_id}", response_model_exclude_none=True)
    async def rename_stream(stream_id: str, body: Rename, caller: CurrentCaller) -> Stream:
        await gateway.client(caller).rename(stream_id, body.title)
        return await get_stream(stream_id, caller)

    @router.get("/streams/{stream_id}/messages", response_model_exclude_none=True)
    async def list_messages(
        stream_id: str, caller: CurrentCaller, limit: PageSize = 50, before: Before = None, user_id: WhoseId = None
    ) -> MessagePage:
        """The last `limit` turns, oldest first. An unfinished turn has only its user's message: subscribe to it."""
        return await message_page(gateway, caller, stream_id, limit, before, user_id)

    @router.get(
        "/streams/{stream_id}/follow",
        response_class=Response,
        responses=sse.DOCUMENTED,
        dependencies=[Depends(gateway.hold_subscription)],
    )
    async def follow_stream(
        stream_id: str,
        caller: CurrentCaller,
        last_event_id: Annotated[str | None, Header(description="Wins over `lastEventId`.")] = None,
        after: Annotated[
            str | None, Query(alias="lastEventId", description="The last id that you saw, or `now`.")
        ] = None,
        user_id: WhoseId = None,
        format: Literal["protocol", "typed"] = "protocol",
    ) -> Response:
        """The conversation's turns and their events, added messages, edits and renames, up to its deletion."""
        owner, given = gateway.acting_for(caller, user_id).owner, last_event_id or after or "0"
        cursor: After = "now" if given == "now" else event_id(given)
        return await following(gateway, caller, owner, stream_id, cursor, typed=format == "typed")

    @router.get("/attachments/{attachment_id}", response_class=Response, responses=_FILES)
    async def get_attachment(attachment_id: str, caller: CurrentCaller) -> Response:
        """A file that came with one of your messages."""
        owner = await gateway.owner_for(caller, attachment_id)
        stored = await gateway.use_cases.attachments.load(owner, attachment_id)
        headers = {"Content-Security-Policy": "default-src 'none'; sandbox"}
        return Response(base64.b64decode(stored.data), media_type=stored.media_type, headers=headers)


async def message_page(
    gateway: Gateway, caller: Caller, stream_id: str, limit: int, before: int | None, user_id: str | None = None
) -> MessagePage:
    client = gateway.client(gateway.acting_for(caller, user_id))

    async def read(count: int, before: int | None) -> list[MessageView]:
        return (await client.messages(stream_id, limit=count, before=before))[::-1]

    page, cursor = await read_page(read, lambda message: message.cursor, limit, before)
    if not page:
        await client.conversation(stream_id)
    shown = await gateway.shown_messages(caller, page[::-1], user_id)
    return MessagePage(items=[_message(message) for message in shown], next_cursor=cursor)


def _stream(view: ConversationView) -> Stream:
    return Stream.model_validate({**dict(view), "model_id": view.model})


def _message(view: MessageView) -> StreamMessage:
    present = {name: value for name, value in view.model_dump(mode="json").items() if value}
    renamed = {"content": view.text, "timestamp": view.created_at, "model_id": view.model, "output": view.output}
    return StreamMessage.model_validate({**present, **renamed})
