"""A turn whose own steps outgrow the window."""

import itertools
import re

import pytest

from tests.support.cli import turnlog
from tests.support.strict_provider import Call, Thinking
from tests.support.strict_provider.fixtures import provider, wire  # noqa: F401
from tests.support.turns import assert_sound, collect, crash, eventually, of_type, scripted, stall
from turnlog import Turnlog, tool
from turnlog.domain.errors import ModelError
from turnlog.domain.window import Exchange
from turnlog.testing import ScriptedModel, ToolCall


@tool
def page(number: int, size: int) -> str:
    """A page with a fact in its middle."""
    return f"{'x' * (size // 2)}FACT-{number}.{'y' * (size // 2)}"


class Reader:
    """Reads so many pages, one a call, and then makes the calls of `then`."""

    def __init__(self, pages, size, window, *, then=(), summarises=True):
        self.requests, self.summaries, self.summarises = [], [], summarises
        self._calls = [ToolCall("page", {"number": n, "size": size}, id=f"c{n}") for n in range(pages)] + [*then]
        self.arguments = {
            "model": ScriptedModel(self._script, context_window=window),
            "tools": [page],
            "max_model_calls": 1_000,
        }

    async def _script(self, request):
        if request.purpose == "summary":
            self.summaries.append(request)
            if not self.summarises:
                raise ModelError("No.")
            yield f"Summary {len(self.summaries)}"
            return
        self.requests.append(request)
        yield self._calls[len(self.requests) - 1] if len(self.requests) <= len(self._calls) else "Done."

    @property
    def changes_of_start(self):
        pairs = itertools.pairwise(self.requests)
        return sum((old.tools, old.messages) != (new.tools, new.messages[: len(old.messages)]) for old, new in pairs)

    @property
    def largest(self):
        return max(Exchange.of("", request.messages).whole_tokens for request in self.requests)


async def notices(app, outcome):
    return [notice.code for notice in of_type(await collect(app, outcome.operation_id), "notice")]


async def test_an_unread_result_is_whole_and_an_old_one_can_be_read_again(make_app):
    reader = Reader(45, 20_000, 128_000, then=[ToolCall("read_tool_result", {"tool_call_id": "c0"})])
    app = await make_app(**reader.arguments)
    outcome = await app.as_user("t", "u").ask("Read it all")
    assert [f"FACT-{n}." in request.messages[-1].text for n, request in enumerate(reader.requests[1:46])] == [True] * 45
    before, after = reader.requests[-2:]
    assert (
        "FACT-0." not in before.messages[2].text
        and 'read_tool_result with the tool_call_id "c0#' in before.messages[2].text
    )
    assert after.messages[-1].text == page(0, 20_000)
    assert [len(request.tools) for request in (reader.requests[0], after)] == [1, 2]
    assert await notices(app, outcome) == ["results_clipped"]
    assert (reader.summaries, reader.changes_of_start <= 3, reader.largest < 112_000) == ([], True, True)
    assert (await app.rerun(outcome.operation_id)).difference is None
    await assert_sound(app)


@pytest.mark.parametrize("size", [40, 1_000])
async def test_a_turns_own_past_is_summarised_half_a_window_at_a_time(make_app, size):
    reader = Reader(600, size, 32_000 if size > 40 else 8_000)
    app = await make_app(**reader.arguments)
    client = app.as_user("t", "u")
    outcome = await client.ask("Read it all", "s")
    room = reader.arguments["model"].context_window * 3 // 4
    new = 600 * Exchange.of("", reader.requests[1].messages[1:]).whole_tokens
    assert outcome.text == "Done." and reader.largest <= room
    assert 0 < reader.changes_of_start <= new / (room / 2)
    assert "steps_summarised" in await notices(app, outcome)
    last = reader.requests[-1].messages
    assert f"Summary {len(reader.summaries)}" in last[0].text and last[0].parts[-1].text == "Read it all"
    assert "Summary 1" in reader.summaries[1].messages[0].text and "Read it all" in reader.summaries[1].messages[0].text

    await client.ask("Thanks", "s")
    assert reader.requests[-1].messages[: len(last)] == last
    assert (await app.rerun(outcome.operation_id)).difference is None
    await assert_sound(app)


async def test_steps_that_cannot_be_summarised_are_left_out_with_a_notice(make_app):
    reader = Reader(200, 40, 4_000, summarises=False)
    app = await make_app(**reader.arguments)
    outcome = await app.as_user("t", "u").ask("Read it all")
    assert (outcome.text, await notices(app, outcome)) == ("Done.", ["steps_left_out"])
    assert reader.requests[-1].messages[0].text.count("left out here") == 1 and len(reader.summaries) < 10


async def test_a_result_larger_than_the_window_is_read_in_parts_also_in_a_later_turn(make_app):
    parts = []

    async def script(request):
        last = request.messages[-1]
        if last.text == "Fetch":
            yield ToolCall("page", {"number": 7, "size": 60_000}, id="big")
            yield ToolCall("page", {"number": 8, "size": 12_000}, id="small")
        elif last.text == "Read":
            yield ToolCall("read_tool_result", {"tool_call_id": "big"})
        elif request.purpose == "summary" or (last.role == "tool" and len(last.parts) == 2):
            yield "Fetched" + " the small one whole" * ("FACT-8" in last.text and "FACT-7" not in last.text)
        else:
            text, *more = re.split(r"\n\[\d+ more characters. Go on with the offset (\d+).\]", last.text)
            parts.append(text)
            yield ToolCall("read_tool_result", {"tool_call_id": "big", "offset": int(more[0])}) if more else "Done."

    client = (await make_app(model=ScriptedModel(script, context_window=12_000), tools=[page])).as_user("t", "u")
    assert (await client.ask("Fetch", "s")).text == "Fetched the small one whole"
    assert (await client.ask("Read", "s")).text == "Done."
    assert "".join(parts) == page(7, 60_000)


async def test_a_later_turn_is_offered_the_reader_and_gets_the_old_result_though_the_id_came_again(make_app):
    async def script(request):
        last, pointer = (
            request.messages[-1],
            re.search(r'tool_call_id "(.*?)"', request.messages[2 % len(request.messages)].text),
        )
        if (asked := [it.text for it in request.messages if it.role == "user"][-1]) == "First":
            number = len(request.messages) // 2
            yield ToolCall("page", {"number": number, "size": 16_000}, id=f"c{number}") if number < 7 else "Done."
        elif last.text == asked:
            yield ToolCall("page", {"number": 99, "size": 0}, id="c0")
        elif last.text == "FACT-99.":
            assert "read_tool_result" in [spec.name for spec in request.tools]
            yield ToolCall("read_tool_result", {"tool_call_id": pointer[1]})
        else:
            yield re.search(r"FACT-\d+", last.text)[0]

    client = (await make_app(model=ScriptedModel(script, context_window=32_000), tools=[page])).as_user("t", "u")
    await client.ask("First", "s")
    assert (await client.ask("Second", "s")).text == "FACT-0"


async def test_another_worker_sends_the_same_start(make_app):
    model = scripted(
        *([ToolCall("page", {"number": n, "size": 4_000})] for n in range(10)), [stall], ["Done."], context_window=8_000
    )
    app = await make_app(model=model, tools=[page], lease_seconds=0.3)
    turn, _ = await app.as_user("t", "u").start_chat_stream("Read it all")
    await eventually(lambda: len(model.requests) == 11)
    crash(app)
    await collect(await make_app(model=model, tools=[page], lease_seconds=0.3), turn)
    assert model.requests[-1] == model.requests[-2] and "Clipped" in model.requests[-1].messages[2].text


async def test_each_provider_takes_it_and_it_reruns_without_its_application(sqlite_dsn, tmp_path, provider, wire):  # noqa: F811
    numbers = itertools.count()

    def respond(received):
        if "Summarise the conversation" in str(received.body):
            return "So far, pages."
        return [Thinking("Next."), Call("page", {"number": n, "size": 600})] if (n := next(numbers)) < 54 else "Done."

    provider.respond = respond
    async with Turnlog(sqlite_dsn, model=(model := provider.model(wire)), tools=[page], max_model_calls=60) as app:
        outcome = await app.as_user("t", "u").ask("Read it all", context_size=4_000)
        assert (outcome.text, provider.rejections) == ("Done.", [])
        assert {"results_clipped", "steps_summarised"} <= set(await notices(app, outcome))
    await model.aclose()
    done = turnlog("rerun", outcome.operation_id, "--dsn", sqlite_dsn, cwd=tmp_path)
    assert done.code == 0, done
