"""Pages that end early, with a cursor, where their items are large."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import groupby
from typing import TypeVar

from pydantic import BaseModel

Item = TypeVar("Item", bound=BaseModel)
Cursor = TypeVar("Cursor")

_PAGE_CHARS = 2**20
_FIRST_READ, _LARGEST_READ = 4, 64


async def read_page(
    read: Callable[[int, Cursor | None], Awaitable[Sequence[Item]]],
    cursor_of: Callable[[Item], Cursor],
    limit: int,
    before: Cursor | None,
) -> tuple[list[Item], Cursor | None]:
    """A page, and the cursor of the next if there is one. It ends with the item that takes its JSON past `_PAGE_CHARS`.

    `read(count, before)` gives the next items. Those with one cursor count as one, and stay together.
    """
    page: list[Item] = []
    room, count = _PAGE_CHARS, min(_FIRST_READ, limit + 1)
    while True:
        groups = [(cursor, list(items)) for cursor, items in groupby(await read(count, before), cursor_of)]
        for cursor, items in groups:
            if not limit or room <= 0:
                return page, before
            page += items
            before, limit = cursor, limit - 1
            room -= sum(len(item.model_dump_json()) for item in items)
        if len(groups) < count:
            return page, None
        # Guess from the items so far how many more will fit, so that little is read in vain.
        fitting = max(room, 0) * len(page) // (_PAGE_CHARS - room)
        count = min(limit, fitting, _LARGEST_READ) + 1
