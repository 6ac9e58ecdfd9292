"""A model that makes the calls which a message lists, and tools that wait in each way."""

import json

from turnlog import Deferred, Delegate, Domain, ToolContext, tool
from turnlog.events import UsageEvent
from turnlog.testing import ScriptedModel, ToolCall


def doing(*calls):
    """A message that has the model make these calls at once. Each is a tool's name, or a name and its arguments."""
    return json.dumps([[call, {}] if isinstance(call, str) else call for call in calls])


def delegating(message, domain="billing"):
    return "delegate", {"domain": domain, "message": message}


async def script(request):
    """It answers with the results, or repeats a message that lists no calls. Calls' ids are the same in every turn."""
    yield UsageEvent(input_tokens=10, output_tokens=3, cost_usd="0.25")
    last = request.messages[-1]
    if last.role == "tool":
        yield " | ".join(f"{part.outcome}: {part.result}" for part in last.parts)
    elif (text := last.parts[-1].text).startswith("["):
        for number, (name, arguments) in enumerate(json.loads(text)):
            yield ToolCall(name, arguments, id=f"c{number}")
    else:
        yield f"re: {text}"


class Desk:
    """`arguments` are an application's. `runs` names each tool that ran, in any application made from them."""

    def __init__(self):
        self.runs, self.jobs = [], []

        @tool
        def export(ctx: ToolContext, timeout: float | None = None) -> Deferred:
            """Start an export."""
            self.runs.append("export")
            self.jobs.append((ctx.operation_id, ctx.tool_call_id))
            return Deferred(timeout=timeout)

        @tool(runs_on="client")
        def pick_date(prompt: str = "") -> str:
            """Ask for a date."""
            self.runs.append("pick_date")

        @tool(needs_approval=True)
        def refund() -> str:
            """Pay back."""
            self.runs.append("refund")
            return "refunded"

        @tool
        def delegate(domain: str, message: str) -> Delegate:
            """Ask a colleague."""
            self.runs.append("delegate")
            return Delegate(domain, message)

        self.tools = [export, pick_date, refund, delegate]
        self.arguments = {
            "model": ScriptedModel(script, id="main"),
            "tools": self.tools,
            "domains": [Domain("billing", "You do billing.", model=ScriptedModel(script, id="cheap")), Domain("plain")],
        }
