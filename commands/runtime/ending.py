"""Ending a turn, however far it got. All its closing events and its place in the conversation are one commit."""

from dataclasses import dataclass

from turnlog.commands.agent.attempt import usage_event
from turnlog.commands.agent.hooks import Effects
from turnlog.commands.agent.tool_runner import INTERRUPTED, start_of
from turnlog.commands.ports.model import RequestRejectedError, TokenCounts
from turnlog.commands.runtime.claim import Running, diagnostic
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.domain.content import TextPart
from turnlog.domain.conversation.aggregate import SYSTEM, Conversation
from turnlog.domain.errors import ConfigurationError, TurnlogError
from turnlog.domain.events.base import Event
from turnlog.domain.events.internal import ModelResponseEvent
from turnlog.domain.events.turn import (
    ApprovalDecidedEvent,
    AttemptSupersededEvent,
    ErrorEvent,
    MessageEndEvent,
    ResponseCompleteEvent,
    Status,
    ToolResultEvent,
)
from turnlog.domain.text import estimate_tokens, scrub


@dataclass(frozen=True)
class Ending:
    status: Status
    error: ErrorEvent | None = None
    text: str | None = None
    """In place of what was streamed."""
    stop_reason: str | None = None
    in_history: bool = True


def failed(code: str, message: str, *, in_history: bool = True) -> Ending:
    return Ending("failed", ErrorEvent(code=code, message=scrub(message)), in_history=in_history)


def ending_after(running: Running, error: BaseException) -> Ending:
    """Only our own errors' text is for clients. That of any other may hold a secret."""
    if isinstance(error, TurnlogError):
        get_logger().info("turn_failed", code=error.code)
        kept = not isinstance(error, RequestRejectedError) and (running.turn.started and error.code != "refused")
        return failed(error.code, str(error) or error.code, in_history=kept or _ran_tools(running, error))
    get_logger().error("turn_failed", error=describe(error))
    running.buffer.add(diagnostic("turn", error))
    message = f"The turn failed with an internal error. See: turnlog replay {running.turn.id}"
    return failed("internal_error", message, in_history=got_under_way(running))


def got_under_way(running: Running) -> bool:
    """If not, the message itself may be why the turn failed, and would then fail every later one."""
    running.buffer.seal()
    return bool(running.turn.text or running.turn.calls)


def _ran_tools(running: Running, error: TurnlogError) -> bool:
    """The model should know of effects, unless the provider would reject them in every later request."""
    return bool(running.turn.results) and not isinstance(error, RequestRejectedError)


def abandon_attempt(running: Running) -> None:
    """Void what a worker that is gone, or going, had streamed of an unfinished call."""
    running.buffer.seal()
    _bill_open_attempt(running)
    turn = running.turn
    own_agent_will_rerun = turn.request is None and not turn.calls and turn.has_deltas
    if turn.attempt_open or own_agent_will_rerun:
        attempt = turn.attempt or len(turn.usage) + 1
        running.buffer.add(AttemptSupersededEvent(attempt=attempt, after_version=turn.kept_version, reason="recovery"))


async def end_turn(running: Running, ending: Ending) -> None:
    running.buffer.seal()
    _bill_open_attempt(running)

    async def finish(conversation: Conversation) -> None:
        turn = running.turn
        # Whoever was told that the cancel took effect must find the turn cancelled.
        overtaken = turn.id in conversation.cancels and ending.status == "completed"
        status: Status = "cancelled" if overtaken else ending.status
        effects = await _effects(running, status)
        events: list[Event] = [
            *_loose_ends(running, conversation, status),
            *(event for effect in effects for event in effect.events),
            ResponseCompleteEvent(text=turn.text if ending.text is None else ending.text),
            *([ending.error] if ending.error else []),
            MessageEndEvent(status=status, stop_reason=ending.stop_reason if status == "completed" else status),
        ]
        # A model that never answered may not exist, and must not become the conversation's.
        sticks = not turn.opening.detached and (status == "completed" or bool(turn.replies or turn.streamed))
        conversation.finish(
            turn.id,
            in_history=ending.in_history,
            model=turn.model if sticks else None,
            request_base=turn.request_reference,
            context_limit=running.context_limit if sticks else None,
        )
        await running.buffer.commit(events, [conversation, *(item for effect in effects for item in effect.aggregates)])

    await running.with_conversation(finish)


async def _effects(running: Running, status: Status) -> list[Effects]:
    effects = []
    for react in running.services.hooks.on_finish:
        try:
            effects.append(await react(running.context, running.turn, status))
        except Exception as error:
            get_logger().warning("on_finish_failed", error=describe(error))
            effects.append(Effects([diagnostic("on_finish", error)]))
    return effects


def _loose_ends(running: Running, conversation: Conversation, status: Status) -> list[Event]:
    """What makes the transcript whole: the text so far, and a result for each call."""
    turn = running.turn
    events: list[Event] = []
    for call_id in turn.undecided:
        answer = conversation.answers.get(call_id)
        late = ApprovalDecidedEvent(
            tool_call_id=call_id, approved=False, actor=SYSTEM, reason=f"The turn {_ENDED[status]}."
        )
        events.append(ApprovalDecidedEvent(**dict(answer)) if answer else late)
    events += [ToolResultEvent(tool_call_id=call, result=INTERRUPTED, outcome="unknown") for call in turn.open_calls]
    for call in turn.unanswered_calls:
        if call.id not in turn.calls:
            result = f"The call did not run, because the turn {_ENDED[status]}."
            events += [start_of(call), ToolResultEvent(tool_call_id=call.id, result=result, outcome="denied")]
    partial = "".join(turn.streamed)
    if turn.attempt_open and partial.strip():
        events.append(ModelResponseEvent(attempt=turn.attempt, parts=(TextPart(text=partial),), stop_reason=status))
    return events


def _bill_open_attempt(running: Running) -> None:
    """The provider's counts went with the worker that made the call, so these are estimates."""
    turn = running.turn
    if turn.request and not turn.attempt_billed:
        counts = TokenCounts(turn.request.estimated_tokens, estimate_tokens("".join(turn.streamed)))
        default = running.services.setup.model
        try:
            known = isinstance(default, str) or hasattr(default, "stream")
            model = running.services.models.resolve(turn.request.model, default) if known else None  # type: ignore[arg-type]
        except ConfigurationError:
            model = None
        running.buffer.add(usage_event(model, turn.request.model, turn.attempt, counts, estimated=True))


_ENDED = {"completed": "ended", "failed": "failed", "cancelled": "was cancelled"}
