"""Groups committed events into runs. A run is this process's work on a turn, from its claim to its end or pause."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.turn import UserMessageEvent

OPENING_TYPES = frozenset({"user_message", "model_selected", "fell_back", "turn_claimed"})
_ENDS = frozenset({"message_end", "turn_waiting", "turn_suspended", "turn_released"})
# A run whose worker lost its lease never ends, so past this many the oldest run is dropped.
_MOST_RUNS = 50_000


@dataclass(frozen=True, slots=True)
class ClaimedTurn:
    operation_id: str
    opening: UserMessageEvent
    submitted_at: int
    claimed_at: int
    resumed: bool
    """An earlier run waited, was handed over, or crashed."""
    model: str


class RunObserver(Protocol):
    def see(self, recorded: Recorded) -> None: ...

    def close(self, at: int) -> None: ...

    def trace_headers(self, call_id: str) -> Mapping[str, str]: ...


@dataclass(slots=True)
class _Followed:
    at: int
    observers: list[RunObserver] | None = None
    held: list[Recorded] = field(default_factory=list)
    """Events that were committed while the turn's opening was being read."""
    reading: asyncio.Task[None] | None = None


class RunFollower:
    """`read_opening` gives a turn's events of `OPENING_TYPES`, since another process may have written them."""

    def __init__(
        self,
        observe: Sequence[Callable[[ClaimedTurn], RunObserver]],
        read_opening: Callable[[str], Awaitable[Sequence[Recorded]]],
    ) -> None:
        self._observe, self._read_opening = observe, read_opening
        self._runs: dict[str, _Followed] = {}
        self._reads: set[asyncio.Task[None]] = set()

    def on_commit(self, batch: Sequence[Recorded], seconds: float) -> None:
        openings: dict[str, Recorded] = {}
        for recorded in batch:
            operation_id, kind = recorded.originator_id, recorded.event.type
            if kind == "user_message":
                openings[operation_id] = recorded
            elif kind == "turn_claimed":
                self._claimed(recorded, openings.get(operation_id))
            elif followed := self._runs.get(operation_id):
                self._tell(followed, recorded)
                if kind in _ENDS:
                    self._drop(operation_id)

    async def trace_headers(self, operation_id: str, call_id: str) -> Mapping[str, str]:
        """What puts a child's spans under the call that delegates, on whichever worker the child runs."""
        followed = self._runs.get(operation_id, _Followed(0))
        if followed.reading:
            await asyncio.wait([followed.reading])
        return {key: value for it in followed.observers or () for key, value in it.trace_headers(call_id).items()}

    async def aclose(self) -> None:
        await asyncio.gather(*self._reads)
        for operation_id in list(self._runs):
            self._drop(operation_id)

    def _claimed(self, claim: Recorded, opening: Recorded | None) -> None:
        self._drop(claim.originator_id)
        if len(self._runs) >= _MOST_RUNS:
            self._drop(next(iter(self._runs)))
        followed = self._runs[claim.originator_id] = _Followed(claim.at)
        if opening:
            self._begin(followed, claim, [opening])
        else:
            task = followed.reading = asyncio.create_task(self._begin_after_reading(followed, claim))
            self._reads.add(task)
            task.add_done_callback(self._reads.discard)

    async def _begin_after_reading(self, followed: _Followed, claim: Recorded) -> None:
        try:
            events = await self._read_opening(claim.originator_id)
            self._begin(followed, claim, [e for e in events if e.originator_version < claim.originator_version])
        except Exception as error:
            followed.observers = []
            get_logger().warning("turn_not_traced", operation_id=claim.originator_id, cause=type(error).__name__)
        held, followed.held = followed.held, []
        for recorded in held:
            self._tell(followed, recorded)
        if self._runs.get(claim.originator_id) is not followed:
            _close(followed)

    def _begin(self, followed: _Followed, claim: Recorded, before: Sequence[Recorded]) -> None:
        followed.observers = []
        if before and isinstance(opening := before[0].event, UserMessageEvent):  # An erased turn has none.
            resumed = any(recorded.event.type == "turn_claimed" for recorded in before)
            model = next((name for recorded in reversed(before) if (name := getattr(recorded.event, "model", ""))), "")
            run = ClaimedTurn(claim.originator_id, opening, before[0].at, claim.at, resumed, model)
            followed.observers = [observe(run) for observe in self._observe]

    def _tell(self, followed: _Followed, recorded: Recorded) -> None:
        followed.at = recorded.at
        if followed.observers is None:
            followed.held.append(recorded)
        for observer in followed.observers or ():
            observer.see(recorded)

    def _drop(self, operation_id: str) -> None:
        if followed := self._runs.pop(operation_id, None):
            _close(followed)


def _close(followed: _Followed) -> None:
    for observer in followed.observers or ():
        observer.close(followed.at)
