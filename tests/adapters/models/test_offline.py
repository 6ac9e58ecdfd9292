from decimal import Decimal

import pytest

from tests.support.strict_provider.attempts import attempt
from turnlog.adapters.models.mock import MockModel
from turnlog.commands.ports.model import ModelRequest
from turnlog.domain.content import Message, TextPart
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.events.turn import ExtensionEvent, TextDeltaEvent, ThinkingDeltaEvent, UsageEvent
from turnlog.domain.turn.usage import TokenCounts
from turnlog.testing import ScriptedModel, ToolCall


@pytest.mark.parametrize("query", ["Hi  there\n", "word " * 1000], ids=["short", "long"])
async def test_the_mock_repeats_the_query_without_added_context(query):
    message = Message(role="user", parts=(TextPart(text="Recalled"), TextPart(text=query)))
    done = await attempt(MockModel(), message)
    assert done.text == done.message.text == f"[mock] Responding to: {query}"


async def test_the_mock_reports_options_that_it_ignores():
    assert "temperature" in (await attempt(MockModel(), temperature=0)).prepared.notices[0]


async def test_a_script_yields_text_calls_and_events():
    progress = ExtensionEvent(name="progress")

    async def script(request):
        yield ThinkingDeltaEvent(text="hm")
        yield "Let me "
        yield TextDeltaEvent(text="add.")
        yield progress
        yield ToolCall("add", {"terms": (1, 2)})
        yield UsageEvent(input_tokens=7, output_tokens=3, cost_usd="0.5")

    done = await attempt(ScriptedModel(script))
    assert [part.type for part in done.reply.parts] == ["thinking", "text", "tool_call"]
    assert (done.text, done.reply.stop_reason, done.of(ExtensionEvent)) == ("Let me add.", "tool_use", [progress])
    assert done.message.tool_calls[0].arguments == {"terms": [1, 2]}
    assert done.counts == TokenCounts(7, 3, cost_usd=Decimal("0.5"))


async def test_closing_the_stream_closes_the_script():
    closed = []

    async def script(request):
        try:
            yield "One"
        finally:
            closed.append(True)

    model = ScriptedModel(script)
    stream = model.stream(model.prepare(ModelRequest("", [])))
    await anext(stream)
    await stream.aclose()
    assert closed


@pytest.mark.parametrize("item", [7, ToolCall("add", {"a": object()})])
async def test_a_wrong_script_is_named_as_the_cause(item):
    async def script(request):
        yield item

    with pytest.raises(ConfigurationError, match="script"):
        await attempt(ScriptedModel(script))
    with pytest.raises(ConfigurationError, match="async generator"):
        ScriptedModel([item])
