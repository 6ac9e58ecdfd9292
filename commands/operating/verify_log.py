"""The log's own rules. It is walked a conversation at a time, so memory does not grow with it. Every call blocks."""

import json
from collections.abc import Iterator
from typing import Any, cast

from cachetools import LRUCache

from turnlog.commands.agent.request_log import checked_json, follow_chain
from turnlog.commands.ports.admin import Rows
from turnlog.commands.ports.store import DamagedSnapshotError
from turnlog.domain import request_patch
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import Identity, Recorded, UnknownEvent
from turnlog.domain.events.conversation import MessagesAddedEvent, TurnQueuedEvent
from turnlog.domain.events.host import HOST_TYPES, stored_type
from turnlog.domain.events.internal import ModelRequestEvent, RequestObservedEvent
from turnlog.domain.events.skip import SKIP, EventSkippedEvent
from turnlog.domain.events.turn import ExtensionEvent, ResponseCompleteEvent
from turnlog.domain.host_events import HostEvents, UnreadableEventError
from turnlog.domain.request_patch import Body
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.rules import broken_rule

_AGGREGATES_A_BATCH = 100
_EVENTS_A_BATCH = 20_000
_RECENT_BODIES = 8
_ENDS = ("message_end", "tombstone")
_ANONYMOUS = ("tombstone", "usage")


class _Broken(Exception):
    """The aggregate's remaining events can't be judged."""


class LogCheck:
    """Each batch reads whole conversations at one moment of the log, so turns and erasures may go on meanwhile."""

    def __init__(self, host_events: HostEvents) -> None:
        self._host_events = host_events
        self._unreadable: list[str] = []
        self._renamed: set[tuple[str, ...]] = set()
        self.events = 0
        self.turns = 0
        self.done = False
        self._after = ""
        self._bodies: LRUCache[str, Body] = LRUCache(_RECENT_BODIES)
        self._queued: dict[str, bool] = {}
        """The turns that the conversation in hand names, and whether it has each as finished."""
        self._snapshot: tuple[int, dict[str, Any]] = 0, {}

    def next_batch(self, rows: Rows) -> list[str]:
        self._rows = rows
        found, enough = rows.roots(self._after, _AGGREGATES_A_BATCH), self.events + _EVENTS_A_BATCH
        self.done, self._walk = not found, rows.walk(found)
        problems = list(self._strays()) if self.done else []
        for self._after, identity in found.items():
            self._queued = {}
            problems += self._problems(self._after, identity)
            if identity.kind == "conversation":
                problems += self._turns_of(self._after)
            if self.events >= enough:
                break
        del self._walk
        return problems

    def _turns_of(self, conversation_id: str) -> Iterator[str]:
        turns = self._walk.turns_of(conversation_id)
        missing = [operation_id for operation_id in self._queued if operation_id not in turns]
        yield from (f"Conversation {conversation_id}: its turn {operation_id} is missing." for operation_id in missing)
        for operation_id, identity in turns.items():
            yield from self._problems(operation_id, identity)

    def _strays(self) -> Iterator[str]:
        yield from (f"{aggregate_id} has events, but no row in the index." for aggregate_id in self._rows.unindexed())
        for turn in (lease.operation_id for lease in self._rows.unfinished()):
            if not self._rows.aggregates([turn]) or any(self._rows.readable([turn], _ENDS)):
                yield f"Turn {turn}: it has a lease, but is over or unknown."

    def _problems(self, aggregate_id: str, identity: Identity) -> list[str]:
        self.turns += identity.kind == "turn"
        check = {"turn": self._turn, "conversation": self._conversation}.get(identity.kind, self._other)
        problems = [] if identity.kind == "turn" else self._read_snapshot(aggregate_id)
        try:
            for problem in check(aggregate_id, self._events(aggregate_id, identity)):
                problems.append(problem)
        except (_Broken, StoreError) as error:
            problems.append(str(error))
        problems, self._unreadable = problems + self._unreadable, []
        return [f"{identity.kind.capitalize()} {aggregate_id}: {problem.rstrip('.')}." for problem in problems]

    def _read_snapshot(self, aggregate_id: str) -> list[str]:
        self._snapshot = 0, {}
        try:
            self._snapshot = self._walk.load_snapshot(aggregate_id) or self._snapshot
        except DamagedSnapshotError as error:
            return [str(error)]
        if (version := self._snapshot[0]) and self._rows.position(aggregate_id, version) is None:
            return [f"it has a snapshot at version {version}, but no such event"]
        return []

    def _events(self, aggregate_id: str, identity: Identity) -> Iterator[Recorded]:
        """Its events, checked for what holds of every aggregate. An erased one gives none."""
        version, erased = 0, False
        for recorded in self._walk.history(aggregate_id):
            self.events += 1
            version, kind = version + 1, recorded.event.type
            if recorded.originator_version != version:
                raise _Broken(f"event {version} is missing")
            if version == 1:
                erased = kind == "tombstone"
                own = recorded.event.identity(aggregate_id)
                if own is None and not isinstance(recorded.event, UnknownEvent | ExtensionEvent):
                    raise _Broken("its first event is damaged")
                if own not in (identity, None):
                    raise _Broken("its row in the index disagrees with its first event")
            if kind not in _ANONYMOUS if erased else kind == "tombstone":
                raise _Broken(f"it is only partly erased, at event {version}")
            if kind == HOST_TYPES:
                self._read_as_its_class(recorded)
            if not erased:
                yield recorded
        if not version:
            raise _Broken("it is in the index, but has no events")

    def _read_as_its_class(self, recorded: Recorded) -> None:
        """One that an operator has skipped is known to be wrong, and is not reported again."""
        try:
            dropped = self._host_events.dropped_fields(recorded.event)
        except UnreadableEventError as error:
            skips = self._rows.readable(self._rows.select(*SKIP.owner, SKIP.kind), [EventSkippedEvent.type])
            if all(cast(EventSkippedEvent, skip.event).reference != recorded.reference for skip in skips):
                self._unreadable.append(f"event {recorded.originator_version}: {error}")
            return
        if dropped and (kind := (stored_type(recorded.event), *dropped)) not in self._renamed:
            self._renamed.add(kind)
            self._unreadable.append(
                f"event {recorded.originator_version}, like others of the type {kind[0]}, has {', '.join(dropped)},"
                " which its class ignores while it fills in a default. Rename or remove that in an upcaster"
            )

    def _other(self, aggregate_id: str, events: Iterator[Recorded]) -> Iterator[str]:
        for _ in events:
            pass
        yield from ()

    def _conversation(self, conversation_id: str, events: Iterator[Recorded]) -> Iterator[str]:
        conversation = Conversation(conversation_id)
        version, snapshot = self._snapshot
        for recorded in events:
            conversation.apply(recorded)
            if isinstance(recorded.event, TurnQueuedEvent):
                self._queued[recorded.event.operation_id] = True
            elif isinstance(added := recorded.event, MessagesAddedEvent):
                batch = self._rows.live([added.batch_id]).get(added.batch_id)
                if batch is None or batch.version != added.count + 1:
                    yield f"it lacks some of the {added.count:,} messages that {added.batch_id} added"
            if conversation.version == version:
                state = json.loads(json.dumps(conversation.snapshot()))
                if any(snapshot[name] != state[name] for name in state.keys() & snapshot.keys()):
                    yield f"its snapshot at version {version} disagrees with its events"
        self._queued |= dict.fromkeys([*conversation.queue, *conversation.children], False)

    def _turn(self, operation_id: str, events: Iterator[Recorded]) -> Iterator[str]:
        turn = Turn(operation_id)
        for recorded in events:
            event = recorded.event
            if broken := broken_rule(turn, event):
                yield f"event {recorded.originator_version} ({event.type}) breaks a rule: {broken}"
            # Only the built-in agent logs replies. A user's own may end with other words than it streamed.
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
            elif not self._rows.unfinished([operation_id]):
                yield "it is unfinished and has no lease, so no worker will end it"
        elif turn.status and self._queued.get(operation_id) is False:
            yield f"it has ended, but still holds up its conversation. Free that with: turnlog cancel {operation_id}"

    def _request(
        self, reference: str, base: str | None, event: ModelRequestEvent | RequestObservedEvent, digest: str
    ) -> Iterator[str]:
        old = self._bodies.get(base) if base else {}
        if old is None and base and (logged := follow_chain(self._rows, base)):
            old = logged.body
        if old is None:
            yield f"the request of attempt {event.attempt} builds on {base}, which is missing or damaged"
            return
        try:
            body = request_patch.apply(old, event.patch or {})
            self._bodies[reference] = body
            checked_json(self._rows, body, digest, str(event.attempt))
        except (StoreError, LookupError, TypeError, ValueError):
            yield f"the request of attempt {event.attempt} does not match its digest"
