"""An OpenAI model that reasons and calls tools, for which turnlog chooses the Responses API.

Run it: OPENAI_API_KEY=... python examples/openai_responses.py
"""

import asyncio
import os

from turnlog import Turnlog, tool


@tool(idempotent=True)
def order_status(order_id: str) -> str:
    """Where an order is."""
    return f"Order {order_id} ships today."


async def main() -> None:
    async with Turnlog(":memory:", model="openai/gpt-6.1-sol", tools=[order_status]) as app:
        outcome = await app.as_user(tenant_id="shop", user_id="u1").ask("Where is order 17?", reasoning_effort="low")
        print(outcome.error.message if outcome.error else outcome.text)
        body = await app.request(outcome.operation_id)
        print("Sent to", "the Responses API" if "input" in body else "Chat Completions")


if __name__ == "__main__":
    if os.environ.get("OPENAI_API_KEY"):
        asyncio.run(main())
    else:
        print("This example calls OpenAI. Set OPENAI_API_KEY, and run it again.")
