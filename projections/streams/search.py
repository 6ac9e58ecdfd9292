"""A search, as SQL over the `words` columns.

It reads only the asker's rows, through the ordinary indexes. A full-text index would be shared by all tenants, would
miss a short part of a word, and would keep erased words in its segments.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain

from turnlog.domain.batches import batches
from turnlog.domain.search import Search, readings
from turnlog.projections.columns import pack, to_json, unpack
from turnlog.projections.ports import Sql
from turnlog.projections.streams.history import SHOWN
from turnlog.projections.streams.views import OperationView, SearchMatch
from turnlog.projections.streams.where import Where, any_row

_SHORT_WORD = 32
_EXCERPTS_A_READ = 16
"""Each read checks the query's deadline, which making excerpts does not."""


def keep_conversations(where: Where, search: Search) -> None:
    """Those of `c` that have each word in their name, or in some message that they show."""
    in_a_message = (any_row(f"{shown} AND {_has(where.dialect, 'e.words')}") for shown in SHOWN)
    _keep(where, search, _has(where.dialect, "c.title_words"), *in_a_message)


def keep_turns(where: Where, search: Search) -> None:
    """Those of `e` that have each word somewhere, also in what only an operator sees."""
    in_words = _has(where.dialect, "x.words")
    in_bulk = _has(where.dialect, "lower(x.result)" if where.dialect == "sqlite" else 'lower(x.result COLLATE "C")')
    beside = (
        any_row(f"{{tool_calls}} x WHERE x.operation_id = e.id AND ({in_words} OR (x.is_bulk = 1 AND {in_bulk}))"),
        any_row(f"{{host_events}} x WHERE x.operation_id = e.id AND {in_words}"),
    )
    comment = "(SELECT words FROM {ratings} WHERE operation_id = e.id ORDER BY position DESC LIMIT 1)"
    own = (_has(where.dialect, column) for column in ("e.words", "e.operators_words", f"coalesce({comment}, '')"))
    _keep(where, search, *own, *beside)


def _keep(where: Where, search: Search, *places: str) -> None:
    if search:
        lacks_a_word = any_row(f"{_words(search)} WHERE NOT ({' OR '.join(places)})")
        where.require(f"NOT {lacks_a_word}", *map(pack, search.words))


def _words(search: Search) -> str:
    """A table of them, so that the statement does not grow with their number."""
    return f"(VALUES {', '.join(['(?)'] * len(search.words))}) w"


def _has(dialect: str, column: str) -> str:
    if dialect == "sqlite":
        return f"instr({column}, w.column1) > 0"
    # `strpos` may take the product of both lengths, and a regular expression is slower but linear. `***=` quotes it.
    start = f"strpos({column}, left(w.column1, {_SHORT_WORD})) > 0"
    return f"({start} AND (length(w.column1) <= {_SHORT_WORD} OR {column} ~ ('***=' || w.column1)))"


def matches(
    sql: Sql, search: Search, conversation_ids: Collection[str], own_words: Callable[[str], str]
) -> dict[str, SearchMatch]:
    """For each conversation, the first of its entries that has the most of the words."""
    found = f"(SELECT count(*) FROM {_words(search)} WHERE {_has(sql.dialect, 'e.words')})"
    best = [f"(SELECT e.id FROM {shown} ORDER BY {found} DESC, e.position LIMIT 1)" for shown in SHOWN]
    statement = f"SELECT c.id, {', '.join(best)} FROM {{conversations}} c WHERE c.id IN (...)"
    candidates = sql.rows_in(statement, conversation_ids, [*map(pack, search.words)] * len(best))
    statement = f"SELECT e.id, {found}, e.position, e.role, e.text, e.answer FROM {{entries}} e WHERE e.id IN (...)"
    entries = {entry for _, *pair in candidates for entry in pair if entry}
    ranks, hits = {}, {}
    reads = (sql.rows_in(statement, batch, [*map(pack, search.words)]) for batch in batches(entries, _EXCERPTS_A_READ))
    for entry, count, position, role, text, answer in chain.from_iterable(reads):
        if count:
            excerpt = search.excerpt([own_words(unpack(text)), unpack(answer)]) or ""
            ranks[entry] = -count, position
            hits[entry] = SearchMatch(**{"message_id" if role else "operation_id": entry}, excerpt=excerpt)
    ranked = {key: sorted(ranks.keys() & pair, key=ranks.__getitem__) for key, *pair in candidates}
    return {key: hits[pair[0]] for key, pair in ranked.items() if pair}


def excerpts(
    sql: Sql, search: Search, turns: Sequence[OperationView], own_words: Callable[[str], str]
) -> Iterator[OperationView]:
    """The turns, each with its `excerpt`."""
    statement = "SELECT operation_id, text FROM {host_events} WHERE operation_id IN (...)"
    for batch in batches(turns, _EXCERPTS_A_READ):
        recorded = sorted(sql.rows_in(statement, [turn.operation_id for turn in batch]))
        for turn in batch:
            events = (unpack(text) for operation_id, text in recorded if operation_id == turn.operation_id)
            yield turn.model_copy(update={"excerpt": search.excerpt(_texts(turn, events, own_words))})


def _texts(turn: OperationView, events: Iterable[str], own_words: Callable[[str], str]) -> Iterator[str]:
    """All that a turn is found by, with what people said first."""
    yield from (own_words(turn.text), turn.answer, turn.trigger or "", turn.rating_comment or "")
    if turn.error:
        yield f"{turn.error_code}: {turn.error}"
    calls = (f"{call.name} {to_json(call.arguments)} {call.result or ''}" for call in turn.tool_calls)
    for text in chain(calls, events):
        yield from readings(text)
    yield turn.text
