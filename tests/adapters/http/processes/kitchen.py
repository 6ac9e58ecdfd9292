"""The application that real server processes run. Its tools leave a line in a file each time they run."""

import asyncio
import json
import time
from pathlib import Path

from turnlog import ToolContext, Turnlog, tool
from turnlog.testing import ScriptedModel, ToolCall

APP = f"{__name__}:app"
RUNS = "runs.txt"


def plan(*calls, deltas=1, width=0, pause=0.0, gate=None, say="Working."):
    """A message that has the model make these calls, then count. Its last number waits for the file `gate`."""
    return json.dumps({"calls": calls, "deltas": deltas, "width": width, "pause": pause, "gate": gate, "say": say})


def counted(deltas, width=0):
    return "".join(f"{number:>{width}} " for number in range(deltas))


def runs(folder):
    return (folder / RUNS).read_text().splitlines() if (folder / RUNS).exists() else []


def _note(line):
    with open(RUNS, "a") as file:
        file.write(line + "\n")


async def _opened(gate):
    while gate and not Path(gate).exists():
        await asyncio.sleep(0.02)


async def script(request):
    message = next(message.text for message in reversed(request.messages) if message.role == "user")
    steps = json.loads(message if message.startswith("{") else plan())
    if steps["calls"] and request.messages[-1].role == "user":
        yield steps["say"]
        for name, arguments in steps["calls"]:
            yield ToolCall(name, arguments)
        return
    for number in range(steps["deltas"]):
        await _opened(number == steps["deltas"] - 1 and steps["gate"])
        yield f"{number:>{steps['width']}} "
        await asyncio.sleep(steps["pause"])


@tool
async def quick() -> str:
    """Done at once."""
    _note("quick")
    return "the real result"


@tool
async def nap(seconds: float) -> str:
    """Sleep."""
    _note("nap")
    await asyncio.sleep(seconds)
    return "awake"


@tool
async def wait_for(gate: str) -> str:
    """Wait until a file exists."""
    await _opened(gate)
    return "open"


@tool
def block(seconds: float) -> str:
    """Hold a thread."""
    _note("block")
    time.sleep(seconds)
    return "unblocked"


@tool(needs_approval=True)
async def refund(amount: int) -> str:
    """Pay money back."""
    _note(f"refund {amount}")
    return "paid"


@tool
async def charge(ctx: ToolContext, seconds: float) -> str:
    """Must never run twice."""
    _note(f"charge {ctx.operation_id}")
    await asyncio.sleep(seconds)
    return "charged"


@tool(idempotent=True)
async def echo(value: dict[str, str], seconds: float = 0) -> str:
    """Give the keys back."""
    await asyncio.sleep(seconds)
    return "".join(value)


app = Turnlog(model=ScriptedModel(script), tools=[quick, nap, wait_for, block, refund, charge, echo])
