"""Going back in a conversation: the context that a fork starts from, and what an edit takes away."""

from collections.abc import Iterable, Sequence

from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import ConflictError
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.conversation import (
    ContextCompactedEvent,
    EntryForgottenEvent,
    TurnFinishedEvent,
    TurnQueuedEvent,
)
from turnlog.domain.strategy.events import Change, GraphReplacedEvent, Heading
from turnlog.domain.strategy.state import StrategyState
from turnlog.domain.strategy.strategy import Strategy


def fold_to_turn(conversation: Conversation, events: Iterable[Recorded], turn_id: str, *, inclusive: bool) -> None:
    """Bring a conversation to just after a turn, or just before it, as if nothing had been said since it was asked."""
    asked = False
    for recorded in events:
        event = recorded.event
        if not asked:
            conversation.apply(recorded)
            asked = isinstance(event, TurnQueuedEvent) and event.operation_id == turn_id
        elif (isinstance(event, TurnFinishedEvent) and event.operation_id in conversation.queue) or (
            isinstance(event, ContextCompactedEvent) and event.through in conversation.entries
        ):
            conversation.apply(recorded)
        if asked and conversation.queue in ([], [] if inclusive else [turn_id]):
            if not inclusive:
                conversation.entries = conversation.entries_before(turn_id)
            return
    raise ConflictError(f"Turn {next(iter(conversation.queue), turn_id)} is not over. Wait for it, or cancel it.")


def take_back(conversation: Conversation, entries: Sequence[str]) -> None:
    """Drop entries, and cancel those that are unfinished. A failed turn may be shown without being in the context."""
    for entry in reversed(entries):
        conversation.cancel(entry)
        conversation.emit(EntryForgottenEvent(entry=entry))


def restore_strategy(strategy: Strategy, earlier: StrategyState | None) -> None:
    """One edit, which can be undone, brings back an earlier graph. None stands for a time before it had one."""
    now = strategy.state
    earlier = earlier or StrategyState(heading=Heading(site_id=now.heading.site_id))
    change = Change(
        put=tuple(step for step in earlier.steps.values() if step != now.steps.get(step.id)),
        removed=tuple(step_id for step_id in now.steps if step_id not in earlier.steps),
        heading=None if earlier.heading == now.heading else earlier.heading,
    )
    if change != Change():
        strategy.emit(GraphReplacedEvent(change=change))
        strategy.record_counts(earlier.counts, {})
