"""Giving a test's events the envelopes that a log would."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from datetime import UTC, datetime
from itertools import count

from turnlog.domain.errors import InvalidInputError
from turnlog.domain.events import conversation
from turnlog.domain.events.base import Event, Identity, Logged, events_in, to_microseconds
from turnlog.domain.events.record import TurnRatedEvent
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.memory import events as memory
from turnlog.domain.strategy import events as strategy

_START, _STEP = to_microseconds(datetime(2025, 1, 1, tzinfo=UTC)), 10**6
_WHOSE = ("tenant_id", "user_id", "conversation_id")
_OF_A_TURN = {memory.ActivationEvent, memory.MemoryExtractedEvent, memory.ConsolidationScheduledEvent}
_KINDS: Mapping[type[Event], str] = {
    **dict.fromkeys(events_in(conversation), "conversation"),
    **dict.fromkeys(events_in(memory) - _OF_A_TURN, "memory"),
    **dict.fromkeys(events_in(strategy), "strategy"),
}


@dataclass(frozen=True)
class Placed:
    """An event for `fold`, and where it stands in the log. What you leave out is chosen as for a bare event.

    An event that opens an aggregate, such as `user_message`, opens a new one. Any other joins the latest aggregate of
    its kind that fits, and your own events join a turn. New ones are named `turn-1`, `conversation-1` and so on. They
    have the owner and conversation of the latest that fits, or else belong to `user` of `tenant`.
    """

    event: Event
    aggregate_id: str | None = None
    """Its `originator_id`, by which an `ErasedEvent` names it. For an event of a turn, that is the operation id."""
    _: KW_ONLY
    tenant_id: str | None = None
    user_id: str | None = None
    conversation_id: str | None = None
    tool_call_id: str | None = None
    """The call whose tool emitted it."""
    about: str | None = None
    """Makes it a record about this turn, as from `client.record(event, operation_id=...)`."""
    timestamp: datetime | None = None
    """By default a second after the event before it, starting on 1 January 2025."""


def in_a_log(items: Iterable[Placed | Logged]) -> list[Logged]:
    log: list[Logged] = []
    aggregates = _Aggregates()
    for item in items:
        position, at = (log[-1].position + 1, log[-1].at + _STEP) if log else (1, _START)
        if isinstance(item, Logged):
            log.append(replace(item, position=max(item.position, position)))
        else:
            log.append(aggregates.place(item, position, to_microseconds(item.timestamp) if item.timestamp else at))
        aggregates.note(log[-1])
    return log


class _Aggregates:
    def __init__(self) -> None:
        self._latest: dict[str, Logged] = {}
        """Each aggregate's newest event, in the order of those events."""
        self._taken: set[str | None] = set()
        self._numbers: dict[str, count[int]] = {}

    def note(self, logged: Logged) -> None:
        self._latest.pop(logged.originator_id, None)
        self._latest[logged.originator_id] = logged
        self._taken |= {logged.originator_id, logged.identity.conversation_id}

    def place(self, item: Placed, position: int, at: int) -> Logged:
        event = item.event
        about = event.operation_id if isinstance(event, TurnRatedEvent) else item.about
        opens = event.identity("")
        kind = opens.kind if opens else "record" if about else _KINDS.get(type(event), "turn")
        chosen = {name: value for name in _WHOSE if (value := getattr(item, name)) is not None}
        wanted = {name: value for name in _WHOSE if (value := getattr(opens, name, None))} | chosen
        if item.aggregate_id:
            last = self._latest.get(item.aggregate_id)
        else:
            last = None if opens or about else self._find(wanted, kind)
        if last:
            key, version, identity = last.originator_id, last.originator_version + 1, last.identity
        else:
            subject = self._latest.get(about or "") or self._find(wanted)
            if kind == "conversation" and (opens or item.aggregate_id):
                wanted["conversation_id"] = item.aggregate_id or item.conversation_id or self._new_id(kind)
            identity = self._new_identity(kind, wanted, subject)
            own_id = identity.conversation_id if kind == "conversation" else item.aggregate_id
            key, version = own_id or self._new_id(kind), 1
            if isinstance(event, UserMessageEvent):  # Its fields have defaults, which no stored one has.
                blank = [name for name in _WHOSE if not getattr(event, name)]
                event = event.model_copy(update={name: getattr(identity, name) for name in blank})
            identity = event.identity(key) or identity
        for name, value in chosen.items():
            if (found := getattr(identity, name)) != value:
                raise InvalidInputError(f"The {name} of {key} is {found!r}, so its event can't have {value!r}.")
        return Logged(key, version, at, event, position, identity, tool_call_id=item.tool_call_id, about=about)

    def _find(self, wanted: Mapping[str, str], kind: str | None = None) -> Logged | None:
        """The latest that fits: of this kind, or else of any that is in a conversation."""
        for logged in reversed(self._latest.values()):
            identity = logged.identity
            is_candidate = identity.kind == kind if kind else identity.conversation_id and not identity.is_erased
            if is_candidate and all(getattr(identity, name) == value for name, value in wanted.items()):
                return logged
        return None

    def _new_identity(self, kind: str, wanted: Mapping[str, str], like: Logged | None) -> Identity:
        base = like.identity if like else Identity(kind, "tenant", "user")
        tenant_id, user_id = wanted.get("tenant_id", base.tenant_id), wanted.get("user_id", base.user_id)
        conversation_id = wanted.get("conversation_id") or base.conversation_id or self._new_id("conversation")
        return Identity(kind, tenant_id, user_id, conversation_id)

    def _new_id(self, kind: str) -> str:
        numbers = self._numbers.setdefault(kind, count(1))
        return next(key for number in numbers if (key := f"{kind}-{number}") not in self._taken)
