"""The next events for a projector or a consumer, up to one that can't be read."""

from collections.abc import Callable, Collection

from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import Logged
from turnlog.projections.ports import Database


class UnreadableAt(Exception):
    """The next event that the reader needs is damaged, or of a later release."""

    def __init__(self, position: int, error: StoreError) -> None:
        self.position, self.error = position, error


def next_page(
    database: Database,
    after: int,
    until: int,
    limit: int,
    types: Collection[str] | None,
    is_skipped: Callable[[int], bool],
) -> tuple[list[Logged], int]:
    """The events, and the position up to which they are all. Pages shrink on the way to an unreadable event."""
    while True:
        try:
            page = database.page(after, until, limit=limit, types=types)
        except StoreError as error:
            if limit > 1:
                limit //= 2
            elif is_skipped(position := _first_unreadable(database, after, until, types)):
                return [], position
            else:
                raise UnreadableAt(position, error) from error
        else:
            return page, page[-1].position if page else until


def next_events(
    database: Database, after: int, until: int, types: Collection[str] | None, skipped: Collection[int], limit: int
) -> tuple[list[Logged], int]:
    """`next_page` without the skipped events. There are none only if the range is done."""
    while after < until:
        page, after = next_page(database, after, until, limit, types, skipped.__contains__)
        if events := [logged for logged in page if logged.position not in skipped]:
            return events, after
    return [], after


def _first_unreadable(database: Database, after: int, until: int, types: Collection[str] | None) -> int:
    low, high = after + 1, until
    while low < high:
        middle = (low + high) // 2
        try:
            database.page(after, middle, limit=1, types=types)
            low = middle + 1
        except StoreError:
            high = middle
    return low
