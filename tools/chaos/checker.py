"""Compares what clients saw, and what tools did, with the log."""

from collections import Counter, defaultdict
from itertools import pairwise

from tools.chaos.application import expected_text
from turnlog.domain.events.base import TimestampedEvent


async def read_turns(app):
    turns = defaultdict(list)
    async for item in app.events():
        if item.identity.kind == "turn":
            turns[item.originator_id].append(item)
    return turns


def check(turns, seen_turns, charges):
    """A line for each problem."""
    problems = []
    accepted = Counter(events[0].event.text for events in turns.values())
    for seen in seen_turns:
        if accepted[seen.message] != 1:
            problems.append(f"{seen.message}: is {accepted[seen.message]} turns in the log")
        if events := turns.get(seen.operation_id):
            found = [*_of_log(events, seen), *_of_frames(events, seen), *_of_tool(events, charges[seen.operation_id])]
            problems += [f"{seen.operation_id}: {problem}" for problem in found]
        else:
            problems.append(f"{seen.message}: its turn {seen.operation_id} is not in the log")
    return problems


def _of_log(events, seen):
    types = [item.event.type for item in events]
    if types.count("message_end") != 1 or types[-1] != "message_end":
        yield f"has {types.count('message_end')} message_end, and ends with {types[-1]}"
        return
    if [item.originator_version for item in events] != list(range(1, len(events) + 1)):
        yield "its versions are out of order or have a gap"
    status, errors = events[-1].event.status, [item.event.code for item in events if item.event.type == "error"]
    if status == "completed":
        answer = next(item.event.text for item in events if item.event.type == "assistant_message")
        if answer != expected_text(seen.message):
            yield "its answer is not what the model said"
        if _kept_text(events) != answer.replace("\n\n", ""):
            yield "its deltas do not add up to its answer"
    elif not (seen.cancelled if status == "cancelled" else errors == ["worker_lost"]):
        yield f"ended {status} with {errors}"


def _kept_text(events):
    kept = []
    for item in events:
        if item.event.type == "assistant_delta":
            kept.append(item)
        elif item.event.type == "attempt_superseded":
            kept = [delta for delta in kept if delta.originator_version <= item.event.after_version]
    return "".join(delta.event.text for delta in kept)


def _of_frames(events, seen):
    """Each frame must be all the public events since the frame before: one, or deltas that were merged."""
    if not seen.ended:
        yield "the client never saw its end"
    ids = [0, *(frame[0] for frame in seen.frames)]
    for (before, version), (_, name, data) in zip(pairwise(ids), seen.frames, strict=True):
        covered = [i.event for i in events if before < i.originator_version <= version and not i.event.internal]
        if version <= before:
            yield f"frame {version} came after frame {before}"
        elif {type(event).__name__ for event in covered} != {name}:
            yield f"frame {version} was {name}, where the log has {[event.type for event in covered]}"
        elif name == "TextDeltaEvent":
            if data["text"] != "".join(event.text for event in covered):
                yield f"the text of frame {version} is not the log's"
        elif [TimestampedEvent(event, 0, version).to_dict()["data"] for event in covered] != [data]:
            yield f"frame {version} is not the log's {name}"


def _of_tool(events, runs):
    calls = {
        i.event.tool_call_id for i in events if i.event.type == "tool_call_start" and i.event.tool_name == "charge"
    }
    outcomes = [i.event.outcome for i in events if i.event.type == "tool_call_end" and i.event.tool_call_id in calls]
    if runs > 1:
        yield f"the unsafe tool ran {runs} times"
    elif not outcomes.count("ok") <= runs <= outcomes.count("ok") + outcomes.count("unknown"):
        yield f"the unsafe tool ran {runs} times, and the log says {outcomes}"
