"""What a front end sends back to a turn that waits for it, and the run with which the turn goes on."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from turnlog.adapters.http.application import UseCases
from turnlog.commands.follow_turn import TurnReader
from turnlog.domain.errors import GuardError, InvalidInputError, NotFoundError, Refused
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.owner import Owner

# An approval id holds the turn, the version at which it paused, and the call, so any server can resume from it.
_APPROVAL_ID = re.compile(r"(op_[0-9a-z]+):([0-9]{1,9}):(.+)", re.DOTALL)
_OF_WAITS = (events.CallPendingEvent.type, events.ToolResultEvent.type, events.TurnWaitingEvent.type)


class ApprovalAnswer(NamedTuple):
    approval_id: str
    approved: bool
    reason: str | None = None


class ClientResult(NamedTuple):
    value: Any
    error: bool = False
    message_id: str = ""
    """The client's own, if the result is a message there."""


@dataclass(frozen=True)
class Posted:
    """A turn's calls as the client has them. None of it is believed, except the result of a client's tool."""

    operation_id: str | None = None
    results: dict[str, ClientResult] = field(default_factory=dict)
    """By call, those that the client made itself."""
    shown: set[str] = field(default_factory=set)
    handed_over: set[str] = field(default_factory=set)
    asked: set[str] = field(default_factory=set)
    """The calls whose approval it is still asking its user for."""
    ended: set[str] = field(default_factory=set)
    """The calls whose result it has from the server."""

    def has(self, event: Event) -> bool | None:
        """None for an event of which the client's messages keep no trace."""
        match event:
            case events.ToolCallStartEvent() | events.ApprovalRequestedEvent():
                return event.tool_call_id in self.shown
            case events.CallPendingEvent(kind="client"):
                return event.tool_call_id in self.handed_over
            case events.ToolResultEvent():
                return event.tool_call_id in self.ended
        return None


@dataclass(frozen=True)
class Run:
    """A result names no place in the turn, so where its client stands is known only within bounds."""

    operation_id: str
    after: int = 0
    """The client has the turn up to this version."""
    paused_at: int = 0
    """Its last run is taken to have ended here. It may have lost its connection before."""
    posted: Posted = field(default_factory=Posted)

    def client_has(self, event: Event, version: int) -> bool:
        if version <= self.after:
            return True
        return version <= self.paused_at if (has := self.posted.has(event)) is None else has


def approval_id(operation_id: str, version: int, call_id: str) -> str:
    return f"{operation_id}:{version}:{call_id}"


@dataclass(frozen=True)
class Replies:
    """Of one user in one conversation. One that comes too late changes nothing, and the run shows what happened."""

    use_cases: UseCases
    owner: Owner
    stream_id: str

    async def take(self, decisions: Sequence[ApprovalAnswer], posted: Posted) -> Run | None:
        """Record them, and give the run that continues the turn. None if there is no decision or client's result."""
        approvals = await self._approvals(decisions)
        operation_id = next((run.operation_id for run, _, _ in approvals), posted.operation_id)
        if operation_id is None:
            return None
        if operation_id != posted.operation_id:
            posted = Posted()
        log = await self._log(operation_id) if posted.results or (approvals and posted.ended) else []
        opened = _client_calls(log, posted)
        await self._resolve(operation_id, log, posted)
        for _, call_id, (_, approved, reason) in approvals:
            await self.use_cases.decider.decide(
                self.owner, operation_id, call_id, approved, actor=self.owner.user_id, reason=reason
            )
        answered = {**{call_id: run.after for run, call_id, _ in approvals}, **opened}
        if not answered:
            return None
        posted = replace(posted, results={call_id: posted.results[call_id] for call_id in opened})
        return Run(operation_id, max(answered.values()), _last_pause(log, answered, posted), posted)

    async def take_results(self, posted: Posted) -> bool:
        """For results that come with a new message. Whether any of them counted."""
        if not (posted.operation_id and posted.results):
            return False
        if not await self.use_cases.answers.last_turn(self.owner, self.stream_id, unfinished=True):
            return False
        log, counted = await self._log(posted.operation_id), False
        for call_id in _client_calls(log, posted):
            # A page sends a refused result again with each message, which must not be refused with it.
            with suppress(InvalidInputError, Refused, GuardError):
                alone = replace(posted, results={call_id: posted.results[call_id]})
                counted |= await self._resolve(posted.operation_id, log, alone)
        return counted

    async def _resolve(self, operation_id: str, log: Sequence[Recorded], posted: Posted) -> bool:
        ended = {item.event.tool_call_id for item in log if isinstance(item.event, events.ToolResultEvent)}
        counted = False
        for call_id in [call_id for call_id in _client_calls(log, posted) if call_id not in ended]:
            value, error, _ = posted.results[call_id]
            counted |= await self.use_cases.resolver.resolve(
                self.owner, operation_id, call_id, value, error=error, actor=self.owner.user_id, from_client=True
            )
        return counted

    async def _log(self, operation_id: str) -> list[Recorded]:
        """Nothing for a turn that is not of this conversation."""
        turns = self.use_cases.turns
        try:
            is_here = (await turns.opening(self.owner, operation_id)).stream_id == self.stream_id
        except NotFoundError:
            return []
        return await turns.events(self.owner, operation_id, types=_OF_WAITS) if is_here else []

    async def _approvals(self, decisions: Sequence[ApprovalAnswer]) -> list[tuple[Run, str, ApprovalAnswer]]:
        first: dict[str, ApprovalAnswer] = {}
        for decision in decisions:  # Each costs reads of the log, and only a call's first decision counts.
            first.setdefault(decision.approval_id, decision)
        found = [(*await self._approval(self.use_cases.turns, name), decision) for name, decision in first.items()]
        if len({run.operation_id for run, _, _ in found}) > 1:
            raise InvalidInputError("One request answers the approvals of one turn.")
        return found

    async def _approval(self, turns: TurnReader, name: str) -> tuple[Run, str]:
        if parts := _APPROVAL_ID.fullmatch(name):
            run, call_id = Run(parts[1], int(parts[2])), parts[3]
            if (await turns.opening(self.owner, run.operation_id)).stream_id == self.stream_id:
                for pause in await turns.events(self.owner, run.operation_id, after=run.after - 1, until=run.after):
                    if isinstance(pause.event, events.TurnWaitingEvent) and call_id in pause.event.tool_call_ids:
                        return run, call_id
        raise NotFoundError(f"This conversation never asked for the approval {name[:200]!r}.")


def _client_calls(log: Sequence[Recorded], posted: Posted) -> dict[str, int]:
    """Of the calls with a posted result, those that the log says were the client's, each with that event's version."""
    return {
        event.tool_call_id: item.originator_version
        for item in log
        if isinstance(event := item.event, events.CallPendingEvent)
        and event.kind == "client"
        and event.tool_call_id in posted.results
    }


def _last_pause(log: Sequence[Recorded], answered: Mapping[str, int], posted: Posted) -> int:
    """The first wait for an answered call that follows all the client has. No model speaks while such a call waits."""
    ends = (item for item in log if isinstance(item.event, events.ToolResultEvent) and posted.has(item.event))
    seen = max(*answered.values(), *(item.originator_version for item in ends), 0)
    pauses = [
        item.originator_version
        for item in log
        if isinstance(item.event, events.TurnWaitingEvent) and answered.keys() & item.event.tool_call_ids
    ]
    return next((version for version in pauses if version >= seen), max(pauses, default=0))
