"""A conversation's entries as messages, read from the log. No read model is involved."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress

from cachetools import LRUCache

from turnlog.commands.agent.transcripts import transcripts
from turnlog.commands.branching.past import shown_by
from turnlog.commands.ports.admin import Rows
from turnlog.commands.ports.store import EventStore
from turnlog.domain.content import Message
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.events.base import Recorded, holder_of, is_reference, parse_reference
from turnlog.domain.events.conversation import ContextCompactedEvent, MessageRememberedEvent, remembered_messages
from turnlog.domain.events.internal import ModelRequestEvent, ModelResponseEvent
from turnlog.domain.events.turn import ToolResultEvent
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.long_turn import is_meant
from turnlog.domain.window import Exchange, summary_in, summary_message


def _size(exchange: Exchange) -> int:
    return 4 * (exchange.fixed_tokens + sum(exchange.result_tokens)) + 1_000 * len(exchange.messages)


class History:
    """A finished turn never changes, so what was read once is cached."""

    def __init__(self, store: EventStore, on_damaged_request: Callable[[Collection[str]], None]) -> None:
        """`on_damaged_request` gets the turns, so that no later request is logged as a patch on theirs."""
        self._store, self._on_damaged_request = store, on_damaged_request
        self._exchanges: LRUCache[str, Exchange] = LRUCache(32 * 2**20, _size)
        self._summaries: LRUCache[str, str] = LRUCache(2 * 2**20, lambda summary: len(summary) + 200)

    async def exchanges(self, entries: Sequence[str]) -> list[Exchange]:
        found = {entry: self._exchanges.get(entry) for entry in entries}
        if missing := [entry for entry, exchange in found.items() if exchange is None]:
            damaged: set[str] = set()
            read = await self._store.admin.read(lambda rows: list(_read(rows, missing, damaged)))
            if damaged:
                self._on_damaged_request(damaged)
            for exchange, final in read:
                found[exchange.entry] = exchange
                if final:
                    with suppress(ValueError):  # It is larger than the whole cache.
                        self._exchanges[exchange.entry] = exchange
        return [exchange for exchange in found.values() if exchange is not None]

    async def summary(self, reference: str | None) -> str | None:
        if reference is None:
            return None
        if (summary := self._summaries.get(reference)) is None:
            event = await self._store.event_at(reference)
            if isinstance(event, ContextCompactedEvent):
                with suppress(ValueError):  # It is larger than the whole cache.
                    summary = self._summaries[reference] = event.summary
        return summary

    async def messages(self, summary: str | None, entries: Sequence[str]) -> list[Message]:
        """All of it, unclipped. `summary` is a conversation's reference to one."""
        text = await self.summary(summary)
        head = [summary_message(text)] if text else []
        return head + [
            message.model_copy(update={"added": True}) if is_reference(exchange.entry) else message
            for exchange in await self.exchanges(entries)
            for message in exchange.messages
        ]

    async def result(self, conversation: Conversation, handle: str) -> str | None:
        """The newest result that `handle` names, whole, also in a turn that has been summarised."""

        def find(rows: Rows) -> str | None:
            for entry in reversed(shown_by(rows, conversation).ids):
                if not is_reference(entry):
                    for item in rows.history(entry, types=[ToolResultEvent.type]):
                        if isinstance(it := item.event, ToolResultEvent) and is_meant(
                            handle, it.tool_call_id, it.result
                        ):
                            return it.result
            return None

        return await self._store.admin.read(find)

    def forget(self, aggregate_ids: Collection[str] | None) -> None:
        """Drop what was read from these turns and conversations."""
        for cache in (self._exchanges, self._summaries):
            for key in [key for key in cache if aggregate_ids is None or holder_of(key) in aggregate_ids]:
                del cache[key]


def _read(rows: Rows, entries: Sequence[str], damaged: set[str]) -> Iterator[tuple[Exchange, bool]]:
    """Each with whether it is final. Turns whose last request can't be read are added to `damaged`."""
    for events in transcripts(rows, [entry for entry in entries if not is_reference(entry)]).values():
        turn = Turn.fold(events)
        exchange = Exchange.of(turn.id, turn.messages())
        if turn.request:
            if not turn.request.digest:
                damaged.add(turn.id)
            exchange = exchange._replace(
                model=turn.request.model, files_left_out=turn.files_left_out, summarised=_summarised(events)
            )
        yield exchange, turn.status is not None
    remembered: dict[str, set[int]] = {}
    for holder, version in map(parse_reference, filter(is_reference, entries)):
        remembered.setdefault(holder, set()).add(version)
    for holder, versions in remembered.items():
        for item in rows.history(holder, after=min(versions) - 1, types=[MessageRememberedEvent.type]):
            if item.originator_version in versions and isinstance(item.event, MessageRememberedEvent):
                yield Exchange.of(item.reference, remembered_messages(item.event)), True


def _summarised(events: Sequence[Recorded]) -> bool | None:
    purpose, usable = None, None
    for event in (item.event for item in events):
        if isinstance(event, ModelRequestEvent):
            purpose = event.purpose
        elif isinstance(event, ModelResponseEvent) and purpose == "summary":
            usable = summary_in(event.parts, event.stop_reason) is not None
    return usable
