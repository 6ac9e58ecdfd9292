"""The applications that `turnlog serve` and `turnlog worker` load."""

import asyncio

from benchmarks.systems.turnlog import application
from tools.noisy_tenant import WAIT
from turnlog import TurnContext, Turnlog


async def _hold(ctx: TurnContext) -> None:
    if ctx.message == WAIT:
        await asyncio.Event().wait()


app = application()
mock = Turnlog(before_model_call=_hold)
