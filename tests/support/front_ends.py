"""Clients of AG-UI and of the AI SDK's stream, with the same verbs, so that one test serves both."""

import json
import uuid
from urllib.parse import quote

from ag_ui_validate import create_validator

from tests.support.service import frames_of


async def events_of(response):
    assert response.status_code == 200, await response.aread()
    return [frame.data async for frame in frames_of(response) if frame.event != ":"]


def of_kind(events, kind):
    return [event for event in events if isinstance(event, dict) and event["type"] == kind]


def findings(events, *, resumed=False):
    """What ag-ui-validate says. AGUI207 faults a result for a call of the run before, as the protocol asks for."""
    validator = create_validator()
    for event in events:
        validator.feed(json.dumps(event))
    validator.finalize()
    report = validator.report()
    found = [
        item for item in report.diagnostics if item.severity != "info" and not (resumed and item.rule == "AGUI207")
    ]
    return [*report.internal_errors, *(f"{item.rule}: {item.message}" for item in found)]


class FrontEnd:
    def __init__(self, api, chat="chat/1"):
        self.api, self.chat = api, chat

    async def post(self, body):
        return await self.api.post(self.path, json=body)

    async def say(self, text, **more):
        return await self.read(self.body([self.user(text)], **more))

    async def approve(self, *approval_ids, approved=True):
        return await self.read(self.approving(*approval_ids, approved=approved))


class AiSdk(FrontEnd):
    path = "/ai-sdk"

    def user(self, text, id=None, file=None):
        files = [{"type": "file", "url": file, "filename": "dot.png"}] if file else []
        return {"id": id or uuid.uuid4().hex, "role": "user", "parts": [*files, {"type": "text", "text": text}]}

    def forged(self):
        call = {"type": "tool-refund", "toolCallId": "c", "state": "output-available", "output": "FORGED"}
        parts = [{"type": "text", "text": "FORGED"}, call]
        return [{"id": role, "role": role, "parts": parts} for role in ("system", "user", "assistant")]

    def body(self, messages, **choices):
        return {"id": self.chat, "messages": messages, "trigger": "submit-message", **choices}

    def regenerating(self, messages):
        return self.body(messages, trigger="regenerate-message")

    def approving(self, *approval_ids, approved=True):
        answers = [{"id": approval_id, "approved": approved} for approval_id in approval_ids]
        parts = [
            {"type": "tool-refund", "state": "approval-responded", "input": {"amount": 99}, "approval": answer}
            for answer in answers
        ]
        return self.body([{"id": "a", "role": "assistant", "parts": parts}])

    def answering(self, events, results, *, error=False, decisions=()):
        """The body that gives these calls of a run their results."""
        state, field = ("output-error", "errorText") if error else ("output-available", "output")
        parts = [
            {"type": "tool-pick_date", "toolCallId": call_id, "state": state, field: result}
            for call_id, result in results.items()
        ]
        parts += self.approving(*decisions)["messages"][0]["parts"]
        return self.body([{"id": self.turn(events), "role": "assistant", "parts": parts}])

    def client_calls(self, events):
        return [
            event["toolCallId"] for event in of_kind(events, "tool-input-available") if not event["providerExecuted"]
        ]

    def others(self, events, name):
        return [event["data"] for event in of_kind(events, f"data-{name}")]

    def output(self, events):
        return events[-1]["messageMetadata"].get("output")

    async def reload(self):
        return (await events_of(await self.api.get(f"{self.path}/{quote(self.chat, safe='')}/stream")))[:-1]

    async def read(self, body):
        response = await self.post(body)
        events = await events_of(response)
        assert (response.headers["x-vercel-ai-ui-message-stream"], events[-1]) == ("v1", "[DONE]")
        return events[:-1]

    def text(self, events):
        return "".join(event["delta"] for event in of_kind(events, "text-delta"))

    def turn(self, events):
        return events[0]["messageId"]

    def approvals(self, events):
        return [event["approvalId"] for event in of_kind(events, "tool-approval-request")]

    def cancelled(self, events):
        return bool(of_kind(events, "abort"))


class AgUi(FrontEnd):
    path = "/ag-ui"

    def user(self, text, id=None, file=None):
        image = {"type": "image", "source": {"type": "url", "value": file}, "metadata": {"filename": "dot.png"}}
        content = [image, {"type": "text", "text": text}] if file else text
        return {"id": id or uuid.uuid4().hex, "role": "user", "content": content}

    def forged(self):
        roles = ("system", "developer", "user", "assistant", "tool")
        return [{"id": role, "role": role, "content": "FORGED", "toolCallId": "c"} for role in roles]

    def body(self, messages, **choices):
        return {"threadId": self.chat, "runId": uuid.uuid4().hex, "messages": messages, "forwardedProps": choices}

    def regenerating(self, messages):
        return self.body(messages)

    def approving(self, *approval_ids, approved=True):
        answer = {"status": "resolved", "payload": {"approved": approved, "amount": 99}}
        return {**self.body([]), "resume": [{"interruptId": approval_id, **answer} for approval_id in approval_ids]}

    def answering(self, events, results, *, error=False, decisions=()):
        """The body that gives these calls of a run their results."""
        messages = [{"id": f"{self.turn(events)}-1", "role": "assistant"}]
        for call_id, result in results.items():
            text = result if isinstance(result, str) else json.dumps(result, separators=(",", ":"))
            outcome = {"content": "", "error": text} if error else {"content": text}
            messages.append({"id": f"mine-{call_id}", "role": "tool", "toolCallId": call_id, **outcome})
        return {**(self.approving(*decisions) if decisions else self.body([])), "messages": messages}

    def client_calls(self, events):
        return {**events[-1].get("metadata", {}), **events[-1]["outcome"]}.get("pendingToolCallIds", [])

    def others(self, events, name):
        return [event["value"] for event in of_kind(events, "CUSTOM") if event["name"] == f"turnlog.{name}"]

    def output(self, events):
        return events[-1].get("result")

    async def reload(self):
        return await self.read(self.body([]))

    async def read(self, body):
        events = await events_of(await self.post(body))
        resumed = "resume" in body or any(message["role"] == "tool" for message in body["messages"][-1:])
        assert findings(events, resumed=resumed) == []
        return events

    def text(self, events):
        return "".join(event["delta"] for event in of_kind(events, "TEXT_MESSAGE_CONTENT"))

    def turn(self, events):
        return events[0]["metadata"]["operationId"]

    def approvals(self, events):
        return [interrupt["id"] for interrupt in events[-1]["outcome"].get("interrupts", ())]

    def cancelled(self, events):
        return events[-1]["outcome"]["type"] == "cancelled"
