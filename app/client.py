"""What one user of one tenant can do."""

from collections.abc import AsyncGenerator, Collection, Iterable, Mapping
from dataclasses import replace
from datetime import date, datetime
from typing import Any, Literal, Unpack

from turnlog.commands.add_messages import Added
from turnlog.commands.agent.typed_answer import as_type
from turnlog.commands.erasure.receipt import Receipt, Scope
from turnlog.commands.follow_conversation import Change
from turnlog.commands.follow_turn import TurnOutcome
from turnlog.commands.memory.memory import Memory
from turnlog.commands.send_message import Started, TurnArguments, as_submission
from turnlog.commands.strategy.experiments import Experiments
from turnlog.commands.strategy.strategies import Strategies
from turnlog.domain.errors import InvalidInputError
from turnlog.domain.events.base import Event, Logged, TimestampedEvent
from turnlog.domain.events.record import Rating
from turnlog.domain.options import Mention
from turnlog.domain.owner import Owner, check_name
from turnlog.internals import Internals
from turnlog.projections.streams.views import ApprovalView, ConversationView, MessageView, OperationView
from turnlog.projections.usage import GROUPS, UsageRow


class Client:
    """One user's conversations, turns, memory and strategies. Make it with `app.as_user`.

    Anything of another owner behaves as if it did not exist. Any method that reaches the log raises
    `ConfigurationError` while the application is closed, and `UnavailableError` while the database or a read model
    can't answer.
    """

    def __init__(self, inside: Internals, owner: Owner, claims: Mapping[str, Any] | None = None) -> None:
        self._inside = inside
        self._owner = owner
        self._claims = claims or {}

    @property
    def tenant_id(self) -> str:
        """The tenant that this client acts in."""
        return self._owner.tenant_id

    @property
    def user_id(self) -> str:
        """The user that this client acts as."""
        return self._owner.user_id

    # Turns

    async def start_chat_stream(
        self,
        message: str,
        stream_id: str | None = None,
        *,
        strategy_id: str | None = None,
        **arguments: Unpack[TurnArguments],
    ) -> Started:
        """Accept a message durably. Its turn then runs by itself, whether or not anyone follows it.

        Args:
            message: What the user wrote.
            stream_id: Your id for the conversation, which is made if it is new. None starts one with a random id.
            strategy_id: Another name for `stream_id`, as in the HTTP API.
            **arguments: The turn's options, metadata, mentions and attachments. `docs/embedding.md` lists them.

        Returns:
            `(operation_id, stream_id)`.

        Raises:
            InvalidInputError: The message or an argument is wrong, or past a limit. Nothing is stored.
            ConfigurationError: The domain is unknown.
            ConversationBusyError: A turn is unfinished, and `on_busy` is `reject`.
            Refused: `on_input` refused the message.
        """
        if strategy_id is not None and stream_id not in (None, strategy_id):
            raise InvalidInputError("stream_id and strategy_id are two names for one conversation. Give one of them.")
        stream_id = stream_id if strategy_id is None else strategy_id
        submission = as_submission(message, stream_id, arguments, claims=self._claims)
        return await self._inside.parts.sender.send(self._owner, submission)

    async def trigger(self, stream_id: str, note: str, **arguments: Unpack[TurnArguments]) -> Started:
        """Start a turn that no user began. It queues like any message, but denies no approval that waits.

        Args:
            stream_id: Your id for the conversation, which is made if it is new.
            note: What the application tells the model. No client is shown it.
            **arguments: As for `start_chat_stream`, but for `attachments`.

        Returns:
            `(operation_id, stream_id)`.

        Raises:
            InvalidInputError: The note or an argument is wrong, or past a limit. Nothing is stored.
            ConversationBusyError: A turn is unfinished, and `on_busy` is `reject`.
            Refused: `on_input` refused the note.
        """
        stream_id = check_name("stream_id", stream_id)
        submission = as_submission(note, stream_id, arguments, claims=self._claims, triggered=True)
        return await self._inside.parts.sender.send(self._owner, submission)

    def subscribe(self, operation_id: str, after: int = 0) -> AsyncGenerator[TimestampedEvent, None]:
        """Follow a turn, live or long past.

        Args:
            operation_id: The turn.
            after: The `version` of the last event that you saw, or 0 to start from the first.

        Yields:
            Its events, up to `message_end`.

        Raises:
            NotFoundError: There is no such turn.
        """
        return self._inside.parts.turns.subscribe(self._owner, operation_id, after)

    async def ask(
        self,
        message: str,
        stream_id: str | None = None,
        *,
        strategy_id: str | None = None,
        **arguments: Unpack[TurnArguments],
    ) -> TurnOutcome:
        """Start a turn and `wait` for it.

        Args:
            message: What the user wrote.
            stream_id: Your id for the conversation, which is made if it is new. None starts one with a random id.
            strategy_id: Another name for `stream_id`, as in the HTTP API.
            **arguments: The turn's options, metadata, mentions and attachments. `docs/embedding.md` lists them.

        Returns:
            The outcome. A turn that fails does not raise: its `status` is `failed`.

        Raises:
            InvalidInputError: The message or an argument is wrong, or past a limit. Nothing is stored.
            ConfigurationError: The domain is unknown.
            ConversationBusyError: A turn is unfinished, and `on_busy` is `reject`.
            Refused: `on_input` refused the message.
        """
        started = await self.start_chat_stream(message, stream_id, strategy_id=strategy_id, **arguments)
        return await self.wait(started.operation_id, output_type=arguments.get("output_type"))

    async def wait(self, operation_id: str, *, output_type: object = None) -> TurnOutcome:
        """Wait until a turn has ended, or is `waiting` for a decision or a result from outside.

        Args:
            operation_id: The turn.
            output_type: The type to give `output` as. By default it is plain JSON values.

        Returns:
            The outcome.

        Raises:
            NotFoundError: There is no such turn.
            OutputError: The answer breaks a rule of `output_type` that its schema does not hold.
        """
        outcome = await self._inside.parts.turns.wait(self._owner, operation_id)
        if output_type is None or outcome.status != "completed" or outcome.stop_reason == "refusal":
            return outcome
        return replace(outcome, output=as_type(output_type, outcome.output))

    async def cancel_chat_operation(self, operation_id: str) -> bool:
        """Stop a turn, wherever it runs. What it has said so far is kept.

        Args:
            operation_id: The turn.

        Returns:
            False if it was already over, or is unknown.
        """
        return await self._inside.parts.canceller.cancel(self._owner, operation_id)

    async def decide(
        self, operation_id: str, tool_call_id: str, approve: bool = True, *, reason: str | None = None
    ) -> bool:
        """Approve or deny a waiting call.

        Args:
            operation_id: The turn.
            tool_call_id: The call, from `outcome.approvals` or `approvals()`.
            approve: False denies it.
            reason: Kept in the log. The model is told it with a denial.

        Returns:
            False if it is too late: the call is decided or expired, or its turn is over. Nothing changes then.

        Raises:
            NotFoundError: There is no such turn, or no such call waits.
            ForbiddenError: Only an operator may decide this call.
        """
        decider = self._inside.parts.decider
        return await decider.decide(self._owner, operation_id, tool_call_id, approve, actor=self.user_id, reason=reason)

    async def resolve(self, operation_id: str, tool_call_id: str, result: object, *, error: bool = False) -> bool:
        """Give a deferred call, or a call of a client's tool, its result. It may come before the tool has returned.

        Args:
            operation_id: The turn. For a child's call, either the child or the turn above it.
            tool_call_id: The call, from `ctx.tool_call_id` or `outcome.pending`.
            result: A string, or anything that has a JSON form.
            error: The call failed, and `result` says why.

        Returns:
            False if it is too late: the call has a result or has expired, or its turn is over. Nothing changes then.

        Raises:
            NotFoundError: There is no such turn, or no such call has started.
            ConflictError: A child turn answers the call.
            InvalidInputError: The result has no JSON form, or is too large.
            Refused: `on_tool_result` refused it. The call goes on waiting.
        """
        resolver = self._inside.parts.resolver
        return await resolver.resolve(self._owner, operation_id, tool_call_id, result, error=error, actor=self.user_id)

    # Events outside a turn

    async def record(
        self,
        event: Event,
        *,
        stream_id: str | None = None,
        operation_id: str | None = None,
        idempotency_key: str | None = None,
    ) -> Logged:
        """Add one of your own events to the log. It is exported and erased with what it names, else with this user.

        Args:
            event: An instance of a class in the application's `events`.
            stream_id: The conversation that it is about.
            operation_id: The turn that it is about, in place of a conversation.
            idempotency_key: If this user has recorded with it before, nothing is added.

        Returns:
            The event as it is logged, or the one that the key recorded before.

        Raises:
            NotFoundError: There is no such conversation or turn.
            InvalidInputError: The event is not registered, is too large, or would not be read back as it is.
        """
        return await self._inside.parts.recorder.record(self._owner, event, stream_id, operation_id, idempotency_key)

    async def rate(
        self,
        operation_id: str,
        rating: Rating | None,
        *,
        comment: str | None = None,
        idempotency_key: str | None = None,
    ) -> Logged:
        """Rate a turn. This replaces an earlier rating and its comment.

        Args:
            operation_id: The turn.
            rating: `up` or `down`. None withdraws an earlier one.
            comment: What the user wrote with it.
            idempotency_key: If this user has rated with it before, nothing is added.

        Returns:
            The `turn_rated` event as it is logged.

        Raises:
            NotFoundError: There is no such turn.
            InvalidInputError: The rating is wrong, or the comment is too long.
        """
        return await self._inside.parts.recorder.rate(self._owner, operation_id, rating, comment, idempotency_key)

    # Conversations

    async def add_message(
        self,
        stream_id: str,
        text: str,
        *,
        role: Literal["user", "assistant"] = "user",
        author: str | None = None,
        at: datetime | str | None = None,
        idempotency_key: str | None = None,
    ) -> Added:
        """Add a message with no model call. It comes after every turn that is running or queued.

        Args:
            stream_id: Your id for the conversation, which is made if it is new.
            text: The message.
            role: Whose it is to the model.
            author: Your own name for who wrote it, such as `agent:7`. Clients are shown it, and the model is not.
            at: When it was written, if not now. A naive time counts as UTC.
            idempotency_key: If it has added to this conversation before, nothing is added.

        Returns:
            The message's id, in `message_ids`.

        Raises:
            InvalidInputError: An argument is wrong, or past a limit. Nothing is stored.
            Refused: The guard of its role refused the message.
        """
        return await self._inside.parts.adder.add(
            self._owner, self._claims, stream_id, text, role=role, author=author, at=at, key=idempotency_key
        )

    async def import_messages(
        self, stream_id: str, messages: Iterable[object], *, idempotency_key: str | None = None
    ) -> Added:
        """Add an old history to the end of a conversation, all or none. No model is called.

        Args:
            stream_id: Your id for the conversation, which is made if it is new.
            messages: Dicts or SDK objects in the shapes of OpenAI or Anthropic. A dict may also have `at` and `author`.
            idempotency_key: If it has added to this conversation before, nothing is added.

        Returns:
            The messages' ids, and what was left out, such as a system prompt.

        Raises:
            InvalidInputError: A message is malformed or past a limit. The error gives its index.
            Refused: A guard refused a message. The error gives its index.
        """
        return await self._inside.parts.adder.import_(self._owner, self._claims, stream_id, messages, idempotency_key)

    def follow(self, stream_id: str, after: int | Literal["now"] | None = 0) -> AsyncGenerator[Change, None]:
        """Follow a whole conversation: its turns' events, added messages, edits, renames and its deletion.

        Args:
            stream_id: The conversation.
            after: The `cursor` of the last change that you saw, or of the conversation. 0 starts from its beginning.

        Yields:
            Each change in the log's order, up to `conversation_deleted`.

        Raises:
            NotFoundError: There is no such conversation.
            InvalidInputError: `after` is no cursor of this log.
        """
        return self._inside.parts.follower.follow(self._owner, stream_id, after)

    async def rename(self, stream_id: str, title: str) -> None:
        """Give a conversation a title.

        Args:
            stream_id: The conversation.
            title: 1 to 255 characters.

        Raises:
            NotFoundError: There is no such conversation.
            InvalidInputError: The title is blank or too long.
        """
        conversations, stream_id = self._inside.parts.conversations, check_name("stream_id", stream_id)
        await conversations.update_stream(self._owner, stream_id, lambda conversation: conversation.rename(title))

    async def fork(self, operation_id: str, *, new_stream_id: str | None = None) -> str:
        """Start a conversation that shares the history up to and including a turn.

        Args:
            operation_id: The turn.
            new_stream_id: The fork's id. By default, a random one.

        Returns:
            The fork's stream id.

        Raises:
            NotFoundError: There is no such turn.
            ConflictError: The turn is unfinished or detached, or the stream id is taken.
        """
        return await self._inside.parts.forker.fork(self._owner, operation_id, new_stream_id)

    async def edit(
        self,
        operation_id: str,
        message: str,
        *,
        stream_id: str | None = None,
        fork: bool = False,
        last_seen: str | None = None,
        **arguments: Unpack[TurnArguments],
    ) -> Started:
        """Ask another message in a turn's place. That turn and all after it leave the conversation, and stay in the
        log.

        Args:
            operation_id: The turn.
            message: The new message.
            stream_id: The conversation to change, where that is a fork that shares the turn.
            fork: Leave the conversation as it is, and ask in a new fork.
            last_seen: The id of the last turn or added message that the user has seen. No later one is dropped.
            **arguments: As for `start_chat_stream`. Those left out are the old turn's.

        Returns:
            `(operation_id, stream_id)` of the new turn.

        Raises:
            NotFoundError: There is no such turn among the conversation's messages.
            ConflictError: The turn is part of the conversation's summary, and can be asked again only in a fork.
                Or there is a message after `last_seen`.
            InvalidInputError: The message or an argument is wrong, or past a limit. Nothing is stored.
        """
        if message is None:
            raise InvalidInputError("A message is a string, not NoneType.")
        editor = self._inside.parts.editor
        return await editor.ask_again(
            self._owner, operation_id, message, stream_id, fork, arguments, self._claims, last_seen
        )

    async def regenerate(
        self,
        operation_id: str,
        *,
        stream_id: str | None = None,
        fork: bool = False,
        last_seen: str | None = None,
        **arguments: Unpack[TurnArguments],
    ) -> Started:
        """Ask a turn's message again, for another answer. It is `edit` with the same message.

        Args:
            operation_id: The turn.
            stream_id: The conversation to change, where that is a fork that shares the turn.
            fork: Leave the conversation as it is, and ask in a new fork.
            last_seen: The id of the last turn or added message that the user has seen. No later one is dropped.
            **arguments: As for `start_chat_stream`. Those left out are the old turn's.

        Returns:
            `(operation_id, stream_id)` of the new turn.

        Raises:
            NotFoundError: There is no such turn among the conversation's messages.
            ConflictError: The turn is part of the conversation's summary, and can be asked again only in a fork.
                Or there is a message after `last_seen`.
            InvalidInputError: The message or an argument is wrong, or past a limit. Nothing is stored.
        """
        editor = self._inside.parts.editor
        return await editor.ask_again(
            self._owner, operation_id, None, stream_id, fork, arguments, self._claims, last_seen
        )

    async def delete(self, stream_id: str) -> Receipt:
        """Erase a conversation, with its strategy and what memory learned from it. Its forks stay whole.

        If it is cut off, or leaves something `pending`, call it again.

        Args:
            stream_id: The conversation.

        Returns:
            What was erased, and what could not be cleared just now.

        Raises:
            NotFoundError: There is no such conversation.
        """
        return await self._inside.parts.eraser.delete(Scope(*self._owner, check_name("stream_id", stream_id)))

    # Queries

    async def conversations(
        self,
        *,
        search: str | None = None,
        site_id: str | None = None,
        limit: int | None = None,
        before: int | None = None,
    ) -> list[ConversationView]:
        """List conversations.

        Args:
            search: Words that are each in its title, or in a message or answer that it shows.
            site_id: Only those on this site.
            limit: The most to give. None gives all.
            before: The `cursor` of the last one on the previous page.

        Returns:
            The most recently active first.

        Raises:
            InvalidInputError: A filter or a page argument is wrong.
        """
        queries = self._inside.parts.queries
        return await queries.conversations(*self._owner, search=search, site_id=site_id, limit=limit, before=before)

    async def conversation(self, stream_id: str) -> ConversationView:
        """Look up a conversation.

        Args:
            stream_id: The conversation.

        Returns:
            Its title, model, times and number of turns.

        Raises:
            NotFoundError: There is no such conversation.
        """
        return await self._inside.parts.queries.conversation(self._owner, stream_id)

    async def messages(
        self, stream_id: str, *, limit: int | None = None, before: int | None = None
    ) -> list[MessageView]:
        """Read a conversation's messages.

        Args:
            stream_id: The conversation.
            limit: Only the last so many turns. None gives all.
            before: A message's `cursor`. Only earlier turns are given.

        Returns:
            The oldest first, and none for an unknown id.

        Raises:
            InvalidInputError: `limit` or `before` is wrong.
        """
        return await self._inside.parts.queries.messages(self._owner, stream_id, limit, before)

    async def operation(self, operation_id: str) -> OperationView:
        """Look up a turn.

        Args:
            operation_id: The turn.

        Returns:
            Its status, message, answer, tool calls and usage.

        Raises:
            NotFoundError: There is no such turn.
        """
        return await self._inside.parts.queries.operation(*self._owner, operation_id)

    async def active_operations(self, stream_id: str | None = None) -> list[OperationView]:
        """List the turns that are queued, running or waiting, without their children.

        Args:
            stream_id: Only this conversation's.

        Returns:
            The oldest first.
        """
        found = await self._inside.parts.queries.operations(*self._owner, stream_id=stream_id, unfinished=True)
        return [turn for turn in reversed(found) if turn.parent_id is None]

    async def approvals(self) -> list[ApprovalView]:
        """List the tool calls that wait for a decision.

        Returns:
            The oldest first.
        """
        return await self._inside.parts.queries.approvals(*self._owner)

    async def usage(
        self,
        *,
        model: str | None = None,
        since: date | None = None,
        until: date | None = None,
        by: Collection[str] = GROUPS,
    ) -> list[UsageRow]:
        """Total this user's tokens and cost.

        Args:
            model: Only this model's.
            since: The first UTC day.
            until: The last UTC day, which is included.
            by: What to group by: any of `tenant`, `user`, `model` and `day`.

        Returns:
            A row for each group.

        Raises:
            InvalidInputError: A day or a group is wrong.
        """
        return await self._inside.parts.queries.usage(*self._owner, by, model=model, since=since, until=until)

    # Memory and strategies

    @property
    def memory(self) -> Memory:
        """What is remembered about this user."""
        return Memory(lambda: self._inside.parts.memory, self._owner)

    @property
    def strategies(self) -> Strategies:
        """This user's search strategies, one for each conversation."""
        return Strategies(self._inside.parts.strategies, self._inside.parts.read_models, self._owner)

    @property
    def experiments(self) -> Experiments:
        """This user's evaluations of strategies against control lists."""
        return Experiments(self._inside.parts.strategies, self._inside.parts.read_models, self._owner)

    async def build_mention_context(self, mentions: Iterable[Mention | Mapping[str, Any]] | None) -> str:
        """Describe entities as a turn that mentions them would. A resolver gets only these, the owner and claims.

        Args:
            mentions: Each with a `type` and an `id`.

        Returns:
            Markdown for those that are this user's, or `""` if none is.

        Raises:
            InvalidInputError: A mention is malformed, or there are too many.
        """
        return await self._inside.parts.mentions.build_context(self._owner, mentions, self._claims)
