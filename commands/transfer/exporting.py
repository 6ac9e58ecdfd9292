"""Which events an export holds, read in the log's order at one moment. Every call blocks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from turnlog.adapters.store.admin import COLUMNS, REQUEST, Rows, batches
from turnlog.commands.erasure.erase import check_whose
from turnlog.commands.erasure.shared_turns import attachments_of
from turnlog.commands.ports.store import Store, StoredRow
from turnlog.domain.errors import InvalidInputError, NotFoundError
from turnlog.domain.events.base import parse_reference, reference
from turnlog.domain.events.conversation import ConversationOpenedEvent
from turnlog.domain.events.internal import ModelRequestEvent
from turnlog.domain.owner import check_name
from turnlog.projections.ports import Row, Sql

_END = 2**62
_PAGE = 1_000
_PAGE_BYTES = 2 * 2**20
_AGGREGATES_A_PAGE = 10_000
_AGGREGATES_A_READ = 50
_CHUNK = 1_024


@contextmanager
def exported(
    store: Store, subject: str | None, tenant_id: str | None, user_id: str | None
) -> Iterator[Iterator[list[StoredRow]]]:
    """The pages of an export. What can be refused is refused on entering, before anything has been written."""
    check_whose(tenant_id, user_id)
    named = {name: value for name, value in (("tenant_id", tenant_id), ("user_id", user_id)) if value is not None}
    with store.reading() as sql:
        rows, chosen = Rows(store, sql), _Positions(sql)
        if subject is not None:
            _choose_story(rows, chosen, _find(rows, check_name("The id", subject), named))
        elif named:
            _choose_owned(sql, chosen, named)
        yield _pages(sql, chosen.sizes() if subject is not None or named else _all_sizes(sql))


class _Positions:
    """A set of positions, at a bit each."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._chunks: defaultdict[int, int] = defaultdict(int)

    def add(self, aggregate_ids: Iterable[str], until: int = _END) -> None:
        statement = "SELECT notification_id FROM {events} WHERE notification_id + 0 <= ? AND originator_id IN (...)"
        for batch in batches(aggregate_ids, _AGGREGATES_A_READ):
            for (position,) in self._sql.rows_in(statement, batch, [until]):
                self._chunks[position // _CHUNK] |= 1 << position % _CHUNK

    def sizes(self) -> Iterator[list[Row]]:
        positions = (
            chunk * _CHUNK + offset
            for chunk, bits in sorted(self._chunks.items())
            for offset in range(bits.bit_length())
            if bits >> offset & 1
        )
        statement = "SELECT notification_id, length(state) FROM {events} WHERE notification_id IN (...) ORDER BY 1"
        return (self._sql.rows_in(statement, batch) for batch in batches(positions, _PAGE))


def _all_sizes(sql: Sql) -> Iterator[list[Row]]:
    statement = (
        f"SELECT notification_id, length(state) FROM {{events}} WHERE notification_id > ? ORDER BY 1 LIMIT {_PAGE}"
    )
    after = 0
    while page := sql.rows(statement, [after]):
        yield page
        after = page[-1][0]


def _pages(sql: Sql, sizes: Iterator[list[Row]]) -> Iterator[list[StoredRow]]:
    """Sizes come first, so that a run of attachments is never in memory at once."""
    statement = f"SELECT {', '.join(COLUMNS)} FROM {{events}} WHERE notification_id IN (...) ORDER BY notification_id"
    for listed in sizes:
        page, total = [], 0
        for position, size in listed:
            page.append(position)
            total += size
            if total > _PAGE_BYTES or position == listed[-1][0]:
                yield [StoredRow(*row) for row in sql.rows_in(statement, page)]
                page, total = [], 0


def _choose_owned(sql: Sql, chosen: _Positions, named: dict[str, str]) -> None:
    statement = f"""SELECT aggregate_id FROM {{aggregates}} WHERE {_equal(named)} AND aggregate_id > ?
        ORDER BY aggregate_id LIMIT {_AGGREGATES_A_PAGE}"""
    after = ""
    while page := sql.rows(statement, [*named.values(), after]):
        chosen.add(row[0] for row in page)
        after = page[-1][0]


def _find(rows: Rows, subject: str, named: dict[str, str]) -> str:
    """The turn or the conversation that an operation id or a stream id names."""
    standing = rows.live([subject]).get(subject)
    identity = standing.identity._asdict() if standing else {}
    if identity.get("kind") in ("turn", "conversation") and named.items() <= identity.items():
        return subject
    wanted = {**named, "kind": "conversation", "lookup_key": subject}
    found = rows.sql.rows(f"SELECT aggregate_id FROM {{aggregates}} WHERE {_equal(wanted)} LIMIT 2", [*wanted.values()])
    if not found:
        raise NotFoundError(f"No turn or conversation {subject!r}.")
    if len(found) > 1:
        raise InvalidInputError(f"Several users have a conversation {subject!r}. Name the tenant and user.")
    return str(found[0][0])


def _choose_story(rows: Rows, chosen: _Positions, subject: str) -> None:
    """A conversation, up to the end of a turn if one is named, and each ancestor as far as it is shared.

    Each is cut at a moment of the log, so a fuller export can later be imported on top.
    """
    identity = rows.aggregates([subject])[subject].identity
    wanted = [(str(identity.conversation_id), _end_of(rows, subject) if identity.kind == "turn" else _END)]
    reached: dict[str, int] = {}
    while wanted:
        conversation_id, until = wanted.pop()
        if reached.get(conversation_id, 0) >= until:
            continue
        reached[conversation_id] = until
        parts = {key: it for key, it in rows.live(rows.belonging_to([conversation_id])).items() if it.began <= until}
        turns = [key for key, standing in parts.items() if standing.identity.kind == "turn"]
        chosen.add(parts, until)
        # What a turn taught is stored after its end. Without it, the importing store would work it out anew.
        chosen.add(key for key, standing in parts.items() if standing.identity.kind == "memory")
        chosen.add(rows.live(attachments_of(rows, turns)))
        wanted += _sources(rows, conversation_id, turns)


def _sources(rows: Rows, conversation_id: str, turns: list[str]) -> list[tuple[str, int]]:
    """The other conversations that these turns build on, and how far."""
    opening = rows.event_at(reference(conversation_id, 1))
    if isinstance(opening, ConversationOpenedEvent):
        return [(it.conversation_id, _end_of(rows, it.last)) for it in (opening.fork.shared if opening.fork else ())]
    # The conversation is erased, so only its turns' requests say what they need.
    bases = {
        parse_reference(request.event.base)[0]
        for batch in batches(turns, _AGGREGATES_A_READ)
        for request in rows.of_topic(REQUEST, batch)
        if isinstance(request.event, ModelRequestEvent) and request.event.base
    }
    others = rows.live(bases - set(turns))
    return [(str(standing.identity.conversation_id), _end_of(rows, key)) for key, standing in others.items()]


def _end_of(rows: Rows, entry: str) -> int:
    """The position of a turn's `message_end`, or of a remembered message. An unfinished turn has no end yet."""
    statement = "SELECT notification_id FROM {events} WHERE originator_id = ? AND "
    if "@" in entry:
        found = rows.sql.rows(statement + "originator_version = ?", parse_reference(entry))
        return found[0][0] if found else 0
    found = rows.sql.rows(statement + "topic = 'message_end'", [entry])
    return found[0][0] if found else _END


def _equal(columns: Iterable[str]) -> str:
    return " AND ".join(f"{name} = ?" for name in columns)
