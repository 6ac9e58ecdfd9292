"""Going back in a conversation: what a fork starts from, and what an edit takes away. Both follow from its events."""

from collections.abc import Iterable
from functools import partial
from itertools import groupby

from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import ConflictError, NotFoundError, UnseenMessagesError
from turnlog.domain.events import conversation as events
from turnlog.domain.events.base import Recorded, holder_of, is_reference


class ShownEntries:
    """The entries that a conversation shows its user.

    This is more than `Conversation.entries`, the model's context, which lacks summarised turns and some failed ones.
    """

    TYPES = (
        "turn_queued",
        "message_remembered",
        "messages_added",
        "entry_forgotten",
        "context_compacted",
        "history_cleared",
    )
    """The events that `apply` needs."""

    def __init__(self, conversation_id: str, inherited: Iterable[tuple[str, list[str]]] = ()) -> None:
        """`inherited` gives a fork's shared entries, oldest first, in runs that each name their conversation."""
        self._own: list[str] = []
        self._runs = [*inherited, (conversation_id, self._own)]
        self._forgotten: set[str] = set()
        self._summarised_through: str | None = None

    def apply(self, recorded: Recorded) -> None:
        match event := recorded.event:
            case events.TurnQueuedEvent(detached=False):
                self._own.append(event.operation_id)
            case events.MessageRememberedEvent():
                self._own.append(recorded.reference)
            case events.MessagesAddedEvent():
                self._own += events.batch_entries(event.batch_id, event.count)
            case events.EntryForgottenEvent():
                self._forgotten.add(event.entry)
            case events.ContextCompactedEvent():
                self._summarised_through = event.through
            case events.HistoryClearedEvent():
                del self._runs[:-1], self._own[:]

    @property
    def ids(self) -> list[str]:
        return [entry for _, run in self._runs for entry in run if entry not in self._forgotten]

    def up_to(self, turn_id: str, *, inclusive: bool) -> tuple[events.Span, ...]:
        """What a fork at this turn shares."""
        spans = []
        for conversation_id, run in self._runs:
            shared = run[: run.index(turn_id) + inclusive] if turn_id in run else run
            for kind, group in groupby(shared, partial(self._kind, conversation_id)):
                if kind != "forgotten":
                    ids = list(group)
                    spans.append(events.Span(conversation_id=conversation_id, first=ids[0], last=ids[-1]))
            if turn_id in run:
                return tuple(spans)
        raise NotFoundError(f"Turn {turn_id} is not among this conversation's messages.")

    def _kind(self, conversation_id: str, entry: str) -> str:
        """A span has one kind. Remembered messages are erased with their conversation, and a turn may end late."""
        if entry in self._forgotten:
            return "forgotten"
        return "turn" if not is_reference(entry) else "remembered" if holder_of(entry) == conversation_id else "added"

    def from_turn_on(self, turn_id: str, conversation: Conversation, last_seen: str | None = None) -> list[str]:
        """What an edit of this turn takes away. A turn that a summary stands for can't be taken out of it."""
        shown = self.ids
        if turn_id not in shown:
            raise NotFoundError(f"Turn {turn_id} is not among the messages of {conversation.stream_id!r}.")
        place, through = shown.index(turn_id), self._summarised_through
        # A summary that names no entry came with a fork, and stands for inherited ones.
        covered = through in shown[place:] if through else turn_id not in self._own
        if conversation.summary and covered and set(conversation.entries).isdisjoint(shown[: place + 1]):
            raise ConflictError(
                f"Turn {turn_id} is now part of the conversation's summary. Ask again in a fork instead."
            )
        taken = shown[place:]
        if last_seen is not None and (unseen := taken[taken.index(last_seen) + 1 if last_seen in taken else 1 :]):
            cause = "has gone on" if last_seen in shown else f"does not show {last_seen!r}, the last that you saw"
            raise UnseenMessagesError(
                f"The conversation {cause}, and this would drop {len(unseen)} more than you have seen."
                " Read it again, or ask in a fork."
            )
        return taken


def fold_to_turn(
    conversation: Conversation, shown: ShownEntries, history: Iterable[Recorded], turn_id: str, *, inclusive: bool
) -> None:
    """Bring both to just after a turn, or just before it, as if nothing had been said since it was asked."""
    asked = False
    for recorded in history:
        event = recorded.event
        if not asked:
            conversation.apply(recorded)
            shown.apply(recorded)
            asked = isinstance(event, events.TurnQueuedEvent) and event.operation_id == turn_id
        elif (isinstance(event, events.TurnFinishedEvent) and event.operation_id in conversation.queue) or (
            isinstance(event, events.ContextCompactedEvent) and event.through in conversation.entries
        ):
            conversation.apply(recorded)
        if asked and conversation.queue in ([], [] if inclusive else [turn_id]):
            if not inclusive:
                conversation.entries = conversation.entries_before(turn_id)
            return
    raise ConflictError(f"Turn {next(iter(conversation.queue), turn_id)} is not over. Wait for it, or cancel it.")
