"""A server for the Vercel AI SDK's `useChat`. Needs fastapi, uvicorn and pyjwt.

Serve it:           turnlog serve --app ai_sdk_server:app   (from this folder)
Or see an exchange: python examples/ai_sdk_server.py
"""

import json
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI
from fastapi.testclient import TestClient

from turnlog import Caller, Turnlog, tool
from turnlog.testing import ScriptedModel, ToolCall


@tool(needs_approval=True)
def refund(order_id: str) -> str:
    """Give an order's money back."""
    return f"Refunded order {order_id}."


async def script(request: Any) -> AsyncIterator[str | ToolCall]:
    """Stands in for a model, so that this runs with no key."""
    last = request.messages[-1]
    yield last.text if last.role == "tool" else ToolCall("refund", {"order_id": "17"})


app = Turnlog(":memory:", model=ScriptedModel(script), tools=[refund])


def main() -> None:
    api = FastAPI()
    api.include_router(app.router(["ai-sdk"], auth=lambda: Caller("shop", "u1")))  # Put your own sign-in here.
    with TestClient(api) as browser:

        def post(message: dict[str, Any]) -> list[dict[str, Any]]:
            reply = browser.post("/api/v1/ai-sdk", json={"id": "chat-1", "messages": [message]}).raise_for_status()
            print(reply.text.replace("\n\n", "\n"))
            return [json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: {")]

        chunks = post({"id": "m1", "role": "user", "parts": [{"type": "text", "text": "Refund order 17"}]})
        request = next(chunk for chunk in chunks if chunk["type"] == "tool-approval-request")
        approval = {"id": request["approvalId"], "approved": True}
        part = {"type": "tool-refund", "state": "approval-responded", "approval": approval}
        post({"id": chunks[0]["messageId"], "role": "assistant", "parts": [part]})


if __name__ == "__main__":
    main()
