"""Buffers a running turn's events until the writer commits them."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from turnlog.commands.ports.store import Mark
from turnlog.commands.runtime.clock import now
from turnlog.commands.runtime.deltas import TEXT, Block, DeltaMerger, Merged, as_piece
from turnlog.commands.runtime.repository import Repository, stamped
from turnlog.commands.runtime.writer import Producer, Unit
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.errors import UnavailableError, VersionConflictError
from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.events.turn import DELTAS
from turnlog.domain.text import count_characters
from turnlog.domain.turn.aggregate import Turn

T = TypeVar("T")

_LARGEST_DELTA = 64 * 2**10
_BUFFER = 2**20
_DELTA_COST = 200
_EVENT_COST = 1_000
"""Rough bytes in memory, counted against `_BUFFER`."""


class BufferClosedError(UnavailableError):
    """This process can no longer write the turn: another has taken it over, or the store failed."""


@dataclass(slots=True)
class _JointCommit:
    """Events of the turn that count only if other aggregates' commit with them."""

    draft: Turn
    events: list[Recorded]
    result: asyncio.Future[bool]


class TurnBuffer:
    """Give the turn its commands through `execute` or `commit`, and never keep `turn` across an `await`: a commit with
    other aggregates replaces the object.

    A conflict on the turn itself is never retried. It means that another worker has the turn, and closes the buffer.
    """

    def __init__(self, turn: Turn, repository: Repository) -> None:
        self.turn = turn
        """With every event so far, committed or not, but for deltas that are still merging."""
        self.durable = Mark(turn.id, turn.version, turn.last_at)
        """The turn's last committed event."""
        self.error: Exception | None = None
        self.crowded = False
        """The buffer is full: the producer must `sync`."""
        self.on_lost: Callable[[Exception], None] | None = None
        """Called once, when the buffer closes."""
        self._repository = repository
        self._writer = repository.writer
        self.beat = self._writer.beat
        self._deltas = DeltaMerger()
        self._kinds_seen: set[type[Event]] = set()
        self._buffered = 0
        self._unsent: list[Recorded] = []
        self._joint: _JointCommit | None = None
        self._in_flight = False
        self._hurry = False
        self._waiters: list[tuple[int, asyncio.Future[None]]] = []

    @property
    def newest_version(self) -> int:
        """The highest that this buffer may have written."""
        return (self._joint.draft if self._joint else self.turn).version

    def text(self, piece: str, block: Block = TEXT) -> None:
        deltas = self._deltas
        if block != deltas.block:
            self._open(block)
        deltas.pieces.append(piece)
        deltas.size += len(piece) + 1
        if deltas.size >= _LARGEST_DELTA:
            self._stream(deltas.take())
            self._send()

    def add(self, item: str | Event | None) -> None:
        """Add what `AgentOutput` has read."""
        if not item:
            return
        if isinstance(item, str):
            self.text(item)
        elif type(item) in DELTAS:
            self.text(*as_piece(item))
        else:
            self.accept(item)

    def accept(self, event: Event, call_id: str | None = None, *, repeat: bool = False) -> None:
        """Add a source's event. It counts by its size, or many large ones would go into one commit."""
        self._count(count_characters(event, _BUFFER))
        self.execute(lambda turn: turn.accept(event, call_id, repeat=repeat))

    def execute(self, command: Callable[[Turn], T], *, more_to_come: bool = False) -> T:
        """Run a command, whose events go to the writer. While tools run in parallel, use `commit` instead."""
        return self._run(command, self._writer.soon if more_to_come else self._writer.now)

    def note(self, command: Callable[[Turn], object]) -> None:
        """`execute` for what nobody waits to see. Its events go with the turn's next commit, or the next beat's."""
        self._run(command, self._writer.at_next_beat)

    async def commit(self, command: Callable[[Turn], T], aggregates: Sequence[Aggregate] = ()) -> T:
        """`execute`, once no other commit is under way.

        With `aggregates`, it waits until their events and the command's are durable together. If one of them was stale,
        it raises `VersionConflictError` and leaves the turn as it was.
        """
        await self.settled()
        self._check()
        if not aggregates:
            return self.execute(command)
        self.seal()
        result = command(draft := self.turn.copy())
        if events := stamped([*aggregates, draft]):
            joint = self._joint = _JointCommit(draft, events, asyncio.get_running_loop().create_future())
            self._kinds_seen.clear()
            self._send()
            if not await asyncio.shield(joint.result):
                self._check()
                raise VersionConflictError
            self._repository.snapshot(aggregates, events)
        return result

    def seal(self) -> None:
        """Make the deltas so far part of `turn`."""
        if deltas := self._deltas.take_all():
            self._stream(deltas)

    async def sync(self) -> None:
        """Wait until all that was added is durable."""
        await self.settled()
        self._stream(self._deltas.take())
        if self.error is None and self.durable.version < self.turn.version:
            waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._waiters.append((self.turn.version, waiter))
            self._send()
            await waiter
        self._check()

    async def settled(self) -> None:
        """Wait until no `commit` is under way, so that `turn` is final and may be added to."""
        while self._joint:
            await asyncio.shield(self._joint.result)

    def close(self, error: Exception) -> None:
        """Write nothing more."""
        if self.error is None:
            self.error = error
            self._settle(False)
            self._release_waiters()
            if self.on_lost:
                self.on_lost(error)

    def drain(self) -> Unit | None:
        """For the writer: what is pending."""
        if self._in_flight or self.error:
            self._hurry = True
            return None
        joint = self._joint
        if joint is None:
            try:
                self._stream(self._deltas.take())
            except Exception as error:  # This runs in the writer's task, which must outlive any one turn.
                self.close(error)
                return None
        own, self._unsent = self._unsent, []
        if not own and not joint:
            return None
        self._in_flight, self._hurry, self._buffered, self.crowded = True, False, 0, False
        return Unit(own + joint.events if joint else own, lambda error: self._done(own, joint, error))

    def _run(self, command: Callable[[Turn], T], send: Callable[[Producer], None]) -> T:
        self.seal()
        before = self.turn.version
        result = command(self.turn)
        if count := self.turn.version - before:
            self._unsent += stamped([self.turn])
            self._kinds_seen.clear()
            self._count(count * _EVENT_COST)
            send(self)
        return result

    def _done(self, own: list[Recorded], joint: _JointCommit | None, error: Exception | None) -> None:
        self._in_flight = False
        if error is None:
            if joint:
                self.turn = joint.draft
                self._settle(True)
            self.durable = Mark(self.turn.id, self.turn.version, self.turn.last_at) if joint else Mark.of(own[-1])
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
        """The first delta of its kind is shown at once, and later ones wait to be merged."""
        self._stream(self._deltas.open(block, now()))
        if block[0] in self._kinds_seen:
            self._writer.within_window(self)
        elif self.turn.replies:
            self._writer.soon(self)
        else:
            self._send()
        self._kinds_seen.add(block[0])

    def _stream(self, deltas: list[Merged]) -> None:
        for event, at, size in deltas:
            self.turn.stream(event)
            self._unsent += self.turn.collect_events(at)
            self._count(size + _DELTA_COST)

    def _count(self, size: int) -> None:
        self._buffered += size
        self.crowded = self._buffered >= _BUFFER

    def _send(self) -> None:
        self._writer.now(self)

    def _settle(self, committed: bool) -> None:
        joint, self._joint = self._joint, None
        if joint:
            joint.result.set_result(committed)

    def _release_waiters(self) -> None:
        waiters, self._waiters = self._waiters, []
        for version, waiter in waiters:
            if self.error is None and version > self.durable.version:
                self._waiters.append((version, waiter))
            elif not waiter.done():
                waiter.set_result(None)

    def _check(self) -> None:
        if self.error is not None:
            raise BufferClosedError(f"Turn {self.turn.id} can no longer be written by this process.") from self.error
