"""A turn: one user message, and all that answers it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Self

from turnlog.domain.content import Part, TextPart, ToolCallPart
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.conversation.queue import SYSTEM
from turnlog.domain.errors import ModelError, OutputError, Refused, RequestRejectedError, RuleError, TurnlogError
from turnlog.domain.events import internal as private
from turnlog.domain.events import turn as public
from turnlog.domain.events.base import Event, Recorded
from turnlog.domain.events.conversation import ApprovalAnsweredEvent
from turnlog.domain.events.step import StepEndedEvent, StepStartedEvent
from turnlog.domain.needs import Needs
from turnlog.domain.options import DEFAULT_MODEL, ModelOrigin
from turnlog.domain.text import clip, estimate_tokens
from turnlog.domain.turn.agent_output import as_extension
from turnlog.domain.turn.children import copies
from turnlog.domain.turn.rules import broken_rule
from turnlog.domain.turn.state import RESTART, TurnState
from turnlog.domain.turn.steps import CallModel, End, RunTools, Wait
from turnlog.domain.turn.tool_calls import INTERRUPTED, CheckedCall, ToolOutput, ToolPlan, split_key
from turnlog.domain.turn.usage import Meter, Price, TokenCounts

MOST_LOST_WORKERS = 3
_LONGEST_FAILURE_TOKENS = 500
_ENDED = {"completed": "ended", "failed": "failed", "cancelled": "was cancelled"}


class Turn(TurnState):
    """Each command emits all of its events, or raises `RuleError` and emits none. There is no I/O or clock here."""

    @classmethod
    def begin(
        cls, operation_id: str, opening: public.UserMessageEvent, context: private.ServerContextEvent | None = None
    ) -> Self:
        turn = cls(operation_id)
        turn._record(opening)
        if context and (context.claims or context.note is not None):
            turn._record(context)
        return turn

    # Decisions

    def next_step(self, max_calls: int, max_corrections: int = 0) -> CallModel | RunTools | Wait | End:
        """It follows from the events alone, so a worker that takes the turn over goes on from the same step."""
        if unanswered := self.unanswered_calls:
            waiting = dict.fromkeys([*self.undecided, *self.pending])
            calls = [call for call in unanswered if call.id not in waiting]
            return RunTools(calls) if calls else Wait([call.id for call in unanswered])
        if self.replies and not self.replies[-1].tool_calls and self.stop_reason != "pause_turn":
            # A refused request would be refused again in every later turn.
            return End(
                "completed", stop_reason=self.stop_reason, in_history=self.stop_reason != "refusal", output=self.output
            )
        if len(self.rejections) > max_corrections:
            return unfit_answer(self.rejections[-1][1].errors, in_history=bool(self.calls))
        if len(self.replies) < max_calls:
            return CallModel()
        return End.failed(
            "model_call_limit", f"The turn reached its limit of {max_calls} model calls (max_model_calls)."
        )

    def reason_not_to_run(self, *, own_agent: bool, has_context: bool) -> End | None:
        """What a turn needs may have gone with an earlier worker."""
        if self.opening.detached and not (has_context or self.opening.parent_id):
            return End.failed("context_lost", "The process that held this detached turn's context has gone.")
        if own_agent and self.calls and not self.has_steps(None):
            message = "The worker stopped after the agent had called a tool, and running it again could repeat that."
            return End.failed("agent_interrupted", message)
        return None

    def end_after(self, error: BaseException) -> End:
        """How an error ends the turn. Clients get only the text of our own errors, as any other may hold a secret."""
        if not isinstance(error, TurnlogError):
            message = f"The turn failed with an internal error. See: turnlog replay {self.id}"
            return End.failed("internal_error", message, in_history=self.has_output)
        # The model should know of what tools did, unless the provider would reject it in every later request.
        happened = bool(self.results) or (self.started and error.code != Refused.code)
        kept = happened and not isinstance(error, RequestRejectedError)
        return End.failed(error.code, str(error) or error.code, in_history=kept)

    @property
    def has_output(self) -> bool:
        """A turn that fails with none stays out of the history, in case its message is what made it fail."""
        return bool(self.text or self.calls)

    @property
    def proves_model(self) -> bool:
        """Whether the conversation should keep this turn's model. One that never answered may not exist."""
        return not self.opening.detached and (self.status == "completed" or bool(self.replies or self.streamed))

    def model_origin(self, conversation: Conversation) -> ModelOrigin | None:
        """What the conversation should keep beside this turn's model."""
        if self.request:
            return self.request.origin
        options = self.opening.options
        stayed = self.model == conversation.model and options.model_override != DEFAULT_MODEL
        return ModelOrigin(asked=options.names_model or (stayed and conversation.model_origin.asked), own_agent=True)

    # Workers

    @property
    def needs(self) -> Needs:
        """Once it has begun, a turn goes on with another model if it must."""
        return Needs(self.opening.domain, None if self.started else self.opening.given_model)

    def claim(self, worker: str, lease_ms: int) -> None:
        self._record(private.TurnClaimedEvent(worker=worker, lease_ms=lease_ms))

    def recover(self, price: Price) -> End | None:
        """After a claim: bill and void the model call that an earlier worker left unfinished, or give the turn up."""
        if self.lost_workers >= MOST_LOST_WORKERS:
            return End.failed("worker_lost", f"{MOST_LOST_WORKERS} workers died or stalled while running this turn.")
        self._record(*self._abandonment(price))
        return None

    def release(self, price: Price) -> None:
        """Hand the turn over to another worker, who makes an unfinished model call again."""
        self._record(*self._abandonment(price), private.TurnReleasedEvent())

    def pass_on(self) -> None:
        """After a claim: leave the turn as it is to a worker that has what it needs."""
        self.notify("waiting_for_worker", "The turn is waiting for a worker that has its domain and its model.")
        self._record(private.TurnReleasedEvent(needs=str(self.needs)))

    def wait(self, *, stalled: bool = True) -> None:
        """Give up the worker. Subscribers are told only if it is `stalled`, with no child at work."""
        if not (self.undecided or self.pending):
            raise RuleError(f"Turn {self.id} can't wait: no call is undecided or pending.")
        if stalled and (asked := self.asked_of_the_outside):
            self._record(public.TurnWaitingEvent(tool_call_ids=tuple(asked), until=self.deadline))
        else:
            self._record(private.TurnSuspendedEvent(until=self.deadline))

    # The answer

    def start_message(self, model: str, message_id: str, context: Sequence[Event] = ()) -> None:
        """`context` is what features looked up for this turn."""
        started = public.MessageStartEvent(message_id=message_id, model=model)
        self._record(public.ModelSelectedEvent(model=model), started, *context)

    def stream(self, delta: Event) -> None:
        self._record(delta)

    def accept(self, event: Event, tool_call_id: str | None = None, *, repeat: bool = False) -> None:
        """Take an event that `AgentOutput` let through. One that breaks a rule is kept as an extension."""
        self._record(as_extension(event) if broken_rule(self, event) else event)
        self.pending_events[-1].tool_call_id, self.pending_events[-1].repeat = tool_call_id, repeat

    def bill_agent(self, usage: public.UsageEvent) -> None:
        """Take the usage that an agent of the user's own reports, and fill in what it left out."""
        filled = {"model": usage.model or self.model or "", "attempt": usage.attempt or len(self.usage) + 1}
        self.accept(usage.model_copy(update=filled))

    def notify(self, code: str, message: str) -> None:
        """Tell the user, once, that something was not done as asked."""
        if message not in self.notices:
            self._record(public.NoticeEvent(code=code, message=message))

    def note_compaction(self, entries: int) -> None:
        self._record(private.CompactionEvent(entries=entries))

    def make_room(self, clipped: int, summarised: int, summary: str | None) -> None:
        self._record(private.RoomMadeEvent(clipped=clipped, summarised=summarised, summary=summary))

    def withdraw_text(self) -> None:
        """An agent that runs again has said something else than before."""
        self._record(public.AttemptSupersededEvent(attempt=len(self.usage) + 1, after_version=0, reason=RESTART))

    def log_step(self, event: StepStartedEvent | StepEndedEvent) -> None:
        self._record(event)

    def leave_out_files(self, attachment_ids: Sequence[str]) -> None:
        self._record(private.FilesLeftOutEvent(attachment_ids=tuple(attachment_ids)))

    # Model calls

    def begin_attempt(self, request: private.ModelRequestEvent) -> None:
        self._record(request)

    def observe_request(
        self,
        match: private.Match,
        digest: str | None,
        patch: dict[str, Any] | None,
        key_order: tuple[str, ...] | None = None,
    ) -> None:
        self._record(
            private.RequestObservedEvent(
                attempt=self.attempt, match=match, digest=digest, patch=patch, key_order=key_order
            )
        )

    def finish_attempt(
        self, parts: Sequence[Part], stop_reason: str | None, binding: str | None, meter: Meter, output: object = None
    ) -> None:
        response = private.ModelResponseEvent(
            attempt=self.attempt, parts=tuple(parts), stop_reason=stop_reason, binding=binding, output=output
        )
        self._record(response, meter.usage(self._request()))

    def reject_answer(
        self, parts: Sequence[Part], stop_reason: str | None, errors: Sequence[str], meter: Meter
    ) -> None:
        """In place of `finish_attempt`. Subscribers drop the answer, as after a retry."""
        rejected = private.AnswerRejectedEvent(
            attempt=self.attempt, parts=tuple(parts), errors=tuple(errors), stop_reason=stop_reason
        )
        self._record(rejected, meter.usage(self._request()), self._superseded_event(self.attempt, OutputError.code))

    def fall_back(self, failed: str, model: str, cause: str) -> None:
        self.supersede_attempt(cause)
        message = f"{failed} failed ({cause}), so {model} answers."
        self._record(
            private.FellBackEvent(model=model, cause=cause),
            public.NoticeEvent(code=public.MODEL_CHANGED, message=message),
        )

    def fail_attempt(self, error: BaseException, meter: Meter) -> None:
        """Bill the attempt and leave it open. Its text stands, unless another attempt supersedes it."""
        self._record(meter.usage(self._request(), error))

    def note_failure(self, error: ModelError, wait: float | None) -> None:
        """Keep what the provider said of the last attempt, which is lost to clients once another attempt succeeds."""
        self._record(
            private.AttemptFailedEvent(
                attempt=self.attempt,
                code=error.code,
                message=clip(str(error), _LONGEST_FAILURE_TOKENS),
                status=error.http_status,
                retry_after=error.retry_after or None,
                wait=None if wait is None else round(wait, 3),
            )
        )

    def supersede_attempt(self, reason: str) -> None:
        """Void what an open attempt has streamed, because another follows."""
        if self.attempt_open:
            self._record(self._superseded_event(self.attempt, reason))

    # Tool calls

    def plan_tool_calls(self, checked: Sequence[CheckedCall]) -> ToolPlan:
        """Start the calls that may run, end those that must not, and name those that need approval first."""
        plan = ToolPlan([], [], [])
        starts: list[Event] = []
        ends: list[Event] = []
        for item in checked:
            if refusal := self._refusal(item):
                ends += [*_ending(item.call.id, refusal), *self._broken_promise(item)]
            elif item.approver and self.may_need_approval(item.call.id):
                plan.ask.append(item)
                continue
            elif item.on_client and item.call.id not in self.calls:
                plan.hand_over.append(item)
                continue
            else:
                plan.run.append(item.call)
            if item.call.id not in self.calls:
                starts.append(_start(item.call))
        self._record(*starts, *ends)
        return plan

    def sequence_calls(self, call_ids: Sequence[str]) -> None:
        """Their starts are logged together, so without this they would seem to run side by side."""
        if len(call_ids) > 1:
            self._record(private.CallsSequencedEvent(tool_call_ids=tuple(call_ids)))

    def request_approval(self, call: ToolCallPart, approver: public.Approver, expires_at: datetime) -> None:
        self._record(public.ApprovalRequestedEvent(**dict(_start(call)), approver=approver, expires_at=expires_at))

    def take_decisions(self, answers: Mapping[str, ApprovalAnsweredEvent]) -> None:
        """Copy the conversation's answers, by call id, to the calls that are still undecided here."""
        self._record(*(_decision(call_id, answers[call_id]) for call_id in self.undecided if call_id in answers))

    def await_result(
        self, call: ToolCallPart, kind: public.PendingKind, expires_at: datetime | None, child_id: str | None = None
    ) -> None:
        pending = public.CallPendingEvent(**dict(_start(call)), kind=kind, expires_at=expires_at, child_id=child_id)
        self._record(*([] if call.id in self.calls else [_start(call)]), pending)

    def copy_child(self, call_id: str, events: Sequence[Recorded]) -> None:
        """Take the next events of the child that answers this call."""
        for recorded in events:
            if recorded.originator_version > self.copied_through.get(call_id, 0):
                for event in copies(self, call_id, recorded):
                    self._record(event)

    def note_unused_results(self, resolved: Callable[[str], bool]) -> None:
        """`resolve` may come before a tool returns, and the tool may then give a result of its own after all."""
        for call_id in self.results:
            if call_id not in self.waited and not split_key(call_id)[0] and resolved(call_id):
                name = self.calls[call_id].tool_name
                self.notify("result_not_used", f"A result for {name} was not used, since the tool gave its own.")

    def end_tool_call(self, call_id: str, output: ToolOutput) -> None:
        self._record(*_ending(call_id, output))

    # The end

    def close(
        self,
        end: End,
        *,
        price: Price = lambda *_: None,
        cancel_requested: bool = False,
        answers: Mapping[str, ApprovalAnsweredEvent] | None = None,
        events: Sequence[Event] = (),
    ) -> None:
        """End the turn however far it got, and leave a transcript that a provider will take. `events` are features'."""
        status = end.status_given(cancel_requested)
        self._record(
            *self._estimated_usage(price),
            *self._loose_ends(status, answers or {}),
            *events,
            public.ResponseCompleteEvent(
                text=self.text if end.text is None else end.text, output=end.output if status == "completed" else None
            ),
            *([end.error] if end.error else []),
            public.MessageEndEvent(status=status, stop_reason=end.stop_reason if status == "completed" else status),
        )

    def _record(self, *events: Event) -> None:
        """The one way in which a turn emits, so every event passes `broken_rule`."""
        draft = self.copy() if len(events) > 1 else self
        for event in events:
            if broken := broken_rule(draft, event):
                raise RuleError(f"Turn {self.id} can't take {event.type}: {broken}.")
            draft.emit(event)
        if draft is not self:
            self.__dict__ = draft.__dict__

    def _request(self) -> private.ModelRequestEvent:
        if self.request is None:
            raise RuleError(f"Turn {self.id} has made no model request.")
        return self.request

    def _superseded_event(self, attempt: int, reason: str) -> Event:
        return public.AttemptSupersededEvent(attempt=attempt, after_version=self.kept_version, reason=reason)

    def _abandonment(self, price: Price) -> list[Event]:
        events = self._estimated_usage(price)
        # One that has taken steps keeps its text, and what it repeats is left out.
        own_agent_starts_over = self.request is None and self.has_deltas and not (self.calls or self.steps)
        if self.attempt_open or own_agent_starts_over:
            events.append(self._superseded_event(self.attempt or len(self.usage) + 1, "recovery"))
        return events

    def _estimated_usage(self, price: Price) -> list[Event]:
        """For an attempt whose counts were lost with the worker that made it."""
        if self.request is None or self.attempt_billed:
            return []
        counts = TokenCounts(self.request.estimated_tokens, estimate_tokens("".join(self.streamed)), final=False)
        return [Meter(price, sent=True, reported=counts).usage(self.request)]

    def _refusal(self, checked: CheckedCall) -> ToolOutput | None:
        started, decision = checked.call.id in self.calls, self.decisions.get(checked.call.id)
        if decision and not decision.approved:
            return ToolOutput(f"The call was denied, and did not run. {decision.reason or ''}".strip(), "denied")
        if checked.failure:
            return INTERRUPTED if started else checked.failure
        return INTERRUPTED if started and not (checked.idempotent or self.has_steps(checked.call.id)) else None

    def _broken_promise(self, checked: CheckedCall) -> list[Event]:
        """The notice for a call that was approved, and whose tool has changed since."""
        call, decision = checked.call, self.decisions.get(checked.call.id)
        if not (checked.failure and decision and decision.approved) or call.id in self.calls:
            return []
        message = f"The call of {call.name} was approved, but did not run, because the tool changed while it waited."
        return [public.NoticeEvent(code="approved_call_not_run", message=message)]

    def _loose_ends(self, status: public.Status, answers: Mapping[str, ApprovalAnsweredEvent]) -> Iterator[Event]:
        """A decision and a result for every call that lacks one, and the text so far as the model's reply."""
        for call_id in self.undecided:
            if call_id in answers:
                yield _decision(call_id, answers[call_id])
            else:
                reason = f"The turn {_ENDED[status]}."
                yield public.ApprovalDecidedEvent(tool_call_id=call_id, approved=False, actor=SYSTEM, reason=reason)
        for call_id in self.open_calls:
            yield from _ending(call_id, INTERRUPTED)
        for call in self.unanswered_calls:
            if call.id not in self.calls:
                yield _start(call)
                yield from _ending(
                    call.id, ToolOutput(f"The call did not run, because the turn {_ENDED[status]}.", "denied")
                )
        if self.attempt_open and (partial := "".join(self.streamed)).strip():
            yield private.ModelResponseEvent(attempt=self.attempt, parts=(TextPart(text=partial),), stop_reason=status)


def _start(call: ToolCallPart) -> public.ToolCallStartEvent:
    return public.ToolCallStartEvent(tool_call_id=call.id, tool_name=call.name, arguments=call.arguments)


def _ending(call_id: str, output: ToolOutput) -> list[Event]:
    return [public.ToolResultEvent(tool_call_id=call_id, result=output.result, outcome=output.outcome), *output.events]


def _decision(call_id: str, answer: ApprovalAnsweredEvent) -> Event:
    return public.ApprovalDecidedEvent(**{**dict(answer), "tool_call_id": call_id})


def unfit_answer(errors: Sequence[str], *, in_history: bool) -> End:
    return End.failed(
        OutputError.code, f"The answer does not fit its schema: {'; '.join(errors)}", in_history=in_history
    )
