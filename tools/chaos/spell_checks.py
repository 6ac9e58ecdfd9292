"""What must hold through a lasting fault. The bounds are far above the usual, so that a crowded machine passes."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from tools.chaos.journal import Journal, Spell, Turns, child_ids
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.turn import ToolResultEvent

RECOVERY_SECONDS = 60
ACCEPTANCE_SECONDS = 20
ANSWER_SECONDS = 10
_SLOWDOWN = 20
"""On a machine so crowded that this many usual requests take longer than `ANSWER_SECONDS`, that is the bound."""

Check = Callable[[Spell, Journal, Turns], Iterator[str]]


def recovers(spell: Spell, journal: Journal, turns: Turns) -> Iterator[str]:
    """With no help, the turns that it met end, cancelled ones too, and the servers are ready."""
    met = [seen for seen in journal.seen if seen.sent_at < spell.ended]
    stuck = [seen for seen in met if not seen.ended_at or seen.ended_at > spell.settled]
    if stuck:
        yield f"{len(stuck)} turns had not ended after {RECOVERY_SECONDS} s, such as that of {stuck[0].message}"
    if cancelled := [seen.operation_id for seen in stuck if seen.cancel_sent]:
        yield f"{len(cancelled)} cancels were not obeyed in {RECOVERY_SECONDS} s, such as that of {cancelled[0]}"
    if not all(spell.ready_after):
        yield f"a server was not ready after {RECOVERY_SECONDS} s"


def all_are_served(spell: Spell, journal: Journal, turns: Turns) -> Iterator[str]:
    """No request is refused or held up."""
    requests = [request for request in journal.requests if spell.began <= request.began <= spell.settled]
    before_next_fault = (request for request in requests if request.ended < spell.followed)
    if refused := Counter(request.action for request in before_next_fault if request.status in (None, 503)):
        yield f"requests were refused: {dict(refused)}"
    before = [request.ended - request.began for request in journal.requests if request.ended < spell.began]
    bound = max(ANSWER_SECONDS, _SLOWDOWN * statistics.median(before or [0]))
    if slow := Counter(request.action for request in requests if request.ended - request.began > bound):
        yield f"requests took more than {bound:.0f} s: {dict(slow)}"
    if not any(seen.accepted_at and spell.began < seen.accepted_at < spell.ended for seen in journal.seen):
        yield "no message was accepted while it lasted"


def said_not_ready(spell: Spell, journal: Journal, turns: Turns) -> Iterator[str]:
    if not spell.ready_during:
        yield "/readyz was not asked"
    elif any(spell.ready_during):
        yield "/readyz said yes while no write could succeed"


def noise_was_made(spell: Spell, journal: Journal, turns: Turns) -> Iterator[str]:
    """The noisy tenant may be refused, but one that is always refused tries nothing."""
    if not any(200 <= status < 300 for status in spell.noise):
        yield f"the noisy tenant was never served: {spell.noise}"
    if failed := spell.noise.get(500):
        yield f"the noisy tenant got {failed} answers 500"


def accepts_soon_after(spell: Spell, journal: Journal, turns: Turns) -> Iterator[str]:
    limit = spell.ended + ACCEPTANCE_SECONDS
    waiting = [seen for seen in journal.seen if spell.began < seen.sent_at < spell.ended]
    if late := sum(not seen.accepted_at or seen.accepted_at > limit for seen in waiting):
        yield f"{late} messages were still refused {ACCEPTANCE_SECONDS} s after it"


def no_turn_is_taken(spell: Spell, journal: Journal, turns: Turns) -> Iterator[str]:
    """Every worker lives, so each keeps its turns, and every tool's result is stored."""

    def is_within(item: Recorded) -> bool:
        return spell.began <= item.at / 1e6 <= spell.settled

    if taken := [key for key, events in turns.items() if any(map(is_within, takeovers(events)))]:
        yield f"{len(taken)} turns were taken from live workers, such as {taken[0]}"
    # A cancel too leaves a running tool's outcome unknown.
    cancelled = {seen.operation_id for seen in journal.seen if seen.cancel_sent}
    cancelled.update([child for key in cancelled for child in child_ids(turns.get(key, ()))])
    others = (events for key, events in turns.items() if key not in cancelled)
    if unknown := [item.originator_id for events in others for item in unknown_outcomes(events) if is_within(item)]:
        yield f"{len(unknown)} tools' outcomes became unknown, such as in {unknown[0]}"


def takeovers(events: Sequence[Recorded]) -> Iterator[Recorded]:
    """The claims of a turn that its worker had neither parked nor handed over."""
    is_held = False
    for item in events:
        if item.event.type == "turn_claimed":
            if is_held:
                yield item
            is_held = True
        elif item.event.type in ("turn_waiting", "turn_suspended", "turn_released"):
            is_held = False


def unknown_outcomes(events: Sequence[Recorded]) -> list[Recorded]:
    return [item for item in events if isinstance(item.event, ToolResultEvent) and item.event.outcome == "unknown"]
