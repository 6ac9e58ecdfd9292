"""The Vercel AI SDK's chat transport. Of the history that it posts, only the last message and its answers are read."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Query, Response
from pydantic import Field, StrictBool, ValidationError

from turnlog.adapters.http import sse
from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.routes.ai_sdk_chunks import AiSdkEncoder
from turnlog.adapters.http.routes.chat import check_mention_types
from turnlog.adapters.http.routes.front_end_replies import ApprovalAnswer, ClientResult, Posted, Replies, Run
from turnlog.adapters.http.routes.front_ends import Choices, answer, checked, frames
from turnlog.adapters.http.wire import AttachmentBody, Items, Wire, attachments_from
from turnlog.domain.errors import InvalidInputError, NotFoundError

_VERSION = re.compile(r"([1-9][0-9]{0,5})(?:\.([0-9]{1,6})(?:\.([0-9]{1,6})(-[0-9A-Za-z.-]{1,100})?)?)?")
_FIRST_WITH_RESET = (7, 0, 70)

SdkVersion = Annotated[
    str,
    Header(alias="X-AI-SDK-Version", description="The `ai` package's version, such as 7.0.12. Needed before 7.0.70."),
]


class UiApproval(Wire):
    id: str
    approved: StrictBool | None = None
    reason: str | None = None


class UiPart(Wire):
    type: str
    text: str = ""
    url: str = ""
    filename: str | None = None
    state: str | None = None
    approval: UiApproval | None = None
    tool_call_id: str | None = None
    provider_executed: bool | None = None
    output: Any = None
    error_text: str | None = None

    def result(self) -> ClientResult:
        if self.state == "output-error":
            return ClientResult(self.error_text or "The tool failed.", error=True)
        return ClientResult(self.output)


class UiMessage(Wire):
    id: str
    role: str
    parts: Items[UiPart]

    def decisions(self) -> list[ApprovalAnswer]:
        return [
            ApprovalAnswer(part.approval.id, part.approval.approved, part.approval.reason)
            for part in self.parts
            if part.state == "approval-responded" and part.approval and part.approval.approved is not None
        ]

    def calls(self) -> Posted:
        posted = Posted(self.id)
        for part in self.parts if self.role == "assistant" else ():
            if (call_id := part.tool_call_id) is None or part.state == "input-streaming":
                continue
            posted.shown.add(call_id)
            has_output = part.state in ("output-available", "output-error")
            if part.state == "approval-requested":
                posted.asked.add(call_id)
            elif part.state == "output-denied" or (has_output and part.provider_executed):
                posted.ended.add(call_id)
            elif has_output:
                posted.results[call_id] = part.result()
            if has_output or part.provider_executed is False:
                posted.handed_over.add(call_id)
        return posted


class AiSdkRequest(Choices):
    id: str = Field(description="The chat's id, which is the conversation's stream id.")
    messages: list[dict[str, Any]] = Field(
        default_factory=list, fail_fast=True, description="`UIMessage`s. Only the last is read."
    )
    message: dict[str, Any] | None = Field(None, description="The last message, in place of `messages`.")
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None

    def last(self) -> UiMessage | None:
        """The last message, or the earlier answer that `messageId` names, in which the client answered a call."""
        if self.message is not None:
            return checked(UiMessage, self.message, "message")
        answers = {str(item.get("id")): at for at, item in enumerate(self.messages) if item.get("role") == "assistant"}
        named = self.message_id if self.trigger == "submit-message" else None
        at = answers[named] if named in answers else len(self.messages) - 1
        return checked(UiMessage, self.messages[at], "messages", at) if self.messages else None

    def calls_before(self) -> Posted:
        """Those of the answer before the last message. A history that can't be read is no reason to refuse that."""
        if self.message is None and len(self.messages) > 1:
            with suppress(ValidationError):
                return UiMessage.model_validate(self.messages[-2]).calls()
        return Posted()


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    def reply(caller: Caller, run: Run, can_reset: bool) -> Response:
        encoder = AiSdkEncoder(run.operation_id, can_reset=can_reset, posted=run.posted)
        chunks = frames(gateway, caller, run, encoder, dict, b"data: [DONE]\n\n")
        return gateway.stream(chunks, {"x-vercel-ai-ui-message-stream": "v1"})

    @router.post(
        "/ai-sdk", response_class=Response, responses=sse.DOCUMENTED, dependencies=[Depends(gateway.hold_subscription)]
    )
    async def ai_sdk_chat(body: AiSdkRequest, caller: CurrentCaller, version: SdkVersion = "7") -> Response:
        """Send, edit or regenerate a message, or answer tool calls, and read the answer as a UI message stream."""
        check_mention_types(gateway, body.mentions)
        can_reset = _can_reset(version)
        return reply(caller, await _run(gateway, caller, body), can_reset)

    @router.get(
        "/ai-sdk/{chat_id}/stream",
        response_class=Response,
        responses={**sse.DOCUMENTED, 204: {"description": "The chat's last answer is over"}},
        dependencies=[Depends(gateway.hold_subscription)],
    )
    async def ai_sdk_resume(
        chat_id: str,
        caller: CurrentCaller,
        message_id: Annotated[str | None, Query(alias="messageId", description="This answer, even if over.")] = None,
        version: SdkVersion = "7",
    ) -> Response:
        """The chat's unfinished answer, from its start."""
        use_cases, can_reset = gateway.use_cases, _can_reset(version)
        if message_id and (await use_cases.turns.opening(caller.owner, message_id)).stream_id != chat_id:
            raise NotFoundError(f"This chat has no answer {message_id!r}.")
        operation_id = message_id or await use_cases.answers.last_turn(caller.owner, chat_id, unfinished=True)
        return reply(caller, Run(operation_id), can_reset) if operation_id else Response(status_code=204)


def _can_reset(version: str) -> bool:
    """Whether this version of `ai` knows `reset-step`. A major version alone stands for its newest release."""
    parts = _VERSION.fullmatch(version)
    if parts is None:
        raise InvalidInputError(f"X-AI-SDK-Version is the version of ai, such as 7.0.12 or 6, not {version[:40]!r}.")
    major, minor, patch, prerelease = parts.groups()
    if minor is None:
        return int(major) >= _FIRST_WITH_RESET[0]
    release = int(major), int(minor), int(patch or 0)
    return release > _FIRST_WITH_RESET or (release == _FIRST_WITH_RESET and not prerelease)


async def _run(gateway: Gateway, caller: Caller, body: AiSdkRequest) -> Run:
    last, regenerate = body.last(), body.trigger == "regenerate-message"
    replies = Replies(gateway.use_cases, caller.owner, body.id)
    if last and last.role == "user":
        again = regenerate or body.message_id == last.id
        earlier = await gateway.use_cases.answers.find(caller.owner, body.id, last.id, expected=again)
        if earlier and not again:
            return Run(earlier.id)
        text = "\n\n".join(part.text for part in last.parts if part.type == "text")
        given = [AttachmentBody(data=part.url, name=part.filename) for part in last.parts if part.type == "file"]
        files = await attachments_from(given)
        if not earlier and await replies.take_results(body.calls_before()):
            body.on_busy = "enqueue"  # The new message must not cancel the turn before it has taken them.
        return await answer(gateway, caller, body.submission(body.id, last.id, text, files), earlier)
    if regenerate:
        return await _regenerate(gateway, caller, body)
    if last and (run := await replies.take(last.decisions(), last.calls())):
        return run
    raise InvalidInputError(
        "The last message must be the user's, or answer an approval or a call of a client's tool. "
        "The log is the history."
    )


async def _regenerate(gateway: Gateway, caller: Caller, body: AiSdkRequest) -> Run:
    """Regenerate the answer that `messageId` names, or the last one, for a client that doesn't resend the question."""
    operation_id = body.message_id or await gateway.use_cases.answers.last_turn(caller.owner, body.id)
    if operation_id is None:
        raise NotFoundError("This chat has no answer to regenerate.")
    options = gateway.allowed(body.options())
    if body.output_type is not None:
        options["output_type"] = body.output_type
    return Run((await gateway.regenerate(caller, operation_id, stream_id=body.id, **options)).operation_id)
