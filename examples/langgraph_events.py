"""A LangGraph run as typed events, with no store. Needs langgraph. Run it: python examples/langgraph_events.py"""

import asyncio

from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from turnlog.events import ExtensionEvent
from turnlog.streaming import EventTranspiler


def order_status(order_id: str) -> str:
    """Where an order is."""
    return f"Order {order_id} ships today."


# Needs no key. Put your own chat model here.
model = FakeMessagesListChatModel(
    responses=[
        AIMessage("", tool_calls=[{"id": "call_1", "name": "order_status", "args": {"order_id": "17"}}]),
        AIMessage("It ships today."),
    ]
)


async def answer(state: MessagesState) -> dict[str, list[BaseMessage]]:
    return {"messages": [await model.ainvoke(state["messages"])]}


builder = StateGraph(MessagesState).add_node(answer).add_node("tools", ToolNode([order_status]))
builder.add_edge(START, "answer").add_conditional_edges("answer", tools_condition).add_edge("tools", "answer")
graph = builder.compile()


async def main() -> None:
    raw_events = graph.astream_events({"messages": [("user", "Where is order 17?")]}, version="v2")
    async for item in EventTranspiler().transpile(raw_events):
        if not isinstance(item.event, ExtensionEvent):  # The graph's own steps come as these.
            print(f"{item.elapsed_ms:6.1f} ms  {item.event.type:16} {item.event}")


if __name__ == "__main__":
    asyncio.run(main())
