"""Counting what an erasure would take. It follows the erasure's own rules, on a view of the log that stores nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, cast

from turnlog.commands.erasure.erase import Eraser
from turnlog.commands.erasure.receipt import Receipt, Scope, receipt
from turnlog.commands.erasure.shared_turns import erase_conversations
from turnlog.commands.erasure.wipe import Wiper
from turnlog.commands.ports.admin import AggregateRow, Rows
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import NotFoundError
from turnlog.domain.events.base import Recorded
from turnlog.domain.owner import Owner


async def preview(eraser: Eraser, scope: Scope) -> Receipt:
    """The receipt that the erasure would give now. It only reads, so it holds up no writer."""

    def count(rows: Rows) -> Receipt:
        counter = _Counter({})
        if scope.stream_id is None and scope.cutoff is None:
            own = rows.select(scope.tenant_id, scope.user_id)
            conversations = {row.identity.conversation_id for row in rows.live(own).values()}
            counter.wipe(cast(Rows, _Draft(rows)), {*own, *rows.belonging_to([key for key in conversations if key])})
        else:
            by_owner: defaultdict[Owner, set[str]] = defaultdict(set)
            for key, row in rows.live(_conversations(eraser, scope, rows)).items():
                by_owner[row.identity.owner].add(key)
            for owner, chosen in by_owner.items():
                erase_conversations(cast(Rows, _Draft(rows)), owner, chosen, counter)
        return receipt(scope, counter, overwritten=False)

    return await eraser.admin.read(count)


def _conversations(eraser: Eraser, scope: Scope, rows: Rows) -> list[str]:
    if scope.cutoff is not None:
        return eraser.idle_among(rows.select(scope.tenant_id, scope.user_id, Conversation.kind), scope.cutoff, rows)
    found = rows.find(Conversation.kind, Owner(str(scope.tenant_id), str(scope.user_id)), str(scope.stream_id))
    if found is None and scope.request not in rows.unpurged().values():
        raise NotFoundError(f"No conversation {scope.stream_id!r}.")
    return [found] if found else []


class _Counter(Wiper):
    def wipe(self, rows: Rows, aggregate_ids: Collection[str]) -> None:
        doomed = rows.live(aggregate_ids)
        self.unfinished.update(rows.blank_out(doomed, 0))
        self.kinds.update(row.identity.kind for row in doomed.values())
        self.events += sum(row.version for row in doomed.values())


class _Draft:
    """`Rows` whose rewrites stay in memory, where the reads that decide which files are still used see them."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._erased: set[str] = set()
        self._rewritten: dict[str, Recorded] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rows, name)

    def blank_out(self, aggregate_ids: Collection[str], at: int) -> list[str]:
        self._erased.update(aggregate_ids)
        return [lease.operation_id for lease in self._rows.unfinished(aggregate_ids)]

    def overwrite(self, events: Iterable[Recorded]) -> None:
        self._rewritten |= {recorded.reference: recorded for recorded in events}

    def readable(self, aggregate_ids: Iterable[str], types: Collection[str]) -> Iterator[Recorded]:
        return (self._rewritten.get(item.reference, item) for item in self._rows.readable(aggregate_ids, types))

    def live(self, aggregate_ids: Collection[str]) -> dict[str, AggregateRow]:
        return self._rows.live(self._left(aggregate_ids))

    def select(self, tenant_id: str | None, user_id: str | None, kind: str | None = None) -> list[str]:
        return self._left(self._rows.select(tenant_id, user_id, kind))

    def orphans(self, tenant_id: str | None, user_id: str | None, kind: str = "turn") -> list[str]:
        return self._left([*self._rows.orphans(tenant_id, user_id, kind), *self._rows.belonging_to(self._erased)])

    def _left(self, aggregate_ids: Iterable[str]) -> list[str]:
        return [key for key in aggregate_ids if key not in self._erased]
