"""Reading an export's rows in the log's order, with memory that does not grow with their size."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from turnlog.adapters.store.recorder import SELECT_EVENTS
from turnlog.commands.ports.admin import StoredRow
from turnlog.domain.batches import batches
from turnlog.projections.ports import Row, Sql

_PAGE = 1_000
_PAGE_BYTES = 2 * 2**20
_AGGREGATES_A_READ = 50
_CHUNK = 1_024
_SIZES = "SELECT notification_id, length(state) FROM {events}"


def of_everything(sql: Sql) -> Iterator[list[StoredRow]]:
    after = 0
    while sizes := sql.rows(f"{_SIZES} WHERE notification_id > ? ORDER BY 1 LIMIT {_PAGE}", [after]):
        yield from _pages(sql, sizes)
        after = sizes[-1][0]


def of_parts(sql: Sql, parts: Iterable[tuple[Iterable[str], int | None]]) -> Iterator[list[StoredRow]]:
    chosen: defaultdict[int, int] = defaultdict(int)  # A set of positions, at one bit each.
    statement = "SELECT notification_id FROM {events} WHERE notification_id + 0 <= ? AND originator_id IN (...)"
    for aggregate_ids, until in parts:
        for batch in batches(aggregate_ids, _AGGREGATES_A_READ):
            for (position,) in sql.rows_in(statement, batch, [2**62 if until is None else until]):
                chosen[position // _CHUNK] |= 1 << position % _CHUNK
    positions = (
        chunk * _CHUNK + offset
        for chunk, bits in sorted(chosen.items())
        for offset in range(bits.bit_length())
        if bits >> offset & 1
    )
    sizes = (
        sql.rows_in(f"{_SIZES} WHERE notification_id IN (...) ORDER BY 1", some) for some in batches(positions, _PAGE)
    )
    return (page for some in sizes for page in _pages(sql, some))


def _pages(sql: Sql, sizes: list[Row]) -> Iterator[list[StoredRow]]:
    """Sizes are read first, so that a run of attachments is never in memory at once."""
    statement = f"{SELECT_EVENTS} WHERE notification_id IN (...) ORDER BY notification_id"
    page, total = [], 0
    for position, size in sizes:
        page.append(position)
        total += size
        if total > _PAGE_BYTES or position == sizes[-1][0]:
            yield [StoredRow(*row) for row in sql.rows_in(statement, page)]
            page, total = [], 0
