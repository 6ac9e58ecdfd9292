"""A new conversation that shares another's history up to a turn."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from turnlog.commands.agent.history import History
from turnlog.commands.agent.hooks import BranchHook, BranchPoint
from turnlog.commands.branching.past import branch_point, forks_of, inherited
from turnlog.commands.follow_turn import TurnReader
from turnlog.commands.ports.admin import Admin, Rows
from turnlog.commands.ports.store import LostCommitsError
from turnlog.commands.runtime.clock import new_id
from turnlog.commands.runtime.repository import Repository
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.conversation.branching import fold_to_turn
from turnlog.domain.errors import ConflictError, NotFoundError, VersionConflictError
from turnlog.domain.events.conversation import ContextCompactedEvent, Span
from turnlog.domain.events.turn import MessageEndEvent, UserMessageEvent
from turnlog.domain.owner import Owner, check_name


class _Origin(NamedTuple):
    parent: Conversation
    """With the context that it had at the turn."""
    shared: tuple[Span, ...]
    features_at: BranchPoint | None
    """None where the features' state of that time has been erased."""


@dataclass(frozen=True)
class Forker:
    admin: Admin
    repository: Repository
    turns: TurnReader
    history: History
    on_fork: Sequence[BranchHook]

    async def fork(
        self, owner: Owner, operation_id: str, stream_id: str | None = None, *, inclusive: bool = True
    ) -> str:
        """Give the fork's stream id. Unless `inclusive`, it has only what came before the turn."""
        stream_id = str(uuid.uuid4()) if stream_id is None else check_name("new_stream_id", stream_id)
        opening = await self.turns.opening(owner, operation_id)
        if opening.detached:
            raise ConflictError(f"Turn {operation_id} is a detached one, and so has no place in a conversation.")
        parent, shared, then = await self.admin.read(lambda rows: _origin(rows, opening, operation_id, inclusive))
        point = parent.fork_point(operation_id, shared, inclusive=inclusive)
        fork = Conversation.open(new_id("cv"), owner, stream_id, site_id=parent.site_id, fork=point)
        if summary := await self.history.summary(parent.summary):
            fork.compact(summary, None)  # A copy, since the parent's is erased with the parent.
        copies = [aggregate for copy in self.on_fork if then for aggregate in await copy(then, fork)]
        try:
            await self.repository.save(fork, *copies)
        except LostCommitsError:
            raise
        except VersionConflictError:
            # The store refuses a fork whose parent is erased, so an erasure either sees this fork or is seen by it.
            if not await self.admin.read(lambda rows: rows.live([parent.id])):
                raise NotFoundError(f"Turn {operation_id} has been erased.") from None
            raise ConflictError(
                f"There is already a conversation {stream_id!r}. A fork needs a new stream id."
            ) from None
        return stream_id


def _origin(rows: Rows, opening: UserMessageEvent, operation_id: str, inclusive: bool) -> _Origin:
    home = opening.conversation_id
    if not rows.live([home]):
        return _origin_in_a_fork(rows, opening.owner, operation_id, inclusive)
    parent, shown = Conversation(home), inherited(rows, home)
    fold_to_turn(parent, shown, rows.history(home), operation_id, inclusive=inclusive)
    shared = shown.up_to(operation_id, inclusive=inclusive)
    return _Origin(parent, shared, branch_point(rows, home, operation_id, after=inclusive))


def _origin_in_a_fork(rows: Rows, owner: Owner, operation_id: str, inclusive: bool) -> _Origin:
    """The turn's own conversation is erased, and a fork has kept the turn."""
    points = forks_of(rows, owner)
    # A fork that was made at this very turn comes first, as it began with the features' state of that time.
    for holder in sorted(points, key=lambda key: points[key].operation_id != operation_id):
        shown = inherited(rows, holder)
        if operation_id in (entries := shown.ids):
            break
    else:
        raise NotFoundError(f"No turn {operation_id!r}.")
    parent = Conversation(holder)
    for recorded in islice(rows.history(holder), 2):
        if recorded.originator_version == 1 or isinstance(recorded.event, ContextCompactedEvent):
            parent.apply(recorded)
    if operation_id in parent.entries:
        del parent.entries[parent.entries.index(operation_id) + inclusive :]
    else:
        del entries[entries.index(operation_id) + inclusive :]
        ends = rows.read_many(entries, (MessageEndEvent.type,))
        failed = {key for key, found in ends.items() if getattr(found[0].event, "status", None) == "failed"}
        parent.entries, parent.summary = [entry for entry in entries if entry not in failed], None
    same_place = (points[holder].operation_id, points[holder].inclusive) == (operation_id, inclusive)
    return _Origin(
        parent,
        shown.up_to(operation_id, inclusive=inclusive),
        BranchPoint(holder, position=None) if same_place else None,
    )
