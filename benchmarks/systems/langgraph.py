"""LangGraph's model-and-tools graph with its checkpointer, streaming tokens. It stores no delta.

The variant `custom` skips the chat model's per-token work, and sends bare strings through the stream writer.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.systems import Opened, Stores
from benchmarks.workload import Turn, tool_result


@tool
async def lookup(number: int) -> str:
    """Give a kilobyte of text."""
    return tool_result(number)


def calls(turn: Turn, part: int) -> list[dict[str, Any]]:
    return [] if part else [{"name": "lookup", "args": {"number": turn.number}, "id": "call_1"}]


class Scripted(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("This model only streams.")

    async def _astream(self, messages: Any, *_: Any, **__: Any) -> AsyncIterator[ChatGenerationChunk]:
        turn, part = Turn.of(messages[0].content), int(len(messages) > 1)
        async for delta in turn.deltas(part):
            yield ChatGenerationChunk(message=AIMessageChunk(content=delta))
        usage = {"input_tokens": 60, "output_tokens": 100, "total_tokens": 160}
        yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=calls(turn, part), usage_metadata=usage))


@asynccontextmanager
async def checkpointed(call_model: Any, stores: Stores) -> AsyncIterator[Any]:
    builder = StateGraph(MessagesState).add_node("model", call_model).add_node("tools", ToolNode([lookup]))
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    async with AsyncExitStack() as stack:
        saver: Any
        if stores.on_postgres:
            options = {"autocommit": True, "row_factory": dict_row}
            pool: Any = AsyncConnectionPool(stores.dsn, min_size=10, kwargs=options, open=False)
            saver = AsyncPostgresSaver(await stack.enter_async_context(pool))
        else:
            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(stores.dsn))
        await saver.setup()
        yield builder.compile(checkpointer=saver)


@asynccontextmanager
async def opened(stores: Stores, variant: str = "") -> AsyncIterator[Opened]:
    model = Scripted()

    async def call_model(state: MessagesState) -> dict[str, Any]:
        if not variant:
            return {"messages": [await model.ainvoke(state["messages"])]}
        turn, part = Turn.of(state["messages"][0].text), int(len(state["messages"]) > 1)
        write, text = get_stream_writer(), ""
        async for delta in turn.deltas(part):
            write(delta)
            text += delta
        return {"messages": [AIMessage(text, tool_calls=calls(turn, part))]}

    async with checkpointed(call_model, stores) as graph:

        async def run(turn: Turn) -> None:
            question, thread = {"messages": [("user", turn.message)]}, {"configurable": {"thread_id": str(turn.number)}}
            async for item in graph.astream(question, thread, stream_mode=variant or "messages"):
                if variant:
                    turn.saw(item)
                elif isinstance(item[0], AIMessageChunk):
                    turn.saw(item[0].text)

        yield Opened(run)
