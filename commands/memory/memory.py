"""One owner's memory, as `client.memory` and `app.shared_memory(...)` give it."""

import asyncio
import builtins
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, tzinfo
from functools import partial

from turnlog.commands.memory.due_times import read_due
from turnlog.commands.memory.service import MemoryService
from turnlog.commands.runtime.clock import now
from turnlog.commands.runtime.large_work import compute
from turnlog.commands.runtime.logger import get_logger
from turnlog.commands.time_zones import check_zone
from turnlog.domain.errors import ForbiddenError, InvalidInputError, LimitError, NotFoundError
from turnlog.domain.events.base import to_datetime
from turnlog.domain.memory.dates import parse_time
from turnlog.domain.memory.entry import MemoryEntry, MemoryGraph, MemoryHit, MemorySource
from turnlog.domain.memory.events import GraphEdgeCreatedEvent, GraphNodeCreatedEvent
from turnlog.domain.memory.ops import LAYERS
from turnlog.domain.memory.provenance import episodes_to_forget, forgotten
from turnlog.domain.memory.ranking import FOLLOWS
from turnlog.domain.memory.secrets import redact
from turnlog.domain.memory.statements import from_text
from turnlog.domain.owner import Owner
from turnlog.domain.text import scrub
from turnlog.projections.memory.graph import Graph
from turnlog.projections.memory.search import search

MOST_AT_ONCE = 10_000
_LONG_TEXT = 2_000


class Memory:
    """One owner's memory. A user reads their own entries and their tenant's shared ones, and changes only their own.

    Any method raises `ConfigurationError` while the application is closed, and `UnavailableError` while the database
    or the read model can't answer.
    """

    def __init__(self, service: Callable[[], MemoryService], owner: Owner) -> None:
        self._open_service, self._owner = service, owner
        self._is_shared = owner.is_shared

    @property
    def _service(self) -> MemoryService:
        return self._open_service()

    async def remember(
        self,
        text: str,
        layer: str = "semantic",
        at: datetime | date | str | None = None,
        follows: str | None = None,
        *,
        importance: int | None = None,
        time_zone: str | None = None,
    ) -> str:
        """Add an entry. What looks like a password or key is stored as `[secret]`.

        Args:
            text: What to remember.
            layer: `semantic`, `episodic`, `procedural`, `prospective` or `working`.
            at: When it happened, or when a `prospective` entry is due; a string is ISO 8601. None means now, or
                for a `prospective` entry the time that its text names. If that time can't be read whole, the entry
                has `due_unread` and no `due`.
            follows: The id of the entry that was said just before.
            importance: From 1 to 10.
            time_zone: An IANA name, for a time that gives no zone of its own. None means UTC.

        Returns:
            The entry's id. The same `text`, `layer`, `at` and `follows` give the same id.

        Raises:
            InvalidInputError: An argument is wrong, or the text is blank or longer than `max_message_chars`.
            NotFoundError: `follows` names no entry.
            ForbiddenError: A user's `follows` names a shared entry.
        """
        zone = UTC if time_zone is None else await asyncio.to_thread(check_zone, time_zone)
        text, moment, today = self._text(text, "An entry"), _moment(at, zone), to_datetime(now())
        if not text.strip():
            raise InvalidInputError("An entry needs some text.")
        _check_layer(layer)
        if importance is not None:
            _check_number(importance, "importance", 1, 10)
        links = []
        if follows is not None:
            follows = (await self._changeable(follows)).id
        embeddings = self._service.embeddings
        text = await compute(partial(redact, text), on=text) if len(text) > _LONG_TEXT else redact(text)

        def state() -> GraphNodeCreatedEvent:
            said = from_text(
                text,
                layer,
                today,
                partial(read_due, now=today, time_zone=time_zone),
                at=moment,
                follows=follows,
                importance=importance,
                shared=self._is_shared,
            )
            return embeddings.embedded(said) if embeddings else said

        slow = embeddings or layer == "prospective" or len(text) > _LONG_TEXT
        said = await asyncio.to_thread(state) if slow else state()
        if follows is not None:
            links.append(GraphEdgeCreatedEvent(source=said.node_id, target=follows, relationship=FOLLOWS))
        await self._service.write(self._owner, [said, *links])
        if said.due_unread:
            get_logger().warning("reminder_unscheduled", entry_id=said.node_id)
        return said.node_id

    async def recall(self, query: str, k: int = 10) -> builtins.list[MemoryHit]:
        """Search the entries. Unlike a turn's recall, it strengthens nothing.

        Args:
            query: What to look for. A date in it matches entries of that time.
            k: The most hits to give, from 0 to 10,000.

        Returns:
            The hits, best first.

        Raises:
            InvalidInputError: An argument is wrong, or the query is longer than `max_message_chars`.
        """
        query = self._text(query, "A query")
        _check_number(k, "k", 0, MOST_AT_ONCE)
        return await self._service.read(self._owner, lambda graph: search(graph, query, k, self._service.near))

    async def list(
        self, *, layer: str | None = None, limit: int = 100, before: str | None = None
    ) -> builtins.list[MemoryEntry]:
        """List the live entries.

        Args:
            layer: Only this layer.
            limit: The most entries to give, from 1 to 10,000.
            before: The id of the last entry of the previous page.

        Returns:
            The entries, the last stated first.

        Raises:
            InvalidInputError: The layer is unknown, or the limit is out of range.
            NotFoundError: `before` names no entry.
        """
        if layer is not None:
            _check_layer(layer)
        _check_number(limit, "limit", 1, MOST_AT_ONCE)

        def read(graph: Graph) -> builtins.list[MemoryEntry]:
            start = None if before is None else _key(graph, before)
            return [*graph.newest(limit, layer=layer, before=start).values()]

        return await self._service.read(self._owner, read)

    async def get(self, entry_id: str) -> MemoryEntry:
        """Read one entry.

        Args:
            entry_id: The entry.

        Returns:
            The entry, even if it was retracted.

        Raises:
            NotFoundError: There is no such entry.
        """
        return await self._service.read(self._owner, lambda graph: _entry(graph, entry_id))

    async def history(
        self, entry_id: str, *, limit: int | None = None, before: int | None = None
    ) -> builtins.list[MemorySource]:
        """Read where an entry came from.

        Args:
            entry_id: The entry.
            limit: Only the last so many, from 1 to 10,000.
            before: The `cursor` of the first one of the previous page.

        Returns:
            Each time that it was stated, corrected or retracted, and by which turn, oldest first.

        Raises:
            InvalidInputError: The limit or the cursor is out of range.
            NotFoundError: There is no such entry.
        """
        if limit is not None:
            _check_number(limit, "limit", 1, MOST_AT_ONCE)
        if before is not None:
            _check_number(before, "before", 0, 2**63 - 1)
        return await self._service.read(self._owner, lambda graph: graph.sources(_key(graph, entry_id), limit, before))

    async def forget(self, entry_id: str) -> bool:
        """Drop an entry, its history and the messages that stated it.

        Args:
            entry_id: The entry.

        Returns:
            False if there is no such entry.

        Raises:
            ForbiddenError: The entry is shared, and this is a user's memory.
        """
        try:
            entry = await self._changeable(entry_id)
        except NotFoundError:
            return False

        episodes = await self._service.decide(self._owner, partial(episodes_to_forget, entry.id, ()))
        await self._service.write(self._owner, [forgotten([entry.id, *(episode.node.id for episode in episodes)])])
        return True

    async def graph(self, *, limit: int = 200, including: Sequence[str] = ()) -> MemoryGraph:
        """Read a part of the graph.

        Args:
            limit: The most nodes to give, from 1 to 10,000.
            including: The ids of entries to put first, at most 10,000. Unknown ones are left out.

        Returns:
            The named nodes and then the newest, with the strongest edges between them.

        Raises:
            InvalidInputError: The limit is out of range, or there are too many ids.
        """
        _check_number(limit, "limit", 1, MOST_AT_ONCE)
        if len(including) > MOST_AT_ONCE:
            raise LimitError(f"`including` has {len(including):,} ids, and the limit is {MOST_AT_ONCE:,}.")
        return await self._service.read(self._owner, lambda graph: graph.picture(limit, including))

    async def _changeable(self, entry_id: str) -> MemoryEntry:
        entry = await self.get(entry_id)
        if entry.shared and not self._is_shared:
            raise ForbiddenError(f"The entry {entry_id} is shared by the tenant, and only an operator can change it.")
        return entry

    def _text(self, text: object, what: str) -> str:
        if not isinstance(text, str):
            raise InvalidInputError(f"{what} is a string, not {type(text).__name__}.")
        if len(text) > (most := self._service.longest_text):
            raise LimitError(f"{what} has {len(text)} characters, and max_message_chars is {most}.")
        return scrub(text)


def _key(graph: Graph, entry_id: object) -> int:
    if not isinstance(entry_id, str):
        raise InvalidInputError(f"An entry's id is a string, not {type(entry_id).__name__}.")
    key = graph.key(entry_id)
    if key is None:
        raise NotFoundError(f"No memory entry {entry_id[:120]!r}.")
    return key


def _entry(graph: Graph, entry_id: str) -> MemoryEntry:
    key = _key(graph, entry_id)
    return graph.entries([key])[key]


def _moment(at: object, zone: tzinfo) -> datetime | None:
    moment = parse_time(at.isoformat() if isinstance(at, date) else at, zone)
    if moment is None and at is not None:
        raise InvalidInputError(f"`at` is a datetime, or an ISO 8601 string such as 2025-03-01T09:00, not {at!r:.60}.")
    return moment


def _check_layer(layer: object) -> None:
    if layer not in LAYERS:
        raise InvalidInputError(f"There is no layer {layer!r:.60}. Use one of: {', '.join(LAYERS)}.")


def _check_number(value: object, name: str, least: int, most: int) -> None:
    if type(value) is not int or not least <= value <= most:
        raise InvalidInputError(f"`{name}` is a whole number from {least} to {most}, not {value!r:.60}.")
