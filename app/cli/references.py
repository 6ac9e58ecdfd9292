"""Ids as we print them. `op_1a2b@9` is a reference: an aggregate's id, and the version of one of its events."""

import re
import shlex
from typing import TYPE_CHECKING

from turnlog.domain.errors import NotFoundError

if TYPE_CHECKING:
    from turnlog.commands.ports.admin import Rows
    from turnlog.commands.ports.store import EventStore

# A message goes on after a reference, so its punctuation is often copied too.
_REFERENCE = re.compile(r"(.+)@([0-9]{1,9})[:,.]?")


async def resolve(
    store: "EventStore", text: str, tenant_id: str | None = None, user_id: str | None = None
) -> tuple[str, int | None]:
    """A reference's aggregate id and version. Other text comes back whole, as does an id that only looks like one."""
    found = _REFERENCE.fullmatch(text) if text.isprintable() else None
    if found is None:
        return text, None

    def is_meant(rows: "Rows") -> bool:
        known = rows.aggregates([text, found[1]])
        return set(known) == {found[1]} and not rows.select(tenant_id, user_id, "conversation", text)

    return (found[1], int(found[2])) if await store.admin.read(is_meant) else (text, None)


async def turn_or_id(store: "EventStore", text: str, tenant_id: str | None = None, user_id: str | None = None) -> str:
    """The turn that a reference's event is about, or else what `resolve` gives as the id."""
    aggregate_id, version = await resolve(store, text, tenant_id, user_id)
    identity = await store.identity(aggregate_id) if version else None
    if identity is None or identity.kind == "turn":
        return aggregate_id
    event = await store.event_at(f"{aggregate_id}@{version}")
    return getattr(event, "operation_id", None) or aggregate_id


async def named_turn(store: "EventStore", text: str, *, where: str, hint: str) -> str:
    """The operation id that an id or a reference names. `where` and `hint` are for the error if there is none."""
    operation_id = await turn_or_id(store, text)
    identity = await store.identity(operation_id) if operation_id.isprintable() else None
    if identity is None:
        shown = text[:200]
        raise NotFoundError(f"No turn {shown if shlex.quote(shown) == shown else repr(shown)} in {where}. {hint}")
    if identity.kind != "turn":
        what = f"it is of the kind {identity.kind}"
        raise NotFoundError(f"No turn {text} in {where}: {what}. See it with: turnlog replay {shlex.quote(text)}")
    return operation_id
