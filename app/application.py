"""The application that a backend embeds."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import aclosing
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack

from turnlog import exports, serving
from turnlog.adapters.export.files import File
from turnlog.client import Client
from turnlog.commands.agent.fallback import Fallback
from turnlog.commands.agent.guards import ResultGuard, TextGuard
from turnlog.commands.agent.hooks import Domain
from turnlog.commands.agent.models import Agent, Callback
from turnlog.commands.agent.tools import Tool
from turnlog.commands.debugging.replay import Replay, whole_log
from turnlog.commands.erasure.preview import preview
from turnlog.commands.erasure.receipt import Receipt, Scope
from turnlog.commands.json_objects import json_object
from turnlog.commands.memory.memory import Memory
from turnlog.commands.mentions import Resolver
from turnlog.commands.operating.migrate import Migration, drop, migrate
from turnlog.commands.operating.rebuild import Rebuilt, rebuild
from turnlog.commands.operating.skip import Moved, Skipped, seek, skip
from turnlog.commands.operating.status import Status, status
from turnlog.commands.operating.verify import Report, verify
from turnlog.commands.ports.model import Model
from turnlog.commands.runtime.callbacks import check_callback
from turnlog.commands.runtime.consumers import Start, checked_consumer
from turnlog.commands.transfer.importing import Imported
from turnlog.domain.errors import ConfigurationError, InvalidInputError
from turnlog.domain.events.base import Event, Logged, TimestampedEvent
from turnlog.domain.owner import LONGEST_OWNER_ID, OPERATOR, Owner, check_name, check_owner
from turnlog.internals import Internals
from turnlog.projections.engine.building import Progress
from turnlog.projections.engine.status import ProjectorStatus
from turnlog.projections.ports import EVERYONE, Projector, Row
from turnlog.projections.streams.views import ApprovalView, ConversationView, OperationView
from turnlog.projections.usage import GROUPS, UsageRow
from turnlog.settings import SettingArguments
from turnlog.wiring import Arguments

if TYPE_CHECKING:
    from fastapi import APIRouter

    from turnlog.adapters.http.filtering import EventFilter
    from turnlog.blocking.application import BlockingTurnlog
    from turnlog.commands.debugging.report import Rerun
    from turnlog.commands.debugging.verdict import Verdict

H = TypeVar("H", bound=Callable[[Logged], Any])


class Turnlog:
    """A log, and the turns that run on it.

    Making one does no I/O. Use it inside `async with`, on one event loop. Its methods are an operator's and reach every
    user's data; `as_user` gives what one user may do. Any method that reaches the log raises `ConfigurationError` while
    the application is closed, and `UnavailableError` while the database or a read model can't answer.

    Args:
        dsn: A SQLite file's path, `sqlite:///PATH` or `postgresql://…`. By default `TURNLOG_DSN`, or `turnlog.db`.
        model: A model's name, a model object, a `Fallback`, or a callback that takes the turn's context and gives one.
        models: Further model objects that a turn may name.
        tools: Tools or plain functions, or a callback that takes the turn's context and gives them.
        system_prompt: Text, or a callback that takes the turn's context and gives it.
        before_model_call: Called with the turn's context before each model call. Raise `Refused` to fail the turn.
        agent: An object with `run(ctx)`, which answers in place of the built-in loop.
        domain: The domain of a message that names none.
        domains: Your own named prompts with tools.
        projectors: Your own read models.
        events: The classes of your own events.
        mentions: By type, a callback that takes the turn's context and an id, and gives that entity's text or None.
        on_input: A guard for what users write. Each guard takes the turn's context and a text before the log has it,
            and gives the text to keep or raises `Refused`.
        on_tool_result: A guard for tools' results.
        on_output: A guard for each sentence of an answer.
        worker: With False, it accepts and streams turns but runs none.
        create: With False, a database that does not exist is refused instead of made.
        **settings: Any setting of `docs/settings.md`.

    Raises:
        ConfigurationError: A setting, tool, callback, agent or event class is wrong.
    """

    def __init__(
        self,
        dsn: str | os.PathLike[str] | None = None,
        *,
        model: str | Model | Fallback | Callback | None = None,
        models: Sequence[Model] = (),
        tools: Sequence[Tool | Callable[..., Any]] | Callback = (),
        system_prompt: str | Callback = "",
        before_model_call: Callback | None = None,
        agent: Agent | None = None,
        domain: str = "generic",
        domains: Sequence[Domain] = (),
        projectors: Sequence[Projector] = (),
        events: Sequence[type[Event]] = (),
        mentions: Mapping[str, Resolver] | None = None,
        on_input: TextGuard | None = None,
        on_tool_result: ResultGuard | None = None,
        on_output: TextGuard | None = None,
        worker: bool = True,
        create: bool = True,
        **settings: Unpack[SettingArguments],
    ) -> None:
        answering = (model, models, tools, system_prompt, before_model_call, agent, domain, domains)
        guards = {"on_input": on_input, "on_tool_result": on_tool_result, "on_output": on_output}
        given = Arguments(dsn, *answering, projectors, events, mentions, worker, create, settings, guards)
        self._inside = Internals(given)

    async def __aenter__(self) -> Self:
        """Connect, make the tables if need be, and start the worker.

        Raises:
            ConfigurationError: It is open already, or a model, domain or projector is wrong.
            StoreError: The database is damaged, or not turnlog's.
            StoreUnavailableError: The database can't be reached.
        """
        await self._inside.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        """Let running turns finish for `drain_seconds`, and hand the rest over to other workers or a restart."""
        await self._inside.__aexit__()

    def sync(self) -> "BlockingTurnlog":
        """Use this application from code that has no event loop, such as Django, Flask, Celery or a script.

        This starts nothing. In a `with` block the application is open until the block ends. Without one it opens at the
        first call, and closes when the process exits.

        Returns:
            An object with this one's async methods as blocking ones, for any thread and any forked process.
        """
        from turnlog.blocking.application import BlockingTurnlog
        from turnlog.blocking.handle import Handle

        return BlockingTurnlog(Handle(self._inside), lambda: self)

    def configure(
        self, *, create_agent_fn: Callback | None = None, resolve_model_id_fn: Callback | None = None
    ) -> None:
        """Swap the agent, or the rule that gives a turn's model. None leaves one as it is.

        Args:
            create_agent_fn: Takes the turn's context, and gives an object with `run(ctx)`.
            resolve_model_id_fn: Takes the turn's context, and gives a model's id, or None for the usual choice.

        Raises:
            ConfigurationError: One can't be called with the context alone.
        """
        for name, given in (("create_agent_fn", create_agent_fn), ("resolve_model_id_fn", resolve_model_id_fn)):
            if given is not None:
                check_callback(name, given, "ctx")
        setup = self._inside.setup
        setup.create_agent = create_agent_fn or setup.create_agent
        setup.resolve_model_id = resolve_model_id_fn or setup.resolve_model_id

    def consumer(
        self,
        name: str,
        *,
        types: Collection[str] | None = None,
        start: Start = "end",
        timeout: float | None = 600,
    ) -> Callable[[H], H]:
        """Decorate a function, sync or async, that gets each event at least once and in order, on one worker at a time.

        If it raises, it gets the same event again after a pause. Rebuilds and imports don't feed it.

        Args:
            name: The name of its stored position, by which `status`, `skip` and `seek` know it.
            types: The event types that it gets. None gives all, internal ones too.
            start: Where a new consumer starts: at the log's `end`, or its `beginning`.
            timeout: The seconds after which a call counts as failed. None sets no limit.

        Returns:
            A decorator for a function that takes a `Logged`.

        Raises:
            ConfigurationError: The application is open, the name is taken, or an argument is wrong.
        """
        with_handler = checked_consumer(name, types, start, timeout, self._inside.setup.events)

        def register(handler: H) -> H:
            self._inside.add_consumer(with_handler(handler))
            return handler

        return register

    def as_user(self, tenant_id: str, user_id: str, *, claims: Mapping[str, Any] | None = None) -> Client:
        """Act as one user. This is cheap, and works before the application opens.

        Args:
            tenant_id: Your id for the user's organisation.
            user_id: Your id for the user, unique within the tenant.
            claims: What you know of the user, as JSON values. They are stored with each turn, as `ctx.claims`.

        Returns:
            A client that reaches only this user's data.

        Raises:
            InvalidInputError: An id is empty, too long or not valid text, or the claims are not JSON or too large.
        """
        return Client(
            self._inside, check_owner(tenant_id, user_id), json_object("claims", claims, self._inside.settings)
        )

    def shared_memory(self, tenant_id: str) -> Memory:
        """The entries that all of a tenant's users recall, and that only this can change.

        Args:
            tenant_id: The tenant.

        Returns:
            The same interface as `client.memory`.

        Raises:
            InvalidInputError: The id is empty, too long or not valid text.
        """
        owner = Owner.shared(check_name("tenant_id", tenant_id, LONGEST_OWNER_ID))
        return Memory(lambda: self._inside.parts.memory, owner)

    # Turns

    def subscribe(self, operation_id: str, after: int = 0) -> AsyncGenerator[TimestampedEvent, None]:
        """Follow anyone's turn, live or long past.

        Args:
            operation_id: The turn.
            after: The `version` of the last event that you saw, or 0 to start from the first.

        Yields:
            Its events up to `message_end`, internal ones too.

        Raises:
            NotFoundError: There is no such turn.
        """
        return self._inside.parts.turns.subscribe(OPERATOR, operation_id, after)

    async def cancel(self, operation_id: str) -> bool:
        """Stop anyone's turn, wherever it runs. What it has said so far is kept.

        Args:
            operation_id: The turn.

        Returns:
            False if it was already over, or is unknown.
        """
        return await self._inside.parts.canceller.cancel(OPERATOR, operation_id)

    async def decide(
        self,
        operation_id: str,
        tool_call_id: str,
        approve: bool = True,
        *,
        actor: str = "operator",
        reason: str | None = None,
    ) -> bool:
        """Approve or deny any waiting call, also one that its user may not.

        Args:
            operation_id: The turn.
            tool_call_id: The call, from `outcome.approvals` or `approvals()`.
            approve: False denies it.
            actor: Who decided, for the log.
            reason: Kept in the log. The model is told it with a denial.

        Returns:
            False if it is too late: the call is decided or expired, or its turn is over. Nothing changes then.

        Raises:
            NotFoundError: There is no such turn, or no such call waits.
        """
        decider, actor = self._inside.parts.decider, check_name("actor", actor)
        return await decider.decide(OPERATOR, operation_id, tool_call_id, approve, actor=actor, reason=reason)

    async def resolve(
        self, operation_id: str, tool_call_id: str, result: object, *, error: bool = False, actor: str = "operator"
    ) -> bool:
        """Give any deferred call, or a call of a client's tool, its result. It may come before the tool has returned.

        Args:
            operation_id: The turn. For a child's call, either the child or the turn above it.
            tool_call_id: The call, from `ctx.tool_call_id` or `outcome.pending`.
            result: A string, or anything that has a JSON form.
            error: The call failed, and `result` says why.
            actor: Who gave it, for the log.

        Returns:
            False if it is too late: the call has a result or has expired, or its turn is over. Nothing changes then.

        Raises:
            NotFoundError: There is no such turn, or no such call has started.
            ConflictError: A child turn answers the call.
            InvalidInputError: The result has no JSON form, or is too large.
            Refused: `on_tool_result` refused it. The call goes on waiting.
        """
        resolver, actor = self._inside.parts.resolver, check_name("actor", actor)
        return await resolver.resolve(OPERATOR, operation_id, tool_call_id, result, error=error, actor=actor)

    # Queries

    async def log(
        self,
        *,
        tenant_id: str | None = None,
        user_id: str | None = None,
        stream_id: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        status: str | None = None,
        model: str | None = None,
        tool: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        text: str | None = None,
        rating: str | None = None,
        limit: int | None = 50,
        before: int | None = None,
        tool_failed: bool = False,
    ) -> list[OperationView]:
        """Find turns.

        Args:
            tenant_id: Only this tenant's.
            user_id: Only this user's.
            stream_id: Only this conversation's.
            since: Only those begun at or after this time. A naive time counts as UTC.
            until: Only those begun up to this time.
            status: Only those with this status.
            model: Any part of the model's id, in any case.
            tool: Only those that called this tool.
            metadata: Only those whose metadata has these items.
            text: Words that are each in the message, the answer, the error, a tool call, your events or a comment.
            rating: Only those whose latest rating is `up`, or `down`.
            limit: The most to give. None gives all.
            before: The `cursor` of the last one on the previous page.
            tool_failed: Only those in which a tool call failed or timed out. With `tool`, a call of that tool.

        Returns:
            The turns that pass every filter, the last begun first.

        Raises:
            InvalidInputError: A filter or a page argument is wrong.
        """
        what: dict[str, Any] = {"status": status, "model": model, "tool": tool, "metadata": metadata, "text": text}
        what |= {"rating": rating, "tool_failed": tool_failed}
        return await self._inside.parts.queries.operations(
            tenant_id, user_id, since=since, until=until, stream_id=stream_id, limit=limit, before=before, **what
        )

    async def operation(self, operation_id: str) -> OperationView:
        """Look up anyone's turn.

        Args:
            operation_id: The turn.

        Returns:
            Its status, message, answer, tool calls and usage.

        Raises:
            NotFoundError: There is no such turn.
        """
        return await self._inside.parts.queries.operation(None, None, operation_id)

    async def conversations(
        self,
        *,
        tenant_id: str | None = None,
        user_id: str | None = None,
        search: str | None = None,
        site_id: str | None = None,
        limit: int | None = None,
        before: int | None = None,
    ) -> list[ConversationView]:
        """List anyone's conversations.

        Args:
            tenant_id: Only this tenant's.
            user_id: Only this user's.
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
        return await queries.conversations(
            tenant_id, user_id, search=search, site_id=site_id, limit=limit, before=before
        )

    async def approvals(self, *, tenant_id: str | None = None, user_id: str | None = None) -> list[ApprovalView]:
        """List the tool calls that wait for a decision.

        Args:
            tenant_id: Only this tenant's.
            user_id: Only this user's.

        Returns:
            The oldest first.
        """
        return await self._inside.parts.queries.approvals(tenant_id, user_id)

    async def usage(
        self,
        *,
        tenant_id: str | None = None,
        user_id: str | None = None,
        model: str | None = None,
        since: date | None = None,
        until: date | None = None,
        by: Collection[str] = GROUPS,
    ) -> list[UsageRow]:
        """Total the tokens and the cost.

        Args:
            tenant_id: Only this tenant's.
            user_id: Only this user's.
            model: Only this model's.
            since: The first UTC day.
            until: The last UTC day, which is included.
            by: What to group by: any of `tenant`, `user`, `model` and `day`.

        Returns:
            A row for each group.

        Raises:
            InvalidInputError: A day or a group is wrong.
        """
        return await self._inside.parts.queries.usage(tenant_id, user_id, by, model=model, since=since, until=until)

    async def query(
        self, name: str, statement: str, parameters: Sequence[Any] = (), *, stale_ok: bool = False
    ) -> list[Row]:
        """Run a SELECT on your own read model, after bringing it up to the end of the log.

        Args:
            name: The projector's `name`.
            statement: SQL with `{table}` for each of its tables and `?` for each parameter.
            parameters: The values of the `?`s.
            stale_ok: Answer from what it has, if it has failed or does not catch up within a second.

        Returns:
            The rows, as tuples.

        Raises:
            InvalidInputError: There is no such read model.
            ProjectionLagError: It is far behind or has stopped. With `stale_ok`, only if it has yet to obey an erasure.
            StoreError: The statement would write, or the database refused it.
        """
        return await self._inside.parts.read_models.query(
            name, lambda sql: sql.select(statement, parameters), asker=EVERYONE, stale_ok=stale_ok
        )

    # Debugging

    async def events(self, after: int = 0, *, types: Collection[str] | None = None) -> AsyncGenerator[Logged, None]:
        """Read the whole log, up to where it ends now.

        Args:
            after: The `position` of the last event that you saw, or 0 to start from the first.
            types: Only events that are stored under these names.

        Yields:
            Each event in the log's order, with its position and its owner.

        Raises:
            InvalidInputError: `after` is not a position, or a type is unknown.
        """
        async for logged in whole_log(self._inside.parts.store, after, types):
            yield self._inside.setup.events.handed_out(logged, strict=False)

    def replay(
        self,
        id: str,
        *,
        tenant_id: str | None = None,
        user_id: str | None = None,
        until: int | None = None,
        speed: float | None = None,
        follow: bool = False,
    ) -> Replay:
        """Read a turn or a conversation from the log. No model or tool is called, and nothing is written.

        Args:
            id: An operation id or a stream id.
            tenant_id: With `user_id`, says whose stream id it is, where several users have it.
            user_id: See `tenant_id`.
            until: The last version to give.
            speed: A multiple of the recorded pace. None gives the events at once.
            follow: Stay with a turn that is still running.

        Returns:
            The events, internal ones too, with each child's after the call that started it. Await it for a list, or
            use `async for`.

        Raises:
            NotFoundError: On reading: the id is unknown or erased.
            InvalidInputError: An argument is wrong or, on reading, several users have the stream id.
        """
        if not isinstance(id, str):
            raise InvalidInputError(f"A replay takes an operation id or a stream id, not {type(id).__name__}.")
        store, host_events = self._inside.parts.store, self._inside.setup.events
        return Replay(store, id, tenant_id, user_id, until, speed, follow, host_events)

    async def request(self, operation_id: str, attempt: int | None = None) -> dict[str, Any]:
        """Rebuild what a model was sent, and check it against its logged digest.

        Args:
            operation_id: The turn.
            attempt: From 1. The default is the last.

        Returns:
            The request's JSON body, with its keys in the order in which they were sent. If the log lacks that order,
            as for a turn of an earlier release, they are sorted.

        Raises:
            NotFoundError: There is no such turn or attempt.
            StoreError: The logged request is damaged.
        """
        return (await self._inside.parts.turns.request(OPERATOR, operation_id, attempt)).body

    async def rerun(self, operation_id: str, *, model: str | Model | None = None) -> "Rerun":
        """Run a turn again in a scratch store, with today's code and the recorded replies. No tool runs.

        Args:
            operation_id: The turn.
            model: A live model to ask in place of the recorded replies.

        Returns:
            Both runs, and their first difference.

        Raises:
            NotFoundError: There is no such turn.
            ConflictError: The turn is unfinished or detached, or logged no model request.
            ConfigurationError: The application has an agent of its own.
        """
        from turnlog.reruns import rerun_turn

        await self._inside.parts.turns.opening(OPERATOR, operation_id)
        return await rerun_turn(self._inside, self._inside.parts.store, operation_id, model)

    async def rerun_many(
        self,
        turns: Iterable[str | OperationView],
        *,
        model: str | Model | None = None,
        check: "Callable[[Rerun], Any] | None" = None,
        concurrency: int = 4,
        timeout: float | None = None,
    ) -> AsyncGenerator["Verdict", None]:
        """Run many turns again, each as `rerun` does. One that can't be rerun is not ok, and the others go on.

        Args:
            turns: Operation ids, or what `log` gives. A turn that is named twice runs once.
            model: A live model to ask in place of the recorded replies.
            check: Sync or async. It takes what `rerun` gives, and returns True, or else False or a reason.
            concurrency: How many run at once.
            timeout: The seconds after which a turn, with its check, is given up. By default 60, or 600 with `model`.

        Yields:
            A verdict for each turn, as it ends.

        Raises:
            InvalidInputError: There are no turns, or an argument is wrong.
            ConfigurationError: The model is unknown or lacks its key, or `check` can't be called with a result.
        """
        from turnlog.commands.debugging.batch import Judging, ids_of
        from turnlog.reruns import rerun_turns

        store, judging = self._inside.parts.store, Judging.of(check, concurrency, timeout, live=model is not None)
        async with aclosing(rerun_turns(self._inside, store, ids_of(turns), model, judging)) as verdicts:
            async for verdict in verdicts:
                yield verdict

    # Operating

    async def status(self) -> Status:
        """Look at the whole deployment. It answers within a few seconds, whatever is down.

        Returns:
            Whether a write would succeed or why not, the unfinished turns, and each projector's and consumer's lag.
        """
        parts = self._inside.parts
        redis = parts.relay if self._inside.settings.redis_url else None
        return await status(parts.store, parts.writer, parts.read_models, redis, self._inside.arguments.consumers)

    async def projector_status(self) -> list[ProjectorStatus]:
        """Look at the read models, without advancing them.

        Returns:
            For each, how far behind the log it is, and why it has stopped if it has.
        """
        return await self._inside.parts.read_models.status()

    async def metrics(self) -> str:
        """Read this process's metrics.

        Returns:
            Prometheus's text format.

        Raises:
            ConfigurationError: Metrics are off.
        """
        if (metrics := self._inside.parts.metrics) is None:
            raise ConfigurationError("Metrics are off. Pass metrics=True, or set TURNLOG_METRICS=1.")
        return await asyncio.to_thread(metrics.text)

    async def migrate(self, *, check: bool = False, progress: Progress | None = None) -> Migration:
        """Make every table, view and cursor that is missing, and fill new read models. Call it as the schema's owner.

        Args:
            check: Change nothing, and only say what would change.
            progress: Called now and then with how much is filled and how much there is.

        Returns:
            The `changes`, which are none if the application can run with data rights alone.

        Raises:
            TurnlogError: A table or view can't be made, or a new projector raised.
        """
        parts = self._inside.parts
        return await migrate(parts.read_models, parts.consumers, check=check, progress=progress)

    async def drop(self, name: str) -> None:
        """Remove the tables and views of a read model, or the position of a consumer, that is no longer in your code.

        Args:
            name: The projector's or the consumer's.

        Raises:
            NotFoundError: The database has nothing of that name.
            ConflictError: This application has it, or its tables could only be emptied.
        """
        await drop(self._inside.parts.read_models, self._inside.parts.consumers, name)

    async def skip(self, name: str, position: int, *, reason: str, undo: bool = False) -> Skipped:
        """Make a projector or a consumer pass over one event. That is logged, and rebuilds and checks obey it.

        Args:
            name: The projector's or the consumer's.
            position: The event's, such as a status's `failed_at`.
            reason: Why, for the log. No erasure reaches it, so quote no user.
            undo: Take an earlier skip back.

        Returns:
            Which event it is, and whether the reader was already past it.

        Raises:
            NotFoundError: There is no such name or position.
            InvalidInputError: The reason is blank, the reader does not take that event, or it is an erasure.
        """
        parts = self._inside.parts
        return await skip(parts.store, parts.repository, parts.read_models, name, position, reason, undo)

    async def seek(self, name: str, position: int | Literal["beginning", "end"]) -> Moved:
        """Start a consumer again from a position, earlier or later. It may be running.

        Args:
            name: The consumer's.
            position: That of the first event that it is to get, or `beginning` or `end`.

        Returns:
            That position as a number, and the first erasure that the consumer now passes over, if any.

        Raises:
            NotFoundError: There is no such consumer.
            InvalidInputError: The position is past the log's end.
        """
        return await seek(self._inside.parts.read_models, name, position)

    async def rebuild(self, *names: str, progress: Progress | None = None) -> Rebuilt:
        """Fold the log into new tables, and swap them in. Turns and queries go on meanwhile.

        Args:
            *names: The read models. With none, all of them.
            progress: Called now and then with how much is done and how much there is.

        Returns:
            What was rebuilt, up to which position, and how long it took.

        Raises:
            InvalidInputError: There is no such read model.
            TurnlogError: A projector raised, or a view of yours refers to its tables. Those stay, and the others are
                rebuilt.
        """
        return await rebuild(self._inside.parts.read_models, names, progress)

    async def verify(self, *names: str, progress: Progress | None = None, diff: bool = False) -> Report:
        """Check the log's rules, and compare each read model with a fresh fold. It is safe while turns run.

        Args:
            *names: Check only these read models, and not the log's rules.
            progress: Called now and then with how much is done and how much there is.
            diff: Also count the rows that differ, and give the live and right values of some.

        Returns:
            A report, which is true if there is no problem.

        Raises:
            InvalidInputError: There is no such read model.
            ConflictError: Erasures or rebuilds kept changing a read model while it was checked.
        """
        parts = self._inside.parts
        return await verify(parts.store, parts.read_models, progress, names=names, diff=diff)

    async def export(
        self,
        id: str | None = None,
        *,
        to: File,
        tenant_id: str | None = None,
        user_id: str | None = None,
        salvage: bool = False,
    ) -> int:
        """Write events as JSON Lines, all from one moment of the log.

        Args:
            id: A stream id, or an operation id for its conversation up to that turn. Without one, all that the filters
                match.
            to: A path, or a binary file.
            tenant_id: Only this tenant's.
            user_id: Only this user's.
            salvage: Log each piece of damage, and write all that can be read. It takes no `id`.

        Returns:
            The number of events.

        Raises:
            NotFoundError: There is no such turn or conversation.
            InvalidInputError: Several users have the stream id, or a user is named without a tenant.
            StoreError: Without `salvage`, an event of the export is damaged or missing. The message names it.
        """
        return await exports.export(self._inside.parts, to, id, tenant_id, user_id, salvage)

    async def import_(self, source: File) -> Imported:
        """Add the events of an export, all or none. Other writers wait only while the new ones go in.

        Args:
            source: A path, or a binary file.

        Returns:
            How many events were added, present already or withheld.

        Raises:
            InvalidExportError: The file is cut short, damaged or no export.
            ConflictError: It disagrees with what the log has.
        """
        return await exports.import_(self._inside.parts, source)

    async def erase(
        self,
        *,
        tenant_id: str | None = None,
        user_id: str | None = None,
        stream_id: str | None = None,
        idle_since: datetime | date | None = None,
        vacuum: bool = True,
    ) -> Receipt:
        """Erase a tenant, a user, a conversation, or idle conversations, for good. If cut off, call it again.

        Args:
            tenant_id: The tenant.
            user_id: Only this user of the tenant.
            stream_id: Only this conversation of the user.
            idle_since: Only conversations with no activity since this time.
            vacuum: On SQLite, then rewrite the file. That reaches every stale byte, and holds up writers meanwhile.

        Returns:
            What was erased, and what could not be cleared just now.

        Raises:
            InvalidInputError: The arguments name nothing, or don't fit together.
            NotFoundError: There is no such conversation.
        """
        return await self._inside.parts.eraser.erase(Scope(tenant_id, user_id, stream_id, idle_since), vacuum=vacuum)

    async def preview_erase(
        self,
        *,
        tenant_id: str | None = None,
        user_id: str | None = None,
        stream_id: str | None = None,
        idle_since: datetime | date | None = None,
    ) -> Receipt:
        """Count what `erase` would take if it ran now. Nothing is changed, and no turn is stopped.

        Args:
            tenant_id: The tenant.
            user_id: Only this user of the tenant.
            stream_id: Only this conversation of the user.
            idle_since: Only conversations with no activity since this time.

        Returns:
            The receipt that `erase` would give, with no `erasure_ids`.

        Raises:
            InvalidInputError: The arguments name nothing, or don't fit together.
            NotFoundError: There is no such conversation.
        """
        return await preview(self._inside.parts.eraser, Scope(tenant_id, user_id, stream_id, idle_since))

    # HTTP

    def router(
        self,
        routes: Collection[str] | None = None,
        *,
        auth: Callable[..., Any] | None = None,
        event_filter: "EventFilter | None" = None,
    ) -> "APIRouter":
        """Make the routes under `/api/v1`. The router opens and closes this application, unless your lifespan does.

        Args:
            routes: The groups of routes to include. By default, all.
            auth: A FastAPI dependency that gives a `Caller`, in place of tokens.
            event_filter: Takes `(event, caller)`, and gives True, False or a changed copy. It may be async.

        Returns:
            A router for your FastAPI application's `include_router`.

        Raises:
            ConfigurationError: A group is unknown, or `auth` or `event_filter` can't be called.
            MissingExtraError: FastAPI or PyJWT is not installed.
        """
        return serving.router(self, self._inside, routes, auth, event_filter)

    def token(
        self,
        tenant_id: str,
        user_id: str,
        *,
        admin: bool = False,
        hours: float = 24,
        claims: Mapping[str, Any] | None = None,
    ) -> str:
        """Sign a token for the HTTP service.

        Args:
            tenant_id: The bearer's tenant.
            user_id: The bearer's user id.
            admin: Make an operator's token, which reaches all users of its tenant.
            hours: How long it lasts.
            claims: JSON values that become `ctx.claims` in the bearer's turns. The bearer can read them.

        Returns:
            A JSON Web Token.

        Raises:
            InvalidInputError: An id, `hours` or `claims` is wrong.
            MissingExtraError: PyJWT is not installed.
        """
        return serving.token(self._inside, tenant_id, user_id, admin, hours, claims)


def internals(app: Turnlog) -> Internals:
    """For turnlog's own programs. It is no part of the public API."""
    return app._inside


def derive(app: Turnlog, **changes: Any) -> Turnlog:
    """A closed application like this one, with some arguments or settings changed."""
    other = object.__new__(Turnlog)
    other._inside = app._inside.derive(**changes)
    return other
