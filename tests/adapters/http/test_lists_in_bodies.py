"""A body's lists can't make validation cost far more than the body."""

import json

import pytest

from tests.support.capped import capped
from tests.support.front_ends import AgUi, AiSdk
from tests.support.inside import parts
from tests.support.service import SECRET, served
from tests.support.turns import scripted
from turnlog import Turnlog, tool
from turnlog.testing import ToolCall

USER = {"id": "m", "role": "user", "content": "Hi"}
RUN = {"threadId": "t", "runId": "r", "messages": [USER]}
MENTION = {"type": "strategy", "id": "s"}
# A path, a list's item, and the body around that list.
LISTS = [
    *(
        (path, item, lambda items, name=name: {"message": "Hi", name: items})
        for path in ("/chat", "/operations/op_1/edit")
        for name, item in (("mentions", MENTION), ("attachments", {"data": ""}), ("disabledTools", 0))
    ),
    *(
        ("/ag-ui", {}, lambda items, name=name: {**RUN, name: items})
        for name in ("messages", "tools", "context", "resume")
    ),
    ("/ag-ui", {}, lambda items: {**RUN, "messages": [{**USER, "content": items}]}),
    ("/ag-ui", {}, lambda items: {**RUN, "messages": [{"id": "a", "role": "assistant", "toolCalls": items}]}),
    ("/ag-ui", {}, lambda items: {**RUN, "messages": [{"id": "a", "role": "assistant", "tool_calls": items}]}),
    ("/ag-ui", MENTION, lambda items: {**RUN, "forwardedProps": {"mentions": items}}),
    ("/ai-sdk", 0, lambda items: {"id": "c", "messages": items}),
    ("/ai-sdk", {}, lambda items: {"id": "c", "message": {**USER, "parts": items}}),
    ("/ai-sdk", {"type": ""}, lambda items: {"id": "c", "message": {**USER, "parts": items}}),
]


async def statuses(dsn):
    async with Turnlog(dsn, auth_secret=SECRET, max_json_values=10**7) as app, served(app) as api:
        found = []
        for path, item, around in LISTS:
            count = min(8_000_000 // len(f"{json.dumps(item)}, "), 1_000_000)
            found.append((await api.post(path, json=around([item] * count))).status_code)
        return found


@pytest.mark.slow
def test_the_longest_lists_are_refused_within_the_caps(sqlite_dsn):
    assert capped(statuses, sqlite_dsn, cpu_seconds=60) == [422] * len(LISTS)


@pytest.mark.parametrize("kind", [AgUi, AiSdk])
async def test_an_approval_that_one_request_repeats_is_decided_once(serve, open_app, sqlite_dsn, monkeypatch, kind):
    @tool(needs_approval=True)
    async def refund() -> str:
        """Pay back."""
        return "Paid."

    app = await open_app(sqlite_dsn, model=scripted([ToolCall("refund")], ["Done."]), tools=[refund])
    page, decider, decided = kind((await serve(app)).api), type(parts(app).decider), []
    decide = decider.decide
    monkeypatch.setattr(decider, "decide", lambda *given, **more: decided.append(1) or decide(*given, **more))
    asked = page.approvals(await page.say("Refund me"))
    assert page.text(await page.approve(*asked * 200)) == "Done."
    assert len(decided) == 1
