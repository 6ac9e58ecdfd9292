"""One import beside a tenant that chats, in a process of its own.

`python -m benchmarks.importing messages|export DSN FILE CONVERSATIONS` prints its figures. The first kind imports old
chats, and then writes them to FILE as an export. The second imports that file.
"""

import asyncio
import itertools
import json
import sys
import time
from typing import Any

import psutil

from benchmarks.systems.turnlog import application, catch_up, run_turn
from benchmarks.workload import Turn, tool_result
from turnlog import Turnlog

MESSAGES_EACH = 100
_PAUSE_SECONDS = 0.1


def _history(number: int) -> list[dict[str, Any]]:
    """Questions of 100 bytes and answers of 400. Every fifth answer calls a tool."""
    messages: list[dict[str, Any]] = []
    for place in range(0, MESSAGES_EACH, 2):
        text, at = tool_result(number * MESSAGES_EACH + place), f"2025-03-01T09:{place // 2:02}:00Z"
        messages.append({"role": "user", "content": f"Q {text[:98]}", "at": at})
        messages.append({"role": "assistant", "content": f"A {text[:398]}", "at": at})
        if place % 10 == 0:
            messages[-1]["tool_calls"] = [{"id": "c", "function": {"name": "lookup", "arguments": '{"number": 7}'}}]
            messages.append({"role": "tool", "tool_call_id": "c", "content": text})
    return messages


async def _import_messages(app: Turnlog, conversations: int) -> None:
    for number in range(conversations):
        client = app.as_user("moving", f"u{number % 100}")
        await client.import_messages(f"old-{number}", _history(number), idempotency_key="migration")


async def measure(kind: str, dsn: str, file: str, conversations: str) -> dict[str, float]:
    """The time runs until the read models have it all."""
    turns: list[float] = []
    sizes: list[int] = []
    async with application(dsn) as app:

        async def chat(number: int) -> None:
            began, turn = time.perf_counter(), Turn(number)
            await run_turn(app.as_user("chatting", "u"), turn)
            turn.check()
            turns.append(time.perf_counter() - began)

        async def keep_chatting() -> None:
            for number in itertools.count(1):
                sizes.append(psutil.Process().memory_info().rss)
                await asyncio.sleep(_PAUSE_SECONDS)
                await chat(number)

        await chat(0)
        await catch_up(app)
        async with asyncio.TaskGroup() as group:
            chatting, began = group.create_task(keep_chatting()), time.perf_counter()
            await (_import_messages(app, int(conversations)) if kind == "messages" else app.import_(file))
            await catch_up(app)
            seconds = time.perf_counter() - began
            chatting.cancel()
        events = await app.export(to=file, tenant_id="moving")
    grown = (max(sizes) - sizes[0]) / 2**20
    return {"seconds": seconds, "events": events, "grown_mb": grown, "slowest_turn_ms": max(turns) * 1000}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(measure(*sys.argv[1:]))))
