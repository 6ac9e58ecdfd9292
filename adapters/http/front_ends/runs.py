"""A run is the part of a turn that one reply carries: up to its end, or to a call that the user must approve."""

import re
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from turnlog.adapters.http.application import UseCases
from turnlog.commands.follow_turn import TurnReader
from turnlog.domain.errors import InvalidInputError, NotFoundError
from turnlog.domain.events.base import Event
from turnlog.domain.events.internal import ModelResponseEvent
from turnlog.domain.events.turn import ApprovalRequestedEvent, TurnWaitingEvent, UserMessageEvent
from turnlog.domain.owner import Owner

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")

# The turn, the version at which it paused, and the call. Any server can go on from that alone.
_APPROVAL_ID = re.compile(r"(op_[0-9a-z]+):([0-9]{1,9}):(.+)", re.DOTALL)


@dataclass(frozen=True)
class Run:
    operation_id: str
    after: int = 0
    """The client has the turn up to this version."""


class Decision(NamedTuple):
    approval_id: str
    approved: bool
    reason: str | None = None


class Encoder(Protocol[T_co]):
    def begin(self) -> Iterator[T_co]: ...

    def skip(self, event: Event, version: int) -> None:
        """The client had this event in an earlier run."""

    def feed(self, event: Event, version: int) -> Iterator[T_co]: ...

    def settle(self) -> Iterator[T_co]:
        """A model call has ended well, so no retry will take back what was said so far."""

    def pause(self, approvals: Mapping[str, ApprovalRequestedEvent]) -> Iterator[T_co]: ...


async def decide(use_cases: UseCases, owner: Owner, stream_id: str, decisions: Sequence[Decision]) -> Run:
    """Give the run that follows. A decision that comes too late changes nothing, and the run shows what did happen."""
    calls = [await _asked(use_cases.turns, owner, stream_id, decision.approval_id) for decision in decisions]
    if len({run.operation_id for run, _ in calls}) != 1:
        raise InvalidInputError("One request answers the approvals of one turn.")
    for (run, call_id), (_, approved, reason) in zip(calls, decisions, strict=True):
        await use_cases.decider.decide(owner, run.operation_id, call_id, approved, actor=owner.user_id, reason=reason)
    return max((run for run, _ in calls), key=lambda run: run.after)


async def follow(
    turns: TurnReader, owner: Owner, run: Run, encoder: Encoder[T], show: Callable[[Event], Event | None]
) -> AsyncGenerator[list[T], None]:
    """`show` gives an event as the client may see it. The run stays open while a call waits for an operator."""
    yield list(encoder.begin())
    asked: dict[str, ApprovalRequestedEvent] = {}
    async with aclosing(turns.batches(owner, run.operation_id)) as batches:
        async for opening, batch in batches:
            encoded: list[T] = []
            for item in batch:
                version, event = item.originator_version, show(item.event)
                if type(event) is ApprovalRequestedEvent and event.approver == "user":
                    asked[event.tool_call_id] = event
                if version <= run.after:
                    if event:
                        encoder.skip(event, version)
                elif event:
                    encoded += encoder.feed(event, version)
                elif type(item.event) is ModelResponseEvent:
                    encoded += encoder.settle()
            yield encoded
            if isinstance(event, TurnWaitingEvent) and isinstance(opening.event, UserMessageEvent):
                calls = list(event.tool_call_ids)
                if asked.keys() >= set(calls) and await turns.still_waits(opening.event, calls):
                    yield list(encoder.pause({f"{run.operation_id}:{version}:{call}": asked[call] for call in calls}))
                    return


async def _asked(turns: TurnReader, owner: Owner, stream_id: str, approval_id: str) -> tuple[Run, str]:
    if parts := _APPROVAL_ID.fullmatch(approval_id):
        run, call_id = Run(parts[1], int(parts[2])), parts[3]
        if (await turns.opening(owner, run.operation_id)).stream_id == stream_id:
            for pause in await turns.events(owner, run.operation_id, after=run.after - 1, until=run.after):
                if isinstance(pause.event, TurnWaitingEvent) and call_id in pause.event.tool_call_ids:
                    return run, call_id
    raise NotFoundError(f"This conversation never asked for the approval {approval_id[:200]!r}.")
