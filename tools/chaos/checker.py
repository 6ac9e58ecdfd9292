"""Compares what clients saw, and what tools did, with the log. Each problem is a line."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from tools.chaos.application import MESSAGE, expected_text
from tools.chaos.journal import Journal, Seen, Turns, child_ids
from tools.chaos.spell_checks import takeovers
from turnlog import NotFoundError, Turnlog
from turnlog.domain.turn.aggregate import MOST_LOST_WORKERS
from turnlog.domain.turn.tool_calls import split_key

Events = Sequence[Any]
"""A turn's `Recorded` events, whose fields are read by their `type`."""
Runs = Mapping[tuple[str, str], Sequence[float]]
"""When an unsafe tool ran, by the operation id and the tool's name."""
_COPIED = ("assistant_delta", "tool_call_end", "attempt_superseded", "usage", "assistant_message", "message_end")


class Log(NamedTuple):
    turns: Turns
    messages: set[str]
    """Those that stand anywhere in any event."""
    listed: dict[str, list[str]]
    """The messages that each of the users' conversations shows, if it exists."""


async def read_log(app: Turnlog, journal: Journal) -> Log:
    log = Log(defaultdict(list), set(), {})
    async for item in app.events():
        if item.identity.kind == "turn":
            log.turns[item.originator_id].append(item)
        log.messages.update(MESSAGE.findall(item.event.model_dump_json()))
    for stream in journal.streams:
        client = app.as_user(stream.tenant_id, stream.user_id)
        try:
            await client.conversation(stream.id)
        except NotFoundError:
            continue
        log.listed[stream.id] = [said.text for said in await client.messages(stream.id) if said.role == "user"]
    return log


def read_runs(path: Path) -> Runs:
    runs = defaultdict(list)
    for operation_id, name, at in map(str.split, path.read_text().splitlines()):
        runs[operation_id, name].append(float(at))
    return runs


def as_written(log: Log, journal: Journal) -> Turns:
    """The log's turns, with those that have been erased as they were before."""
    earlier = {seen.operation_id: seen.before_delete for seen in journal.seen if seen.before_delete}
    earlier |= {key: events for seen in journal.seen for key, events in seen.children_before_delete.items()}
    return log.turns | {key: events for key, events in earlier.items() if _is_erased(log.turns.get(key, ()))}


def check(log: Log, journal: Journal, runs: Runs) -> list[str]:
    problems = [*journal.problems, *_of_conversations(log, journal)]
    turns: Mapping[str, Events] = as_written(log, journal)
    accepted = Counter(events[0].event.text for events in turns.values() if events[0].event.type == "user_message")
    for seen in journal.seen:
        if accepted[seen.message] != 1:
            problems.append(f"{seen.message} is {accepted[seen.message]} turns in the log")
        if events := turns.get(seen.operation_id):
            children = {key: turns.get(key, ()) for key in child_ids(events)}
            refunds = [at for key in (seen.operation_id, *children) for at in runs.get((key, "refund"), ())]
            # What a child that was given up leaves of its calls is not what their user chose.
            completed = all(_status(turn) == "completed" for turn in (events, *children.values()))
            found = [
                *_of_log(events, seen),
                *_of_frames(events, seen),
                *_of_history(events, seen),
                *_of_approval(events, seen, refunds, completed),
                *_of_tools(events, runs),
                *(_of_export(events, seen) if completed else ()),
                *_of_children(events, seen, children, runs),
            ]
            problems += [f"{seen.operation_id}: {problem}" for problem in found]
        else:
            problems.append(f"{seen.message} Its turn {seen.operation_id} is not in the log")
    return [*problems, *_of_other_turns(log, journal, turns)]


def _of_other_turns(log: Log, journal: Journal, turns: Mapping[str, Events]) -> Iterator[str]:
    """Children, and the noisy tenant's. A cancelled child may be erased before it has ended."""
    parents = {child: key for key, events in turns.items() for child in child_ids(events)}
    for key in turns.keys() - {seen.operation_id for seen in journal.seen}:
        is_erased = _is_erased(log.turns.get(key, ()))
        if key in parents and is_erased != _is_erased(log.turns.get(parents[key], ())):
            yield f"{key}: is {'' if is_erased else 'not '}erased, unlike its parent"
        if getattr(turns[key][0].event, "parent_id", None) != parents.get(key):
            yield f"{key}: is a child that no call of its parent waited for"
        if not (_status(turns[key]) or (is_erased and key in parents)):
            yield f"{key}: was left unfinished"


def _status(events: Events) -> str | None:
    return str(events[-1].event.status) if events and events[-1].event.type == "message_end" else None


def _of_conversations(log: Log, journal: Journal) -> Iterator[str]:
    """A turn is erased exactly when every conversation that has ever shown it is deleted."""
    for stream in journal.streams:
        expected = None if stream.deleted else [seen.message for seen in stream.shown]
        if log.listed.get(stream.id) != expected:
            yield f"{stream.id}: lists {log.listed.get(stream.id)}, and not {expected}"
    kept = {seen for stream in journal.streams if not stream.deleted for seen in stream.held}
    for seen in journal.seen:
        events = log.turns.get(seen.operation_id, ())
        if seen in kept and any(item.event.type == "tombstone" for item in events):
            yield f"{seen.operation_id}: is erased, though a conversation has it"
        elif seen not in kept and (seen.message in log.messages or not _is_erased(events)):
            yield f"{seen.operation_id}: was deleted, and the log still has some of it"


def _is_erased(events: Events) -> bool:
    return all(item.event.type in ("tombstone", "usage") for item in events)


def _of_log(events: Events, seen: Seen) -> Iterator[str]:
    types = [item.event.type for item in events]
    if types.count("message_end") != 1 or types[-1] != "message_end":
        yield f"has {types.count('message_end')} message_end, and ends with {types[-1]}"
        return
    if [item.originator_version for item in events] != list(range(1, len(events) + 1)):
        yield "its versions are out of order or have a gap"
    status, errors = events[-1].event.status, [item.event.code for item in events if item.event.type == "error"]
    if status == "completed":
        if seen.cancel_confirmed:
            yield "completed, though a cancel was confirmed"
        answer = next(item.event.text for item in events if item.event.type == "assistant_message")
        if answer != expected_text(seen.message):
            yield "its answer is not what the model said"
        if _kept_text(events) != answer.replace("\n\n", ""):
            yield "its deltas do not add up to its answer"
    elif not (seen.cancel_sent if status == "cancelled" else errors == ["worker_lost"]):
        yield f"ended {status} with {errors}"
    elif status != "cancelled" and (lost := len(list(takeovers(events)))) < MOST_LOST_WORKERS:
        yield f"was given up after {lost} takeovers"


def _kept_text(events: Events) -> str:
    kept: list[Any] = []
    for item in events:
        if item.event.type == "assistant_delta":
            kept.append(item)
        elif item.event.type == "attempt_superseded":
            kept = [delta for delta in kept if delta.originator_version <= item.event.after_version]
    return "".join(delta.event.text for delta in kept)


def _of_frames(events: Events, seen: Seen) -> Iterator[str]:
    """Each frame must be all the public events since the frame before: one, or deltas that were merged."""
    if not seen.status:
        yield "the client never saw its end"
    ids = [0, *(frame.version for frame in seen.frames)]
    for (before, version), (_, name, data) in zip(pairwise(ids), seen.frames, strict=True):
        covered = [i.event for i in events if before < i.originator_version <= version and not i.event.internal]
        if version <= before:
            yield f"frame {version} came after frame {before}"
        elif {type(event).__name__ for event in covered} != {name}:
            yield f"frame {version} was {name}, where the log has {[event.type for event in covered]}"
        elif name == "TextDeltaEvent":
            if data["text"] != "".join(event.text for event in covered):
                yield f"the text of frame {version} is not the log's"
        elif covered != [type(covered[0]).model_validate(data)]:  # Not as JSON, where another release has other fields.
            yield f"frame {version} is not the log's {name}"


def _of_history(events: Events, seen: Seen) -> Iterator[str]:
    """A turn that did not complete may have been left out of the model's history."""
    optional = {earlier.message for earlier in seen.history if earlier.status != "completed"}
    for call in _calls(events, "look_up"):
        shown = call.arguments["history"]
        expected = [turn.message for turn in seen.history if turn.message in shown or turn.message not in optional]
        if shown != expected:
            yield f"the model was shown {shown}, and not {expected}"


def _of_approval(events: Events, seen: Seen, runs: Sequence[float], completed: bool) -> Iterator[str]:
    if runs and (seen.decision != "approve" or min(runs) < seen.decided_at):
        yield f"the tool that needs approval ran without it (its user's choice: {seen.decision})"
    if seen.decision and completed:
        logged = [item.event.approved for item in events if item.event.type == "approval_decided"]
        outcomes = [end.outcome for end in _ends(events, "refund")]
        right = {"approve": ([True], (["ok"], ["unknown"])), "deny": ([False], (["denied"],))}.get(seen.decision)
        if right is None or logged != right[0] or outcomes not in right[1]:
            yield f"its user chose to {seen.decision}, and the log has the decisions {logged} and outcomes {outcomes}"


def _of_export(events: Events, seen: Seen) -> Iterator[str]:
    """A child's shows among its parent's events too."""
    for end in [end for end in _ends(events, "export") if end.tool_call_id in _waited(events)]:
        if (end.outcome, end.result if seen.result else None) != ("ok" if seen.result else "error", seen.result):
            yield f"its deferred call was given {seen.result!r}, and the log has {end.outcome}: {end.result!r}"


def _of_children(events: Events, seen: Seen, children: Mapping[str, Events], runs: Runs) -> Iterator[str]:
    completed = _status(events) == "completed"
    answers = {
        call.child_id: end for end in _ends(events, "delegate") if (call := _waited(events).get(end.tool_call_id))
    }
    if completed and len(children) != (calls := len(_calls(events, "delegate"))):
        yield f"has {len(children)} children for {calls} calls"
    for key, child in children.items():
        if not _status(child):
            yield from [f"completed before its child {key}"] * completed
            continue
        message = child[0].event.text
        as_seen = replace(seen, message=message, history=[], cancel_sent=not completed, cancel_confirmed=False)
        found = [*_of_log(child, as_seen), *_of_history(child, as_seen), *_of_tools(child, runs)]
        if completed:
            found += _of_copies(events, child)
            is_whole, end = _status(child) == "completed", answers[key]
            if (end.outcome, end.result == expected_text(message)) != ("ok" if is_whole else "error", is_whole):
                found.append("its parent's call did not get its answer")
        yield from (f"its child {key}: {problem}" for problem in found)


def _of_copies(parent: Events, child: Events) -> Iterator[str]:
    """The parent's subscribers get the child's progress, and its bill has the child's usage, once and in order."""
    copies = (item.event for item in parent if item.event.type == "child_event")
    copied = [
        (it.version, it.event) for it in copies if it.operation_id == child[0].originator_id and it.name in _COPIED
    ]
    if copied != [(item.originator_version, item.event) for item in child if item.event.type in _COPIED]:
        yield "its parent's copy of its events is not the log's"


def _of_tools(events: Events, all_runs: Runs) -> Iterator[str]:
    """Of the turn's own calls. A deferred one has run though it timed out."""
    for name in ("charge", "refund", "export"):
        runs = len(all_runs.get((events[0].originator_id, name), ()))
        own = [end for end in _ends(events, name) if not split_key(end.tool_call_id)[0]]
        outcomes = ["ok" if end.tool_call_id in _waited(events) else end.outcome for end in own]
        if runs > 1:
            yield f"the unsafe tool {name} ran {runs} times"
        elif not outcomes.count("ok") <= runs <= outcomes.count("ok") + outcomes.count("unknown"):
            yield f"the unsafe tool {name} ran {runs} times, and the log says {outcomes}"


def _waited(events: Events) -> dict[str, Any]:
    return {item.event.tool_call_id: item.event for item in events if item.event.type == "call_pending"}


def _calls(events: Events, name: str) -> list[Any]:
    return [item.event for item in events if item.event.type == "tool_call_start" and item.event.tool_name == name]


def _ends(events: Events, name: str) -> list[Any]:
    calls = {call.tool_call_id for call in _calls(events, name)}
    return [i.event for i in events if i.event.type == "tool_call_end" and i.event.tool_call_id in calls]
