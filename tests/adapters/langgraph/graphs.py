"""Real LangGraph graphs around a chat model that follows a script."""

import inspect
import json
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.messages.utils import message_chunk_to_message
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

USAGE = {
    "input_tokens": 1000,
    "output_tokens": 25,
    "total_tokens": 1025,
    "input_token_details": {"cache_read": 900, "cache_creation": 60},
}


class Model(BaseChatModel):
    """`script(messages)` yields strings, chunks, or things to await."""

    script: Any
    model_name: str = "gpt-4o"

    @property
    def _llm_type(self):
        return "scripted"

    def _get_ls_params(self, **_):
        return {"ls_provider": "openai", "ls_model_name": self.model_name}

    def _generate(self, messages, *_, **__):
        chunks = [_chunk(item) for item in self.script(messages)]
        whole = message_chunk_to_message(sum(chunks[1:], chunks[0]))
        return ChatResult(generations=[ChatGeneration(message=whole)])

    async def _astream(self, messages, **_):
        for item in self.script(messages):
            if inspect.isawaitable(item):
                await item
            else:
                yield ChatGenerationChunk(message=_chunk(item))


def _chunk(item):
    return AIMessageChunk(item) if isinstance(item, str) else item


def calls(*wanted):
    """The fragments of parallel calls, interleaved, with ids only on the first of each."""
    texts = [json.dumps(arguments) for _, _, arguments in wanted]
    firsts = [{"index": n, "id": id_, "name": name, "args": texts[n][:3]} for n, (id_, name, _) in enumerate(wanted)]
    yield AIMessageChunk("", tool_call_chunks=firsts)
    for n in reversed(range(len(wanted))):
        yield AIMessageChunk("", tool_call_chunks=[{"index": n, "args": texts[n][3:]}])


def usage():
    return AIMessageChunk("", usage_metadata=USAGE, response_metadata={"finish_reason": "stop"})


@tool
async def double(number: int) -> int:
    """Twice a number."""
    return number * 2


@tool
def explode(why: str) -> str:
    """Always fails."""
    raise ValueError(why)


def react(script, tools=(double, explode), *, streams=True, checkpointer=None, **node_options):
    model = Model(script=script, disable_streaming=not streams)

    async def think(state):
        return {"messages": [await model.ainvoke([("system", "SECRET PROMPT"), *state["messages"]])]}

    graph = StateGraph(MessagesState)
    graph.add_node("think", think, **node_options)
    graph.add_node("tools", ToolNode(list(tools), handle_tool_errors=True))
    graph.add_edge(START, "think")
    graph.add_conditional_edges("think", tools_condition)
    graph.add_edge("tools", "think")
    return graph.compile(checkpointer=checkpointer)


def parallel_script(messages):
    if messages[-1].type == "tool":
        yield from ("It is ", "4 and 6.")
    else:
        yield AIMessageChunk([{"type": "thinking", "thinking": "Use tools.", "index": 0}])
        yield AIMessageChunk([{"type": "text", "text": "Let me see.", "index": 1}])
        yield from calls(
            ("a", "double", {"number": 2}), ("b", "explode", {"why": "no fuel"}), ("c", "double", {"number": 3})
        )
    yield usage()
