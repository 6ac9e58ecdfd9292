"""Lossless conversion of values to columns that both stores can hold, and the columns that sum usage."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from decimal import Context, Decimal
from operator import attrgetter
from typing import Annotated, Any

from pydantic import PlainSerializer

from turnlog.domain.content import Value
from turnlog.domain.text import scrub
from turnlog.projections.ports import Row, Sql

_JSON = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False)
_EXACT = Context(prec=80)


def pack(text: str) -> str:
    """Escape NUL, which PostgreSQL's text can't hold. Packed texts can be joined and searched."""
    if "\0" in text or "\x01" in text:
        return text.replace("\x01", "\x01\x02").replace("\0", "\x01\x03")
    return text


def unpack(text: str) -> str:
    return text.replace("\x01\x03", "\0").replace("\x01\x02", "\x01") if "\x01" in text else text


def parameter(text: str) -> str:
    """Pack a caller's text, so that it can be compared with a packed column."""
    return pack(scrub(text))


def to_json(value: Any) -> str:
    return _JSON.encode(value)


def upsert(sql: Sql, table: str, columns: Sequence[str], rows: Sequence[Row], *, key_length: int = 1) -> None:
    """Insert rows, or update those that exist. The first `key_length` columns are the primary key."""
    updates = ", ".join(f"{name} = excluded.{name}" for name in columns[key_length:])
    sql.insert(table, columns, rows, f"ON CONFLICT ({', '.join(columns[:key_length])}) DO UPDATE SET {updates}")


@dataclass
class Totals:
    """The columns that sum model calls, in `usage` and in each turn's row of `streams`."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    unpriced_calls: int = 0
    estimated_calls: int = 0
    cost_usd: str | None = None
    """An exact decimal, so the order of adding does not matter. None means that no price is known."""

    def add(self, other: "Totals | Tokens", sign: int = 1) -> None:
        """Add `other`, or subtract it if `sign` is -1."""
        self.calls += sign * other.calls
        self.input_tokens += sign * other.input_tokens
        self.output_tokens += sign * other.output_tokens
        self.cache_read_tokens += sign * other.cache_read_tokens
        self.cache_write_tokens += sign * other.cache_write_tokens
        self.unpriced_calls += sign * other.unpriced_calls
        self.estimated_calls += sign * other.estimated_calls
        if other.cost_usd is not None:
            cost = _EXACT.fma(sign, Decimal(other.cost_usd), Decimal(self.cost_usd or 0))
            self.cost_usd = format(_EXACT.normalize(cost), "f")


TOTALS = tuple(column.name for column in fields(Totals))
CALL = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "estimated", "cost_usd")
"""The fields of a `usage` event that are summed."""
call_of = attrgetter(*CALL)


def one_call(call: Sequence[Any]) -> Totals:
    """The totals of a single call, from its values in the order of `CALL`."""
    sent, received, cache_read, cache_write, estimated, cost = call
    return Totals(1, sent, received, cache_read, cache_write, cost is None, estimated, cost)


class Tokens(Value):
    """What some model calls used. `input_tokens` includes those read from and written to the cache."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: Annotated[Decimal, PlainSerializer(lambda cost: format(cost, "f"), str, when_used="json")] | None = None
    """The cost of the calls whose price is known, or None if there is no such call."""
    unpriced_calls: int = 0
    estimated_calls: int = 0
    """Calls whose tokens the provider did not report, such as cancelled ones."""
