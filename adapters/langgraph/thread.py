"""What a graph is given for a turn, with or without a checkpointer of its own."""

from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.types import Command

from turnlog.adapters.langgraph.bookmark import DIGEST_KEY, RUN_KEY, Bookmark, Bookmarks, at, digest, new_run
from turnlog.adapters.langgraph.locating import Locator, turns_of
from turnlog.adapters.langgraph.messages import converted
from turnlog.adapters.langgraph.open_calls import closing_results, note_results
from turnlog.adapters.langgraph.reading import field
from turnlog.adapters.langgraph.updates import open_questions
from turnlog.adapters.langgraph.view import View
from turnlog.commands.agent.context import TurnContext
from turnlog.domain.content import Message, text_message
from turnlog.domain.events.base import Event

_SYSTEM_ID = "turnlog-system"


async def thread_of(graph: Any, ctx: TurnContext, given: dict[str, Any]) -> "NoThread":
    history = await ctx.history() or [text_message("user", ctx.message)]
    # A stream's id is its owner's choice, so two users may share one. The conversation's id is unique.
    where = {"thread_id": ctx.conversation_id or ctx.operation_id, **given.get("configurable", {})}
    config = {**given, "configurable": {**where, "turnlog": ctx}}
    if not hasattr(getattr(graph, "checkpointer", None), "alist"):
        return NoThread(ctx, history, config)
    thread = Thread(graph, ctx, history, config, {**where, "thread_id": str(where["thread_id"])})
    await thread.open()
    return thread


class NoThread:
    """A graph with no checkpointer starts from the log's history in every turn."""

    paused = False
    """The graph waits for the user."""
    failed_before = False
    """An earlier message has failed to continue it."""
    answer_unused = False
    """After the host's `update_state`, the graph no longer asked what the message answers."""
    kept: Sequence[Any] = ()
    """The messages in the graph's state when the turn began."""

    def __init__(self, ctx: TurnContext, history: Sequence[Message], config: dict[str, Any]) -> None:
        self.config = config
        self._ctx, self._history = ctx, history
        self._system: list[BaseMessage] = [SystemMessage(ctx.system_prompt, id=_SYSTEM_ID)] if ctx.system_prompt else []

    async def messages(self) -> list[BaseMessage]:
        return [*self._system, *converted(self._history)]

    async def inputs(self, given: Any, messages: list[BaseMessage]) -> AsyncGenerator[Any, None]:
        """Run the graph on each, before asking for the next. `given` is what `input` made of the messages."""
        yield _without_answer(given, messages)

    def note(self, raw: Any, events: Iterable[Event]) -> None:
        """Watch the run."""

    async def questions(self, raised: Sequence[Any]) -> Sequence[Any]:
        """What to ask the user, now that the run has ended. It also sets `paused`."""
        self.paused = bool(raised)
        return raised

    def drop_question(self) -> None:
        """Go back to before the turn, and let its message start the graph again."""

    async def leave(self, *, ended: bool, failed: bool, has_output: bool) -> None:
        """Save where the turn left the graph."""


class Thread(NoThread):
    """A turn starts at the bookmark of the one before it in the history, so it follows edits and regenerates."""

    def __init__(
        self, graph: Any, ctx: TurnContext, history: Sequence[Message], config: dict[str, Any], where: dict[str, Any]
    ) -> None:
        super().__init__(ctx, history, config)
        self._graph, self._where = graph, where
        self._mark, self._run = sorted([new_run(), new_run()])  # Whatever the run saves outranks its mark.
        self._marked = self._resumed = False
        self._bookmarks = Bookmarks(graph.checkpointer, where)
        self._asked: str | None = None
        config["metadata"] = {**config.get("metadata", {}), DIGEST_KEY: digest(history), RUN_KEY: self._run}

    async def open(self) -> None:
        self._begin(await Locator(self._graph, self._where).find(self._history[:-1]))
        self._before = await self._state()
        self.kept = _messages(self._before)
        if self.paused and not self._before.next:  # The host, or a new version of the graph, has ended the pause.
            self.drop_question()

    async def messages(self) -> list[BaseMessage]:
        if self.paused:
            return converted(self._history[-1:])
        new = converted([*(self._history[place] for place in self._start.owed), self._history[-1]])
        if len(self._start.owed) == len(self._history) - 1:  # The graph has had no turn yet.
            return [*self._system, *new]
        # The system prompt changes with each turn's recalled memory. A message with a known id replaces the old one in
        # place.
        first = self.kept[0] if self.kept else None
        system = [message for message in self._system if field(first, "id") == _SYSTEM_ID and first != message]
        settled = _messages(await self._state(self._start.heads[""])) if self._before.tasks else self.kept
        return [*system, *closing_results(settled, self.kept, self._start.results), *new]

    async def inputs(self, given: Any, messages: list[BaseMessage]) -> AsyncGenerator[Any, None]:
        if not self.paused:
            yield _without_answer(given, messages)
            return
        resume, outdated = self._resume(given), self._start.outdated
        # If this worker dies in the graph, the answer may have been acted on, so later turns must find the pause over.
        self._marked = True
        await self._bookmarks.save(digest(self._history), self._mark, replace(self._start, paused=False))
        self._resumed = True
        if not outdated or self._start.asked is None:
            yield resume
            return
        before = await open_questions(self._graph, self._where, self._view)
        yield None  # The graph asks again, with new ids. Only a question that is still the same gets its answer.
        now = await open_questions(self._graph, self._where, self._view)
        answers = {
            new: answer
            for old, answer in resume.resume.items()
            for new in self._view.raised.intersection(now)
            if now[new] == replace(before[old], depth=outdated[old])
        }
        self.answer_unused = not answers
        if answers:
            self._view.raised.clear()
            yield replace(resume, resume=answers)

    def _resume(self, given: Any) -> Any:
        if (asked := self._start.asked) is None:
            return given if isinstance(given, Command) else None
        if not _resumes(given):
            return Command(resume={asked: self._ctx.message})
        pending = {pause.id for pause in self._before.interrupts}
        by_id = isinstance(given.resume, Mapping) and given.resume and pending.issuperset(given.resume)
        return given if by_id else replace(given, resume={asked: given.resume})

    def note(self, raw: Any, events: Iterable[Event]) -> None:
        note_results(self._results, raw, events)

    async def questions(self, raised: Sequence[Any]) -> Sequence[Any]:
        state = await self._state()
        wanted = {self._start.asked} if self._start.paused and self._ctx.trigger is not None else self._view.raised
        # One at a time, since one message is one answer.
        first = [pause for pause in state.interrupts if pause.id in wanted][:1]
        self.paused, self._asked = bool(state.next), first[0].id if first else None
        return first

    def drop_question(self) -> None:
        self._begin(replace(self._start, paused=False))

    async def leave(self, *, ended: bool, failed: bool, has_output: bool) -> None:
        start, left = self._start, self._view.bookmark(paused=ended and self.paused)
        if start.paused and self._ctx.trigger is not None:
            left = replace(start, owed=[*start.owed, len(self._history) - 1])
        elif start.paused and failed and not has_output:
            left = replace(start, failed=True)
        elif start.paused and not self._resumed:
            if not self._marked:
                return
            left = start  # It was stopped while it saved the mark, which this takes back.
        elif start.paused or left.heads != start.heads:
            # Owed messages wait for the next start: a resumed node runs again, and must find what it asked about.
            owed = start.owed if start.paused else []
            results = {} if ended and not self.paused else self._results
            left = replace(left, asked=self._asked, owed=owed, results=results)
        else:
            return  # The graph never got the message, so the next turn is to give it.
        await self._bookmarks.save(digest(self._history), self._run, left)
        if failed and start.paused:  # A failed turn may stay out of the history, and the next then starts here too.
            asking = self._history[: turns_of(self._history[:-1])[-1] + 1]
            await self._bookmarks.save(digest(asking), self._run, replace(start, failed=True))

    def _begin(self, start: Bookmark) -> None:
        self._start, self.paused, self.failed_before = start, start.paused, start.paused and start.failed
        self._results = dict(start.results) if start.paused else {}
        self._view = View(self._graph.checkpointer, self._where["thread_id"], start)
        self.config["configurable"][CONFIG_KEY_CHECKPOINTER] = self._view.checkpointer()

    async def _state(self, checkpoint_id: str | None = None) -> Any:
        """With an id, it leaves out what the nodes of an unfinished step wrote."""
        where = {**self._where, CONFIG_KEY_CHECKPOINTER: self._view.checkpointer()}
        return await self._graph.aget_state(at(where, "", checkpoint_id))


def _without_answer(given: Any, messages: list[BaseMessage]) -> Any:
    """The graph's input while no question is open."""
    return {"messages": messages} if _resumes(given) else given


def _resumes(given: Any) -> bool:
    return isinstance(given, Command) and given.resume is not None


def _messages(state: Any) -> list[Any]:
    messages = field(state.values, "messages")
    return messages if isinstance(messages, list) else []
