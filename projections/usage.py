"""The `usage` read model: tokens and cost by tenant, user, model and day."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, timedelta
from operator import attrgetter
from typing import Any, ClassVar

from turnlog.domain.batches import batches
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.events.base import Logged
from turnlog.domain.events.erasure import ErasedEvent
from turnlog.domain.events.turn import UsageEvent
from turnlog.domain.owner import NO_USER
from turnlog.projections.columns import CALL, TOTALS, Tokens, Totals, call_of, one_call, pack, parameter, unpack, upsert
from turnlog.projections.ports import Projector, Row, Sql, Table

GROUPS = ("tenant", "user", "model", "day")

_EPOCH = date(1970, 1, 1)
_DAY = 86_400 * 10**6
_KEY = ("tenant_id", "user_id", "model", "day")
_KEY_COLUMNS = "tenant_id TEXT NOT NULL, user_id TEXT NOT NULL, model TEXT NOT NULL, day BIGINT NOT NULL"
_TOTAL_COLUMNS = ("calls", *CALL[:4], "estimated_calls", "unpriced_calls", "cost_usd")
"""`TOTALS` in the order of the table's columns. Changing the order would rebuild the read model."""
_KEYS_A_READ = 128
_as_row = attrgetter(*TOTALS)


class UsageRow(Tokens):
    """A field that the rows were not grouped by is None. Erased turns count for the user `""`."""

    tenant_id: str | None = None
    user_id: str | None = None
    model: str | None = None
    day: date | None = None
    """In UTC."""


def _numbers(names: Iterable[str]) -> str:
    return ", ".join(f"{name} TEXT" if name == "cost_usd" else f"{name} BIGINT NOT NULL" for name in names)


class UsageProjector(Projector):
    name = "usage"
    types = frozenset({UsageEvent.type, ErasedEvent.type})
    tables: ClassVar[Mapping[str, Table]] = {
        "usage": Table(f"{_KEY_COLUMNS}, {_numbers(_TOTAL_COLUMNS)}, PRIMARY KEY ({', '.join(_KEY)})"),
        # Each call with its user, so that erasing a turn can move its usage to the anonymous user. The log forgets who.
        "usage_calls": Table(f"aggregate_id TEXT NOT NULL, {_KEY_COLUMNS}, {_numbers(CALL)}", ("(aggregate_id)",)),
    }

    def apply(self, sql: Sql, events: Sequence[Logged]) -> None:
        changes: dict[Row, Totals] = defaultdict(Totals)
        calls: list[Row] = []
        erased: list[str] = []
        for logged in events:
            event, who = logged.event, logged.identity
            if type(event) is UsageEvent:
                key = (pack(who.tenant_id), pack(who.user_id), pack(event.model), logged.at // _DAY)
                call = call_of(event)
                changes[key].add(one_call(call))
                if not who.is_erased:
                    calls.append((logged.originator_id, *key, *call[:4], int(event.estimated), event.cost_usd))
            elif type(event) is ErasedEvent:
                erased += event.aggregate_ids
        sql.insert("usage_calls", ("aggregate_id", *_KEY, *CALL), calls)
        _make_anonymous(sql, set(erased), changes)
        for keys in batches(changes, _KEYS_A_READ):
            _store(sql, {key: changes[key] for key in keys})


def _make_anonymous(sql: Sql, erased: Collection[str], changes: dict[Row, Totals]) -> None:
    where = "FROM {usage_calls} WHERE aggregate_id IN (...)"
    for row in sql.rows_in(f"DELETE {where} RETURNING {', '.join((*_KEY, *CALL))}", erased):
        changes[row[:4]].add(one_call(row[4:]), -1)
        changes[row[0], NO_USER, *row[2:4]].add(one_call(row[4:]))


def _store(sql: Sql, changes: dict[Row, Totals]) -> None:
    # Use a join, because SQLite scans the whole table for `(a, b) IN (...)`. Pad the keys to a multiple of 16, so that
    # few distinct statements are compiled.
    keys = [*changes, *[(None,) * len(_KEY)] * (-len(changes) % 16)]
    wanted = ", ".join(["(?, ?, ?, CAST(? AS BIGINT))"] * len(keys))
    match = " AND ".join(f"{name} = wanted.column{number}" for number, name in enumerate(_KEY, 1))
    for row in sql.rows(
        f"SELECT {', '.join((*_KEY, *TOTALS))} FROM (VALUES {wanted}) AS wanted CROSS JOIN {{usage}} WHERE {match}",
        [part for key in keys for part in key],
    ):
        changes[row[:4]].add(Totals(*row[4:]))
    kept = []
    for key, total in changes.items():
        if total.calls == total.unpriced_calls:
            total.cost_usd = None
        if total.calls:
            kept.append((*key, *_as_row(total)))
        else:
            sql.execute("DELETE FROM {usage} WHERE tenant_id = ? AND user_id = ? AND model = ? AND day = ?", key)
    upsert(sql, "usage", (*_KEY, *TOTALS), kept, key_length=len(_KEY))


def totals(
    sql: Sql,
    *,
    tenant_id: str | None = None,
    user_id: str | None = None,
    model: str | None = None,
    since: date | None = None,
    until: date | None = None,
    by: Collection[str] = GROUPS,
) -> list[UsageRow]:
    """Sums for the days from `since` to `until`, both included, in the order of the groups."""
    for name in by:
        if name not in GROUPS:
            raise InvalidInputError(f"Usage can't be grouped by {name!r}. Choose among: {', '.join(GROUPS)}.")
    texts = {"tenant_id = ?": tenant_id, "user_id = ?": user_id, "model = ?": model}
    wanted: dict[str, Any] = {test: parameter(text) for test, text in texts.items() if text is not None}
    wanted |= {test: (day - _EPOCH).days for test, day in {"day >= ?": since, "day <= ?": until}.items() if day}
    statement = f"SELECT {', '.join((*_KEY, *TOTALS))} FROM {{usage}} WHERE {' AND '.join(['1 = 1', *wanted])}"
    groups: dict[Row, Totals] = defaultdict(Totals)
    for row in sql.rows(statement, list(wanted.values())):
        key = (*map(unpack, row[:3]), _EPOCH + timedelta(days=row[3]))
        group = tuple(part if name in by else None for name, part in zip(GROUPS, key, strict=True))
        groups[group].add(Totals(*row[4:]))
    return [
        UsageRow(**dict(zip((*_KEY, *TOTALS), (*key, *_as_row(total)), strict=True)))
        for key, total in sorted(groups.items(), key=lambda group: group[0])
    ]


def overall(rows: Iterable[Tokens | Totals]) -> Tokens:
    total = Totals()
    for row in rows:
        total.add(row)
    return Tokens.model_validate(vars(total))
