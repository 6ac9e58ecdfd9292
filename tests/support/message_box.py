"""The inspector's message box, and a network that is slow or loses answers."""

import asyncio
from contextlib import asynccontextmanager


def chips_of(page):
    return page.locator(".composer .chip .clip")


async def sent(service):
    return [turn.text for turn in reversed(await service.app.log())]


async def lose_the_answer(route):
    await route.fetch()
    await route.abort()


@asynccontextmanager
async def held_back(page, pattern, then=None):
    """The next such request waits until the block ends, and then goes on, or is handed to `then`."""
    released, arrived = asyncio.Event(), asyncio.Event()

    async def wait(route):
        arrived.set()
        await released.wait()
        await (then(route) if then else route.continue_())

    await page.route(pattern, wait, times=1)
    try:
        yield
        await arrived.wait()
    finally:
        released.set()
