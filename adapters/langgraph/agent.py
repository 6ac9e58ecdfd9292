"""A compiled LangGraph graph as a turn's agent."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from turnlog.adapters.langgraph.answer import Answer
from turnlog.adapters.langgraph.reading import field
from turnlog.adapters.langgraph.values import plain
from turnlog.adapters.models.prices import Listing, tier_of
from turnlog.commands.agent.context import TurnContext
from turnlog.commands.runtime.callbacks import call, check_callback
from turnlog.commands.runtime.logger import describe, get_logger
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.events import turn as events
from turnlog.domain.events.base import Event
from turnlog.domain.options import TurnOptions
from turnlog.domain.turn.usage import TokenCounts
from turnlog.domain.wording import a_type

if TYPE_CHECKING:
    from turnlog.adapters.langgraph.thread import NoThread

_PROVIDERS = {"google_genai": "google", "google_vertexai": "google"}
_MODEL_OPTIONS = [name for name in TurnOptions.model_fields if name not in ("disable_rag", "time_zone")]
_DROPPED = "The graph failed again to go on from its pause, so it starts again with this message."
_CHANGED = "The graph's state was updated and it no longer asks that question, so this message was not used."


class LangGraphAgent:
    """Runs a LangGraph graph as the agent: `Turnlog(agent=LangGraphAgent(graph))`. Its state never enters the log.

    Args:
        graph: A compiled graph.
        input: A callback `(ctx, messages)` that gives the graph's input. By default that is `{"messages": messages}`.
            While the graph is paused only a `Command` is used, such as `Command(resume=...)`.
        config: A `RunnableConfig`, or a callback `(ctx)` that gives one.
        nodes: The nodes whose model output the user sees. By default all of them.
        model_id: The model's id in the log.

    Raises:
        ConfigurationError: `graph` is not a compiled graph, or a callback does not take those arguments.
    """

    def __init__(
        self,
        graph: Any,
        *,
        input: Callable[[TurnContext, list[Any]], Any] | None = None,
        config: Mapping[str, Any] | Callable[[TurnContext], Any] | None = None,
        nodes: Collection[str] | None = None,
        model_id: str = "langgraph",
    ) -> None:
        if not callable(getattr(graph, "astream_events", None)):
            hint = " Call its compile() first." if hasattr(graph, "compile") else ""
            raise ConfigurationError(f"LangGraphAgent takes a compiled graph, not {a_type(graph)}.{hint}")
        if input is not None:
            check_callback("input", input, "ctx", "messages")
        if config is not None and not isinstance(config, Mapping):
            check_callback("config", config, "ctx")
        self.model_id = model_id
        self._graph, self._input, self._config = graph, input, config
        self._nodes = None if nodes is None else {nodes} if isinstance(nodes, str) else set(nodes)
        self._listings: dict[str, Listing] = {}

    async def run(self, ctx: TurnContext) -> AsyncIterator[Event]:
        """Run the graph for one turn. If it is paused, the user's message continues it, and a trigger does not.

        An exception from the graph passes through.

        Args:
            ctx: The turn's context.

        Yields:
            The answer's events, up to `message_end`. A `notice` comes first if the turn has options that can't be
                applied to a graph.
        """
        from turnlog.adapters.langgraph.thread import thread_of

        if unused := [name for name in _MODEL_OPTIONS if getattr(ctx.options, name) not in (None, ())]:
            message = f"turnlog can't apply {', '.join(unused)} to a graph. Only the graph's own code can."
            yield events.NoticeEvent(code="option_ignored", message=message)
        given = await call(self._config, ctx) if callable(self._config) else self._config
        thread, answer = await thread_of(self._graph, ctx, dict(given or {})), Answer(self._nodes)
        ended = failed = False
        try:
            if not thread.paused or ctx.trigger is None:
                async with aclosing(self._run_or_start_again(ctx, thread, answer)) as stream:
                    async for event in stream:
                        yield event
            for event in answer.closing_words(await thread.questions(answer.questions), thread.kept):
                yield event
            ended = True
        except Exception:
            failed = True
            raise
        finally:
            await thread.leave(ended=ended, failed=failed, has_output=answer.has_output)
        yield answer.end(paused=thread.paused)

    async def _run_or_start_again(
        self, ctx: TurnContext, thread: "NoThread", answer: Answer
    ) -> AsyncGenerator[Event, None]:
        """A question that no answer gets past would fail every later turn, so the second failure drops it."""
        while True:
            try:
                messages = await thread.messages()
                given = await call(self._input, ctx, messages) if self._input else {"messages": messages}
                async with aclosing(self._raw_events(thread, given, messages)) as stream:
                    async for raw in stream:
                        thread.note(raw, found := list(answer.feed(raw)))
                        for event in found:
                            yield await self._priced(event, raw) if isinstance(event, events.UsageEvent) else event
            except Exception as error:
                for event in answer.held_back():
                    yield event
                if not thread.failed_before or answer.has_output:
                    raise
                get_logger().warning("graph_resume_failed", error=describe(error))
                thread.drop_question()
                yield events.NoticeEvent(code="question_dropped", message=_DROPPED)
            else:
                for event in answer.held_back():
                    yield event
                if thread.answer_unused:
                    yield events.NoticeEvent(code="question_dropped", message=_CHANGED)
                return

    async def _raw_events(self, thread: "NoThread", given: Any, messages: list[Any]) -> AsyncGenerator[Any, None]:
        async with aclosing(thread.inputs(given, messages)) as inputs:
            async for graph_input in inputs:
                async with aclosing(self._graph.astream_events(graph_input, thread.config, version="v2")) as stream:
                    async for raw in stream:
                        yield raw

    async def _priced(self, usage: events.UsageEvent, raw: Any) -> events.UsageEvent:
        provider = field(raw, "metadata", "ls_provider")
        listing = self._listings.setdefault(usage.model, Listing(usage.model, ""))
        said = field(raw, "data", "output", "response_metadata")
        counts = TokenCounts(
            usage.input_tokens,
            usage.output_tokens,
            usage.cache_read_tokens,
            usage.cache_write_tokens,
            tier=_tier(plain(field(said, "usage"))) | _tier(said),
        )
        if provider == "ollama":  # The table has these models at their hosted prices.
            cost = None
        else:
            cost = listing.price(counts) if listing.is_loaded else await asyncio.to_thread(listing.price, counts)
        model = f"{_PROVIDERS.get(provider, provider)}/{usage.model}" if provider else usage.model
        cost_usd = None if cost is None else f"{round(cost, 12).normalize():f}"
        return usage.model_copy(update={"model": model, "cost_usd": cost_usd})


def _tier(said: object) -> dict[str, str]:
    """Each LangChain integration fills `response_metadata` in its own way, so any type may be there."""
    return tier_of(said) if isinstance(said, Mapping) else {}
