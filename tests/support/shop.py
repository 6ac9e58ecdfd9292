"""A scripted shop assistant, for tests of the protocols that front ends speak. The user's message picks the scene."""

import asyncio

from turnlog import ToolError, tool
from turnlog.domain.errors import ModelError
from turnlog.events import ThinkingDeltaEvent, ToolCallDeltaEvent
from turnlog.testing import ScriptedModel, ToolCall

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


class Shop:
    def __init__(self):
        self.refunds, self.requests = [], []
        self.gate = asyncio.Semaphore(0)
        self._overloaded = False

        @tool
        async def order_status(order_id: str) -> dict:
            if order_id != "17":
                raise ToolError(f"No order {order_id}.")
            return {"ships": "today"}

        async def refund(amount: int) -> str:
            self.refunds.append(amount)
            return f"Refunded {amount}."

        gated = [
            tool(needs_approval=True)(refund),
            tool(name="write_off", needs_approval=True, approver="operator")(refund),
        ]
        self.arguments = {"model": ScriptedModel(self._script), "tools": [order_status, *gated]}

    async def _script(self, request):
        self.requests.append(request)
        asked = [message for message in request.messages if message.role == "user"]
        last, (scene, *words) = request.messages[-1], asked[-1].text.split() or [""]
        if scene == "retry" and last.role == "tool":
            self._overloaded = not self._overloaded
            yield ThinkingDeltaEvent(text="Adding" if self._overloaded else "Added up.")
            yield "The total is" if self._overloaded else "It comes to 12."
            if self._overloaded:
                yield ToolCallDeltaEvent(tool_call_id="cut", tool_name="refund", args_delta='{"amo')
                raise ModelError("Overloaded.", retryable=True)
        elif last.role == "tool":
            yield f"Tools: {', '.join(part.outcome for part in last.parts)}."
        elif scene in ("order", "retry"):
            yield "Let me look."
            for order_id in words:
                yield ToolCall("order_status", {"order_id": order_id})
        elif scene == "refund":
            yield "I need your approval."
            for amount in words:
                yield ToolCall("write_off" if int(amount) > 100 else "refund", {"amount": int(amount)})
        elif scene == "slow":
            yield "First half,"
            await self.gate.acquire()
            yield " second half."
        elif scene == "release":
            self.gate.release()
            yield "Released."
        elif scene == "fail":
            yield "So far"
            raise ModelError("The model is down.")
        elif files := [part for part in last.parts if part.type == "attachment"]:
            yield " ".join(f"Got {file.name}, {file.media_type}, intact: {file.data == PNG}." for file in files)
        else:
            yield ThinkingDeltaEvent(text="Thinking.")
            yield "You said: "
            yield " / ".join(message.text for message in asked)
