"""A Pydantic AI agent under FastAPI. It stores nothing."""

from collections.abc import AsyncIterator

from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

from benchmarks.serving.servers import API, MODEL, chat_server
from benchmarks.workload import tool_result

agent = Agent(f"{API if API == 'anthropic' else f'openai-{API}'}:{MODEL}")


@agent.tool_plain
async def lookup(number: int) -> str:
    """Give a kilobyte of text."""
    return tool_result(number)


async def _answer(message: str) -> AsyncIterator[str]:
    async with agent.run_stream_events(message) as events:
        async for event in events:
            if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                yield event.delta.content_delta
            elif isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                yield event.part.content


server = chat_server(_answer)
