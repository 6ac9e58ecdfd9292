from contextlib import AsyncExitStack

import pytest

from tests.support.consumers import host
from turnlog.commands.runtime import consumers


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(consumers, "TICK_SECONDS", 0.02)


@pytest.fixture
async def opened(dsn):
    async with AsyncExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_async_context(host(dsn, *arguments, **options))
