"""A conversation: its owner, the order of its turns, which one runs, and what its model is to remember."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, Self

from turnlog.domain import errors
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.events import conversation as events
from turnlog.domain.events.base import Event, parse_reference, reference
from turnlog.domain.events.erasure import TombstoneEvent
from turnlog.domain.events.turn import Approver
from turnlog.domain.options import ModelOrigin, OnBusy
from turnlog.domain.owner import Owner

MOST_ENTRIES = 10_000
"""Keeps the state bounded where nothing compacts, as with an agent of the user's own. The log still has the rest."""
MOST_QUEUED = 1_000
"""Cancelled turns don't count, so that a full queue can be interrupted or edited."""
LONGEST_TITLE = 255
SYSTEM = "turnlog"
"""The actor of a decision that no person made."""
_MOVED_ON = "The user sent another message."
_UNKNOWN_ORIGIN = ModelOrigin.model_construct()
_PLAIN_STATE = "stream_id site_id title queue cancels parked entries summary model request_base context_limit"


class Conversation(Aggregate):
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
        self.owner = Owner("", "")
        self.stream_id = ""
        self.site_id: str | None = None
        self.title: str | None = None
        self.erased = False
        self.queue: list[str] = []
        """Unfinished turns. Only the first may run."""
        self.cancels: list[str] = []
        self.triggered: list[str] = []
        """The unfinished turns that no user began."""
        self.parked = False
        """The first turn waits, and nothing has happened since that would wake it."""
        self.approvals: dict[str, events.ApprovalOpenedEvent] = {}
        self.answers: dict[str, events.ApprovalAnsweredEvent] = {}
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
        if on_busy != "interrupt" and len(self.queue) - len(self.cancels) >= MOST_QUEUED:
            raise errors.LimitError(f"A conversation holds at most {MOST_QUEUED} unfinished turns.")
        if len(self.queue) >= 2 * MOST_QUEUED:
            raise errors.LimitError(
                f"A conversation holds at most {2 * MOST_QUEUED} unfinished turns, counting cancelled ones that no "
                "worker has ended yet."
            )
        for call_id in () if triggered else self.undecided:
            self._answer(call_id, False, SYSTEM, _MOVED_ON)
        if on_busy == "interrupt":
            cancelled = set(self.cancels)
            for earlier in [turn for turn in self.queue if turn not in cancelled]:
                self.cancel(earlier)
        self.emit(
            events.TurnQueuedEvent(
                operation_id=operation_id, first=not self.queue, detached=detached, triggered=triggered
            )
        )

    def may_run(self, operation_id: str) -> bool:
        """Unless it waits behind another turn. A cancelled one only has to be ended, which need not wait."""
        return operation_id not in self.queue[1:] or operation_id in self.cancels

    def cancel(self, operation_id: str) -> bool:
        if operation_id not in self.queue:
            return False
        if operation_id not in self.cancels:
            self.emit(events.CancelRequestedEvent(operation_id=operation_id))
        return True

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
        if operation_id not in self.queue:
            raise errors.ConflictError(f"Turn {operation_id} is not an unfinished turn of this conversation.")
        successor = self.queue[1] if self.queue[0] == operation_id and len(self.queue) > 1 else None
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

    def open_approval(self, call_id: str, approver: Approver, expires_at: int | None) -> None:
        self.emit(
            events.ApprovalOpenedEvent(
                operation_id=self.queue[0], tool_call_id=call_id, approver=approver, expires_at=expires_at
            )
        )
        if {*self.queue[1:]}.difference(self.cancels, self.triggered):
            self._answer(call_id, False, SYSTEM, _MOVED_ON)

    def decide(
        self,
        operation_id: str,
        call_id: str,
        approved: bool,
        *,
        actor: str,
        operator: bool,
        reason: str | None,
        now: int,
    ) -> bool:
        """Give False, and change nothing, where it is too late: the call is decided or expired, or its turn is over."""
        if self.queue[:1] != [operation_id]:
            return False
        approval = self.approvals.get(call_id)
        if approval is None:
            raise errors.NotFoundError(f"No call {call_id} of turn {operation_id} waits for approval.")
        if approval.approver == "operator" and not operator:
            raise errors.ForbiddenError(f"Only an operator can decide the call {call_id}.")
        self.expire(now)
        if call_id in self.answers or operation_id in self.cancels:
            return False
        self._answer(call_id, approved, actor, reason, by_operator=operator)
        return True

    def expire(self, now: int) -> None:
        for call_id in self.undecided:
            deadline = self.approvals[call_id].expires_at
            if deadline is not None and deadline <= now:
                self._answer(call_id, False, SYSTEM, "Nobody decided in time.")

    def park(self, waiting_for: Collection[str]) -> bool:
        """Let the running turn wait, unless there is already something for it to act on."""
        if self.queue[0] in self.cancels or any(call_id in self.answers for call_id in waiting_for):
            return False
        self.emit(events.TurnParkedEvent(operation_id=self.queue[0]))
        return True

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

    def waits_for(self, call_ids: Collection[str]) -> bool:
        """Whether the first turn is parked on just these calls, and nothing has happened yet that will wake it."""
        return self.parked and set(self.undecided) == set(call_ids)

    @property
    def undecided(self) -> list[str]:
        return [call_id for call_id in self.approvals if call_id not in self.answers]

    def approved_by_its_user(self, call_id: str) -> bool:
        """Whether the running turn's call has an approval that is not known to be an operator's."""
        answer = self.answers.get(call_id)
        if answer is None or not answer.approved or self.approvals[call_id].approver == "operator":
            return False
        return answer.actor == self.owner.user_id if answer.by_operator is None else not answer.by_operator

    def entries_before(self, operation_id: str) -> list[str]:
        """A turn's history."""
        if operation_id in self.entries:
            return self.entries[: self.entries.index(operation_id)]
        return [entry for entry in self.entries if entry not in self.queue]

    def _answer(
        self, call_id: str, approved: bool, actor: str, reason: str | None, *, by_operator: bool | None = None
    ) -> None:
        self.emit(
            events.ApprovalAnsweredEvent(
                operation_id=self.queue[0],
                tool_call_id=call_id,
                approved=approved,
                actor=actor,
                reason=reason,
                by_operator=by_operator,
            )
        )

    def evolve(self, event: Event) -> None:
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
            case events.TurnQueuedEvent():
                self.queue.append(event.operation_id)
                if not event.detached:
                    self._add_entries(event.operation_id)
                if event.triggered:
                    self.triggered.append(event.operation_id)
            case events.TurnFinishedEvent():
                self._turn_finished(event)
            case events.CancelRequestedEvent():
                self.cancels.append(event.operation_id)
                self.parked = self.parked and self.queue[:1] != [event.operation_id]
            case events.ApprovalOpenedEvent():
                self.approvals[event.tool_call_id] = event
            case events.ApprovalAnsweredEvent():
                self.answers[event.tool_call_id] = event
                self.parked = False
            case events.TurnParkedEvent():
                self.parked = True
            case events.ContextCompactedEvent():
                if event.through in self.entries:
                    del self.entries[: self.entries.index(event.through) + 1]
                self.summary = reference(self.id, self.version)
            case events.MessageRememberedEvent():
                self._add_entries(reference(self.id, self.version))
            case events.MessagesAddedEvent():
                self._add_entries(*events.batch_entries(event.batch_id, event.count))
            case events.EntryForgottenEvent():
                _discard(self.entries, event.entry)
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
        if self.queue[:1] == [event.operation_id]:
            self.approvals, self.answers, self.parked = {}, {}, False
        _discard(self.queue, event.operation_id)
        _discard(self.cancels, event.operation_id)
        _discard(self.triggered, event.operation_id)
        if not event.in_history:
            _discard(self.entries, event.operation_id)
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
            "owner": self.owner,
            **({"triggered": self.triggered} if self.triggered else {}),
            "model_origin": self.model_origin.model_dump(),
            "approvals": [approval.model_dump() for approval in self.approvals.values()],
            "answers": [answer.model_dump() for answer in self.answers.values()],
        }

    def restore_snapshot(self, state: dict[str, Any]) -> None:
        for name in _PLAIN_STATE.split():
            setattr(self, name, state[name])
        self.owner = Owner(*state["owner"])
        self.triggered = state.get("triggered", [])
        self.model_origin = ModelOrigin(**state["model_origin"])
        self.approvals = {item["tool_call_id"]: events.ApprovalOpenedEvent(**item) for item in state["approvals"]}
        self.answers = {item["tool_call_id"]: events.ApprovalAnsweredEvent(**item) for item in state["answers"]}


def _discard(items: list[str], item: str) -> None:
    if item in items:
        items.remove(item)
