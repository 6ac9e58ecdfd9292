"""Whatever a turn does, both streams are well formed, and a client ends up showing exactly the text that stands."""

from ag_ui import core as ui
from hypothesis import given
from hypothesis import strategies as st

from tests.support.front_ends import findings
from turnlog import events
from turnlog.adapters.http.routes.ag_ui_events import AgUiEncoder
from turnlog.adapters.http.routes.ai_sdk_chunks import AiSdkEncoder

SETTLE = object()
STEPS = st.lists(st.sampled_from(["text", "think", "fragment", "retry", "settle", "call", "extension"]), max_size=12)
STATUSES = st.sampled_from(["completed", "failed", "cancelled"])


def turn_of(steps, status):
    """The turn's events, and the text that no retry took back."""
    turn, kept, streamed, forming = [], "", "", None
    for number, step in enumerate(steps):
        call_id = forming or f"c{number}"
        if step == "text":
            turn.append(events.TextDeltaEvent(text=f"<{number}>"))
            streamed += f"<{number}>"
        elif step == "think":
            turn.append(events.ThinkingDeltaEvent(text="hm"))
        elif step == "fragment":
            turn.append(events.ToolCallDeltaEvent(tool_call_id=call_id, tool_name="look", args_delta="{"))
            forming = call_id
        elif step == "retry":
            turn.append(events.AttemptSupersededEvent(attempt=1))
            streamed, forming = "", None
        elif step == "extension":
            turn.append(events.ExtensionEvent(name="progress", payload={"done": number}))
        else:
            start = events.ToolCallStartEvent(tool_call_id=call_id, tool_name="look")
            turn += [SETTLE] if step == "settle" else [start, events.ToolResultEvent(tool_call_id=call_id, result="x")]
            kept, streamed, forming = kept + streamed, "", None
    return [*turn, events.MessageEndEvent(status=status)], kept + streamed


def encoded(encoder, turn):
    parts = (encoder.settle() if event is SETTLE else encoder.feed(event, at) for at, event in enumerate(turn))
    return [*encoder.begin(), *(item for part in parts for item in part)]


@given(STEPS, STATUSES)
def test_ag_ui(steps, status):
    turn, text = turn_of(steps, status)
    encoder = AgUiEncoder("op_1", ui.RunAgentInput(thread_id="t", run_id="r", messages=[]), [])
    stream = [event.model_dump(mode="json", by_alias=True) for event in encoded(encoder, turn)]
    assert findings(stream) == []
    shown = ""
    for event in stream:
        if event["type"] == "MESSAGES_SNAPSHOT":
            shown = "".join(item.get("content", "") for item in event["messages"] if item["role"] == "assistant")
        elif event["type"] == "TEXT_MESSAGE_CONTENT":
            shown += event["delta"]
    assert shown == text


@given(STEPS, STATUSES, st.booleans())
def test_ai_sdk(steps, status, can_reset):
    turn, text = turn_of(steps, status)
    shown, open_parts = [], set()
    for chunk in encoded(AiSdkEncoder("op_1", can_reset=can_reset), turn):
        kind, part = chunk["type"], chunk.get("id") or chunk.get("toolCallId")
        if kind == "start-step":
            shown.append("")
        elif kind == ("reset-step" if can_reset else "data-attempt_superseded"):
            shown[-1] = ""
            open_parts -= open_parts if can_reset else set()
        elif kind.endswith("-start") or kind == "tool-input-available":
            open_parts.add(part)
        elif part:
            assert part in open_parts, chunk
            shown[-1] += chunk["delta"] if kind == "text-delta" else ""
            open_parts -= set() if kind.endswith("-delta") else {part}
    assert ("".join(shown), open_parts) == (text, set())
