"""A shop whose turns an operator looks into, and the pointer with which they act."""

from playwright.async_api import expect

from turnlog import ToolError, tool
from turnlog.testing import ScriptedModel, ToolCall


class Shop:
    """Its model calls the tool that a message starts with, on the order that follows. `paid` lists the refunds."""

    def __init__(self):
        self.paid = []

        @tool(needs_approval=True)
        def refund(order: int) -> str:
            """Pay money back."""
            self.paid.append(order)
            return "paid"

        @tool(approver="operator")
        def write_off(order: int) -> str:
            """Forgive a debt."""
            self.paid.append(order)
            return "forgiven"

        @tool
        def track(order: int) -> str:
            """Find a parcel."""
            if order == 13:
                raise ConnectionError("The carrier's <b>API</b> is down")
            return "On its way. " * order

        @tool
        def stock(order: int) -> str:
            """Count what is left."""
            raise ToolError(f"No item {order}.")

        tools = [refund, write_off, track, stock]

        async def script(request):
            last = request.messages[-1]
            name, _, rest = last.text.partition(" ") if last.role == "user" else ("", "", "")
            if name == "crash":
                raise RuntimeError("The prompt is missing")
            if name in [one.name for one in tools]:
                yield ToolCall(name, {"order": int(rest.split()[0])})
            else:
                yield "Sorry about that."

        self.arguments = {"model": ScriptedModel(script), "tools": tools}


def rows_of(page):
    return page.get_by_label("Latest turns").locator("tbody tr")


def card_of(page, order):
    return page.locator(".approval").filter(has_text=f'"order": {order}\n')


async def centre_of(target):
    await expect(target).to_be_visible()
    await target.scroll_into_view_if_needed()
    box = await target.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


async def places(targets):
    """Where each is on screen, and its size."""
    return await targets.evaluate_all("all => all.map(one => one.getBoundingClientRect().toJSON())")


async def fetch(api, path, **params):
    return await api.get(f"{api.url}/_inspector{path}", params=params)
