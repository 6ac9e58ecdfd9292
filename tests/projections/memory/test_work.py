"""A search's work is counted, not timed."""

import pytest

from benchmarks.memory_scale import WORDS, add
from tests.support.inside import parts
from turnlog.domain.owner import Owner
from turnlog.projections.memory.search import recall_for_turn

ROWS_READ = """SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_xact_user_tables
    WHERE strpos(relname, 'memory_') > 0"""


def work_of_a_recall(graph):
    """Rows read on PostgreSQL, and steps of the virtual machine on SQLite."""

    def recall():
        assert recall_for_turn(graph, " ".join(WORDS[:3]), "new", 10)

    if graph.sql.dialect == "postgresql":
        [(before,)] = graph.sql.rows(ROWS_READ)
        recall()
        return int(graph.sql.rows(ROWS_READ)[0][0] - before)
    steps, connection = [], graph.sql.connection
    connection.set_progress_handler(lambda: steps.append(1), 10)
    try:
        recall()
    finally:
        connection.set_progress_handler(None, 0)
    return len(steps)


@pytest.mark.slow
async def test_other_users_entries_add_no_work_to_a_recall(make_app):
    app = await make_app()

    async def work():
        await parts(app).read_models.catch_up("memory")
        return await parts(app).memory.read(Owner("north", "ada"), work_of_a_recall)

    await add(app, "north", ["ada"], 60, chained=True)
    alone = await work()
    await add(app, "north", [f"user-{number}" for number in range(20)], 400, chained=True)
    assert 0 < await work() <= 1.1 * alone
