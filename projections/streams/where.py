"""WHERE clauses that mean the same on both stores."""

from typing import Any

from turnlog.domain.errors import InvalidInputError
from turnlog.projections.columns import parameter
from turnlog.projections.ports import Row, Sql

_LARGEST_NUMBER = 2**63 - 1


class Where:
    """Conditions, all of which must hold. One whose value is None is left out."""

    def __init__(self, sql: Sql, *always: str) -> None:
        self.dialect = sql.dialect
        self._tests = ["1 = 1", *always]
        self.parameters: list[Any] = []

    def __str__(self) -> str:
        return " AND ".join(self._tests)

    def add(self, test: str, value: str | int | None) -> None:
        if value is not None:
            self._tests.append(test)
            self.parameters += [parameter(value) if isinstance(value, str) else value] * test.count("?")

    def equal(self, alias: str, **values: str | None) -> None:
        for column, value in values.items():
            if not isinstance(value, str | None):
                raise InvalidInputError(f"{column} must be a string, not {type(value).__name__}.")
            self.add(f"{alias}.{column} = ?", value)

    def holds(self, column: str, text: str) -> None:
        self.add(f"{'instr' if self.dialect == 'sqlite' else 'strpos'}({column}, ?) > 0", text)

    def require(self, test: str, *parameters: str | int) -> None:
        """With its parameters as they are stored."""
        self._tests.append(test)
        self.parameters += parameters


def any_row(source: str) -> str:
    """As EXISTS, which PostgreSQL may answer by reading the whole table, and so every tenant's rows."""
    return f"((SELECT 1 FROM {source} LIMIT 1) IS NOT NULL)"


def keep_older(sql: Sql, where: Where, cursor: int | None, time: str, source: str, among: Where) -> None:
    """For rows in the order of their `time` and then of their position, which is the cursor.

    If its row has since been erased or has moved, the later time of its neighbours `among` the `source` stands in.
    """
    if cursor is None:
        return
    position = f"{time.partition('.')[0]}.position"

    def nearest(side: str, order: str) -> list[Row]:
        statement = f"SELECT {time}, {position} FROM {source} WHERE {among} AND {position} {side} ?"
        return sql.rows(f"{statement} ORDER BY {position} {order} LIMIT 1", [*among.parameters, cursor])

    below = nearest("<=", "DESC")
    above = below if below and below[0][1] == cursor else nearest(">", "ASC")
    if above:
        where.require(f"({time}, {position}) < (?, ?)", max(row[0] for row in below + above), cursor)


def use_indexes(sql: Sql) -> None:
    """Until PostgreSQL has analyzed a new table, it would read all tenants' rows to find fifty by their ids."""
    if sql.dialect == "postgresql":
        sql.execute("SET LOCAL enable_seqscan = off")


def check_page(limit: int | None, before: int | None) -> None:
    for name, value in (("limit", limit), ("before", before)):
        if value is not None and (not isinstance(value, int) or not 0 <= value <= _LARGEST_NUMBER):
            raise InvalidInputError(f"{name} must be a whole number from 0 to {_LARGEST_NUMBER}, not {value!r}.")


def limit_clause(limit: int | None) -> str:
    return "" if limit is None else f" LIMIT {int(limit)}"
