"""What the AG-UI and AI SDK routes share.

Both answer a request with one run: a turn's events up to its end, or up to where it waits for the client.
"""

from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, ClassVar, Protocol, TypeVar, cast

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.filtering import TurnFilter
from turnlog.adapters.http.frames import frame
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.host_events import as_extension, unfiltered
from turnlog.adapters.http.routes.chat import MentionBody
from turnlog.adapters.http.routes.front_end_replies import Run, approval_id
from turnlog.adapters.http.wire import Items, OutputSchema, TurnChoices
from turnlog.commands.attachments import Attachment
from turnlog.commands.find_answer import keyed
from turnlog.commands.follow_turn import TurnReader
from turnlog.commands.send_message import Submission
from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.events.host import HOST_TYPES
from turnlog.domain.events.internal import ModelResponseEvent
from turnlog.domain.events.turn import ApprovalRequestedEvent, CallPendingEvent, TurnWaitingEvent, UserMessageEvent
from turnlog.domain.host_events import HostEvents
from turnlog.domain.options import OnBusy
from turnlog.domain.turn.aggregate import Turn

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Encoder(Protocol[T_co]):
    asks_beside_deferred: ClassVar[bool]
    """Whether its clients send a decision while another call has yet to get its result."""

    def begin(self) -> Iterator[T_co]: ...

    def skip(self, event: Event, version: int) -> None:
        """Take note of an event that the client got in an earlier run, and send nothing."""

    def feed(self, event: Event, version: int) -> Iterator[T_co]: ...

    def settle(self) -> Iterator[T_co]:
        """Called when a model call has succeeded, after which no retry can withdraw its output."""

    def hand_over(self, call: CallPendingEvent) -> Iterator[T_co]:
        """Called after `feed` for a call of a client's tool, unless it has its result already."""

    def pause(self, approvals: Mapping[str, ApprovalRequestedEvent], client_calls: Sequence[str]) -> Iterator[T_co]: ...


class Choices(TurnChoices):
    site_id: str | None = None
    mentions: Items[MentionBody] | None = None
    metadata: dict[str, Any] | None = None
    output_type: OutputSchema = None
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
            output_type=self.output_type,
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


async def frames(
    gateway: Gateway, caller: Caller, run: Run, encoder: Encoder[T], as_json: Callable[[T], Any], last: bytes = b""
) -> AsyncGenerator[bytes, None]:
    """A run as server-sent events, followed by `last`. It stays open while the turn waits for anyone else."""

    def framed(items: Iterable[T]) -> bytes:
        return b"".join(frame(as_json(item)) for item in items)

    turns, turn_filter = gateway.use_cases.turns, gateway.turn_filter(caller)
    yield framed(encoder.begin())
    waits = _Waits(run.operation_id, encoder.asks_beside_deferred)
    async with aclosing(turns.batches(caller.owner, run.operation_id)) as batches:
        async for first, batch in batches:
            opening = cast(UserMessageEvent, first.event)
            encoded: list[T] = []
            unanswered = await _unanswered(turns, run, opening, batch)
            for item in batch:
                version, event = item.originator_version, await _shown(item, turns.host_events, turn_filter)
                waits.note(item.event, event)
                if run.client_has(event or item.event, version):
                    if event:
                        encoder.skip(event, version)
                elif event:
                    encoded += encoder.feed(event, version)
                    if type(event) is CallPendingEvent and event.tool_call_id in unanswered:
                        encoded += encoder.hand_over(event)
                elif type(item.event) is ModelResponseEvent:
                    encoded += encoder.settle()
            yield framed(encoded)
            if isinstance(item.event, TurnWaitingEvent):
                calls = item.event.tool_call_ids
                approvals, client_calls = waits.of_the_client(calls, version)
                if (approvals or client_calls) and await turns.still_waits(run.operation_id, opening, calls):
                    yield framed(encoder.pause(approvals, client_calls))
                    break
    yield last


class _Waits:
    """Who is to answer each of a turn's calls that wait."""

    def __init__(self, operation_id: str, asks_beside_deferred: bool) -> None:
        self._operation_id, self._asks_beside_deferred = operation_id, asks_beside_deferred
        self._approvals: dict[str, ApprovalRequestedEvent] = {}
        self._client_calls: set[str] = set()
        self._deferred: set[str] = set()

    def note(self, logged: Event, shown: Event | None) -> None:
        if type(shown) is ApprovalRequestedEvent and shown.approver == "user":
            self._approvals[shown.tool_call_id] = shown
        elif type(logged) is CallPendingEvent:
            self._approvals.pop(logged.tool_call_id, None)  # It was approved, and now waits for its result.
            if logged.kind == "client" and shown:
                self._client_calls.add(logged.tool_call_id)
            elif logged.kind == "deferred":
                self._deferred.add(logged.tool_call_id)

    def of_the_client(self, calls: Sequence[str], version: int) -> tuple[dict[str, ApprovalRequestedEvent], list[str]]:
        """The approvals to ask for, by their ids, and the calls to run. The user decides after any operator."""
        others = set(calls) - self._approvals.keys() - self._client_calls
        may_ask = others <= self._deferred if self._asks_beside_deferred else not others
        asked = [call for call in calls if may_ask and call in self._approvals]
        approvals = {approval_id(self._operation_id, version, call): self._approvals[call] for call in asked}
        return approvals, [call for call in calls if call in self._client_calls]


async def _unanswered(turns: TurnReader, run: Run, opening: UserMessageEvent, batch: Sequence[Recorded]) -> set[str]:
    """The batch's calls of client tools that still want a result. A replay must not have the others run again."""
    pending = (item.event for item in batch if item.originator_version > run.after)
    calls = [event.tool_call_id for event in pending if type(event) is CallPendingEvent and event.kind == "client"]
    if not calls:
        return set()
    conversation = await turns.conversations.load(opening.conversation_id)
    if not conversation.is_current(run.operation_id) or run.operation_id in conversation.cancels:
        return set()
    return {call for call in calls if conversation.key_of(run.operation_id, call) not in conversation.resolutions}


async def _shown(item: Recorded, host_events: HostEvents, turn_filter: TurnFilter | None) -> Event | None:
    if host_events.is_internal(item.event):
        return None
    is_hosts = item.event.type == HOST_TYPES
    if turn_filter is None:
        event = unfiltered(item.event, host_events)
        return as_extension(event, item.tool_call_id, repeat=item.repeat) if event and is_hosts else event
    if not (shown := await turn_filter.feed(item)):
        return None
    # Without the pieces of a call that waited for it: they would only repeat its arguments.
    return as_extension(shown[-1], turn_filter.call_of(item), repeat=item.repeat) if is_hosts else shown[-1]
