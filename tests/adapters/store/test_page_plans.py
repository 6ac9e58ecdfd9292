"""A log that was just restored has no statistics. A fold of it must not read all the rest for each page."""

from contextlib import closing

from tests.support.author import Author
from turnlog.adapters.store.opening import open_store
from turnlog.domain.events.turn import TextDeltaEvent


def test_a_page_of_some_types_reads_no_further_than_its_end(postgres_dsn):
    with closing(open_store(postgres_dsn)) as store:
        with store.writing() as sql:
            sql.execute("ALTER TABLE {events} SET (autovacuum_enabled = off)")
        author = Author(store)
        author.turn(author.open(), "Hi", *[TextDeltaEvent(text="x" * 400)] * 5_000)
        head, types = store.head(), [TextDeltaEvent.type, "usage", "message_end", "user_message", "error"]
        with store.reading() as sql:
            count = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'turnlog_events'"
            [(before,)] = sql.rows(count)
            assert len(store.page(0, head, limit=100, types=types, sql=sql)) == 100
            assert sql.rows(count)[0][0] - before < 200
