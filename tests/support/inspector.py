"""What a person does on the inspector's page."""

import re
from urllib.parse import parse_qsl, urlencode, urlsplit

from playwright.async_api import expect

from tests.support.turns import eventually
from turnlog import tool


@tool(needs_approval=True)
def refund(order: int) -> str:
    """Pay money back."""
    return f"paid back {order}"


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def last_turn(page):
    return page.locator(".turn").last


def message_box(page):
    return page.get_by_label("Message", exact=True)


def questions(page):
    return page.locator(".turn .question")


def answers(page):
    return page.locator(".turn .markdown")


def address(page):
    return dict(parse_qsl(urlsplit(page.url).fragment))


async def address_has(page, /, **fields):
    """None stands for a field that it must not have."""
    await eventually(lambda: {name: address(page).get(name) for name in fields} == fields)


async def go_to(page, /, **fields):
    """As when an address is pasted into an open tab."""
    await page.evaluate("fragment => { location.hash = fragment }", urlencode(fields))


async def set_hidden(page, hidden):
    """A headless browser never hides a tab by itself."""
    await page.evaluate(
        """hidden => {
            Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
            document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
        }""",
        hidden,
    )


async def say(page, text):
    box = message_box(page)
    await box.fill(text)
    await box.press("Enter")
    await expect(last_turn(page).locator(".question")).to_contain_text(text)


async def open_tab(page, name):
    await page.get_by_role("tab", name=name).click()


async def slide_to(page, app, operation_id, event_type, nth=0, *, admin=False):
    """Move the slider to the nth event of a type."""
    events = [item for item in await app.replay(operation_id) if admin or not item.event.internal]
    places = [place for place, item in enumerate(events, 1) if item.type == event_type]
    await expect(page.locator(".panel .bar")).to_contain_text(operation_id)
    await expect(page.get_by_label("As of")).to_have_attribute("max", str(len(events)))
    await page.get_by_label("As of").fill(str(places[nth]))


def forgive_failed_requests(page):
    """The browser itself logs each request that fails, which some tests bring about."""
    page.errors[:] = [error for error in page.errors if not re.match("Failed to load resource", error)]
