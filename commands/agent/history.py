"""A conversation's entries as messages, read from the log. No read model is involved."""

from collections.abc import Sequence

from turnlog.commands.cache import Cache
from turnlog.commands.runtime.repository import Log
from turnlog.domain.content import Message, text_message
from turnlog.domain.events.base import parse_reference
from turnlog.domain.events.conversation import ContextCompactedEvent, MessageRememberedEvent
from turnlog.domain.turn.aggregate import TRANSCRIPT_TYPES, Turn
from turnlog.domain.window import Exchange, summary_message


class History:
    """A finished turn never changes, so what was read once is kept."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._exchanges: Cache[str, Exchange] = Cache(32 * 2**20)
        self._summaries: Cache[str, str] = Cache(2 * 2**20)

    async def exchanges(self, entries: Sequence[str]) -> list[Exchange]:
        found = {entry: self._exchanges.get(entry) for entry in entries}
        if missing := [entry for entry, exchange in found.items() if exchange is None]:
            for exchange, final in await self._log.call(self._read, missing):
                found[exchange.entry] = exchange
                if final:
                    self._keep(exchange)
        return [exchange for exchange in found.values() if exchange is not None]

    async def summary(self, reference: str | None) -> str | None:
        if reference is None:
            return None
        if (summary := self._summaries.get(reference)) is None:
            event = await self._log.call(self._log.event_at, reference)
            if isinstance(event, ContextCompactedEvent):
                summary = event.summary
                self._summaries.put(reference, summary, len(summary) + 200)
        return summary

    async def messages(self, summary: str | None, entries: Sequence[str]) -> list[Message]:
        """All of it, unclipped. `summary` is a conversation's reference to one."""
        text = await self.summary(summary)
        head = [summary_message(text)] if text else []
        return head + [message for exchange in await self.exchanges(entries) for message in exchange.messages]

    def forget_all(self) -> None:
        self._exchanges.clear()
        self._summaries.clear()

    def _keep(self, exchange: Exchange) -> None:
        size = 4 * (exchange.fixed_tokens + sum(exchange.result_tokens)) + 1_000 * len(exchange.messages)
        self._exchanges.put(exchange.entry, exchange, size)

    def _read(self, entries: Sequence[str]) -> list[tuple[Exchange, bool]]:
        store = self._log.store
        read: list[tuple[Exchange, bool]] = []
        for events in store.read_many([entry for entry in entries if "@" not in entry], TRANSCRIPT_TYPES).values():
            turn = Turn.fold(events)
            read.append((Exchange.of(turn.id, turn.messages()), turn.status is not None))
        remembered: dict[str, set[int]] = {}
        for conversation_id, version in (parse_reference(entry) for entry in entries if "@" in entry):
            remembered.setdefault(conversation_id, set()).add(version)
        for conversation_id, versions in remembered.items():
            types = [MessageRememberedEvent.type]
            for item in store.read(conversation_id, after=min(versions) - 1, until=max(versions), types=types):
                if item.originator_version in versions and isinstance(item.event, MessageRememberedEvent):
                    read.append(
                        (Exchange.of(item.reference, [text_message(item.event.role, item.event.content)]), True)
                    )
        return read
