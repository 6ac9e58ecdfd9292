import json

import pytest

from tests.support.turn_events import ASKED, STARTED, delta, request, start
from turnlog.domain.events import turn as public
from turnlog.domain.events.conversation import HistoryClearedEvent
from turnlog.domain.memory.events import ActivationEvent
from turnlog.domain.turn.agent_output import AgentOutput
from turnlog.domain.turn.steps import End

THOUGHT, NOTE = public.ThinkingDeltaEvent(text="Hm"), public.NoticeEvent(code="c", message="m")
RECALLED = ActivationEvent(node_id="n", node_label="N", score=1, layer="semantic")


@pytest.mark.parametrize(
    ("event", "allowed"),
    [
        (THOUGHT, "model agent"),
        (start("a"), "agent"),
        (public.UsageEvent(), "agent"),
        (NOTE, "model agent tool"),
        (RECALLED, "model agent tool"),
        (public.ApprovalRequestedEvent(tool_call_id="a"), ""),
        (HistoryClearedEvent(), ""),
    ],
)
@pytest.mark.parametrize("source", ["model", "agent", "tool"])
def test_what_a_source_may_not_emit_becomes_an_extension(source, event, allowed):
    stored = public.ExtensionEvent(name=event.type, payload=event.model_dump(mode="json"))
    assert AgentOutput(source).read(event) == (event if source in allowed else stored)


@pytest.mark.parametrize("source", ["model", "agent", "tool"])
def test_an_internal_event_that_a_source_may_not_emit_stays_internal(source):
    read = AgentOutput(source).read(request(1))
    assert (read.type, read.internal, read.source) == ("diagnostic", True, "model_request")
    assert json.loads(read.detail) == request(1).model_dump(mode="json")


@pytest.mark.parametrize("source", ["model", "agent", "tool"])
@pytest.mark.parametrize("event", [ASKED, STARTED, public.ModelSelectedEvent(model="m"), public.MessageEndEvent()])
def test_the_frame_of_a_turn_is_dropped(source, event):
    assert AgentOutput(source).read(event) is None


def test_a_tool_cannot_speak_for_the_model_or_end_the_turn():
    output = AgentOutput("tool")
    read = [output.read(item) for item in ("Hi", delta("Hi"), public.ErrorEvent(message="No"))]
    assert ([event.name for event in read], output.end.error) == (["str", "assistant_delta", "error"], None)


def test_an_agents_closing_events_only_say_how_to_end():
    output = AgentOutput("agent")
    assert output.read(public.ResponseCompleteEvent(text="Done")) is None
    assert output.read(public.MessageEndEvent(stop_reason="max_tokens")) is None
    assert output.end == End("completed", text="Done", stop_reason="max_tokens")
    assert output.read(public.ErrorEvent(code="boom", message="Boom.")) is None
    assert (output.end.status, output.end.error.code) == ("failed", "boom")


class HoldsLastLetter:
    held = ""

    def feed(self, text):
        text, self.held = (self.held + text)[:-1], (self.held + text)[-1:]
        return text.upper()

    def flush(self):
        return self.held.upper()

    def events(self):
        return [NOTE]


def test_filters_see_the_stream_and_the_whole_answer_apart():
    output = AgentOutput("agent", lambda: [HoldsLastLetter()])
    assert [output.read("ab"), output.read(delta("cd"))] == ["A", "BC"]
    output.read(public.ResponseCompleteEvent(text="xyz"))
    assert (output.flush(), output.found(), output.end.text) == ("D", [NOTE], "XYZ")
