"""LangGraph's model-and-tools graph with its checkpointer, under FastAPI. It stores each step, and no delta."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI
from langchain_core.messages import AIMessageChunk
from langgraph.graph import MessagesState

from benchmarks.serving.servers import API, DSN, MODEL, chat_server
from benchmarks.systems import Stores
from benchmarks.systems.langgraph import checkpointed, lookup

model: Any
if API == "anthropic":
    from langchain_anthropic import ChatAnthropic

    model = ChatAnthropic(model_name=MODEL).bind_tools([lookup])
else:
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model=MODEL, use_responses_api=API == "responses").bind_tools([lookup])


async def _call_model(state: MessagesState) -> dict[str, Any]:
    return {"messages": [await model.ainvoke(state["messages"])]}


@asynccontextmanager
async def _with_graph(server: FastAPI) -> AsyncIterator[None]:
    async with checkpointed(_call_model, Stores(DSN)) as server.state.graph:
        yield


async def _answer(message: str) -> AsyncIterator[str]:
    question, thread = {"messages": [("user", message)]}, {"configurable": {"thread_id": message.split()[0]}}
    async for chunk, _ in server.state.graph.astream(question, thread, stream_mode="messages"):
        if isinstance(chunk, AIMessageChunk) and (text := chunk.text):
            yield text


server = chat_server(_answer, lifespan=_with_graph)
