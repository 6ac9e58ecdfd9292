"""Trials of the limits on what a user sends."""

import asyncio
import json
import resource
import time

from tests.limits.bench import CHAT, Refusal, Trials
from tests.support.documents import Cited
from tests.support.inside import parts
from tests.support.service import token
from tests.support.turns import stall
from turnlog import Attachment, Turnlog, tool
from turnlog.testing import ScriptedModel, ToolCall

trials = Trials()

GIF = b"GIF89a"
JSON = {"Content-Type": "application/json"}
MENTION = {"type": "strategy", "id": "s"}


async def _waiting(request):
    await stall()
    yield ""


WAITING = {"models": [ScriptedModel(_waiting, id="waiting")]}


@trials.of("A message")
async def message(bench, size):
    await bench.ask("😀" * size)


@trials.of("A request's body", far=30)
async def body(bench, size):
    async def pieces(opening=b'{"message": "Hi"}'):
        yield opening
        for start in range(len(opening), size, 2**16):
            yield b" " * min(2**16, size - start)

    await bench.request("POST", "/chat", content=pieces(), headers=JSON)


@trials.of("JSON's depth", far=1_000)
async def depth(bench, size):
    content = '{"message": "Hi", "x": ' + "[" * (size - 1) + "]" * (size - 1) + "}"
    await bench.request("POST", "/chat", content=content, headers=JSON)


@trials.of("JSON values in a request's body", far=10)
async def values(bench, size):
    content = '{"message": "Hi", "x": [' + ",".join(["[]"] * (size - 3)) + "]}"
    await bench.request("POST", "/chat", content=content, headers=JSON)


# Much further past this limit, `max_json_values` refuses first.
@trials.of("Parts of a message, or all the items of an AG-UI run", far=2)
async def ai_sdk_parts(bench, size):
    items = [{"type": "text", "text": "Hi"}, *[{"type": "x"}] * (size - 1)]
    await bench.request("POST", "/ai-sdk", json={"id": CHAT, "message": {"id": "m", "role": "user", "parts": items}})


@trials.of("Parts of a message, or all the items of an AG-UI run", sizes=(50_000, 50_001, 62_000))
async def ag_ui_items(bench, size):
    messages = [{"id": "m", "role": "user", "content": "Hi"}] * size
    await bench.request("POST", "/ag-ui", json={"threadId": CHAT, "runId": "r", "messages": messages})


@trials.of("A turn's metadata", far=1_000)
async def metadata(bench, size):
    await bench.ask(metadata={"x": "x" * (size - len(json.dumps({"x": ""})))})


@trials.of("Mentions in a message", far=100_000)
async def mentions(bench, size):
    await bench.ask(mentions=[MENTION] * size)


@trials.of("A mention's id or name", far=100_000)
async def mention_id(bench, size):
    await bench.ask(mentions=[{**MENTION, "id": "x" * size}])


@trials.of("Names in `disabled_tools`", far=1_000)
async def disabled_tools(bench, size):
    await bench.ask(disabled_tools=["x"] * size)


@trials.of("Names in `disabled_tools`", number=1, far=500_000)
async def disabled_tool_name(bench, size):
    await bench.ask(disabled_tools=["x" * size])


@trials.of("Attachments in a message", far=100_000)
async def attachments(bench, size):
    await bench.ask(attachments=[Attachment(GIF)] * size)


@trials.of("Attachments in a message", number=1, far=20)
async def attachment_size(bench, size):
    await bench.ask(attachments=[Attachment(GIF.ljust(size))])


@trials.of("A conversation's title", far=100_000)
async def title(bench, size):
    await bench.ask()
    await bench.client.rename(CHAT, "x" * size)


@tool(needs_approval=True)
async def refund() -> str:
    """Pay back."""
    return "Paid."


@trials.of("The reason for a decision", far=10_000, arguments={"tools": [refund]})
async def reason(bench, size):
    async def script(request):
        yield ToolCall("refund", id=f"c{size}")

    waiting = await bench.ask(script=script)
    await bench.client.decide(waiting.operation_id, f"c{size}", False, reason="x" * size)
    await bench.client.wait(waiting.operation_id)


@trials.of("A search of conversations", far=10_000)
async def search(bench, size):
    await bench.ask()
    await bench.client.conversations(search="x" * size)


@trials.of("A page of conversations, messages, memory or experiments, over HTTP", far=10**20)
async def page(bench, size):
    await bench.ask()
    refusals = []
    for path in ("/streams", f"/streams/{CHAT}/messages", "/memory", "/experiments"):
        try:
            await bench.request("GET", path, params={"limit": size})
        except Refusal as refusal:
            refusals.append(refusal)
    if refusals:
        assert len(refusals) == 4
        raise refusals[0]


@trials.of("One query's time", sizes=(0, 5.1, 10**6), arguments={"query_seconds": 5})
async def query_time(bench, size):
    def counting(sql):
        end = time.monotonic() + size
        while True:
            sql.rows(
                "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 99999) SELECT max(i) FROM n"
            )
            if time.monotonic() > end:
                return

    await parts(bench.app).read_models.query("streams", counting, asker=("t1", "u1"))


@trials.of("Turns a minute for a user, over HTTP, in each server", far=3)
async def turns_a_minute(bench, size):
    await bench.repeat(size, lambda: bench.request("POST", "/chat", json={"message": "Hi"}))


@trials.of("Other changes a minute, counted in the same way", far=3)
async def writes_a_minute(bench, size):
    await bench.repeat(size, lambda: bench.request("POST", "/memory", json={"text": "Likes tea."}))


@trials.of("Open event streams of a user, in each server", far=3, arguments=WAITING)
async def subscriptions(bench, size):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    running, _ = await bench.once(lambda: bench.client.start_chat_stream("Hello", model_override="waiting"))
    port = (await bench.api()).base_url.port
    request = (
        f"GET /api/v1/operations/{running}/subscribe HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token()}\r\n\r\n"
    )

    async def subscribe():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        bench.stack.callback(writer.close)
        writer.write(request.encode())
        if b" 200 " not in await reader.readuntil(b"\r\n\r\n"):
            refusal = await reader.readuntil(b"}")
            writer.close()
            raise Refusal(json.loads(refusal)["detail"])

    await bench.repeat(size, subscribe)


@trials.of("A tenant's or user's id", far=100_000)
async def user_id(bench, size):
    await bench.app.as_user("t" * size, "u" * size).ask("Hello")


@trials.of("A stream's id or an idempotency key", far=100_000)
async def stream_id(bench, size):
    await bench.client.ask("Hello", "s" * size)


@trials.of("A stream's id or an idempotency key", far=100_000)
async def idempotency_key(bench, size):
    await bench.ask(idempotency_key="k" * size)


@trials.of("Unfinished turns in a conversation", far=3, arguments=WAITING)
async def queue(bench, size):
    await bench.repeat(size, lambda: bench.client.start_chat_stream("Hello", "busy", model_override="waiting"))


@trials.of("Unfinished turns in a conversation", number=1, far=2)
async def cancelled_queue(bench, size):
    async def with_no_worker():
        """On a log of its own, since any worker would end the cancelled turns."""
        dsn = f"{bench.dsn}-idle" if bench.dsn.startswith("sqlite") else bench.dsn
        idle = Turnlog(dsn, postgres_schema="idle", worker=False)
        return (await bench.stack.enter_async_context(idle)).as_user("t1", "u1")

    client = await bench.once(with_no_worker)
    await bench.repeat(size, lambda: client.start_chat_stream("Hello", "busy", on_busy="interrupt"))


@trials.of("One of your own events, as JSON", arguments={"events": [Cited]})
async def own_event(bench, size):
    frame = len(Cited(document_id=1).model_dump_json())
    await bench.client.record(Cited(document_id=1, quote="x" * (size - frame)))


@trials.of("A rating's comment", far=10_000)
async def comment(bench, size):
    await bench.client.rate((await bench.ask()).operation_id, "down", comment="x" * size)


@trials.of(
    "A mention's text, past which it is cut", far=1_000, arguments={"mentions": {"text": lambda _, n: "x" * int(n)}}
)
async def mentioned_text(bench, size):
    outcome = await bench.ask(mentions=[{"type": "text", "id": str(size)}])
    for item in await bench.app.replay(outcome.operation_id):
        if item.type == "notice":
            raise Refusal(item.event.message)


@trials.of("An import of messages", far=100)
async def imported_messages(bench, size):
    await bench.client.import_messages(CHAT, ({"role": "user", "content": "Hi"} for _ in range(size)))


@trials.of("An import of messages", number=1, sizes=(15_990_000, 16_000_001, 60_000_000))
async def imported_characters(bench, size):
    await bench.client.import_messages(CHAT, [{"role": "assistant", "content": "x" * (size // 100)}] * 100)


@trials.of("A message's author")
async def author(bench, size):
    await bench.client.add_message(CHAT, "Hi", author="a" * size)
