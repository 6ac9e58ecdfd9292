"""Which runs of the log were imported, so that consumers can pass over them. Each is a row of `meta`."""

from turnlog.projections.ports import Sql

_KEY = "imported"


def note(sql: Sql, first: int, last: int) -> None:
    sql.execute("INSERT INTO {meta} (name, value) VALUES (?, ?)", [_key(last), str(first)])


def next_after(sql: Sql, position: int) -> tuple[int, int] | None:
    statement = "SELECT value, name FROM {meta} WHERE name > ? AND name < ? ORDER BY name LIMIT 1"
    found = sql.rows(statement, [_key(position), _key(10**19 - 1)])
    return (int(found[0][0]), int(found[0][1].removeprefix(_KEY))) if found else None


def _key(last: int) -> str:
    """Letters and a fixed number of digits, which every collation puts in the order of the numbers."""
    return f"{_KEY}{last:019}"
