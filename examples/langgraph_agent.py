"""A LangGraph graph behind turnlog. Needs langgraph. Run it: python examples/langgraph_agent.py"""

import asyncio

from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import BaseMessage
from langgraph.graph import START, MessagesState, StateGraph

from turnlog import LangGraphAgent, Turnlog

model = FakeListChatModel(responses=["Order 17 ships today."])  # Needs no key. Put your own chat model here.


async def answer(state: MessagesState) -> dict[str, list[BaseMessage]]:
    return {"messages": [await model.ainvoke(state["messages"])]}


graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
app = Turnlog(":memory:", agent=LangGraphAgent(graph))


async def main() -> None:
    async with app:
        client = app.as_user(tenant_id="shop", user_id="u1")
        operation_id, _ = await client.start_chat_stream("Where is order 17?")
        async for item in client.subscribe(operation_id):
            print(item.version, item.event.type, getattr(item.event, "text", ""))


if __name__ == "__main__":
    asyncio.run(main())
