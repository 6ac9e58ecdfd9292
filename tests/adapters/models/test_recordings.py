"""Real providers' streams, served to the real SDKs, as whole turns."""

import json
from pathlib import Path

import pytest

from tests.support.strict_provider import HttpError, Raw
from tests.support.turns import assert_sound, collect, of_type
from turnlog import tool

STREAMS = Path(__file__).resolve().parents[4] / "shared" / "data" / "streams"
STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", None: "tool_use"}
# Small pieces cost a write each, so the few long recordings get larger ones.
MOST_PIECES = 2_000


def found(pattern):
    """Without the folder there is still one test, which says that it is missing."""
    return [path.relative_to(STREAMS).as_posix() for path in sorted(STREAMS.glob(pattern))] or ["absent"]


def attempts_of(events):
    attempts = []
    for event in events:
        if event.type == "model_request":
            attempts.append([])
        elif attempts:
            attempts[-1].append(event)
    return attempts


def stand_in(name, ran):
    async def run(**arguments):
        ran.append((name, arguments))
        return "done"

    return tool(name=name, description="Recorded.")(run)


def runnable(response):
    return [] if response["stop_reason"] in ("max_tokens", "length") else response["tool_calls"]


def check_attempt(events, expected, wire):
    assert "".join(event.text for event in of_type(events, "assistant_delta")) == expected["text"]
    assert "".join(event.text for event in of_type(events, "thinking_delta")) == expected["reasoning"]
    [usage] = of_type(events, "usage")
    if "error" in expected:
        assert not of_type(events, "model_response") and usage.estimated
        return
    [reply] = of_type(events, "model_response")
    counts = {name: number or 0 for name, number in expected["usage"].items()}
    if wire == "anthropic":
        counts["input_tokens"] += counts["cache_read_tokens"] + counts["cache_write_tokens"]
        kinds = [part.block["type"] if part.type == "raw" else part.type for part in reply.parts]
        assert kinds == ["tool_call" if kind == "tool_use" else kind for kind in expected["block_types"]]
    assert usage.model_dump(include=set(counts)) == counts and not usage.estimated
    reason = "refusal" if "refusal" in expected else expected["stop_reason"]
    assert reply.stop_reason == STOP_REASONS.get(reason, reason)
    assert [(start.tool_call_id, start.tool_name, start.arguments) for start in of_type(events, "tool_call_start")] == [
        (call["id"], call["name"], call["input"] if runnable(expected) else {}) for call in expected["tool_calls"]
    ]
    cited = [event.payload["sources"] for event in of_type(events, "extension") if event.name == "citations"]
    assert sum(map(len, cited)) == expected.get("citation_count", 0)
    if "refusal" in expected:
        assert [notice.message for notice in of_type(events, "notice")] == [expected["refusal"]]


@pytest.mark.parametrize("piece", [None, pytest.param(3, marks=pytest.mark.slow)], ids=["whole", "pieces"])
@pytest.mark.parametrize("case", found("*/*/expected.json"))
async def test_a_recorded_stream_gives_its_text_reasoning_calls_and_usage(
    shared_data, provider, connect, open_app, case, piece
):
    folder, wire = (STREAMS / case).parent, "anthropic" if case.startswith("anthropic") else "chat"
    responses = json.loads((STREAMS / case).read_bytes())["responses"]
    for number in range(1, len(responses) + 1):
        body = (folder / f"{number}.sse").read_bytes()
        provider.queue(Raw(body, piece and max(piece, len(body) // MOST_PIECES)))
    provider.strict = False  # Recorded signatures are the real provider's.
    ran = []
    tools = [stand_in(name, ran) for name in {call["name"] for reply in responses for call in reply["tool_calls"]}]
    app = await open_app(":memory:", model=connect(wire, context_window=1_000_000), tools=tools)
    client, attempts = app.as_user("t1", "u1"), []

    while len(attempts) < len(responses):
        outcome = await client.ask("Go on.", "main")
        attempts += attempts_of(await collect(app, outcome.operation_id))
        if outcome.status == "failed":
            assert responses[len(attempts) - 1]["error"]["message"] in outcome.error.message
        elif not piece:
            assert (await app.rerun(outcome.operation_id)).difference is None

    for events, expected in zip(attempts, responses, strict=False):
        check_attempt(events, expected, wire)
    assert ran == [(call["name"], call["input"]) for response in responses for call in runnable(response)]
    for number in range(2, len(responses) + 1) if wire == "anthropic" else ():
        recorded = json.loads((folder / f"{number}.request.json").read_bytes())["messages"]
        assert signatures(provider.requests[number - 1].messages) == signatures(recorded)
    assert (await client.ask("And now?", "main")).text == "OK."
    await assert_sound(app)


def signatures(messages):
    blocks = (block for message in messages if isinstance(message["content"], list) for block in message["content"])
    return [(block["thinking"], block["signature"]) for block in blocks if block["type"] == "thinking"]


@pytest.mark.parametrize("case", found("errors/*/*.json"))
async def test_a_recorded_error_gives_one_clear_line(shared_data, provider, connect, open_app, case):
    recorded = json.loads((STREAMS / case).read_bytes())
    status, overflow = recorded["status"], "context_length" in case or "too_long" in case
    provider.respond = lambda _: HttpError(status, recorded["body"])
    app = await open_app(":memory:", model=connect("anthropic" if "anthropic/" in case else "chat"), model_retries=2)
    client = app.as_user("t1", "u1")

    error = (await client.ask("Hello", "main")).error

    trouble = {400: "rejected the request", 401: "check the API key", 404: "check the model's name", 429: "rate limit"}
    assert ("too long for the model" if overflow else trouble[status]) in error.message
    assert recorded["body"]["error"]["message"][:20] in error.message
    assert error.message.isprintable() and "invalid-key" not in error.message
    assert error.code == ("context_overflow" if overflow else "request_rejected" if status == 400 else "model_error")
    assert len(provider.requests) == (3 if status == 429 else 1)
    provider.queue("Back.")
    assert (await client.ask("Hello?", "main")).text == "Back."
