"""A tour: stream a conversation with a tool call, replay it from the log, rebuild the read models, build a strategy.

Run it with: make demo
A script stands in for the model, so it needs no key. `make demo MODEL=anthropic` asks the real one.
"""

import argparse
import asyncio
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from strategy import show_strategy

from turnlog import Client, ToolContext, ToolError, Turnlog, TurnlogError, tool
from turnlog.events import (
    AttemptSupersededEvent,
    ErrorEvent,
    Event,
    MessageEndEvent,
    TextDeltaEvent,
    ToolCallStartEvent,
    ToolResultEvent,
)
from turnlog.testing import ScriptedModel, ToolCall

ORDERS = {("ada", "17"): "left the warehouse on Monday, and arrives tomorrow"}
QUESTIONS = ("Where is my order 17?", "Which order did I just ask about?")
STREAM = "orders"


@tool(idempotent=True)
async def order_status(ctx: ToolContext, order_id: str) -> str:
    """Where one of the customer's orders is."""
    if (ctx.user_id, order_id) not in ORDERS:
        raise ToolError(f"This customer has no order {order_id}.")
    return ORDERS[ctx.user_id, order_id]


async def script(request: Any) -> AsyncIterator[str | ToolCall]:
    results = [part.result for message in request.messages if message.role == "tool" for part in message.parts]
    if not results:
        yield ToolCall("order_status", {"order_id": "17"})
        return
    opening = "Your order" if request.messages[-1].role == "tool" else "The one that"
    first, *words = f"{opening} {results[-1]}.".split()
    yield first
    for word in words:
        await asyncio.sleep(0.04)
        yield f" {word}"


def show(event: Event) -> None:
    match event:
        case TextDeltaEvent():
            print(event.text, end="", flush=True)
        case AttemptSupersededEvent():
            print("\n  (the answer starts again)")
        case ToolCallStartEvent():
            print(f"  [calls {event.tool_name} {event.arguments}]")
        case ToolResultEvent():
            print(f"  [{event.outcome}: {event.result}]")
        case MessageEndEvent():
            print()
        case ErrorEvent():
            raise TurnlogError(event.message)


async def converse(client: Client) -> dict[str, list[Event]]:
    """Gives what the subscriber saw of each turn."""
    seen: dict[str, list[Event]] = {}
    for question in QUESTIONS:
        print(f"> {question}")
        operation_id, _ = await client.start_chat_stream(question, stream_id=STREAM)
        async for item in client.subscribe(operation_id):
            seen.setdefault(operation_id, []).append(item.event)
            show(item.event)
    return seen


async def replay(app: Turnlog, operation_id: str, seen: list[Event]) -> None:
    items = await app.replay(operation_id)
    for item in items:
        elapsed_ms = (item.at - items[0].at).total_seconds() * 1000
        print(f"  v{item.version:<3}{elapsed_ms:>6.0f} ms  {item.type:<18}{gist(item.event)}".rstrip())
    if [item.event for item in items if not item.event.internal] != seen:
        raise TurnlogError("The replay differs from the live stream.")
    print(f"Of these {len(items)} events, the {len(seen)} public ones are exactly what the subscriber saw.")


def gist(event: Event) -> str:
    names = ("text", "result", "tool_name", "status", "model")
    return next((repr(getattr(event, name))[:70] for name in names if hasattr(event, name)), "")


async def rebuild(app: Turnlog, client: Client) -> None:
    before = await client.messages(STREAM), await client.usage()
    rebuilt = await app.rebuild()
    messages, usage = await client.messages(STREAM), await client.usage()
    report = await app.verify()
    if (messages, usage) != before or not report.ok:
        raise TurnlogError(f"The rebuilt read models differ. {' '.join(report.problems)}")
    print(f"Rebuilt {', '.join(rebuilt.names)} from {report.events} events.")
    print(f"The {len(messages)} messages and the usage are as before:")
    for row in usage:
        print(f"  {row.model}: {row.calls} calls, {row.input_tokens} tokens in, {row.output_tokens} out")


async def main(model: str | None, dsn: str) -> None:
    prompt = "You help a shop's customers. Answer in one sentence."
    async with Turnlog(dsn, model=model or ScriptedModel(script), tools=[order_status], system_prompt=prompt) as app:
        print(f"1. A conversation with {model or 'a scripted model'}, streamed live\n")
        seen = await converse(app.as_user("demo", "ada"))

    async with Turnlog(dsn, worker=False) as app:
        print("\n2. Its first turn, replayed after a restart, from the log alone\n")
        await replay(app, *next(iter(seen.items())))
        print("\n3. The read models, thrown away and rebuilt from the log\n")
        await rebuild(app, app.as_user("demo", "ada"))

    print("\n4. A search strategy, built by a scripted model's tool calls\n")
    await show_strategy(dsn)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="anthropic, anthropic/MODEL or openai/MODEL, with its key in the environment")
    with tempfile.TemporaryDirectory() as folder:
        try:
            asyncio.run(main(parser.parse_args().model, str(Path(folder) / "demo.db")))
        except TurnlogError as error:
            sys.exit(f"demo: {error}")
        except KeyboardInterrupt:
            sys.exit(130)
