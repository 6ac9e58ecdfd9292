"""An erasure finds what to take through the index, so it first mends that from the log."""

from collections.abc import Callable, Mapping

from turnlog.commands.erasure.receipt import Scope
from turnlog.commands.ports.admin import Misindexed, Rows
from turnlog.domain.events.conversation import TurnQueuedEvent


def in_whole_log(scope: Scope, rows: Rows) -> list[Misindexed]:
    """This reads the first event of every aggregate, whoever owns it."""
    return [found for found in rows.misindexed() if _is_the_index_wrong(found, scope, rows)]


def in_conversation(
    conversation_id: str, derived_ids: Mapping[str, Callable[[str], str]], scope: Scope, rows: Rows
) -> list[Misindexed]:
    """Among the parts that the conversation's own events and id lead to."""
    parts = [*queued_turns(rows, conversation_id), *(derive(conversation_id) for derive in derived_ids.values())]
    return [found for found in rows.misindexed(parts) if _is_the_index_wrong(found, scope, rows)]


def queued_turns(rows: Rows, conversation_id: str) -> list[str]:
    """By the conversation's own events, and not by the index."""
    queued = (item.event for item in rows.readable([conversation_id], [TurnQueuedEvent.type]))
    return [event.operation_id for event in queued if isinstance(event, TurnQueuedEvent)]


def _is_the_index_wrong(found: Misindexed, scope: Scope, rows: Rows) -> bool:
    """An event that names an owner of nothing else may itself be the damaged row, and must not escape by that."""
    logged = found.logged
    if found.indexed is None or logged.owner == found.indexed.owner:
        return True
    is_wanted = scope.tenant_id is not None and logged.matches(scope.tenant_id, scope.user_id)
    return is_wanted or bool(rows.select(*logged.owner))
