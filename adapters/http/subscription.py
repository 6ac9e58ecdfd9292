"""One turn as a stream of server-sent events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.frames import frame
from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.sse import EventStream
from turnlog.adapters.http.turn_frames import TurnFrames
from turnlog.domain.errors import ForbiddenError


async def subscription(gateway: Gateway, caller: Caller, operation_id: str, cursor: int, *, typed: bool) -> EventStream:
    """The turn's frames after the version `cursor`. Raises `NotFoundError` before anything is sent."""
    owner = await gateway.owner_for(caller, operation_id)
    turn = TurnFrames(gateway, caller, await gateway.use_cases.turns.first(owner, operation_id), cursor, typed=typed)
    if turn.opening.parent_id and gateway.event_filter and not caller.admin:
        # What the filter hides of a child depends on its parent's call.
        raise ForbiddenError(f"A child's events come with its parent's. Subscribe to {turn.opening.root_id}.")
    # A filter must see the source of each event, also where the cursor is past it, or ahead of the log.
    after = cursor if gateway.event_filter is None else 0
    if after:
        await turn.catch_up()
    return gateway.stream(_chunks(gateway, turn, operation_id, after))


async def _chunks(gateway: Gateway, turn: TurnFrames, operation_id: str, after: int) -> AsyncGenerator[bytes, None]:
    async with aclosing(gateway.use_cases.turns.batches(turn.opening.owner, operation_id, after)) as batches:
        async for _, batch in batches:
            yield b"".join([frame(data, event=name, id=version) for name, data, version in await turn.frames(batch)])
            del batch  # Free it while waiting for the next.
