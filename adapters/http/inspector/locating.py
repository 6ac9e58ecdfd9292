"""Where any id is to be found: whose it is, in which conversation, and at which place there. It reads only the log."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, cast

from fastapi import APIRouter, Query

from turnlog.adapters.http.auth import CurrentCaller
from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.gateway import Gateway
from turnlog.commands.branching.past import forks_of, inherited
from turnlog.commands.ports.admin import Rows
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.conversation.branching import ShownEntries
from turnlog.domain.errors import NotFoundError
from turnlog.domain.events import conversation as events
from turnlog.domain.events.base import Identity, holder_of, is_reference, reference
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.owner import Owner

_ENTRIES_AFTER = 20
"""How many entries follow the wanted one on the page of messages that is named for it."""
_BRANCH_REACH = 10
_MOST_NAMESAKES = 50

_Name = Annotated[str | None, Query(min_length=1, max_length=1_000, pattern=r"^[^\x00]*$")]
Place = dict[str, Any]


def add_routes(router: APIRouter, gateway: Gateway) -> None:
    @router.get("/locate")
    async def locate(
        caller: CurrentCaller,
        wanted: Annotated[str, Query(alias="id", min_length=1, max_length=1_000, pattern=r"^[^\x00]*$")],
        user: _Name = None,
        stream: _Name = None,
    ) -> list[Place]:
        """The places of a turn, a message or a conversation. Only a stream id can have several, one for each user.

        A turn that forks share is looked for in the conversation `stream` of `user` first.
        """
        found = await gateway.use_cases.turns.store.admin.read(
            lambda rows: _by_own_id(rows, caller, wanted, user, stream) or _by_stream_id(rows, caller, wanted)
        )
        if not found:
            raise NotFoundError(f"There is no turn, message or conversation {wanted!r} that you may see.")
        return found


def _by_own_id(rows: Rows, caller: Caller, wanted: str, user: str | None, stream: str | None) -> list[Place]:
    holder = holder_of(wanted)
    row = rows.aggregates([holder]).get(holder)
    if row is None:
        return []
    identity = row.identity
    if row.erased or not identity.matches(caller.tenant_id, None if caller.admin else caller.user_id):
        return []
    if wanted == holder and identity.kind == Conversation.kind:
        return [_address(identity)]
    entry, own = wanted, {"message": wanted}
    if is_reference(wanted):
        version = wanted.partition("@")[2]
        stored = rows.event_at(wanted) if version.isascii() and version.isdigit() and len(version) < 10 else None
        if not isinstance(stored, events.MessageRememberedEvent):
            return []
    elif identity.kind == "turn":
        entry = cast(UserMessageEvent, rows.event_at(reference(wanted, 1))).root_id or wanted
        own = {"turn": wanted}
    else:
        return []
    for conversation_id in _candidates(rows, identity, stream if user in (None, identity.user_id) else None):
        conversation = rows.live([conversation_id]).get(conversation_id)
        if conversation and (place := _place_in(rows, conversation_id, entry)):
            return [{**_address(conversation.identity), **own, "entry": entry, **place}]
    return []


def _by_stream_id(rows: Rows, caller: Caller, stream_id: str) -> list[Place]:
    ids = rows.select(caller.tenant_id, None if caller.admin else caller.user_id, Conversation.kind, stream_id)
    found = rows.live(ids[-_MOST_NAMESAKES:])
    return sorted((_address(row.identity) for row in found.values()), key=lambda place: place["user"])


def _address(conversation: Identity) -> Place:
    return {"user": conversation.user_id, "stream": conversation.key}


def _candidates(rows: Rows, entry: Identity, stream: str | None) -> Iterator[str]:
    """The conversation that was named, the entry's own, and the forks, which keep it when its own is deleted."""
    owner: Owner = entry.owner
    if stream and (named := rows.find(Conversation.kind, owner, stream)):
        yield named
    if entry.conversation_id:
        yield entry.conversation_id
    for fork_id, point in forks_of(rows, owner).items():
        if any(span.conversation_id == entry.conversation_id for span in point.shared):
            yield fork_id


def _place_in(rows: Rows, conversation_id: str, entry: str) -> Place | None:
    """`anchor` is the entry itself if it is shown. Else it is the shown one that the entry's `branch` follows."""
    now, then, standing = _now_and_then(rows, conversation_id, entry)
    if entry in now:
        return {"standing": "shown", "anchor": entry, "before": _page_around(rows, now, now.index(entry))}
    if entry not in then:
        return None
    shown, place = set(now), then.index(entry)
    first = _first(range(place, -1, -1), lambda index: then[index] in shown, -1) + 1
    end = _first(range(place, len(then)), lambda index: then[index] in shown, len(then))
    anchor = then[first - 1] if first else None
    branch = then[max(first, place - _BRANCH_REACH) : min(end, place + _BRANCH_REACH + 1)]
    return {
        "standing": standing,
        "anchor": anchor,
        "before": _page_around(rows, now, now.index(anchor) if anchor else 0),
        "branch": [_member(rows, member) for member in branch],
        "leftOut": max(place - _BRANCH_REACH - first, 0),
    }


def _now_and_then(rows: Rows, conversation_id: str, entry: str) -> tuple[list[str], list[str], str]:
    """What the conversation shows, what it showed when it last had the entry, and why it does not have it now."""
    shown, then, standing, was_removal = inherited(rows, conversation_id), [], "replaced", False
    for recorded in rows.history(conversation_id, types=ShownEntries.TYPES):
        event = recorded.event
        # One edit forgets a run of entries, and the branch is what stood before the first of them.
        is_removal = isinstance(event, events.EntryForgottenEvent | events.HistoryClearedEvent)
        if is_removal and not was_removal and entry in (ids := shown.ids):
            then = ids
        elif isinstance(event, events.TurnQueuedEvent) and event.detached and event.operation_id == entry:
            then, standing = [*shown.ids, entry], "detached"
        was_removal = is_removal
        shown.apply(recorded)
    return shown.ids, then, standing


def _first(indexes: range, holds: Callable[[int], bool], default: int) -> int:
    return next(filter(holds, indexes), default)


def _page_around(rows: Rows, entries: Sequence[str], place: int) -> int | None:
    """The `before` of a page of messages that has this place, or None for the last page."""
    for entry in entries[place + _ENTRIES_AFTER + 1 :]:
        holder, _, version = entry.partition("@")
        return rows.position(holder, int(version or 1))
    return None


def _member(rows: Rows, entry: str) -> dict[str, Any]:
    """A turn's id, by which its events are read, or a whole message as `/messages` gives it."""
    if not is_reference(entry):
        return {"operationId": entry}
    event = rows.event_at(entry)
    said = event.model_dump(include={"role", "content", "author"}) if event else {}
    return {"messageId": entry, "status": "completed", "role": "user", "content": "", **said}
