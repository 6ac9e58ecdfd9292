"""Mount turnlog's chat routes in a FastAPI application that has its own sign-in, and hide tools' results from browsers.

Run it to see one turn, or serve it with: uvicorn host_app:api --timeout-graceful-shutdown 5
"""

from typing import Annotated

from fastapi import FastAPI, Header

from turnlog import Caller, ToolContext, Turnlog, tool
from turnlog.events import Event, ThinkingDeltaEvent, ToolResultEvent
from turnlog.testing import ScriptedModel, ToolCall

SESSIONS = {"demo-session": Caller(tenant_id="shop", user_id="customer-17")}


@tool(idempotent=True)
async def order_status(ctx: ToolContext, order_id: str) -> str:
    """Where one of the customer's orders is."""
    return f"Order {order_id} of {ctx.user_id}: shipped. Margin: 41%."


async def script(request):
    """Stands in for a real model, such as model="anthropic"."""
    yield ToolCall("order_status", {"order_id": "17"}) if request.messages[-1].role == "user" else "It has shipped."


async def signed_in(x_session: Annotated[str, Header()] = "") -> Caller | None:
    """Any FastAPI dependency will do. None is a 401."""
    return SESSIONS.get(x_session)


def for_customers(event: Event, caller: Caller) -> Event | bool:
    if isinstance(event, ToolResultEvent):
        return event.model_copy(update={"result": "(hidden)"})
    return not isinstance(event, ThinkingDeltaEvent)


chat = Turnlog("shop.db", model=ScriptedModel(script), tools=[order_status])
api = FastAPI()
api.include_router(chat.router(["chat", "streams"], auth=signed_in, event_filter=for_customers))

if __name__ == "__main__":
    from fastapi.testclient import TestClient

    with TestClient(api, headers={"X-Session": "demo-session"}) as browser:
        started = browser.post("/api/v1/chat", json={"message": "Where is order 17?"}).json()
        print(browser.get(f"/api/v1/operations/{started['operationId']}/subscribe").text)
