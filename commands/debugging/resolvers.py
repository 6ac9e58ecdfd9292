"""Who gave a waiting call its result. A turn logs the result, and only its conversation logs who gave it."""

from contextlib import suppress

from turnlog.commands.ports.store import EventStore
from turnlog.domain.errors import StoreError
from turnlog.domain.events.conversation import CallResolvedEvent
from turnlog.domain.events.turn import ToolResultEvent
from turnlog.domain.turn.tool_calls import split_key

_PAGE = 100


class Resolvers:
    """Reads one conversation's resolutions, each once, and only as far as it must."""

    def __init__(self, store: EventStore, conversation_id: str) -> None:
        self._store, self._conversation_id = store, conversation_id
        self._after = 0
        self._actors: dict[tuple[str, str, str], str] = {}

    async def of(self, operation_id: str, result: ToolResultEvent) -> str | None:
        """None if the call ended some other way, such as by a cancel, or if the conversation is gone or damaged."""
        child_id, call_id = split_key(result.tool_call_id)
        key = child_id or operation_id, call_id, result.outcome
        with suppress(StoreError):
            while key not in self._actors and await self._read_on():
                pass
        return self._actors.get(key)

    async def _read_on(self) -> bool:
        types = [CallResolvedEvent.type]
        page = await self._store.read(self._conversation_id, after=self._after, limit=_PAGE, types=types)
        for recorded in page:
            self._after = recorded.originator_version
            if isinstance(event := recorded.event, CallResolvedEvent):
                call_id = split_key(event.tool_call_id)[1]
                self._actors[event.child_id or event.operation_id, call_id, event.outcome] = event.actor
        return bool(page)
