"""What is known of a generation beyond its row. It stands in `meta`, since a new column would need a migration."""

from typing import Literal, get_args

from turnlog.projections.ports import Sql

Mark = Literal["obeyed", "withheld"]
"""`obeyed`: its tables hold nothing that was erased up to this position, wherever its own position is.
`withheld`: its views are empty until its position has reached this one."""


def key(mark: Mark, generation_id: str) -> str:
    return f"{mark} {generation_id}"


def read(sql: Sql, mark: Mark, generation_id: str) -> int:
    found = sql.rows("SELECT value FROM {meta} WHERE name = ?", [key(mark, generation_id)])
    return int(found[0][0]) if found else 0


def write(sql: Sql, mark: Mark, generation_id: str, position: int) -> None:
    replace = "ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    sql.insert("meta", ("name", "value"), [(key(mark, generation_id), str(position))], replace)


def clear(sql: Sql, generation_id: str, *marks: Mark) -> None:
    """These, or all."""
    keys = [key(mark, generation_id) for mark in marks or get_args(Mark)]
    sql.rows_in("DELETE FROM {meta} WHERE name IN (...) RETURNING 1", keys)
