"""Messages that are not a user's question: added, imported, or the application's trigger."""

from hashlib import sha256
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header
from pydantic import Field

from turnlog.adapters.http.auth import CurrentCaller, Operator
from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.routes.chat import MentionBody, check_mention_types
from turnlog.adapters.http.wire import IdempotencyKey, Items, OutputSchema, TurnChoices, Wire
from turnlog.commands.add_messages import Added
from turnlog.commands.send_message import Submission
from turnlog.domain.errors import ForbiddenError, InvalidInputError
from turnlog.domain.options import OnBusy
from turnlog.domain.owner import check_name

_Key = Annotated[str | None, Header(description="A repeat in the same conversation adds nothing.")]
_WHOSE = "Whose conversation it is. An operator must give it."


class MessageBody(Wire):
    content: str
    role: Literal["user", "assistant"] = Field("user", description="Only an operator may write as the assistant.")
    author: str | None = Field(None, description="For an operator: who wrote it.")
    at: str | None = Field(None, description="For an operator: when it was written, in ISO 8601.")
    user_id: str | None = Field(None, description=_WHOSE)


class ImportBody(Wire):
    messages: Items[Any] = Field(description="In the shapes of OpenAI or Anthropic. Each may have `at` and `author`.")
    user_id: str | None = Field(None, description=_WHOSE)


class TriggerBody(TurnChoices):
    note: str = Field(description="What the application tells the model. No client is shown it.")
    user_id: str | None = Field(None, description=_WHOSE)
    site_id: str | None = None
    mentions: Items[MentionBody] | None = None
    on_busy: OnBusy | None = Field(None, description="For a conversation with an unfinished turn. Else `enqueue`.")
    metadata: dict[str, Any] | None = Field(None, description="Kept with the turn, and handed to its callbacks.")
    output_type: OutputSchema = None


class LeftOutPart(Wire):
    index: int
    what: str


class AddedMessages(Wire):
    stream_id: str
    message_ids: list[str]
    repeated: bool = Field(description="The idempotency key had added them before.")
    left_out: list[LeftOutPart] = Field(description="System prompts, reasoning, and a provider's own tools.")


class Triggered(Wire):
    operation_id: str
    stream_id: str


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.post("/streams/{stream_id}/messages", status_code=201)
    async def add_message(
        stream_id: str, body: MessageBody, caller: CurrentCaller, idempotency_key: _Key = None
    ) -> AddedMessages:
        """Add a message with no model call. It comes after every turn that is running or queued."""
        if not caller.admin and (body.role, body.author, body.at) != ("user", None, None):
            raise ForbiddenError("Only an operator can write as the assistant, or give an author or a time.")
        user, key = _writing_for(gateway, caller, body.user_id), _key_of(caller.admin, idempotency_key)
        added = await gateway.use_cases.adder.add(
            user.owner, user.claims, stream_id, body.content, role=body.role, author=body.author, at=body.at, key=key
        )
        return _added(added)

    @router.post("/streams/{stream_id}/import", status_code=201)
    async def import_messages(
        stream_id: str, body: ImportBody, caller: Operator, idempotency_key: _Key = None
    ) -> AddedMessages:
        """Add an old history to the end of a conversation, all or none. Only for an operator."""
        user, adder = _writing_for(gateway, caller, body.user_id), gateway.use_cases.adder
        return _added(await adder.import_(user.owner, user.claims, stream_id, body.messages, idempotency_key or None))

    @router.post("/streams/{stream_id}/trigger", status_code=202)
    async def trigger(
        stream_id: str, body: TriggerBody, caller: Operator, idempotency_key: IdempotencyKey = None
    ) -> Triggered:
        """Start a turn that no user began. Only for an operator."""
        check_mention_types(gateway, body.mentions)
        submission = Submission(
            text=body.note,
            triggered=True,
            stream_id=stream_id,
            site_id=body.site_id or None,
            metadata=body.metadata,
            idempotency_key=idempotency_key or None,
            on_busy=body.on_busy or "enqueue",
            mentions=[dict(mention) for mention in body.mentions or ()],
            options=body.options(),
            output_type=body.output_type,
        )
        return Triggered.model_validate(await gateway.submit(_writing_for(gateway, caller, body.user_id), submission))


def _writing_for(gateway: Gateway, caller: Caller, user_id: str | None) -> Caller:
    """A reply to a customer would otherwise open a conversation of the operator's own, and seem to have been sent."""
    if caller.admin and user_id is None:
        raise InvalidInputError("An operator says whose conversation it is, with userId in the body.")
    return gateway.acting_for(caller, user_id)


def _key_of(is_operator: bool, key: str | None) -> str | None:
    """A user's keys are apart from the application's, or a user could use up one of those."""
    if is_operator or not key:
        return key or None
    return f"user:{sha256(check_name('idempotency_key', key).encode()).hexdigest()}"


def _added(added: Added) -> AddedMessages:
    left_out = [LeftOutPart(index=index, what=what) for index, what in added.left_out]
    return AddedMessages(
        stream_id=added.stream_id, message_ids=list(added.message_ids), repeated=added.repeated, left_out=left_out
    )
