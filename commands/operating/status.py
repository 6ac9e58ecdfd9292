"""How the whole deployment is doing, as far as its stores can tell."""

import asyncio
from collections import Counter
from collections.abc import Collection, Sequence

from turnlog.commands.ports.admin import Lease
from turnlog.commands.ports.leases import Leases
from turnlog.commands.ports.relay import Relay
from turnlog.commands.ports.store import EventStore
from turnlog.commands.runtime.writer import GroupWriter
from turnlog.domain.content import Value
from turnlog.domain.errors import StoreError, UnavailableError
from turnlog.projections.engine import ConsumerStatus, ProjectionEngine, ProjectorStatus
from turnlog.projections.engine.status import measure_consumers

_PATIENCE_SECONDS = 3


class TurnCounts(Value):
    running: int = 0
    queued: int = 0
    """Behind another turn of their conversation, or ready for a worker."""
    waiting: int = 0
    """For an approval."""
    abandoned: int = 0
    """Their worker's lease has lapsed, and no other has taken over yet."""


class UnfinishedTurn(Value):
    operation_id: str
    state: str
    app: str
    tenant_id: str
    worker: str | None
    cancelled: bool


class Status(Value):
    ready: bool
    """Whether a write would succeed, so that a message can be accepted."""
    stores: dict[str, bool]
    """Whether `database`, and `redis` where it is used, can be reached and read."""
    turns: TurnCounts | None = None
    unfinished: tuple[UnfinishedTurn, ...] = ()
    projectors: tuple[ProjectorStatus, ...] = ()
    error: str | None = None
    """Why it is not ready."""
    redis_error: str | None = None
    """Why Redis carries no news. Turns go on without it."""
    consumers: tuple[ConsumerStatus, ...] = ()


async def status(
    store: EventStore,
    writer: GroupWriter,
    read_models: ProjectionEngine,
    redis: Relay | None,
    consumer_names: Collection[str],
) -> Status:
    """Stores nothing, and answers within a few seconds whatever is down."""
    found, refusal, redis_error = await asyncio.gather(
        _of_database(store.leases, read_models, consumer_names), _why_writes_fail(store), _of_redis(redis)
    )
    error = found.error or writer.trouble() or refusal
    stores = {**found.stores, "redis": redis_error is None} if redis else found.stores
    return found.model_copy(update={"ready": not error, "stores": stores, "error": error, "redis_error": redis_error})


async def _of_database(leases: Leases, read_models: ProjectionEngine, consumer_names: Collection[str]) -> Status:
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            unfinished = _unfinished(await leases.unfinished())
            projectors = await read_models.status()
            consumers = await read_models.call(measure_consumers, read_models.database, consumer_names)
    except (UnavailableError, StoreError, TimeoutError) as error:
        reason = str(error) or f"The database did not answer in {_PATIENCE_SECONDS} s."
        return Status(ready=False, stores={"database": False}, error=reason)
    turns = TurnCounts(**Counter(turn.state for turn in unfinished))
    return Status(
        ready=True,
        stores={"database": True},
        turns=turns,
        unfinished=unfinished,
        projectors=(*projectors,),
        consumers=(*consumers,),
    )


async def _why_writes_fail(store: EventStore) -> str | None:
    try:
        await asyncio.wait_for(store.probe(), _PATIENCE_SECONDS)
    except (UnavailableError, StoreError) as error:
        return str(error)
    except TimeoutError:
        return f"A write has waited {_PATIENCE_SECONDS} s for the database."
    return None


async def _of_redis(redis: Relay | None) -> str | None:
    return await redis.trouble() if redis else None


def _unfinished(leases: Sequence[Lease]) -> tuple[UnfinishedTurn, ...]:
    turns = (UnfinishedTurn(**{**lease._asdict(), "state": _state(lease)}) for lease in leases)
    return tuple(sorted(turns, key=lambda turn: (turn.state, turn.operation_id)))


def _state(lease: Lease) -> str:
    if lease.state == "running":
        return "abandoned" if lease.due else "running"
    return "waiting" if lease.state == "waiting" and not lease.due else "queued"
