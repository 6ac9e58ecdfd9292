"""What an erasure is asked for, and what it reports."""

import hashlib
from dataclasses import dataclass
from datetime import date, datetime

from turnlog.commands.erasure.wipe import Wiper
from turnlog.commands.runtime.clock import now
from turnlog.domain.content import Value
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.events.base import to_datetime, to_microseconds
from turnlog.domain.owner import check_name, check_whose
from turnlog.domain.text import canonical_json


@dataclass(frozen=True)
class Scope:
    tenant_id: str | None = None
    user_id: str | None = None
    stream_id: str | None = None
    idle_since: datetime | date | None = None

    def __post_init__(self) -> None:
        """Strict, since a blank or missing name must never widen an erasure."""
        check_whose(self.tenant_id, self.user_id)
        if self.tenant_id is None and self.idle_since is None:
            raise InvalidInputError("Say what to erase: a tenant, a user, a conversation, or those idle since a time.")
        if self.stream_id is not None:
            check_name("stream_id", self.stream_id)
            if self.user_id is None or self.idle_since is not None:
                raise InvalidInputError("To erase one conversation, give its tenant, user and stream id, and no time.")
        if self.idle_since is not None and not isinstance(self.idle_since, date):
            raise InvalidInputError(f"idle_since is a date or a datetime, not {type(self.idle_since).__name__}.")
        if (self.cutoff or 0) > now():
            raise InvalidInputError(f"{self.idle_since} is in the future, so every conversation would count as idle.")

    @property
    def request(self) -> str | None:
        """What a conversation's erasure is known by once its names have left the log. A wider one needs none."""
        names = [self.tenant_id, self.user_id, self.stream_id]
        return None if self.stream_id is None else hashlib.sha256(canonical_json(names).encode()).hexdigest()

    @property
    def cutoff(self) -> int | None:
        """A day counts from its start, in UTC."""
        when = self.idle_since
        if when is None:
            return None
        return to_microseconds(when if isinstance(when, datetime) else datetime.combine(when, datetime.min.time()))


class Receipt(Value):
    """What was asked, and what was erased. The log keeps none of the names in it but the tenant's."""

    erased_at: datetime
    tenant_id: str | None
    user_id: str | None
    stream_id: str | None
    idle_since: datetime | None
    conversations: int
    turns: int
    attachments: int
    strategies: int
    experiments: int
    memory_changes: int
    events: int
    stopped_turns: int
    kept_turns: int
    """Those that forks still show. They go with the last such fork."""
    erasure_ids: tuple[str, ...]
    """Of the `erased` events in the log. If the call finished a conversation's erasure that was cut off, of that."""
    files_overwritten: bool
    """No stale byte is left in the database's own files. Never so on PostgreSQL."""
    pending: tuple[str, ...]
    """What could not be cleared just now. The same call made again tries the read models, Redis and SQLite's files.

    An attachment that was kept for a damaged turn goes with that turn.
    """
    can_retry: bool = False
    """Whether a later erasure may clear some of `pending`. It can't clear a file kept for a damaged turn."""
    damage: tuple[str, ...] = ()
    """A sentence for each damaged row that cost something, such as a model call's place in the bill, or was mended."""
    records: int = 0
    """Ratings, and the host's events that were recorded outside a turn."""


def receipt(scope: Scope, wiper: Wiper, overwritten: bool, *, can_retry: bool = False) -> Receipt:
    return Receipt(
        erased_at=to_datetime(now()),
        tenant_id=scope.tenant_id,
        user_id=scope.user_id,
        stream_id=scope.stream_id,
        idle_since=None if scope.cutoff is None else to_datetime(scope.cutoff),
        conversations=wiper.kinds["conversation"],
        turns=wiper.kinds["turn"],
        attachments=wiper.kinds["attachment"],
        strategies=wiper.kinds["strategy"],
        experiments=wiper.kinds["experiment"],
        memory_changes=wiper.kinds["memory"],
        records=wiper.kinds["record"],
        events=wiper.events,
        stopped_turns=len(wiper.unfinished),
        kept_turns=len(wiper.kept),
        erasure_ids=tuple(wiper.erasure_ids),
        files_overwritten=overwritten and not wiper.pending,
        pending=tuple(wiper.pending),
        can_retry=can_retry,
        damage=tuple(dict.fromkeys(wiper.damage)),
    )
