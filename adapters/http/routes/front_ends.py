"""What the AG-UI and AI SDK routes share.

Both answer a request with one run: a turn's events up to its end, or up to a call that the user must approve.
"""

import re
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from turnlog.adapters.http.application import UseCases
from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.filtering import TurnFilter
from turnlog.adapters.http.frames import frame
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.host_events import as_extension
from turnlog.adapters.http.routes.chat import MentionBody
from turnlog.adapters.http.wire import Items, TurnChoices
from turnlog.commands.attachments import Attachment
from turnlog.commands.find_answer import keyed
from turnlog.commands.follow_turn import TurnReader
from turnlog.commands.send_message import Submission
from turnlog.domain.errors import InvalidInputError, NotFoundError
from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.events.host import HOST_TYPES
from turnlog.domain.events.internal import ModelResponseEvent
from turnlog.domain.events.turn import ApprovalRequestedEvent, TurnWaitingEvent, UserMessageEvent
from turnlog.domain.host_events import HostEvents
from turnlog.domain.options import OnBusy
from turnlog.domain.owner import Owner
from turnlog.domain.turn.aggregate import Turn

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# An approval id holds the turn, the version at which it paused, and the call, so any server can resume from it.
_APPROVAL_ID = re.compile(r"(op_[0-9a-z]+):([0-9]{1,9}):(.+)", re.DOTALL)


@dataclass(frozen=True)
class Run:
    operation_id: str
    after: int = 0
    """The client has the turn up to this version."""


class ApprovalAnswer(NamedTuple):
    approval_id: str
    approved: bool
    reason: str | None = None


class Encoder(Protocol[T_co]):
    def begin(self) -> Iterator[T_co]: ...

    def skip(self, event: Event, version: int) -> None:
        """Take note of an event that the client got in an earlier run, and send nothing."""

    def feed(self, event: Event, version: int) -> Iterator[T_co]: ...

    def settle(self) -> Iterator[T_co]:
        """Called when a model call has succeeded, after which no retry can withdraw its output."""

    def pause(self, approvals: Mapping[str, ApprovalRequestedEvent]) -> Iterator[T_co]: ...


class Choices(TurnChoices):
    site_id: str | None = None
    mentions: Items[MentionBody] | None = None
    metadata: dict[str, Any] | None = None
    on_busy: OnBusy = Field(
        "interrupt", description="These clients read one answer at a time, so a new message means they gave it up."
    )

    def submission(self, stream_id: str, message_id: str, text: str, files: Sequence[Attachment]) -> Submission:
        return Submission(
            text=text,
            attachments=files,
            stream_id=stream_id,
            message_id=message_id,
            site_id=self.site_id or None,
            mentions=[dict(mention) for mention in self.mentions or ()],
            metadata=self.metadata,
            on_busy=self.on_busy,
            options=self.options(),
        )


def checked(model: type[M], value: Any, *path: str | int) -> M:
    """Validate a part of the body that only some requests use, and fail as FastAPI's own validation does."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        faults = [{**fault, "loc": ("body", *path, *fault["loc"])} for fault in error.errors()]
        raise RequestValidationError(faults) from None


async def answer(gateway: Gateway, caller: Caller, submission: Submission, earlier: Turn | None) -> Run:
    """Start a turn for a new message, or in the place of the `earlier` answer and all that followed it."""
    started = await gateway.submit(caller, keyed(submission, earlier), earlier.id if earlier else None)
    return Run(started.operation_id)


async def decide(use_cases: UseCases, owner: Owner, stream_id: str, decisions: Sequence[ApprovalAnswer]) -> Run:
    """Record the decisions, and return the run that continues the turn.

    A decision that comes too late changes nothing, and the run shows what happened instead.
    """
    first: dict[str, ApprovalAnswer] = {}
    for decision in decisions:  # Each costs reads of the log, and only a call's first decision counts.
        first.setdefault(decision.approval_id, decision)
    calls = [await _find_approval(use_cases.turns, owner, stream_id, approval_id) for approval_id in first]
    if len({run.operation_id for run, _ in calls}) != 1:
        raise InvalidInputError("One request answers the approvals of one turn.")
    for (run, call_id), (_, approved, reason) in zip(calls, first.values(), strict=True):
        await use_cases.decider.decide(owner, run.operation_id, call_id, approved, actor=owner.user_id, reason=reason)
    return max((run for run, _ in calls), key=lambda run: run.after)


async def frames(
    gateway: Gateway, caller: Caller, run: Run, encoder: Encoder[T], as_json: Callable[[T], Any], last: bytes = b""
) -> AsyncGenerator[bytes, None]:
    """A run as server-sent events, followed by `last`. The stream stays open while a call waits for an operator."""

    def framed(items: Iterable[T]) -> bytes:
        return b"".join(frame(as_json(item)) for item in items)

    turns, turn_filter = gateway.use_cases.turns, gateway.turn_filter(caller)
    yield framed(encoder.begin())
    asked: dict[str, ApprovalRequestedEvent] = {}
    async with aclosing(turns.batches(caller.owner, run.operation_id)) as batches:
        async for opening, batch in batches:
            encoded: list[T] = []
            for item in batch:
                version, event = item.originator_version, await _shown(item, turns.host_events, turn_filter)
                if type(event) is ApprovalRequestedEvent and event.approver == "user":
                    asked[event.tool_call_id] = event
                if version <= run.after:
                    if event:
                        encoder.skip(event, version)
                elif event:
                    encoded += encoder.feed(event, version)
                elif type(item.event) is ModelResponseEvent:
                    encoded += encoder.settle()
            yield framed(encoded)
            if isinstance(item.event, TurnWaitingEvent) and isinstance(opening.event, UserMessageEvent):
                calls = list(item.event.tool_call_ids)
                if asked.keys() >= set(calls) and await turns.still_waits(run.operation_id, opening.event, calls):
                    yield framed(encoder.pause({f"{run.operation_id}:{version}:{call}": asked[call] for call in calls}))
                    break
    yield last


async def _shown(item: Recorded, host_events: HostEvents, turn_filter: TurnFilter | None) -> Event | None:
    if host_events.is_internal(item.event):
        return None
    is_hosts = item.event.type == HOST_TYPES
    if turn_filter is None:
        return (
            as_extension(host_events.shown(item.event), item.tool_call_id, repeat=item.repeat)
            if is_hosts
            else item.event
        )
    if not (shown := await turn_filter.feed(item)):
        return None
    # Without the pieces of a call that waited for it: they would only repeat its arguments.
    return as_extension(shown[-1], turn_filter.call_of(item), repeat=item.repeat) if is_hosts else shown[-1]


async def _find_approval(turns: TurnReader, owner: Owner, stream_id: str, approval_id: str) -> tuple[Run, str]:
    if parts := _APPROVAL_ID.fullmatch(approval_id):
        run, call_id = Run(parts[1], int(parts[2])), parts[3]
        if (await turns.opening(owner, run.operation_id)).stream_id == stream_id:
            for pause in await turns.events(owner, run.operation_id, after=run.after - 1, until=run.after):
                if isinstance(pause.event, TurnWaitingEvent) and call_id in pause.event.tool_call_ids:
                    return run, call_id
    raise NotFoundError(f"This conversation never asked for the approval {approval_id[:200]!r}.")
