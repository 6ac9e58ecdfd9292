"""Erasing a conversation, a user, a tenant, or idle conversations.

The work goes in short transactions, each of whole conversations, so that others' turns go on meanwhile. If it is cut
off, the same call finishes it.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from turnlog.commands.cancel_turn import TurnCanceller
from turnlog.commands.erasure import index
from turnlog.commands.erasure.purge import Purger
from turnlog.commands.erasure.receipt import Receipt, Scope, receipt
from turnlog.commands.erasure.shared_turns import erase_conversations
from turnlog.commands.erasure.wipe import Wiper
from turnlog.commands.ports.admin import Admin, AggregateRow, Misindexed, Rows
from turnlog.commands.runtime.concurrency import shielded
from turnlog.commands.runtime.writer import GroupWriter
from turnlog.domain.batches import batches
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import NotFoundError, TurnlogError
from turnlog.domain.owner import Owner

_EVENTS_A_COMMIT = 5_000
_MOST_A_COMMIT = 200
_ROUNDS = 5
"""What is written during an erasure may quote what is being erased, so it is looked for again."""
_PAUSE_SECONDS = 0.12
"""Between commits. Another process that waits for SQLite looks only every 0.1 s."""


@dataclass(frozen=True)
class Eraser:
    admin: Admin
    writer: GroupWriter
    canceller: TurnCanceller
    purger: Purger
    derived_ids: Mapping[str, Callable[[str], str]]
    background_kinds: Collection[str]
    before_erasing: Sequence[Callable[[Owner, str], Awaitable[None]]]

    async def erase(self, scope: Scope, *, vacuum: bool) -> Receipt:
        """An operator's erasure, which first checks the whole index."""

        async def work() -> Receipt:
            wiper = Wiper(self.derived_ids, scope.request)
            await self._mend_index(partial(index.in_whole_log, scope), wiper)
            return await self._erase(scope, wiper, vacuum)

        # A user's erasure may be asked for by a tool of one of the turns that it cancels.
        return await (work() if scope.user_id is None else shielded(work()))

    async def delete(self, scope: Scope) -> Receipt:
        """A user's own erasure of a conversation, whose work grows with the whole log only if the index is wrong."""
        return await shielded(self._erase(scope, Wiper(self.derived_ids, scope.request), vacuum=False))

    async def _erase(self, scope: Scope, wiper: Wiper, vacuum: bool) -> Receipt:
        if scope.stream_id is not None:
            await self._one_conversation(scope, scope.stream_id, wiper)
        elif scope.cutoff is not None:
            await self._idle_conversations(scope, scope.cutoff, wiper)
        else:
            await self._everything(scope, wiper)
        lasting = len(wiper.pending)
        overwritten = await self.purger.purge(wiper, vacuum=vacuum)
        return receipt(scope, wiper, overwritten, can_retry=len(wiper.pending) > lasting)

    async def _one_conversation(self, scope: Scope, stream_id: str, wiper: Wiper) -> None:
        owner = Owner(str(scope.tenant_id), str(scope.user_id))

        def find(rows: Rows) -> str | None:
            return rows.find(Conversation.kind, owner, stream_id)

        if found := await self.admin.read(find):
            await self._mend_index(partial(index.in_conversations, [found], self.derived_ids, owner, stream_id), wiper)
        if wiper.reindexed:
            found = await self.admin.read(find)
        if found is None:
            wiper.erasure_ids += await self.admin.read(wiper.unpurged)
            if wiper.erasure_ids:
                return
            if wiper.reindexed:
                await self.purger.purge(wiper, vacuum=False)
            raise NotFoundError(f"No conversation {stream_id!r}.")
        await self._stop_turns(scope, found, wiper)
        await self._prepare([found], wiper)
        await self._in_commits([found], lambda batch, rows: erase_conversations(rows, owner, batch, wiper), wiper)

    async def _idle_conversations(self, scope: Scope, cutoff: int, wiper: Wiper) -> None:
        def erase_those_idle(batch: Sequence[str], rows: Rows) -> None:
            by_owner: defaultdict[Owner, set[str]] = defaultdict(set)
            still_idle = self.idle_among(batch, cutoff, rows)  # Again, now that nobody can write.
            for key, row in rows.live(still_idle).items():
                by_owner[row.identity.owner].add(key)
            for owner, idle in by_owner.items():
                erase_conversations(rows, owner, idle, wiper)

        for listed in batches(await self._conversations(scope), _MOST_A_COMMIT):
            idle = await self.admin.read(partial(self.idle_among, listed, cutoff))
            await self._prepare(idle, wiper)
            await self._in_commits(idle, erase_those_idle, wiper)

    async def _mend_index(self, find: Callable[[Rows], list[Misindexed]], wiper: Wiper) -> None:
        for batch in batches(await self.admin.read(find), _MOST_A_COMMIT):
            await self.admin.write(partial(wiper.reindex, batch))

    async def _prepare(self, conversation_ids: Sequence[str], wiper: Wiper) -> None:
        """Let the features store what must outlast these. They use read models, which must not hold up an erasure."""
        for key, row in (await self.admin.read(lambda rows: rows.live(conversation_ids))).items():
            for prepare in self.before_erasing:
                try:
                    await prepare(row.identity.owner, key)
                except TurnlogError as error:
                    sentence = f"What an erased conversation last asked memory to forget may be back. {error}"
                    wiper.pending += [sentence] * (sentence not in wiper.pending)

    async def _everything(self, scope: Scope, wiper: Wiper) -> None:
        def erase_whole(batch: Sequence[str], rows: Rows) -> None:
            conversations = {row.identity.conversation_id for row in rows.live(batch).values()}
            wiper.wipe(rows, {*batch, *rows.belonging_to([key for key in conversations if key])})

        for _ in range(_ROUNDS):
            before = wiper.events
            await self._stop_turns(scope, None, wiper)
            await self._in_commits(await self._conversations(scope), erase_whole, wiper)
            rest = await self.admin.read(lambda rows: rows.select(scope.tenant_id, scope.user_id))
            await self._in_commits(rest, erase_whole, wiper)
            if wiper.events == before:
                return

    async def _conversations(self, scope: Scope) -> list[str]:
        """Newest first, so that no fork is left without its history if the erasure is cut off."""
        return (await self.admin.read(lambda rows: rows.select(scope.tenant_id, scope.user_id, Conversation.kind)))[
            ::-1
        ]

    async def _stop_turns(self, scope: Scope, conversation_id: str | None, wiper: Wiper) -> None:
        def unfinished(rows: Rows) -> list[str]:
            """Running ones come last, or their end would start the next in the queue."""
            leases = rows.unfinished(rows.belonging_to([conversation_id]) if conversation_id else None)
            running = {lease.operation_id: lease.state == "running" for lease in leases}
            own = (
                key for key, row in rows.live(running).items() if row.identity.matches(scope.tenant_id, scope.user_id)
            )
            return sorted(own, key=running.__getitem__)

        operation_ids = await self.admin.read(unfinished)
        wiper.unfinished.update(operation_ids)
        await self.canceller.cancel_and_wait(operation_ids)

    async def _in_commits(
        self, aggregate_ids: list[str], work: Callable[[Sequence[str], Rows], None], wiper: Wiper
    ) -> None:
        for listed in batches(aggregate_ids, _MOST_A_COMMIT):
            for batch in await self.admin.read(partial(_by_size, listed)):
                began = time.perf_counter()
                await self.admin.write(partial(work, batch))
                appended, wiper.appended = wiper.appended, []
                self.writer.announce(appended, held := time.perf_counter() - began)
                await asyncio.sleep(min(held, _PAUSE_SECONDS))

    def idle_among(self, conversation_ids: Sequence[str], cutoff: int, rows: Rows) -> list[str]:
        """Those in which nothing has been said, renamed or edited since, and no turn runs."""

        def is_quiet(parts: dict[str, AggregateRow]) -> bool:
            # A turn's start and end are its conversation's events too, so turns need no look.
            active = [
                (key, row.version)
                for key, row in parts.items()
                if row.identity.kind not in ("turn", *self.background_kinds)
            ]
            times = (rows.time_of(key, newest) for key, newest in active if newest)
            return all(at is not None and at < cutoff for at in times)

        idle = []
        for key, row in rows.live(conversation_ids).items():
            if is_quiet({key: row}):
                parts = rows.live(rows.belonging_to([key]))
                idle += [key] if is_quiet(parts) and not any(lease.is_held for lease in rows.unfinished(parts)) else []
        return idle


def _by_size(aggregate_ids: Sequence[str], rows: Rows) -> list[list[str]]:
    """In batches of up to `_EVENTS_A_COMMIT`, but for one that has more. A conversation counts with all its parts."""
    listed, sizes = set(aggregate_ids), Counter[str | None]()
    for key, row in rows.live({*listed, *rows.belonging_to(listed)}).items():
        sizes[key if key in listed else row.identity.conversation_id] += row.version
    found: list[list[str]] = []
    room = 0
    for key in aggregate_ids:
        if not found or sizes[key] > room:
            found.append([])
            room = _EVENTS_A_COMMIT
        found[-1].append(key)
        room -= sizes[key]
    return found
