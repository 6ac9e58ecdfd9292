"""The log's own rules. It is walked a conversation at a time, so memory does not grow with it. Every call blocks."""

import json
from collections.abc import Iterator

from turnlog.commands.agent.request_log import checked_json, follow_chain
from turnlog.commands.cache import Cache
from turnlog.commands.ports.store import Store
from turnlog.domain import request_patch
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import Identity, Recorded
from turnlog.domain.events.conversation import TurnQueuedEvent
from turnlog.domain.events.internal import ModelRequestEvent, RequestObservedEvent
from turnlog.domain.events.turn import ResponseCompleteEvent
from turnlog.domain.request_patch import Body
from turnlog.domain.turn.aggregate import Turn

_PAGE = 1_000
_RECENT_BODIES = 8
_ENDS = ("message_end", "tombstone")
_ANONYMOUS = ("tombstone", "usage")
_INDEX = "SELECT a.aggregate_id, a.kind, a.tenant_id, a.user_id, a.conversation_id, a.lookup_key FROM {aggregates} a"
_ALL_BUT_CONVERSATIONS_TURNS = f"""{_INDEX} WHERE a.aggregate_id > ? AND (a.kind <> 'turn' OR NOT EXISTS (
        SELECT 1 FROM {{aggregates}} c WHERE c.aggregate_id = a.conversation_id AND c.kind = 'conversation'))
    ORDER BY a.aggregate_id LIMIT {_PAGE}"""
_TURNS = f"""{_INDEX} LEFT JOIN {{events}} e ON e.originator_id = a.aggregate_id AND e.originator_version = 1
    WHERE a.conversation_id = ? AND a.kind = 'turn' ORDER BY e.notification_id"""
_UNINDEXED = f"""SELECT originator_id FROM (SELECT DISTINCT originator_id FROM {{events}}) e
    WHERE NOT EXISTS (SELECT 1 FROM {{aggregates}} WHERE aggregate_id = e.originator_id) LIMIT {_PAGE}"""


class _Broken(Exception):
    """The aggregate's remaining events can't be judged."""


class LogCheck:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._bodies: Cache[str, Body] = Cache(_RECENT_BODIES)
        self._queued: dict[str, bool] = {}
        """The turns that the conversation in hand names, and whether it has each as finished."""
        self.events = 0
        self.turns = 0

    def run(self) -> Iterator[list[str]]:
        """The problems of one aggregate after another."""
        after = ""
        while found := self._index(_ALL_BUT_CONVERSATIONS_TURNS, after):
            for after, identity in found.items():
                self._queued = {}
                yield self._check(after, identity)
                if identity.kind == "conversation":
                    yield from self._turns_of(after)
        with self._store.reading() as sql:
            unindexed = sql.rows(_UNINDEXED)
        yield [f"{aggregate_id} has events, but no row in the index." for (aggregate_id,) in unindexed]
        for lease in self._store.leases.unfinished():
            yield self._stray_lease(lease.operation_id)

    def _turns_of(self, conversation_id: str) -> Iterator[list[str]]:
        turns = self._index(_TURNS, conversation_id)
        missing = [operation_id for operation_id in self._queued if operation_id not in turns]
        yield [f"Conversation {conversation_id}: its turn {operation_id} is missing." for operation_id in missing]
        for operation_id, identity in turns.items():
            yield self._check(operation_id, identity)

    def _index(self, statement: str, key: str) -> dict[str, Identity]:
        with self._store.reading() as sql:
            return {row[0]: Identity(*row[1:]) for row in sql.rows(statement, [key])}

    def _check(self, aggregate_id: str, identity: Identity) -> list[str]:
        before = self.events
        self.turns += identity.kind == "turn"
        if not self._problems(aggregate_id, identity):
            return []
        # An erasure, or the end of a turn, may have come between two reads.
        self.events, self._queued = before, self._queued if identity.kind == "turn" else {}
        return self._problems(aggregate_id, self._store.identity(aggregate_id) or identity)

    def _problems(self, aggregate_id: str, identity: Identity) -> list[str]:
        check = {"turn": self._turn, "conversation": self._conversation}.get(identity.kind, self._other)
        problems: list[str] = []
        try:
            for problem in check(aggregate_id, self._events(aggregate_id, identity)):
                problems.append(problem)
        except (_Broken, StoreError) as error:
            problems.append(str(error))
        return [f"{identity.kind.capitalize()} {aggregate_id}: {problem.rstrip('.')}." for problem in problems]

    def _events(self, aggregate_id: str, identity: Identity) -> Iterator[Recorded]:
        """Its events, checked for what holds of every aggregate. An erased one gives none."""
        version, erased = 0, False
        while page := self._store.read(aggregate_id, after=version, limit=_PAGE):
            self.events += len(page)
            for recorded in page:
                version, kind = version + 1, recorded.event.type
                if recorded.originator_version != version:
                    raise _Broken(f"event {version} is missing")
                if version == 1:
                    erased = kind == "tombstone"
                    if recorded.event.identity(aggregate_id) not in (identity, None):
                        raise _Broken("its row in the index disagrees with its first event")
                if kind not in _ANONYMOUS if erased else kind == "tombstone":
                    raise _Broken(f"it is only partly erased, at event {version}")
                if not erased:
                    yield recorded
        if not version:
            raise _Broken("it is in the index, but has no events")

    def _other(self, aggregate_id: str, events: Iterator[Recorded]) -> Iterator[str]:
        for _ in events:
            pass
        yield from ()

    def _conversation(self, conversation_id: str, events: Iterator[Recorded]) -> Iterator[str]:
        conversation = Conversation.blank(conversation_id)
        version, snapshot = self._store.load_snapshot(conversation_id) or (0, {})
        for recorded in events:
            conversation.apply(recorded)
            if isinstance(recorded.event, TurnQueuedEvent):
                self._queued[recorded.event.operation_id] = True
            if conversation.version == version:
                state = json.loads(json.dumps(conversation.snapshot()))
                if any(snapshot[name] != state[name] for name in state.keys() & snapshot.keys()):
                    yield f"its snapshot at version {version} disagrees with its events"
        self._queued |= dict.fromkeys(conversation.queue, False)
        if version > conversation.version:
            yield f"it has a snapshot at version {version}, but no such event"

    def _turn(self, operation_id: str, events: Iterator[Recorded]) -> Iterator[str]:
        turn = Turn.blank(operation_id)
        for recorded in events:
            event = recorded.event
            if broken := turn.broken_rule(event):
                yield f"event {recorded.originator_version} ({event.type}) breaks a rule: {broken}"
            # An agent of the user's own may end with other words than it streamed. Ours, which logs replies, can't.
            if type(event) is ResponseCompleteEvent and turn.replies and event.text != turn.text:
                yield "its answer is not the text that it streamed"
            turn.apply(recorded)
            if type(event) is ModelRequestEvent:
                yield from self._request(recorded.reference, event.base, event, event.digest)
            elif type(event) is RequestObservedEvent and event.patch and event.digest:
                yield from self._request(recorded.reference, turn.request_reference, event, event.digest)
        if turn.version and turn.status is None:
            if self._queued.get(operation_id):
                yield "its conversation has it as finished, but it has no message_end"
            elif not self._is_leased(operation_id) and not self._is_over(operation_id):
                yield "it is unfinished and has no lease, so no worker will end it"

    def _request(
        self, reference: str, base: str | None, event: ModelRequestEvent | RequestObservedEvent, digest: str
    ) -> Iterator[str]:
        old = self._bodies.get(base) if base else {}
        if old is None and base and (logged := follow_chain(self._store, base)):
            old = logged.body
        if old is None:
            yield f"the request of attempt {event.attempt} builds on {base}, which is missing or damaged"
            return
        try:
            body = request_patch.apply(old, event.patch or {})
            self._bodies.put(reference, body)
            checked_json(self._store, body, digest, str(event.attempt))
        except (StoreError, LookupError, TypeError):
            yield f"the request of attempt {event.attempt} does not match its digest"

    def _is_leased(self, operation_id: str) -> bool:
        with self._store.reading() as sql:
            return bool(sql.rows("SELECT 1 FROM {leases} WHERE operation_id = ?", [operation_id]))

    def _is_over(self, operation_id: str) -> bool:
        return not self._store.identity(operation_id) or bool(self._store.read(operation_id, types=_ENDS, limit=1))

    def _stray_lease(self, operation_id: str) -> list[str]:
        # In this order, since a turn's end takes its lease along.
        stray = self._is_over(operation_id) and self._is_leased(operation_id)
        return [f"Turn {operation_id}: it has a lease, but is over or unknown."] if stray else []
