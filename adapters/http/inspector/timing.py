"""What a waterfall needs beyond the events that its reader may see. Times are milliseconds since the turn began."""

from collections.abc import Sequence
from typing import Any

from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.inspector.progress import progress_of
from turnlog.commands.debugging.answers import answers_to
from turnlog.commands.runtime.clock import now
from turnlog.domain.events.base import Recorded

_HARMLESS_FIELDS = {
    "turn_claimed": set(),
    "turn_released": set(),
    "turn_suspended": {"until"},
    "model_request": {"attempt", "purpose"},
    "attempt_failed": {"attempt", "wait", "retry_after"},
    "calls_sequenced": {"tool_call_ids"},
}


def elapsed(opening: Recorded, at: int) -> float:
    return max(at - opening.at, 0) / 1000


def marks(opening: Recorded, page: Sequence[Recorded]) -> list[dict[str, Any]]:
    """For a user, the internal events that part the turn's time, with no text and no worker's name."""
    return [
        {
            "type": recorded.event.type,
            "version": recorded.originator_version,
            "elapsedMs": elapsed(opening, recorded.at),
            "data": recorded.event.model_dump(mode="json", include=_HARMLESS_FIELDS[recorded.event.type]),
        }
        for recorded in page
        if recorded.event.type in _HARMLESS_FIELDS
    ]


async def clock(gateway: Gateway, opening: Recorded, *, operator: bool) -> dict[str, Any]:
    """When the turn came due and was answered, the server's time, and for an unfinished turn what it does now."""
    operation_id = opening.originator_id
    answers = await gateway.use_cases.turns.store.admin.read(lambda rows: answers_to(rows, operation_id))
    progress = (await progress_of(gateway, [operation_id], operator=operator)).get(operation_id)
    return {
        "nowMs": elapsed(opening, now()),
        "progress": progress and progress.model_dump(mode="json", exclude_none=True),
        "answers": {
            "behindAnother": answers.behind_another,
            "cancelled": answers.cancelled and elapsed(opening, answers.cancelled),
            "due": [elapsed(opening, at) for at in answers.due],
            "decided": [[call_id, elapsed(opening, at)] for call_id, at in answers.decided.items()],
            "resolved": [[call_id, elapsed(opening, at)] for call_id, at in answers.resolved.items()],
        },
    }
