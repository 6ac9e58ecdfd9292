"""A running turn's way into the log."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from turnlog.commands.runtime.clock import now
from turnlog.commands.runtime.repository import Log, stamped
from turnlog.commands.runtime.writer import Unit
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.errors import UnavailableError, VersionConflictError
from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.events.turn import TextDeltaEvent, ThinkingDeltaEvent, ToolCallDeltaEvent
from turnlog.domain.text import scrub
from turnlog.domain.turn.aggregate import Turn

Block = tuple[str, str, str | None]
"""Deltas merge while these stay the same: their type, and a tool call's id and name."""

_TEXT: Block = (TextDeltaEvent.type, "", None)
_THINKING: Block = (ThinkingDeltaEvent.type, "", None)
_DELTAS = frozenset({TextDeltaEvent, ThinkingDeltaEvent, ToolCallDeltaEvent})
_LARGEST_DELTA = 64 * 2**10
_BUFFER = 2**20
_EVENT_COST = 200


class BufferClosedError(UnavailableError):
    """This process can no longer write the turn: another has taken it over, or the store failed."""


@dataclass(slots=True)
class _Joint:
    """Events of the turn that count only if other aggregates' commit with them."""

    draft: Turn
    events: list[Recorded]
    result: asyncio.Future[bool]


class TurnBuffer:
    """Buffers one turn's events for the writer. Deltas stay plain strings until they are merged into an event."""

    def __init__(self, turn: Turn, log: Log, lost: Callable[[Exception], None]) -> None:
        self.turn = turn
        """With all that was added, committed or not."""
        self.error: Exception | None = None
        self.crowded = False
        """The buffer is full: the producer must `sync`."""
        self._log = log
        self.on_lost: Callable[[Exception], None] | None = lost
        self._block: Block | None = None
        self._pieces: list[str] = []
        self._block_size = 0
        self._block_at = 0
        self._half_pair: tuple[Block, str] | None = None
        self._kinds_seen: set[str] = set()
        self._buffered = 0
        self._unsent: list[Recorded] = []
        self._joint: _Joint | None = None
        self._in_flight = False
        self._hurry = False
        self._durable = turn.version
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []

    @property
    def newest_version(self) -> int:
        """The highest that this journal may have written."""
        return (self._joint.draft if self._joint else self.turn).version

    def text(self, piece: str, block: Block = _TEXT) -> None:
        if block != self._block:
            self._open(block)
        self._pieces.append(piece)
        self._block_size += len(piece) + 1
        if self._block_size >= _LARGEST_DELTA:
            self._seal()
            self._send()

    def add(self, event: Event, *, more_to_come: bool = False) -> None:
        """Raises `RuleError`. While tools run in parallel, use `commit` or `settled` first."""
        if type(event) is TextDeltaEvent:
            self.text(event.text)
        elif type(event) is ThinkingDeltaEvent:
            self.text(event.text, _THINKING)
        elif type(event) is ToolCallDeltaEvent:
            self.text(event.args_delta, (event.type, event.tool_call_id, event.tool_name))
        else:
            self.seal()
            self.turn.record(event, now())
            self._kinds_seen.clear()
            self._count(_EVENT_COST * 5)
            if more_to_come:
                self._log.writer.soon(self)
            else:
                self._send()

    def seal(self) -> None:
        """Make the deltas so far part of `turn`."""
        self._seal()
        if self._half_pair:
            self._open(self._half_pair[0])
            self._seal(hold_half_pair=False)

    async def sync(self) -> None:
        """Wait until all that was added is durable."""
        await self.settled()
        self._seal()
        if self.error is None and self._durable < self.turn.version:
            waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._waiters.append((self.turn.version, waiter))
            self._send()
            await waiter
        self._check()

    async def settled(self) -> None:
        """Wait until no `commit` is under way, so that `turn` is final and may be added to."""
        while self._joint:
            await asyncio.shield(self._joint.result)

    async def commit(self, events: Sequence[Event], aggregates: Sequence[Aggregate] = ()) -> None:
        """Add events, all or none. With other aggregates, wait for the commit, and raise if one of those was stale."""
        await self.settled()
        self._check()
        if len(events) == 1 and not aggregates and type(events[0]) not in _DELTAS:
            return self.add(events[0])
        self.seal()
        self._unsent += self.turn.take_events()
        draft, moment = self.turn.copy(), now()
        for event in events:
            draft.record(event, moment)
        self._kinds_seen.clear()
        self._send()
        before = [aggregate.version - len(aggregate.pending_events) for aggregate in aggregates]
        others = stamped(aggregates)
        if not others:
            self.turn = draft
            return self._count(_EVENT_COST * 5 * len(events))
        joint = self._joint = _Joint(draft, others + draft.take_events(), asyncio.get_running_loop().create_future())
        if not await asyncio.shield(joint.result):
            self._check()
            raise VersionConflictError
        for aggregate, version in zip(aggregates, before, strict=True):
            self._log.snapshot_if_due(aggregate, version)
        return None

    def close(self, error: Exception) -> None:
        """Write nothing more."""
        if self.error is None:
            self.error = error
            self._settle(False)
            self._release_waiters()
            if self.on_lost:
                self.on_lost(error)

    def drain(self) -> Unit | None:
        if self._in_flight or self.error:
            self._hurry = True
            return None
        joint = self._joint
        if joint is None:
            try:
                self._seal()
            except Exception as error:  # This runs in the writer's task, which must outlive any one turn.
                self.close(error)
                return None
        own, self._unsent = self._unsent + self.turn.take_events(), []
        if not own and not joint:
            return None
        self._in_flight, self._hurry, self._buffered, self.crowded = True, False, 0, False
        return Unit(own + joint.events if joint else own, lambda error: self._done(own, joint, error))

    def _done(self, own: list[Recorded], joint: _Joint | None, error: Exception | None) -> None:
        self._in_flight = False
        if error is None:
            if joint:
                self.turn = joint.draft
                self._settle(True)
            self._durable = self.turn.version if joint else own[-1].originator_version
            self._release_waiters()
        elif joint and isinstance(error, VersionConflictError) and self.turn.id not in error.stale:
            self._unsent = own + self._unsent
            self._hurry = True
            self._settle(False)
        else:
            self.close(error)
        if self._hurry:
            self._send()

    def _open(self, block: Block) -> None:
        self._seal()
        if self._half_pair:
            held, self._half_pair = self._half_pair, None
            self._block, self._pieces = held[0], [held[1]]
            if held[0] != block:
                self._seal(hold_half_pair=False)
        self._block, self._block_at = block, now()
        if block[0] in self._kinds_seen:
            self._log.writer.within_window(self)
            return
        self._kinds_seen.add(block[0])
        if self.turn.replies:
            self._log.writer.soon(self)
        else:
            self._send()

    def _seal(self, *, hold_half_pair: bool = True) -> None:
        block = self._block
        if block is None:
            return
        text = "".join(self._pieces)
        self._block, self._pieces, self._block_size = None, [], 0
        if hold_half_pair and "\ud800" <= text[-1:] <= "\udbff":  # Some servers cut an emoji between two chunks.
            text, self._half_pair = text[:-1], (block, text[-1])
        text = scrub(text)
        if block[0] == ToolCallDeltaEvent.type:
            event: Event = ToolCallDeltaEvent(tool_call_id=block[1], tool_name=block[2], args_delta=text)
        elif text:
            event = TextDeltaEvent(text=text) if block == _TEXT else ThinkingDeltaEvent(text=text)
        else:
            return
        self.turn.record(event, self._block_at)
        self._count(len(text) + _EVENT_COST)

    def _count(self, size: int) -> None:
        self._buffered += size
        self.crowded = self._buffered >= _BUFFER

    def _send(self) -> None:
        self._log.writer.now(self)

    def _settle(self, committed: bool) -> None:
        joint, self._joint = self._joint, None
        if joint:
            joint.result.set_result(committed)

    def _release_waiters(self) -> None:
        waiters, self._waiters = self._waiters, []
        for version, waiter in waiters:
            if self.error is None and version > self._durable:
                self._waiters.append((version, waiter))
            elif not waiter.done():
                waiter.set_result(None)

    def _check(self) -> None:
        if self.error is not None:
            raise BufferClosedError(f"Turn {self.turn.id} can no longer be written by this process.") from self.error
