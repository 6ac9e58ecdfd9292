"""Finds the first difference between two runs of a turn."""

import asyncio
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from turnlog.commands.debugging.recording import ModelCall, Recording
from turnlog.commands.debugging.report import Difference
from turnlog.domain.events.base import Event
from turnlog.domain.events.turn import ApprovalRequestedEvent
from turnlog.domain.turn.aggregate import Turn
from turnlog.domain.turn.tool_calls import split_key

# Deltas are not compared, as they differ by chunking. Nor are a tool's own events, since no tool runs.
_APPROVAL_EVENTS = ("approval_requested", "approval_decided")
_TOOL_EVENTS = (*_APPROVAL_EVENTS, "tool_call_start", "tool_call_end")
_CLOSING_EVENTS = ("assistant_message", "error", "message_end")
_IGNORED_FIELDS = {"expires_at", "actor"}
# These keys are compared first. A change to one also changes the messages, as signed thinking is then left out.
_CAUSES = ("model", "system", "instructions", "tools", "name")

Found = tuple[str, Any, Any]


async def first_difference(
    recorded: Recording, rerun: Recording, features_types: Sequence[str], *, todays_rules: bool = True
) -> Difference | None:
    """A turn that was cancelled or failed is compared up to its last request, and what that one's calls had come to."""
    types = (*_TOOL_EVENTS, *features_types, *_CLOSING_EVENTS)
    if not rerun.calls and rerun.turn.error:
        return Difference(where="before the first request", path="", recorded=None, rerun=rerun.turn.error.message)
    if recorded.turn.model != rerun.turn.model:
        return Difference(where="the model", path="model", recorded=recorded.turn.model, rerun=rerun.turn.model)
    for old, new in zip_longest(recorded.calls, rerun.calls):
        if old is None or new is None:
            purposes = [call and f"a request for the {call.request.purpose}" for call in (old, new)]
            return Difference(where="the number of requests", path="", recorded=purposes[0], rerun=purposes[1])
        if not old.digests & new.digests:
            in_request = _in_request(old, await recorded.body(old), await rerun.body(new))
            if found := await asyncio.to_thread(next, in_request, None):
                return found
        cut_short = old is recorded.calls[-1] and recorded.turn.status != "completed"
        sides = (
            [it for it in _compared(call, types) if not cut_short or _settled(recorded.turn, it)] for call in (old, new)
        )
        for before, after in zip_longest(*sides):
            if found := next(_in_event(old, before, after, todays_rules), None):
                return found
        if cut_short:
            break
    return None


def _settled(recorded: Turn, event: Event) -> bool:
    """Whether the recorded turn got as far as this event. Its end made up decisions and results for the rest."""
    call_id = getattr(event, "tool_call_id", "")
    if event.type not in _TOOL_EVENTS or (result := recorded.results.get(call_id)) is None:
        return False
    if isinstance(event, ApprovalRequestedEvent):
        return call_id in recorded.approvals or result.outcome != "denied"
    return result.outcome in ("ok", "error")


def _in_request(call: ModelCall, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Difference]:
    for path, before, after in _walk("", old, new):
        items = "input" if path.startswith("input") else "messages"
        opens_with_system = any(body.get(items, [{}])[0].get("role") == "system" for body in (old, new))
        is_system = path.startswith(("system", "instructions")) or (
            opens_with_system and path.startswith(f"{items}[0]")
        )
        subject = "the system prompt of " if is_system else "the tools of " if path.startswith("tools") else ""
        yield Difference(where=f"{subject}request {call.request.attempt}", path=path, recorded=before, rerun=after)


def _in_event(call: ModelCall, old: Event | None, new: Event | None, todays_rules: bool) -> Iterator[Difference]:
    # A log that names no approver has not said "user".
    knows_approver = todays_rules and (old is None or "approver" in old.model_fields_set)
    ignored = _IGNORED_FIELDS if knows_approver else {*_IGNORED_FIELDS, "approver"}
    before, after = (
        event and {"type": event.type, **event.model_dump(mode="json", exclude=ignored)} for event in (old, new)
    )
    found: Iterable[Found] = [("", before, after)]
    subject = "the events"
    if old and new and old.type == new.type:
        subject, found = f"the {old.type} event", _walk("", before, after)
    if any(event and event.type in _APPROVAL_EVENTS for event in (old, new)):
        subject = "the approvals"
    for path, one, other in found:
        yield Difference(where=f"{subject} after request {call.request.attempt}", path=path, recorded=one, rerun=other)


def _compared(call: ModelCall, types: Sequence[str]) -> list[Event]:
    """Parallel calls end in any order, so each call's events are put together. No child runs again."""

    def place(event: Event) -> tuple[bool, str, int]:
        return event.type not in _TOOL_EVENTS, getattr(event, "tool_call_id", ""), types.index(event.type)

    own = (event for event in call.events if not split_key(getattr(event, "tool_call_id", None) or "")[0])
    return sorted((event for event in own if event.type in types), key=place)


def _walk(path: str, old: Any, new: Any) -> Iterator[Found]:
    """Where two JSON values differ. None stands for what one of them lacks."""
    if isinstance(old, dict) and isinstance(new, dict):
        if old.get("role") != new.get("role"):
            yield path, old, new
        for key in sorted(old.keys() | new.keys(), key=lambda key: ((*_CAUSES, key).index(key), key)):
            where = f"{path}.{key}" if path else key
            yield from (
                _walk(where, old[key], new[key]) if key in old and key in new else [(where, old.get(key), new.get(key))]
            )
    elif isinstance(old, list) and isinstance(new, list):
        for index, (before, after) in enumerate(zip_longest(old, new)):
            yield from _walk(f"{path}[{index}]", before, after)
    elif json.dumps(old) != json.dumps(new):  # As JSON, `1` is not `true`.
        yield path, old, new
