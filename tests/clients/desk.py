"""The application whose client tools the scenes run, in a process that they can have killed."""

import asyncio

from tests.support.waiting import Desk
from turnlog import Turnlog, tool

APP = f"{__name__}:app"


@tool
async def nap() -> str:
    """Take a while."""
    await asyncio.sleep(0.3)
    return "rested"


@tool(runs_on="client", needs_approval=True)
def locate() -> str:
    """Find where the user is."""


desk = Desk()
app = Turnlog(**{**desk.arguments, "tools": [*desk.tools, nap, locate]})
