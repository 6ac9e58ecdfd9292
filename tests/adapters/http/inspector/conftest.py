"""Debian's Chromium on the inspector. A console error, or a request to anywhere but the service, fails the test."""

from contextlib import AsyncExitStack

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.needs import needs_program
from tests.support.service import token

PATIENCE_MS = 30_000


@pytest.fixture
async def browse(serve):
    """`await browse(service, "stream=s")` opens the page as t1/u1. It lists its `.requests` and `.errors`."""
    path, pages = needs_program("chromium"), []
    expect.set_options(timeout=PATIENCE_MS)
    async with AsyncExitStack() as stack:
        playwright = await stack.enter_async_context(async_playwright())
        browser = await playwright.chromium.launch(executable_path=path)
        stack.push_async_callback(browser.close)

        async def open_page(service, route="", *, admin=False, link=None, width=1400):
            page = await browser.new_page(viewport={"width": width, "height": 900})
            page.set_default_timeout(PATIENCE_MS)
            page.requests, page.errors = [], []
            page.on("request", lambda request: page.requests.append(request.url))
            page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
            page.on("pageerror", lambda error: page.errors.append(error.stack))
            pages.append((page, service.url))
            await page.goto(link or f"{service.url}/#token={token(admin=admin)}&{route}")
            return page

        yield open_page
        for page, url in pages:
            assert page.errors == []
            assert [request for request in page.requests if not request.startswith(f"{url}/")] == []
