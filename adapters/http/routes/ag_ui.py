"""AG-UI's HTTP transport. Of the history that it posts, only the last user message and its answers are read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response
from pydantic import BeforeValidator, StrictBool

from turnlog.adapters.http import sse
from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.routes.chat import check_mention_types
from turnlog.adapters.http.routes.front_end_replies import ApprovalAnswer, Posted, Replies, Run
from turnlog.adapters.http.routes.front_ends import Choices, answer, checked, frames
from turnlog.adapters.http.strategy_header import shown_graph
from turnlog.adapters.http.wire import MOST_ITEMS, AttachmentBody, Wire, attachments_from
from turnlog.commands.attachments import Attachment
from turnlog.domain.errors import InvalidInputError, MissingExtraError
from turnlog.domain.owner import check_name
from turnlog.domain.turn.aggregate import Turn

try:
    from ag_ui import core as ui

    from turnlog.adapters.http.routes.ag_ui_calls import ends_with_a_result, posted_calls
    from turnlog.adapters.http.routes.ag_ui_events import AgUiEncoder
except ImportError as error:
    raise MissingExtraError("AG-UI", "ag-ui-protocol") from error


class _Verdict(Wire):
    approved: StrictBool
    reason: str | None = None


def _within_limit(body: Any) -> Any:
    """The protocol's own types can't be given `Items`, so their lists are counted together beforehand."""
    messages = _items(body, "messages")
    count = len(messages) + len(_items(body, "tools", "context", "resume"))
    count += sum(len(_items(message, "content", "toolCalls", "tool_calls")) for message in messages[:MOST_ITEMS])
    if count > MOST_ITEMS:
        raise ValueError(f"a run has at most {MOST_ITEMS:,} messages, parts, calls and other items together")
    return body


def _items(value: Any, *keys: str) -> list[Any]:
    lists = [value.get(key) for key in keys] if isinstance(value, dict) else []
    return [item for found in lists if isinstance(found, list) for item in found]


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.post(
        "/ag-ui", response_class=Response, responses=sse.DOCUMENTED, dependencies=[Depends(gateway.hold_subscription)]
    )
    async def ag_ui_run(
        body: Annotated[ui.RunAgentInput, BeforeValidator(_within_limit)], caller: CurrentCaller
    ) -> Response:
        """One AG-UI run. `threadId` is the conversation's stream id, and `forwardedProps` holds the turn's options."""
        check_name("threadId", body.thread_id)
        check_name("runId", body.run_id)
        run, kept = await _run(gateway, caller, body)
        strategy = await _strategy(gateway, caller, body.thread_id)
        encoder = AgUiEncoder(run.operation_id, body, body.messages[:kept], strategy, run.posted)
        return gateway.stream(frames(gateway, caller, run, encoder, _as_json))


async def _run(gateway: Gateway, caller: Caller, body: ui.RunAgentInput) -> tuple[Run, int]:
    """The run to stream, and how many of the client's messages come before the run's own."""
    answers, owner, messages = gateway.use_cases.answers, caller.owner, body.messages
    choices = checked(Choices, body.forwarded_props if isinstance(body.forwarded_props, dict) else {}, "forwardedProps")
    check_mention_types(gateway, choices.mentions, "forwardedProps")
    asked = next(((index + 1, m) for index, m in reversed(list(enumerate(messages))) if m.role == "user"), None)
    kept, message = asked or (len(messages), None)
    answered = kept < len(messages)
    earlier = await answers.find(owner, body.thread_id, message.id, expected=answered) if message else None
    replies = Replies(gateway.use_cases, owner, body.thread_id)
    is_new = message is not None and not (earlier or answered)
    decisions = [_decision(index, entry) for index, entry in enumerate(body.resume or ())]
    if is_new:
        counted = await replies.take_results(await _calls(replies, messages[: kept - 1]))
        await replies.take(decisions, Posted())
        if counted or any(decision.approved for decision in decisions):
            choices.on_busy = "enqueue"  # The new message must not cancel what was answered with it.
    else:
        run = await replies.take(decisions, await _calls(replies, messages))
        if run and (decisions or ends_with_a_result(messages, run.posted)):
            return run, len(messages)
    if not isinstance(message, ui.UserMessage):
        if unfinished := await answers.last_turn(owner, body.thread_id, unfinished=True):
            return Run(unfinished), kept
        raise InvalidInputError("A run needs a user message, or `resume`, or an unfinished answer to go on with.")
    text, files = await _content(message)
    if earlier and _rejoins(earlier, body.run_id, answered) and await _is_unchanged(gateway, caller, earlier, text):
        return Run(earlier.id), kept
    choices.metadata = {**(choices.metadata or {}), "runId": body.run_id}
    return await answer(gateway, caller, choices.submission(body.thread_id, message.id, text, files), earlier), kept


async def _calls(replies: Replies, messages: Sequence[ui.Message]) -> Posted:
    """Those of the answer with which these messages end."""
    start = next((at + 1 for at in reversed(range(len(messages))) if messages[at].role == "user"), 0)
    posted = posted_calls(messages[start:])
    if posted.operation_id or not posted.results:
        return posted
    answers, place = replies.use_cases.answers, (replies.owner, replies.stream_id)
    if not start:
        unfinished = await answers.last_turn(*place, unfinished=True)
        return replace(posted, operation_id=unfinished or await answers.last_turn(*place))
    asked = await answers.find(*place, messages[start - 1].id, expected=True)
    return replace(posted, operation_id=asked.id if asked else None)


async def _is_unchanged(gateway: Gateway, caller: Caller, earlier: Turn, text: str) -> bool:
    """The client has the message as it was typed, and the log as `on_input` left it."""
    if text == earlier.opening.text:
        return True
    return await gateway.use_cases.sender.as_stored(earlier.opening, caller.claims, text) == earlier.opening.text


def _rejoins(earlier: Turn, run_id: str, shows_answer: bool) -> bool:
    """Whether to replay the earlier answer instead of regenerating it.

    AG-UI has no regenerate flag: a client regenerates by dropping the finished answer and starting a new run.
    """
    repeated = earlier.opening.metadata.get("runId") == run_id
    return repeated or earlier.status is None or (shows_answer and earlier.status == "completed")


def _decision(index: int, entry: ui.ResumeEntry) -> ApprovalAnswer:
    if entry.status == "cancelled":
        return ApprovalAnswer(entry.interrupt_id, False)
    verdict = checked(_Verdict, entry.payload, "resume", index, "payload")
    return ApprovalAnswer(entry.interrupt_id, verdict.approved, verdict.reason)


async def _content(message: ui.UserMessage) -> tuple[str, list[Attachment]]:
    if isinstance(message.content, str):
        return message.content, []
    texts, files = [], []
    for part in message.content:
        if isinstance(part, ui.TextPart):
            texts.append(part.text)
        elif part.source.type == "file":
            raise InvalidInputError("An attachment must be sent as data. A provider's file id can't be stored.")
        else:
            name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
            files.append(AttachmentBody(data=part.source.value, name=name if isinstance(name, str) else None))
    return "\n\n".join(texts), await attachments_from(files)


async def _strategy(gateway: Gateway, caller: Caller, stream_id: str) -> Any:
    strategy = await gateway.use_cases.strategies.find(caller.owner, stream_id)
    return await shown_graph(gateway, caller, caller.owner, strategy.state) if strategy else None


def _as_json(event: ui.BaseEvent) -> Any:
    return event.model_dump(mode="json", by_alias=True)
