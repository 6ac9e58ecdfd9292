"""A worker's poll does not read the turns that wait."""

import pytest

from turnlog.adapters.store.leases import _takeable
from turnlog.adapters.store.opening import open_store
from turnlog.commands.ports.leases import Taker

TAKER = Taker("app", "w", 10)


def plan_of_a_poll(store):
    text, parameters = _takeable(TAKER)
    with store.backend.single() as sql:
        explain = "EXPLAIN QUERY PLAN" if sql.dialect == "sqlite" else "EXPLAIN"
        return "\n".join(row[-1] for row in sql.rows(f"{explain} {text} SELECT * FROM takeable", parameters))


@pytest.mark.parametrize("create", [True, False])
def test_a_log_of_an_earlier_release_gets_the_index_and_works_without_it(dsn, create):
    store = open_store(dsn)
    rows = [(f"op_{number}", "app", "t", "waiting", 2**60 if number else 1) for number in range(3_000)]
    with store.backend.writing() as sql:
        sql.execute("DROP INDEX turnlog_leases_by_activity")
        sql.insert("leases", ("operation_id", "app", "tenant_id", "state", "due_at"), rows)
    store.close()

    store = open_store(dsn, create=create)
    try:
        assert store.leases.reserve(TAKER, 5, limit=10) == ["op_0"]
        plan = plan_of_a_poll(store)
        assert (plan.count("turnlog_leases_by_activity") >= 2) == create, plan
    finally:
        store.close()
