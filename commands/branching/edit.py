"""Asking again from an earlier point: an edited message, or the same one for another answer."""

import base64
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from turnlog.commands.agent.hooks import BranchHook, BranchPoint, DropHook
from turnlog.commands.attachments import Attachment, Attachments
from turnlog.commands.branching.fork import Forker
from turnlog.commands.branching.past import branch_point, shown_by
from turnlog.commands.cancel_turn import TurnCanceller
from turnlog.commands.follow_turn import TurnReader
from turnlog.commands.ports.admin import Admin, Rows
from turnlog.commands.runtime.conversations import Conversations
from turnlog.commands.send_message import MessageSender, Started, Submission, as_submission
from turnlog.domain.aggregate import Aggregate
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.errors import NotFoundError
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.owner import OPERATOR, Owner, check_name
from turnlog.domain.turn.aggregate import Turn


@dataclass(frozen=True)
class TurnEditor:
    admin: Admin
    conversations: Conversations
    attachments: Attachments
    turns: TurnReader
    sender: MessageSender
    canceller: TurnCanceller
    forker: Forker
    on_rewind: Sequence[BranchHook]
    before_dropping: Sequence[DropHook]

    async def ask_again(
        self,
        owner: Owner,
        operation_id: str,
        message: str | None,
        stream_id: str | None,
        fork: bool,
        arguments: Mapping[str, Any],
        claims: Mapping[str, Any],
        last_seen: str | None = None,
    ) -> Started:
        """The new turn has the old one's message and arguments, but for those that are given, and today's claims."""
        opening = await self.turns.opening(owner, operation_id)
        if arguments.get("model_override") or arguments.get("provider_override"):  # The two name one model together.
            arguments = {"model_override": None, "provider_override": None, **arguments}
        old = await self._arguments_of(opening)
        stream_id = opening.stream_id if stream_id is None else stream_id
        # A front end knows the message by its id, and may edit it again.
        submission = as_submission(
            await self._said(operation_id, opening) if message is None else message,
            stream_id,
            {**old, **arguments},
            message_id=opening.message_id or None,
            inherited=old.keys() - arguments.keys(),
            claims=claims,
            again=True,
            triggered=opening.triggered and message is None,
        )
        if fork:
            return await self._in_a_fork(owner, operation_id, submission)
        return await self.in_place(owner, operation_id, submission, last_seen)

    async def in_place(
        self, owner: Owner, operation_id: str, submission: Submission, last_seen: str | None = None
    ) -> Started:
        """The turn and all after it leave the history in the commit that accepts the new message."""
        stream_id = check_name("stream_id", submission.stream_id)
        if last_seen is not None:
            check_name("last_seen", last_seen)
        if isinstance(admitted := await self._admitted(owner, submission), Started):
            return admitted
        submission = admitted
        home = (await self.turns.opening(owner, operation_id)).conversation_id
        current = await self.conversations.find(owner, stream_id)
        if current is None:
            raise NotFoundError(f"No conversation {stream_id!r}.")

        async def taken_from(conversation: Conversation) -> list[str]:
            return await self.admin.read(
                lambda rows: shown_by(rows, conversation).from_turn_on(operation_id, conversation, last_seen)
            )

        def origin(rows: Rows) -> BranchPoint | None:
            """None for an erased conversation, whose features' earlier state went with it."""
            return branch_point(rows, home, operation_id, after=False) if rows.live([home]) else None

        async def rewind(conversation: Conversation) -> Sequence[Aggregate]:
            conversation.rewind(await taken_from(conversation))
            then = await self.admin.read(origin)
            return [aggregate for react in self.on_rewind if then for aggregate in await react(then, conversation)]

        doomed = await taken_from(current)
        if submission.on_busy != "reject":  # Or one of their tools could still change a feature's state afterwards.
            await self.canceller.cancel_and_wait([entry for entry in reversed(doomed) if entry in current.queue])
        for prepare in self.before_dropping:
            await prepare(owner, current.id, doomed)
        return await self.sender.send(owner, replace(submission, prepare=rewind))

    async def _in_a_fork(self, owner: Owner, operation_id: str, submission: Submission) -> Started:
        if isinstance(admitted := await self._admitted(owner, submission), Started):
            return admitted
        stream_id = await self.forker.fork(owner, operation_id, inclusive=False)
        return await self.sender.send(owner, replace(admitted, stream_id=stream_id))

    async def _admitted(self, owner: Owner, submission: Submission) -> Started | Submission:
        """A call that is refused or repeated must change nothing, so both are found out first."""
        fields = await self.sender.check(submission)
        if earlier := await self.sender.earlier(owner, submission):
            return earlier
        if self.sender.setup.guards:
            submission = await self.sender.guarded(owner, submission, fields, str(submission.stream_id))
            await self.sender.check(submission)
        return submission

    async def _said(self, operation_id: str, opening: UserMessageEvent) -> str:
        """The user's message, or the trigger's note."""
        if not opening.triggered:
            return opening.text
        return Turn.fold(await self.turns.events(OPERATOR, operation_id, until=2)).server_context.note or ""

    async def _arguments_of(self, opening: UserMessageEvent) -> dict[str, Any]:
        """What the turn was started with, beside its text and its idempotency key."""
        attachments = []
        for part in opening.attachments:
            with suppress(NotFoundError):
                stored = await self.attachments.load(OPERATOR, part.attachment_id)
                attachments.append(Attachment(base64.b64decode(stored.data), name=part.name))
        beside = {name: getattr(opening, name) for name in ("metadata", "site_id", "domain", "mentions")}
        beside["output_type"] = opening.output_schema
        return {**opening.options.model_dump(exclude_none=True), **beside, "attachments": attachments}
