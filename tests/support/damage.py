"""Damaging a stored row, as a bad disk or a slip of an operator's would."""

from tests.support.inside import sql_store


def change(app, statement, *parameters):
    with sql_store(app).writing() as sql:
        assert sql.execute(statement, parameters)


def damage(app, aggregate_id, topic, state=b"\xff["):
    """The aggregate's first event of this topic. With no state, its row goes."""
    row = "notification_id = (SELECT min(notification_id) FROM {events} WHERE originator_id = ? AND topic = ?)"
    if state is None:
        change(app, f"DELETE FROM {{events}} WHERE {row}", aggregate_id, topic)
    else:
        change(app, f"UPDATE {{events}} SET state = ? WHERE {row}", state, aggregate_id, topic)
