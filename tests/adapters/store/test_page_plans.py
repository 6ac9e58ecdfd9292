"""A log that was just restored has no statistics. A fold of it must not read all the rest for each page."""

from contextlib import closing

from tests.support.author import Author
from turnlog.adapters.store.admin import SqlRows
from turnlog.adapters.store.opening import open_store
from turnlog.adapters.store.read_ahead import PAGE
from turnlog.domain.events.turn import TextDeltaEvent

ROWS_READ = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'turnlog_events'"


def test_a_page_of_some_types_reads_no_further_than_its_end(postgres_dsn):
    with closing(open_store(postgres_dsn)) as store:
        with store.writing() as sql:
            sql.execute("ALTER TABLE {events} SET (autovacuum_enabled = off)")
        author = Author(store)
        author.turn(author.open(), "Hi", *[TextDeltaEvent(text="x" * 400)] * 5_000)
        head, types = store.head(), [TextDeltaEvent.type, "usage", "message_end", "user_message", "error"]
        with store.reading() as sql:
            [(before,)] = sql.rows(ROWS_READ)
            assert len(store.page(0, head, limit=100, types=types, sql=sql)) == 100
            assert sql.rows(ROWS_READ)[0][0] - before < 200


def test_a_walk_reads_no_more_than_a_page_ahead(postgres_dsn):
    with closing(open_store(postgres_dsn)) as store:
        with store.writing() as sql:
            sql.execute("ALTER TABLE {events} SET (autovacuum_enabled = off)")
        author = Author(store)
        for number in range(20):
            author.turn(author.open(f"s{number}"), "Hi", *[TextDeltaEvent(text="x")] * (PAGE // 2))
        for preparation in ("SELECT 1", "ANALYZE {events}"):
            with store.writing() as sql:
                sql.execute(preparation)
            with store.reading() as sql:
                rows = SqlRows(store.backend, sql)
                walk = rows.walk(roots := rows.roots("", 100))
                [(before,)] = sql.rows(ROWS_READ)
                assert list(walk.history(next(iter(roots))))
                assert sql.rows(ROWS_READ)[0][0] - before < 2 * PAGE
