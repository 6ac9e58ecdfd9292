"""A turn's events, with each child's in place of the copies that the turn has of them."""

from bisect import bisect_right
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import NamedTuple

from turnlog.commands.debugging.resolvers import Resolvers
from turnlog.commands.ports.admin import Rows
from turnlog.commands.ports.store import EventStore
from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.events.child import ChildEvent
from turnlog.domain.events.host import HostEvent
from turnlog.domain.events.turn import CallPendingEvent, ToolResultEvent, UserMessageEvent
from turnlog.domain.turn.tool_calls import split_key

ReadTurn = Callable[[str, int | None], AsyncIterator[Recorded]]


class Placed(NamedTuple):
    recorded: Recorded
    depth: int = 0
    resolved_by: str | None = None


class TurnTree:
    """One walk, depth first: all of a child follows the `call_pending` that started it."""

    def __init__(
        self, store: EventStore, read: ReadTurn, resolvers: Callable[[str], Resolvers], root_id: str, until: int | None
    ) -> None:
        self._store, self._read, self._resolvers = store, read, resolvers
        self._root_id, self._until = root_id, until
        self.children: set[str] = set()
        """Those met so far, at any depth. One that is missing from the log is not, so its copies are given."""

    def __aiter__(self) -> AsyncIterator[Placed]:
        return self._walk(self._root_id, self._until, 0)

    async def _walk(self, operation_id: str, until: int | None, depth: int) -> AsyncIterator[Placed]:
        conversation_id, awaited = "", set()
        async for recorded in self._read(operation_id, until):
            if self._is_copy(event := recorded.event):
                continue
            resolved_by = None
            if isinstance(event, UserMessageEvent):
                conversation_id = event.conversation_id
            elif isinstance(event, CallPendingEvent) and event.kind != "child":
                awaited.add(event.tool_call_id)
            elif isinstance(event, ToolResultEvent) and event.tool_call_id in awaited:
                resolved_by = await self._resolvers(conversation_id).of(operation_id, event)
            yield Placed(recorded, depth, resolved_by)
            if isinstance(event, CallPendingEvent) and event.child_id:
                async for placed in self._descend(event.child_id, depth + 1):
                    yield placed

    async def _descend(self, child_id: str, depth: int) -> AsyncIterator[Placed]:
        is_there, last = await self._store.admin.read(partial(self._extent, child_id))
        if is_there and child_id not in {self._root_id, *self.children}:  # An edited export may hold a cycle.
            self.children.add(child_id)
            if last != 0:
                async for placed in self._walk(child_id, last, depth):
                    yield placed

    def _extent(self, child_id: str, rows: Rows) -> tuple[bool, int | None]:
        """Whether the log has the child, and how far it had got when the root logged its version `until`."""
        child = rows.live([child_id]).get(child_id)
        end = rows.position(self._root_id, self._until) if self._until and self._until < 2**31 else None
        if child is None or end is None:
            return child is not None, None
        versions = range(1, child.version + 1)
        return True, bisect_right(versions, end, key=lambda version: rows.position(child_id, version) or 0)

    def _is_copy(self, event: Event) -> bool:
        if not self.children or isinstance(event, HostEvent):
            return False
        if isinstance(event, ChildEvent):
            return event.operation_id in self.children
        return split_key(getattr(event, "tool_call_id", None) or "")[0] in self.children
