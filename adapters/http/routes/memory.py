"""What is remembered about the caller."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import AfterValidator, Field

from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.paging import read_page
from turnlog.adapters.http.wire import Before, PageSize, Wire
from turnlog.commands.memory.memory import Memory
from turnlog.domain.errors import ForbiddenError, NotFoundError
from turnlog.domain.memory.entry import MemoryEntry, MemorySource
from turnlog.domain.memory.ops import Layer

_OnlyIfTrue = Annotated[bool | None, AfterValidator(lambda flag: flag or None)]
Shared = Annotated[bool, Query(description="The part that all of the tenant's users recall. For operators.")]


class NewMemory(Wire):
    text: str
    layer: Layer = "semantic"
    at: str | None = Field(None, description="ISO 8601: when it happened, or when a `prospective` entry is due.")
    follows: str | None = Field(None, description="The id of the entry said just before.")
    importance: int | None = Field(None, ge=1, le=10, strict=True)
    time_zone: str | None = Field(None, max_length=200, description="An IANA name, for a time that gives no zone.")


class MemoryItem(Wire):
    id: str
    text: str
    layer: str
    label: str
    at: datetime
    importance: int
    due: datetime | None = None
    due_unread: _OnlyIfTrue = Field(None, description="A reminder whose time could not be read, and so has no `due`.")
    shared: bool
    retracted: bool
    uses: int = Field(description="How many turns recalled it.")
    operation_id: str | None = Field(None, description="The turn that last stated it, unless it was added directly.")
    stream_id: str | None = None


class MemoryPage(Wire):
    items: list[MemoryItem]
    next_cursor: str | None = None


class MemoryMatch(MemoryItem):
    score: float
    source_id: str | None = Field(None, description="The entry that it was reached from.")
    caveat: str | None = Field(None, description="It names a value that has been corrected or withdrawn since.")


class MemoryMatches(Wire):
    items: list[MemoryMatch]


class MemoryStep(Wire):
    change: str = Field(description="`created`, `confirmed` or `retracted`.")
    text: str
    at: datetime
    operation_id: str | None = None
    stream_id: str | None = None


class MemoryWithHistory(MemoryItem):
    history: list[MemoryStep]
    history_cursor: int | None = Field(None, description="As `before`, it gives earlier versions. Absent if none.")


class MemoryLink(Wire):
    source: str
    target: str
    relationship: str
    weight: int


class MemoryPicture(Wire):
    nodes: list[MemoryItem]
    edges: list[MemoryLink]
    truncated: bool


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    def memory_of(caller: Caller, *, shared: bool = False) -> Memory:
        if shared and not caller.admin:
            raise ForbiddenError("Only an operator can change what a tenant's users share.")
        return gateway.app.shared_memory(caller.tenant_id) if shared else gateway.client(caller).memory

    @router.get("/memory", response_model_exclude_none=True)
    async def list_memory(
        caller: CurrentCaller,
        layer: Layer | None = None,
        limit: PageSize = 50,
        before: Annotated[str | None, Query(description="The `nextCursor` of the page before.")] = None,
    ) -> MemoryPage:
        """Live entries, the last stated first."""

        async def read(count: int, before: str | None) -> list[MemoryEntry]:
            return await memory_of(caller).list(layer=layer, limit=count, before=before)

        entries, cursor = await read_page(read, lambda entry: entry.id, limit, before)
        return MemoryPage.model_validate({"items": entries, "next_cursor": cursor})

    @router.post("/memory", status_code=201, response_model_exclude_none=True)
    async def add_memory(caller: CurrentCaller, body: NewMemory, shared: Shared = False) -> MemoryItem:
        """Add an entry. The same request again gives the same entry."""
        memory = memory_of(caller, shared=shared)
        entry_id = await memory.remember(
            body.text, body.layer, body.at, body.follows, importance=body.importance, time_zone=body.time_zone
        )
        return MemoryItem.model_validate(await memory.get(entry_id))

    @router.get("/memory/search", response_model_exclude_none=True)
    async def search_memory(caller: CurrentCaller, q: str, limit: PageSize = 10) -> MemoryMatches:
        """The entries that best fit the query, best first."""
        return MemoryMatches.model_validate({"items": await memory_of(caller).recall(q, limit)})

    @router.get("/memory/graph", response_model_exclude_none=True)
    async def memory_graph(
        caller: CurrentCaller,
        limit: PageSize = 200,
        including: Annotated[list[str] | None, Query(description="Ids to include before the newest.")] = None,
    ) -> MemoryPicture:
        """Nodes, and the edges between them."""
        items = including or []
        ids = [*(key for item in items for key in item.split(",")), *items]  # An id may itself have a comma.
        return MemoryPicture.model_validate(await memory_of(caller).graph(limit=limit, including=ids))

    @router.get("/memory/entries/{entry_id}", response_model_exclude_none=True)
    async def get_memory(
        caller: CurrentCaller, entry_id: str, limit: PageSize = 500, before: Before = None
    ) -> MemoryWithHistory:
        """One entry, with the turn that each of its versions came from."""
        memory = memory_of(caller)

        async def read(count: int, before: int | None) -> list[MemorySource]:
            return (await memory.history(entry_id, limit=count, before=before))[::-1]

        entry = await memory.get(entry_id)
        history, cursor = await read_page(read, lambda source: source.cursor, limit, before)
        return MemoryWithHistory.model_validate({**dict(entry), "history": history[::-1], "history_cursor": cursor})

    @router.delete("/memory/entries/{entry_id}", status_code=204)
    async def forget_memory(caller: CurrentCaller, entry_id: str, shared: Shared = False) -> None:
        """Drop an entry, its history and the messages that stated it."""
        if not await memory_of(caller, shared=shared).forget(entry_id):
            raise NotFoundError(f"No memory entry {entry_id[:120]!r}.")
