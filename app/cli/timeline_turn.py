"""What the timeline says of each event of one turn, and of the turn as a whole."""

from datetime import datetime
from itertools import pairwise

from turnlog.cli.terminal import one_line
from turnlog.cli.timeline_words import Words, as_json, bill, count, seconds, tokens
from turnlog.commands.debugging.outline import Awaited
from turnlog.commands.debugging.replay import ReplayedEvent
from turnlog.domain.conversation.queue import SYSTEM
from turnlog.domain.events import internal, turn
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.host import is_host_type
from turnlog.domain.events.step import StepEndedEvent, StepStartedEvent
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.tool_calls import split_key
from turnlog.projections.columns import Tokens

Line = tuple[str, str]
"""A label, and its text."""
_EXTRAS = {"mentions", "attachments", "options", "metadata", "output_schema"}


class TurnLines:
    def __init__(self, opening: ReplayedEvent, words: Words) -> None:
        self.state = Turn(opening.aggregate_id)
        self.began = self._now = opening.at
        self.children: list[TurnLines] = []
        self._words = words
        self._first_token: datetime | None = None
        self._started: dict[object, datetime] = {}
        """When the model call, each tool call and each step began."""
        self._next_calls: dict[str, str] = {}
        """For a sequential call, the one that runs once it has returned."""
        self._discarded: dict[str, int] = {}
        """By purpose, the model call that the next one repeats."""

    def take(self, item: ReplayedEvent) -> list[Line]:
        """Text and reasoning give no line, since they are printed as they come."""
        event, self._now, lines = item.event, item.at, []
        if type(event) in turn.DELTAS:
            self._first_token = self._first_token or item.at
        if isinstance(event, turn.UserMessageEvent):
            lines += [("asked" if event.parent_id else "user", event.text)] * (not event.triggered)
            if extras := event.model_dump(mode="json", include=_EXTRAS, exclude_defaults=True):
                lines.append(("with", self._words.clip(as_json(extras))))
        elif not isinstance(event, turn.TextDeltaEvent | turn.ThinkingDeltaEvent):
            lines += filter(None, [self._describe_wait(item) or self._describe_work(item) or self._describe(item)])
        if isinstance(event, turn.ResponseCompleteEvent) and event.output is not None:
            lines.append(("output", self._words.clip(as_json(event.output))))
        if isinstance(event, turn.ToolResultEvent | turn.CallPendingEvent) and event.tool_call_id in self._next_calls:
            self._started[f" {self._next_calls.pop(event.tool_call_id)}"] = item.at
        self.state.apply(Recorded(item.aggregate_id, item.version, 0, event))
        return lines

    @property
    def used(self) -> Tokens:
        """With its children's."""
        return tokens(*(usage for lines in self._family() for usage in lines.state.usage))

    def summary(self) -> str:
        state, own = self.state, tokens(*self.state.usage)
        facts = [f"{state.status or 'unfinished'} after {seconds(self.began, self._now)}"]
        facts += [f"first token after {seconds(self.began, self._first_token)}"] if self._first_token else []
        facts += [count(max(state.attempt, own.calls), "model call"), count(len(state.calls), "tool call"), bill(own)]
        if below := len(self._family()) - 1:
            facts.append(f"with {count(below, 'child turn')}, {bill(self.used)}")
        return "; ".join(facts)

    def standing(self) -> dict[str, str]:
        """The state of a turn that has not ended."""
        state = self.state
        running = (call_id for call_id in state.open_calls if call_id not in state.pending)
        steps = (key[1] for key in state.steps if key not in state.step_ends)
        return {
            "model": state.model or "",
            "answering": f"model call {state.attempt}" if state.attempt_open else "",
            "running tools": ", ".join(map(self._tool_name, running)),
            "running steps": ", ".join(map(one_line, steps)),
            "waiting for approval": ", ".join(map(self._tool_name, state.undecided)),
            "waiting for": "\n".join(map(_awaited, state.pending.values())),
            "text so far": state.text,
        }

    def _describe_wait(self, item: ReplayedEvent) -> Line | None:
        match event := item.event:
            case turn.CallPendingEvent(kind="child"):
                return "delegated", f"{one_line(event.tool_name)} waits for the child {event.child_id}"
            case turn.CallPendingEvent():
                return "pending", f"{_awaited(event)}, call {one_line(event.tool_call_id)}"
            case turn.TurnWaitingEvent():
                return "waiting", ", ".join(map(self._tool_name, event.tool_call_ids))
            case internal.TurnSuspendedEvent():
                return "suspended", f"for {', '.join(map(_awaited, self.state.pending.values()))}"
        return None

    def _describe_work(self, item: ReplayedEvent) -> Line | None:
        clip = self._words.clip
        match event := item.event:
            case internal.AnswerRejectedEvent():
                return "rejected", clip(
                    f"model call {event.attempt} does not fit the schema: {'; '.join(event.errors)}"
                )
            case internal.AttemptFailedEvent():
                asked = f"; the provider asked for {event.retry_after:g} s" if event.retry_after else ""
                again = f"; trying again in {event.wait:g} s" if event.wait else ""
                return "failed", f"model call {event.attempt}: {clip(event.message)}{asked}{again}"
            case internal.CallsSequencedEvent():
                self._next_calls.update(pairwise(event.tool_call_ids))
                return "in order", ", ".join(map(self._tool_name, event.tool_call_ids))
            case internal.FellBackEvent():
                return "fallback", f"from {self.state.model} to {event.model}, after {event.cause}"
            case internal.RoomMadeEvent():
                summary = f": {clip(event.summary)}" if event.summary else ""
                return (
                    "room made",
                    f"of its replies, {event.clipped} clipped and {event.summarised} summarised{summary}",
                )
            case StepStartedEvent():
                self._started[event.key] = item.at
                return "step", self._step_name(event)
            case StepEndedEvent():
                ending = f"raised {event.error}" if event.error else "ok"
                return (
                    "step ended",
                    f"{self._step_name(event)}, {ending}{self._took(event.key)}: {clip(as_json(event.result))}",
                )
        return None

    def _describe(self, item: ReplayedEvent) -> tuple[str, str] | None:
        state = self.state
        match event := item.event:
            case internal.ServerContextEvent():
                said = [event.note or "", f"claims {self._words.clip(as_json(event.claims))}" if event.claims else ""]
                return "trigger" if event.note else "server", "\n".join(filter(None, said))
            case turn.ModelSelectedEvent():
                return "model", event.model
            case internal.ModelRequestEvent():
                self._started[""] = item.at
                call = f"model call {event.attempt}" + " for a summary" * (event.purpose == "summary")
                repeated = self._discarded.pop(event.purpose, None)
                again = f", another attempt at call {repeated}" if repeated else ""
                return "request", f"{call} to {event.model}{again}, digest {event.digest[:12]}"
            case internal.RequestObservedEvent():
                return "handoff", f"model call {event.attempt}: {event.match}"
            case turn.UsageEvent():
                return "usage", f"model call {event.attempt}{self._took('')}: {bill(tokens(event))}"
            case turn.AttemptSupersededEvent():
                if state.request:
                    self._discarded[state.request.purpose] = event.attempt
                return "discarded", f"model call {event.attempt}" + (f": {event.reason}" if event.reason else "")
            case turn.ToolCallStartEvent():
                self._started[f" {event.tool_call_id}"] = item.at
                return "tool", self._words.clip(f"{event.tool_name}({as_json(event.arguments)})")
            case turn.ToolResultEvent():
                name, took = self._tool_name(event.tool_call_id), self._took(f" {event.tool_call_id}")
                return (
                    "result",
                    f"{name}, {event.outcome}{took}{_giver(item.resolved_by)}: {self._words.clip(event.result)}",
                )
            case turn.ApprovalRequestedEvent():
                return "approval", self._words.clip(
                    f"of the {event.approver}: {event.tool_name}({as_json(event.arguments)})"
                )
            case turn.ApprovalDecidedEvent():
                name, why = self._tool_name(event.tool_call_id), f": {event.reason}" if event.reason else ""
                return "approved" if event.approved else "denied", f"{name}, by {event.actor}{why}"
            case internal.TurnClaimedEvent() if state.started:
                return "takeover" if state.worker else "resumed", f"by the worker {event.worker}"
            case internal.DiagnosticEvent():
                return "diagnostic", f"{event.source}: {event.detail}"
            case turn.ErrorEvent() | turn.NoticeEvent():
                return event.type, f"{event.code}: {event.message}"
            case turn.ResponseCompleteEvent():
                return ("answer", event.text) if self._words.full or event.text != state.text else None
            case turn.MessageEndEvent():
                return "end", event.status + (f" ({event.stop_reason})" if event.stop_reason else "")
        if self._words.hides(item) or (isinstance(event, internal.TurnClaimedEvent) and not self._words.full):
            return None
        if is_host_type(item.type) and (call_id := item.tool_call_id):
            return "event", f"{self._words.plain(item)}, from {self._tool_name(call_id)} ({one_line(call_id)})"
        return "event", self._words.plain(item)

    def _family(self) -> list["TurnLines"]:
        return [self, *(lines for child in self.children for lines in child._family())]

    def _tool_name(self, call_id: str) -> str:
        child_id, own_id = split_key(call_id)
        if child := child_id and next((lines for lines in self._family()[1:] if lines.state.id == child_id), None):
            return f"{child._tool_name(own_id)} in {child_id}"
        call = self.state.calls.get(call_id) or self.state.approvals.get(call_id)
        return one_line(call.tool_name if call else call_id)

    def _step_name(self, step: StepStartedEvent | StepEndedEvent) -> str:
        within = f" in {self._tool_name(step.tool_call_id)}" if step.tool_call_id else ""
        return one_line(step.name) + f" #{step.number}" * (step.number > 1) + within

    def _took(self, key: object) -> str:
        return f" after {seconds(self._started[key], self._now)}" if key in self._started else ""


def _awaited(call: turn.CallPendingEvent) -> str:
    return one_line(Awaited.of(call).with_deadline())


def _giver(actor: str | None) -> str:
    if actor is None:
        return ""
    return ", resolved by nobody" if actor == SYSTEM else f", resolved by {one_line(actor)}"
