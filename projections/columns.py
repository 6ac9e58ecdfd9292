"""Values as the columns of both stores can hold them, exactly."""

import json
from decimal import Context, Decimal
from typing import Annotated, Any

from pydantic import PlainSerializer

from turnlog.domain.content import Value
from turnlog.domain.text import scrub

_JSON = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, default=str)
_EXACT = Context(prec=80)


def pack(text: str) -> str:
    """Escape NUL, which PostgreSQL's text can't hold. Packed texts can be joined and searched."""
    if "\0" in text or "\x01" in text:
        return text.replace("\x01", "\x01\x02").replace("\0", "\x01\x03")
    return text


def unpack(text: str) -> str:
    return text.replace("\x01\x03", "\0").replace("\x01\x02", "\x01") if "\x01" in text else text


def parameter(text: str) -> str:
    """A caller's text, to compare with a packed column."""
    return pack(scrub(text))


def to_json(value: Any) -> str:
    return _JSON.encode(value)


def add_costs(total: str | None, cost: str | None, *, subtract: bool = False) -> str | None:
    """Exact decimal strings, the same in whatever order they are added. None is unknown, and adds nothing."""
    if cost is None:
        return total
    operation = _EXACT.subtract if subtract else _EXACT.add
    return format(_EXACT.normalize(operation(Decimal(total or 0), Decimal(cost))), "f")


class Tokens(Value):
    """What some model calls used. `input_tokens` includes those read from and written to the cache."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: Annotated[Decimal, PlainSerializer(lambda cost: format(cost, "f"), str, when_used="json")] | None = None
    """Of the calls whose price is known; None where there is no such call."""
    unpriced_calls: int = 0
    estimated_calls: int = 0
    """Calls whose tokens the provider did not report, such as cancelled ones."""
