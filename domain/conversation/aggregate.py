"""A conversation: its owner, the order of its turns, which one runs, and what its model is to remember."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from turnlog.domain import errors
from turnlog.domain.conversation.queue import TurnQueue, discard
from turnlog.domain.events import conversation as events
from turnlog.domain.events.base import Event, parse_reference, reference
from turnlog.domain.events.erasure import TombstoneEvent
from turnlog.domain.options import ModelOrigin, OnBusy
from turnlog.domain.owner import Owner

MOST_ENTRIES = 10_000
"""Keeps the state bounded where nothing compacts, as with an agent of the user's own. The log still has the rest."""
LONGEST_TITLE = 255
_UNKNOWN_ORIGIN = ModelOrigin.model_construct()
_PLAIN_STATE = "stream_id site_id title entries summary model request_base context_limit"


class Conversation(TurnQueue):
    kind = "conversation"

    @classmethod
    def open(
        cls,
        conversation_id: str,
        owner: Owner,
        stream_id: str,
        *,
        site_id: str | None = None,
        fork: events.ForkPoint | None = None,
    ) -> Self:
        conversation = cls(conversation_id)
        conversation.emit(
            events.ConversationOpenedEvent(
                tenant_id=owner.tenant_id, user_id=owner.user_id, stream_id=stream_id, site_id=site_id, fork=fork
            )
        )
        return conversation

    def reset(self) -> None:
        super().reset()
        self.stream_id = ""
        self.site_id: str | None = None
        self.title: str | None = None
        self.erased = False
        self.entries: list[str] = []
        self.summary: str | None = None
        """The reference of the `context_compacted` event that stands for what came before `entries`."""
        self.model: str | None = None
        self.model_origin = _UNKNOWN_ORIGIN
        self.request_base: str | None = None
        self.context_limit: int | None = None
        """Learned from `model`'s refusals."""

    def enqueue(
        self, operation_id: str, on_busy: OnBusy = "enqueue", *, detached: bool = False, triggered: bool = False
    ) -> None:
        if self.queue and on_busy == "reject":
            raise errors.ConversationBusyError(
                f"Turn {self.queue[0]} of this conversation is not over. Wait, or cancel it."
            )
        self._check_room(interrupts=on_busy == "interrupt")
        if not triggered:
            self._move_on()
        if on_busy == "interrupt":
            cancelled = set(self.cancels)
            for earlier in [turn for turn in self.queue if turn not in cancelled]:
                self.cancel(earlier)
        self.emit(
            events.TurnQueuedEvent(
                operation_id=operation_id, first=not self.queue, detached=detached, triggered=triggered
            )
        )

    def finish(
        self,
        operation_id: str,
        *,
        in_history: bool = True,
        model: str | None = None,
        model_origin: ModelOrigin | None = None,
        request_base: str | None = None,
        context_limit: int | None = None,
    ) -> None:
        if not self.is_unfinished(operation_id):
            raise errors.ConflictError(f"Turn {operation_id} is not an unfinished turn of this conversation.")
        self._let_go_of(operation_id)
        successor = self.queue[1] if self.queue[:1] == [operation_id] and len(self.queue) > 1 else None
        self.emit(
            events.TurnFinishedEvent(
                operation_id=operation_id,
                in_history=in_history,
                model=model,
                model_origin=model_origin,
                request_base=request_base,
                context_limit=context_limit,
                successor=successor,
            )
        )

    def rename(self, title: str) -> None:
        title = title.strip()
        if not 0 < len(title) <= LONGEST_TITLE:
            raise errors.InvalidInputError(
                f"A title has 1 to {LONGEST_TITLE} characters, and this one has {len(title)}."
            )
        self.emit(events.ConversationRenamedEvent(title=title))

    def compact(self, summary: str, through: str | None) -> None:
        if through is not None and through not in self.entries:
            raise errors.ConflictError("The history changed while it was being summarised.")
        self.emit(events.ContextCompactedEvent(summary=summary, through=through))

    def remember(self, role: Literal["user", "assistant"], content: str) -> None:
        self.emit(events.MessageRememberedEvent(role=role, content=content))

    def add_messages(self, batch_id: str, count: int) -> None:
        """They come after every turn that is queued by now, whose models won't see them."""
        self.emit(events.MessagesAddedEvent(batch_id=batch_id, count=count))

    def forget(self, entry: str | None = None) -> bool:
        """Drop an entry from the history: the newest, unless one is named."""
        if not self.entries or (entry is not None and entry not in self.entries):
            return False
        self.emit(events.EntryForgottenEvent(entry=entry or self.entries[-1]))
        return True

    def rewind(self, entries: Sequence[str]) -> None:
        """Take entries out of the conversation for an edit, and cancel those that are unfinished."""
        for entry in reversed(entries):
            self.cancel(entry)
            # Not through `forget`: a turn that failed is shown to the user without being in `entries`.
            self.emit(events.EntryForgottenEvent(entry=entry))

    def clear(self) -> None:
        if self.entries or self.summary:
            self.emit(events.HistoryClearedEvent())

    def fork_point(self, turn_id: str, shared: tuple[events.Span, ...], *, inclusive: bool) -> events.ForkPoint:
        """What a fork starts from, where this conversation has been folded up to the turn."""
        base = self.request_base
        return events.ForkPoint(
            conversation_id=self.id,
            operation_id=turn_id,
            inclusive=inclusive,
            shared=shared,
            entries=tuple(self.entries),
            # Only a shared turn is sure to outlive the parent.
            request_base=base if base and parse_reference(base)[0] in self.entries else None,
            model=self.model,
            model_origin=self.model_origin if self.model else None,
        )

    def entries_before(self, operation_id: str) -> list[str]:
        """A turn's history. A child has none."""
        if operation_id in self.children:
            return []
        if operation_id in self.entries:
            return self.entries[: self.entries.index(operation_id)]
        return [entry for entry in self.entries if entry not in self.queue]

    def evolve(self, event: Event) -> None:
        super().evolve(event)
        match event:
            case events.ConversationOpenedEvent():
                self.owner = Owner(event.tenant_id, event.user_id)
                self.stream_id, self.site_id = event.stream_id, event.site_id
                if fork := event.fork:
                    self.entries, self.summary = list(fork.entries), fork.summary
                    self.model, self.request_base = fork.model, fork.request_base
                    self.model_origin = fork.model_origin or _UNKNOWN_ORIGIN
            case events.ConversationRenamedEvent():
                self.title = event.title
            case events.TurnQueuedEvent(detached=False):
                self._add_entries(event.operation_id)
            case events.TurnFinishedEvent():
                self._turn_finished(event)
            case events.ContextCompactedEvent():
                if event.through in self.entries:
                    del self.entries[: self.entries.index(event.through) + 1]
                self.summary = reference(self.id, self.version)
            case events.MessageRememberedEvent():
                self._add_entries(reference(self.id, self.version))
            case events.MessagesAddedEvent():
                self._add_entries(*events.batch_entries(event.batch_id, event.count))
            case events.EntryForgottenEvent():
                discard(self.entries, event.entry)
            case events.HistoryClearedEvent():
                self.entries, self.summary = [], None
            case TombstoneEvent():
                self.reset()
                self.erased = True

    def _add_entries(self, *entries: str) -> None:
        self.entries += entries
        if (excess := len(self.entries) - MOST_ENTRIES) > 0:
            # An unfinished turn keeps its place, or its model would be sent what was added after it.
            self.entries[:excess] = [entry for entry in self.entries[:excess] if entry in self.queue]

    def _turn_finished(self, event: events.TurnFinishedEvent) -> None:
        if not event.in_history:
            discard(self.entries, event.operation_id)
        if event.model is not None and event.model != self.model:
            self.model, self.context_limit = event.model, None
            self.model_origin = ModelOrigin(own_agent=event.request_base is None)
        self.model_origin = event.model_origin or self.model_origin
        self.request_base = event.request_base or self.request_base
        self.context_limit = event.context_limit or self.context_limit

    def snapshot(self) -> dict[str, Any] | None:
        if self.erased:
            return None
        return {
            **{name: getattr(self, name) for name in _PLAIN_STATE.split()},
            **self._queue_snapshot(),
            "model_origin": self.model_origin.model_dump(),
        }

    def restore_snapshot(self, state: dict[str, Any]) -> None:
        for name in _PLAIN_STATE.split():
            setattr(self, name, state[name])
        self._restore_queue(state)
        self.model_origin = ModelOrigin(**state["model_origin"])
