"""A conversation's unfinished turns, their children, and the calls that they wait for.

A child's waits are here too, so that one commit can cancel a whole tree, or end a child and wake its parent.
"""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from turnlog.domain import errors
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.content import Outcome
from turnlog.domain.events import conversation as events
from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import Approver, PendingKind
from turnlog.domain.owner import Owner
from turnlog.domain.turn.tool_calls import child_key, split_key

MOST_QUEUED = 1_000
"""Cancelled turns don't count, so that a full queue can be interrupted or edited."""
SYSTEM = "turnlog"
"""The actor of a decision that no person made."""
MOVED_ON = "The user sent another message."
_TIMED_OUT = "No result came in time. The call may still take effect."
_CHILD_ENDED = "Its turn ended."
_LATER_FIELDS = ("child_id", "outlasts_messages")
"""Left out of a snapshot while they are None, so that it equals one of the last release."""


class Child(NamedTuple):
    parent_id: str
    key: str
    """Of the parent's call that it answers."""


class TurnQueue(Aggregate):
    """A call is known here by its *key*: its id, which for a child's call has the child's id before it."""

    def reset(self) -> None:
        self.owner = Owner("", "")
        self.queue: list[str] = []
        """Unfinished turns, without children. Only the first may run."""
        self.cancels: list[str] = []
        self.triggered: list[str] = []
        """The unfinished turns that no user began."""
        self.children: dict[str, Child] = {}
        """The unfinished ones. Those that are not cancelled descend from the first turn."""
        self.child_count = 0
        """How many the first turn has had, at any depth."""
        self.parked = False
        """The first turn waits, and nothing has happened since that would wake it."""
        self.parked_children: list[str] = []
        self.approvals: dict[str, events.ApprovalOpenedEvent] = {}
        self.answers: dict[str, events.ApprovalAnsweredEvent] = {}
        self.pending: dict[str, events.CallOpenedEvent] = {}
        self.resolutions: dict[str, int] = {}
        """The version of each `call_resolved`, whose result may be large."""

    # Turns

    def is_unfinished(self, operation_id: str) -> bool:
        return operation_id in self.children or operation_id in self.queue

    def is_current(self, operation_id: str) -> bool:
        """Whether it is the first turn, or a child whose answer that one still wants."""
        return self.queue[:1] == [operation_id] or (operation_id in self.children and operation_id not in self.cancels)

    def may_run(self, operation_id: str) -> bool:
        """Unless it waits behind another turn. A cancelled one only has to be ended, which need not wait."""
        return operation_id not in self.queue[1:] or operation_id in self.cancels

    def cancel(self, operation_id: str) -> bool:
        if not self.is_unfinished(operation_id):
            return False
        self._cancel_all([operation_id, *self._descendants(operation_id)])
        return True

    def cancel_children(self, operation_id: str) -> bool:
        """Whether any has yet to end."""
        self._cancel_all(unfinished := self._descendants(operation_id))
        return bool(unfinished)

    def depth_of(self, operation_id: str) -> int:
        """0 for a turn that is no child."""
        child = self.children.get(operation_id)
        return self.depth_of(child.parent_id) + 1 if child else 0

    def start_child(self, parent_id: str, call_id: str, child_id: str) -> None:
        self.open_call(parent_id, call_id, "child", None)
        key = self.key_of(parent_id, call_id)
        self.emit(
            events.TurnQueuedEvent(operation_id=child_id, first=True, detached=True, parent_id=parent_id, key=key)
        )

    # Pending calls

    def key_of(self, operation_id: str, call_id: str) -> str:
        """A turn names its children's calls by their keys, so such an id stays as it is."""
        is_own = operation_id in self.children and split_key(call_id)[0] is None
        return child_key(operation_id, call_id) if is_own else call_id

    def open_approval(
        self,
        call_id: str,
        approver: Approver,
        expires_at: int | None,
        *,
        operation_id: str | None = None,
        outlasts_messages: bool = False,
    ) -> None:
        """For a call of the first turn, unless another is named."""
        if names := self._names(operation_id or self.queue[0], call_id):
            lasting = {"expires_at": expires_at, "outlasts_messages": outlasts_messages or None}
            self.emit(events.ApprovalOpenedEvent(**names, **lasting, approver=approver))
            self._give_way_to_later_messages()

    def open_call(
        self,
        operation_id: str,
        call_id: str,
        kind: PendingKind,
        expires_at: int | None,
        *,
        outlasts_messages: bool = True,
    ) -> None:
        if names := self._names(operation_id, call_id):
            lasting = {"expires_at": expires_at, "outlasts_messages": outlasts_messages}
            self.emit(events.CallOpenedEvent(**names, **lasting, kind=kind))
            self._give_way_to_later_messages()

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
        if not self.is_current(operation_id):
            return False
        approval = self.approvals.get(key := self.key_of(operation_id, call_id))
        if approval is None:
            raise errors.NotFoundError(f"No call {call_id} of turn {operation_id} waits for approval.")
        if approval.approver == "operator" and not operator:
            raise errors.ForbiddenError(f"Only an operator can decide the call {call_id}.")
        self.expire(now)
        if key in self.answers or (approval.child_id or operation_id) in self.cancels:
            return False
        self._answer(key, approved, actor, reason, by_operator=operator)
        return True

    def resolve(self, operation_id: str, call_id: str, result: str, outcome: Outcome, *, actor: str, now: int) -> bool:
        """For one of the turn's own calls, which may still be running. False where it is too late, as for `decide`."""
        if operation_id in self.cancels or not (names := self._names(operation_id, call_id)):
            return False
        self.expire(now)
        key = names["tool_call_id"]
        if key in self.resolutions or (key in self.pending and self.pending[key].kind == "child"):
            return False
        self.emit(events.CallResolvedEvent(**names, result=result, outcome=outcome, actor=actor))
        return True

    def expire(self, now: int) -> None:
        for key in self.undecided:
            if (deadline := self.approvals[key].expires_at) is not None and deadline <= now:
                self._answer(key, False, SYSTEM, "Nobody decided in time.")
        for key in self.unresolved:
            if (deadline := self.pending[key].expires_at) is not None and deadline <= now:
                self._settle(key, _TIMED_OUT, "error")

    def park(self, waiting_for: Collection[str], operation_id: str | None = None) -> bool:
        """Let a running turn wait, unless there is already something for it to act on.

        A child that waits for the outside wakes its parent, whose subscribers are to hear of it.
        """
        operation_id = operation_id or self.queue[0]
        keys = (self.key_of(operation_id, call_id) for call_id in waiting_for)
        if operation_id in self.cancels or any(map(self._is_settled, keys)):
            return False
        child = self.children.get(operation_id)
        tells = child.parent_id if child and self._asked_of_the_outside() else None
        self.emit(events.TurnParkedEvent(operation_id=operation_id, wakes=tells))
        return True

    def is_stalled(self, operation_id: str) -> bool:
        """Whether the turn and its children all wait, and nothing has happened yet that will wake one of them."""
        is_parked = self.parked and self.queue[:1] == [operation_id]
        return {*self._descendants(operation_id), *([] if is_parked else [operation_id])} <= {*self.parked_children}

    def waits_for(self, call_ids: Collection[str], operation_id: str | None = None) -> bool:
        """Whether the turn is stalled on just these calls, which someone outside must decide or resolve."""
        operation_id = operation_id or next(iter(self.queue), "")
        tree = {operation_id, *self._descendants(operation_id)}
        asked = {call.tool_call_id for call in self._asked_of_the_outside() if (call.child_id or self.queue[0]) in tree}
        return self.is_stalled(operation_id) and asked == {self.key_of(operation_id, call_id) for call_id in call_ids}

    def answers_for(self, operation_id: str) -> dict[str, events.ApprovalAnsweredEvent]:
        """The decisions, under the ids by which this turn knows their calls."""
        if operation_id not in self.children:
            return self.answers
        own = {split_key(key)[1]: answer for key, answer in self.answers.items() if answer.child_id == operation_id}
        return {key: answer for key, answer in self.answers.items() if answer.child_id} | own

    @property
    def undecided(self) -> list[str]:
        return [key for key in self.approvals if key not in self.answers]

    @property
    def unresolved(self) -> list[str]:
        return [key for key in self.pending if key not in self.resolutions]

    def approved_by_its_user(self, key: str) -> bool:
        """Whether a running turn's call has an approval that is not known to be an operator's."""
        answer = self.answers.get(key)
        if answer is None or not answer.approved or self.approvals[key].approver == "operator":
            return False
        return answer.actor == self.owner.user_id if answer.by_operator is None else not answer.by_operator

    # For the conversation's own commands

    def _check_room(self, *, interrupts: bool) -> None:
        if not interrupts and len({*self.queue}.difference(self.cancels)) >= MOST_QUEUED:
            raise errors.LimitError(f"A conversation holds at most {MOST_QUEUED} unfinished turns.")
        if len(self.queue) >= 2 * MOST_QUEUED:
            raise errors.LimitError(
                f"A conversation holds at most {2 * MOST_QUEUED} unfinished turns, counting cancelled ones that no "
                "worker has ended yet."
            )

    def _move_on(self) -> None:
        """The user has written again in place of answering."""
        for key in [key for key in self.undecided if not self.approvals[key].outlasts_messages]:
            self._answer(key, False, SYSTEM, MOVED_ON)
        for key in [key for key in self.unresolved if not self.pending[key].outlasts_messages]:
            self._settle(key, f"The call got no result. {MOVED_ON}", "denied")

    def _let_go_of(self, operation_id: str) -> None:
        """Before a turn finishes: stop its children, and if it is a child, wake its parent."""
        self.cancel_children(operation_id)
        if (child := self.children.get(operation_id)) is None:
            return
        for key in [key for key in self.undecided if self.approvals[key].child_id == operation_id]:
            self._answer(key, False, SYSTEM, _CHILD_ENDED)
        for key in [key for key in self.unresolved if self.pending[key].child_id == operation_id]:
            self._settle(key, _CHILD_ENDED, "error")
        if self.is_current(child.parent_id) and child.key in self.unresolved:
            self._settle(child.key, "", "ok")  # The parent reads the answer from the child.

    def _give_way_to_later_messages(self) -> None:
        if {*self.queue[1:]}.difference(self.cancels, self.triggered):
            self._move_on()

    def _names(self, operation_id: str, call_id: str) -> dict[str, Any] | None:
        """An event's fields for a turn's call, or None for a turn whose waits no longer matter."""
        if not self.is_current(operation_id):
            return None
        child_id = operation_id if operation_id in self.children else None
        key = child_key(child_id, call_id) if child_id else call_id
        return {"operation_id": self.queue[0], "tool_call_id": key, "child_id": child_id}

    def _descendants(self, operation_id: str) -> list[str]:
        found = [key for key, child in self.children.items() if child.parent_id == operation_id]
        return [*found, *(key for child_id in found for key in self._descendants(child_id))]

    def _cancel_all(self, operation_ids: Collection[str]) -> None:
        for operation_id in operation_ids:
            if operation_id not in self.cancels:
                self.emit(events.CancelRequestedEvent(operation_id=operation_id))

    def _is_settled(self, key: str) -> bool:
        """A call that was approved may go on to wait for its result."""
        return key in (self.resolutions if key in self.pending else self.answers)

    def _asked_of_the_outside(self) -> list[events.ApprovalOpenedEvent | events.CallOpenedEvent]:
        calls = (self.pending[key] for key in self.unresolved)
        return [*(self.approvals[key] for key in self.undecided), *(call for call in calls if call.kind != "child")]

    def _answer(
        self, key: str, approved: bool, actor: str, reason: str | None, *, by_operator: bool | None = None
    ) -> None:
        names = {"operation_id": self.queue[0], "tool_call_id": key, "child_id": self.approvals[key].child_id}
        self.emit(
            events.ApprovalAnsweredEvent(
                **names, approved=approved, actor=actor, reason=reason, by_operator=by_operator
            )
        )

    def _settle(self, key: str, result: str, outcome: Outcome) -> None:
        names = {"operation_id": self.queue[0], "tool_call_id": key, "child_id": self.pending[key].child_id}
        self.emit(events.CallResolvedEvent(**names, result=result, outcome=outcome, actor=SYSTEM))

    # Folding

    def evolve(self, event: Event) -> None:
        match event:
            case events.TurnQueuedEvent(parent_id=str(parent_id)):
                self.children[event.operation_id] = Child(parent_id, event.key or "")
                self.child_count += 1
            case events.TurnQueuedEvent():
                self.queue.append(event.operation_id)
                self.triggered += [event.operation_id] * event.triggered
            case events.TurnFinishedEvent():
                if self.queue[:1] == [event.operation_id]:
                    self.approvals, self.answers, self.pending, self.resolutions = {}, {}, {}, {}
                    self.parked, self.child_count = False, 0
                self.children.pop(event.operation_id, None)
                for turns in (self.queue, self.cancels, self.triggered, self.parked_children):
                    discard(turns, event.operation_id)
            case events.CancelRequestedEvent():
                self.cancels.append(event.operation_id)
                self._wake(event.operation_id)
            case events.ApprovalOpenedEvent():
                self.approvals[event.tool_call_id] = event
            case events.ApprovalAnsweredEvent():
                self.answers[event.tool_call_id] = event
                self._wake(event.child_id or event.operation_id)
            case events.CallOpenedEvent():
                self.pending[event.tool_call_id] = event
            case events.CallResolvedEvent():
                self.resolutions[event.tool_call_id] = self.version
                self._wake(event.child_id or event.operation_id)
            case events.TurnParkedEvent():
                if event.operation_id in self.children:
                    self.parked_children += [event.operation_id] * (event.operation_id not in self.parked_children)
                else:
                    self.parked = True
                self._wake(event.wakes or "")

    def _wake(self, operation_id: str) -> None:
        self.parked = self.parked and self.queue[:1] != [operation_id]
        discard(self.parked_children, operation_id)

    def _queue_snapshot(self) -> dict[str, Any]:
        later = {
            **{name: getattr(self, name) for name in ("triggered", "children", "child_count", "parked_children")},
            "pending": [call.model_dump() for call in self.pending.values()],
            "resolutions": self.resolutions,
        }
        return {
            "owner": self.owner,
            "queue": self.queue,
            "cancels": self.cancels,
            "parked": self.parked,
            "approvals": [*_dumped(self.approvals.values())],
            "answers": [*_dumped(self.answers.values())],
            **{name: value for name, value in later.items() if value},
        }

    def _restore_queue(self, state: dict[str, Any]) -> None:
        self.owner = Owner(*state["owner"])
        self.queue, self.cancels, self.parked = state["queue"], state["cancels"], state["parked"]
        self.approvals = {item["tool_call_id"]: events.ApprovalOpenedEvent(**item) for item in state["approvals"]}
        self.answers = {item["tool_call_id"]: events.ApprovalAnsweredEvent(**item) for item in state["answers"]}
        self.pending = {item["tool_call_id"]: events.CallOpenedEvent(**item) for item in state.get("pending", ())}
        self.children = {key: Child(*child) for key, child in dict(state.get("children", ())).items()}
        for name in ("triggered", "child_count", "parked_children", "resolutions"):
            setattr(self, name, state.get(name, getattr(self, name)))


def _dumped(calls: Collection[Event]) -> Iterator[dict[str, Any]]:
    for call in calls:
        yield {
            name: value for name, value in call.model_dump().items() if value is not None or name not in _LATER_FIELDS
        }


def discard(items: list[str], item: str) -> None:
    if item in items:
        items.remove(item)
