"""A fork's strategy."""

from turnlog.commands.ports.store import Store
from turnlog.commands.runtime.repository import Log
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.strategy.strategy import Strategy, strategy_id_of


async def fork_strategy(log: Log, parent_conversation_id: str, position: int, fork: Conversation) -> list[Aggregate]:
    """What to commit with a fork: a copy of the parent's strategy as it was at a position of the log, if it had one."""
    parent = await log.load(Strategy, strategy_id_of(parent_conversation_id))
    if parent is not None:
        parent = await log.call(_as_of, log.store, parent, position)
    return [parent.fork(fork.id, fork.owner, fork.stream_id)] if parent and not parent.erased else []


def _as_of(store: Store, latest: Strategy, position: int) -> Strategy | None:
    low, high = 0, latest.version
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if (store.position(latest.id, middle) or 0) <= position else (low, middle - 1)
    if low == latest.version:
        return latest
    strategy = Strategy.blank(latest.id)
    while strategy.version < low and (page := store.read(latest.id, after=strategy.version, until=low, limit=500)):
        for recorded in page:
            strategy.apply(recorded)
    return strategy if low else None
