"""An erasure finds what to take through the index, so it first mends that from the log."""

from collections.abc import Callable, Collection, Iterator, Mapping

from turnlog.commands.erasure.receipt import Scope
from turnlog.commands.ports.admin import Misindexed, Rows
from turnlog.domain.conversation.batch import Batch
from turnlog.domain.events.base import Identity
from turnlog.domain.events.conversation import MessagesAddedEvent, TurnQueuedEvent
from turnlog.domain.owner import Owner


def in_whole_log(scope: Scope, rows: Rows) -> list[Misindexed]:
    """The aggregates whose row is wrong. This reads the first event of every aggregate, whoever owns it."""
    wrong = _wrong_among(None, scope.tenant_id, scope.user_id, scope.stream_id, rows)
    if strays := set(rows.unindexed()).difference(found.aggregate_id for found in wrong):
        conversation_ids = rows.select(scope.tenant_id, scope.user_id, "conversation")
        wrong += (found for found in _unindexed_parts(rows, conversation_ids) if found.aggregate_id in strays)
    return wrong


def in_conversations(
    conversation_ids: Collection[str],
    derived_ids: Mapping[str, Callable[[str], str]],
    owner: Owner,
    stream_id: str | None,
    rows: Rows,
) -> list[Misindexed]:
    """Among all that would go with these conversations of one user, by the log or by the index."""
    suspects = {part for key in conversation_ids for part in parts_of(rows, key)}
    suspects.update(derive(key) for key in conversation_ids for derive in derived_ids.values())
    # A turn looks like a leftover of an earlier erasure if its own row is wrong, or its conversation's.
    for key, row in rows.aggregates([*rows.orphans(*owner), *rows.orphans(*owner, Batch.kind)]).items():
        suspects |= {key, row.identity.conversation_id or key}
    wrong = _wrong_among(suspects, *owner, stream_id, rows)
    known = {found.aggregate_id for found in wrong}
    return wrong + [found for found in _unindexed_parts(rows, conversation_ids) if found.aggregate_id not in known]


def parts_of(rows: Rows, conversation_id: str) -> set[str]:
    """The conversation, what the index puts in it, and the turns and batches that its own events name."""
    return {conversation_id, *rows.belonging_to([conversation_id]), *_named_parts(rows, conversation_id)}


def owner_of(found: Misindexed, tenant_id: str | None, user_id: str | None, rows: Rows) -> Owner:
    """Whose it is to one who asks about this tenant or user. The first event may itself be the damaged row."""
    aggregate_id, indexed, logged = found
    if indexed is None or logged.owner == indexed.owner:
        return logged.owner
    if logged.conversation_id:
        others = rows.live({*rows.belonging_to([logged.conversation_id])} - {aggregate_id}).values()
        if len(agreed := {row.identity.owner for row in others} & {logged.owner, indexed.owner}) == 1:
            return agreed.pop()
    # With no witness, only a question about one of the two settles it. An owner of nothing else is a garbled name.
    if tenant_id is not None and logged.matches(tenant_id, user_id):
        return logged.owner
    return logged.owner if indexed.matches(tenant_id, user_id) and rows.select(*logged.owner) else indexed.owner


def _wrong_among(
    only: Collection[str] | None, tenant_id: str | None, user_id: str | None, stream_id: str | None, rows: Rows
) -> list[Misindexed]:
    return [
        found
        for found in rows.misindexed(only)
        if owner_of(found, tenant_id, user_id, rows) == found.logged.owner
        and not _may_be_right(found, stream_id if found.logged.matches(tenant_id, user_id) else None, rows)
    ]


def _may_be_right(found: Misindexed, stream_id: str | None, rows: Rows) -> bool:
    """Whether the first event may as well be the damaged row."""
    _, indexed, logged = found
    if indexed is None:
        return False
    if logged.kind == "conversation" and indexed == logged._replace(key=indexed.key):
        return stream_id != logged.key  # It goes by the name that its user knows.
    if indexed == logged._replace(conversation_id=indexed.conversation_id):
        known = rows.aggregates([key for key in (indexed.conversation_id, logged.conversation_id) if key])
        return known.keys() == {indexed.conversation_id}
    return False


def _unindexed_parts(rows: Rows, conversation_ids: Collection[str]) -> Iterator[Misindexed]:
    """If the first event of a turn or a batch is lost too, only its conversation still says whose it is."""
    for key, row in rows.live(conversation_ids).items():
        kinds = _named_parts(rows, key)
        for part in kinds.keys() - rows.aggregates(kinds).keys():
            yield Misindexed(part, None, Identity(kinds[part], *row.identity.owner, key))


def _named_parts(rows: Rows, conversation_id: str) -> dict[str, str]:
    """By id, their kind."""
    kinds = {}
    for item in rows.readable([conversation_id], [TurnQueuedEvent.type, MessagesAddedEvent.type]):
        if isinstance(item.event, TurnQueuedEvent):
            kinds[item.event.operation_id] = "turn"
        elif isinstance(item.event, MessagesAddedEvent):
            kinds[item.event.batch_id] = Batch.kind
    return kinds
