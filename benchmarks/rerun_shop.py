"""The application whose turns are rerun. `python -m benchmarks.rerun_shop DSN TURNS [EACH]` records them.

They go through the Anthropic SDK to a provider on loopback. Each calls a tool, and a conversation has EACH.
"""

import asyncio
import json
import os
import sys

from benchmarks.workload import tool_result
from turnlog import Turnlog

TURNS_EACH = 10
_AT_ONCE = 10


def order_status(number: int) -> str:
    """Where an order is."""
    return tool_result(number)


def shop(dsn: str | None = None) -> Turnlog:
    return Turnlog(dsn, model="anthropic/claude-haiku-4-5", tools=[order_status], system_prompt="You work for a shop.")


app = shop()


async def record(dsn: str, turns: int, each: int = TURNS_EACH) -> None:
    room = asyncio.Semaphore(_AT_ONCE)
    async with shop(dsn) as recording:

        async def converse(first: int) -> None:
            async with room:
                for number in range(first, min(first + each, turns)):
                    client = recording.as_user("shop", f"u{first}")
                    outcome = await client.ask(f"Where is order {number}?", f"chat-{first}")
                    assert outcome.status == "completed", outcome

        await asyncio.gather(*map(converse, range(0, turns, each)))
        await recording.log(limit=1)  # A service keeps its read models up to date.


def main(dsn: str, *sizes: str) -> None:
    from tests.support.strict_provider import Call, StrictProvider

    def respond(received):
        number = len(provider.requests)
        if received.follows_tools:
            return tool_result(number)[:400].strip()
        return ["Let me look.", Call("order_status", {"number": number})]

    with StrictProvider(respond=respond) as provider:
        os.environ.update(provider.env)
        asyncio.run(record(dsn, *map(int, sizes)))
    print(json.dumps({"requests": len(provider.requests)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
