"""What the filter hides of a call or an answer shows in no pending call, child's event or typed output."""

import json

import pytest

from tests.support.filters import changing, everything, hide_results, hiding, holding
from tests.support.front_ends import AgUi, AiSdk
from tests.support.service import data_of
from tests.support.turns import scripted
from tests.support.waiting import Desk, delegating, doing
from turnlog import Caller, Delegate, Domain, events, tool
from turnlog.adapters.http.filtering import CallerFilter, TurnFilter
from turnlog.domain.events.base import Recorded
from turnlog.domain.events.child import as_child_event
from turnlog.domain.host_events import HostEvents
from turnlog.testing import ToolCall

STREAMS = {"frames", "typed", "ai-sdk", "ag-ui"}


@tool
def look_up(card: str) -> str:
    """Find an account."""
    return "BALANCE"


@tool
def ask_legal() -> Delegate:
    """Ask a lawyer."""
    return Delegate("legal", "BRIEF")


def hiding_calls_of(name):
    return lambda event, caller: not (event.type == "tool_call_start" and event.tool_name == name)


def calls(name, answer="Done.", id="scripted", **arguments):
    return scripted([ToolCall(name, arguments, id="c0")], [answer], id=id)


@pytest.fixture
def shown(make_app, behind):
    """`await shown(event_filter, **arguments)` gives what each route has of a turn, with and without the filter."""

    async def ask(event_filter, body=None, **arguments):
        app = await make_app(**arguments)
        filtered, plain = (await behind(app, event_filter)).api, (await behind(app, None)).api
        turn = await filtered.start("Hello", "s", **(body or {}))
        await filtered.frames(turn)
        return await everything(filtered, turn), await everything(plain, turn)

    return ask


@pytest.mark.parametrize("name", ["export", "pick_date"])
@pytest.mark.parametrize("event_filter", [hiding("tool_call_start"), changing("tool_call_start", arguments={})])
async def test_a_pending_call_has_only_the_arguments_of_its_start(shown, name, event_filter):
    model = calls(name, **({"timeout": 0.0123456789} if name == "export" else {"prompt": "0123456789"}))
    hidden, plain = await shown(event_filter, model=model, tools=Desk().tools, result_timeout_seconds=0.01)
    assert holding("0123456789", hidden) == set() and holding("0123456789", plain) >= STREAMS


async def test_a_hidden_deferred_call_is_not_named(shown):
    hidden, _ = await shown(hiding("tool_call_start"), model=calls("export", timeout=0.01), tools=Desk().tools)
    assert holding("export", hidden) | holding('"c0"', hidden) == set()


@pytest.mark.parametrize("kind", [AgUi, AiSdk])
async def test_a_client_is_still_asked_to_run_a_hidden_call(make_app, behind, kind):
    page = kind((await behind(await make_app(**Desk().arguments), hiding("tool_call_start"))).api)
    first = await page.say(doing("pick_date"))
    assert page.client_calls(first) == ["c0"]
    assert page.text(await page.read(page.answering(first, {"c0": "Friday"}))) == "ok: Friday"


@pytest.mark.parametrize(
    ("event_filter", "words"),
    [
        (hiding_calls_of("look_up"), ["CARD", "BALANCE", "look_up"]),
        (hiding_calls_of("delegate"), ["TASK", "CARD", "ANSWER", "child"]),
        (changing("tool_call_start", arguments={}), ["TASK", "CARD"]),
        (hide_results, ["BALANCE", "ANSWER"]),
        (changing("model_selected", model="ours"), ["CHEAP"]),
        (hiding("model_selected"), ["CHEAP"]),
    ],
)
async def test_a_childs_events_show_no_more_than_its_call_and_its_own_turn_would(shown, event_filter, words):
    child = Domain("billing", "Look.", [look_up], model=calls("look_up", "ANSWER", "CHEAP", card="CARD"))
    model = calls("delegate", domain="billing", message="TASK")
    hidden, plain = await shown(event_filter, model=model, tools=Desk().tools, domains=[child])
    for word in words:
        assert holding(word, hidden) == set() and holding(word, plain) >= STREAMS, word


async def test_a_childs_hidden_call_hides_the_turn_that_answers_it(shown):
    domains = [
        Domain("billing", "Ask.", [ask_legal], model=calls("ask_legal", "ANSWER")),
        Domain("legal", "Advise.", model=scripted(["ADVICE"])),
    ]
    model = calls("delegate", domain="billing", message="TASK")
    hidden, plain = await shown(hiding_calls_of("ask_legal"), model=model, tools=Desk().tools, domains=domains)
    assert holding("BRIEF", hidden) | holding("ADVICE", hidden) == set()
    assert holding("ADVICE", plain) >= STREAMS and holding("ANSWER", hidden) >= STREAMS
    assert json.loads(hidden["messages"])["items"][1]["usage"]["calls"] == 4


async def test_what_a_child_derives_from_a_hidden_result_is_hidden_however_late_it_is_copied():
    def hide_the_balance(event, caller):
        return not (event.type == "tool_call_end" and event.result == "BALANCE")

    start = events.ToolCallStartEvent(tool_call_id="c0", tool_name="look_up")
    result = events.ToolResultEvent(tool_call_id="c0", result="BALANCE")
    derived, later = (events.ExtensionEvent(name="score", payload=payload) for payload in ("BALANCE", "later"))
    own = [start, result, derived, events.TextDeltaEvent(text="Done."), later]
    log = [start, *(as_child_event(event, "c0", "op_2", version) for version, event in enumerate(own))]
    view = TurnFilter(CallerFilter(hide_the_balance, Caller("t1", "u1")), HostEvents())
    shown = str([await view.feed(Recorded("op_1", at, at, event)) for at, event in enumerate(log)])
    assert "BALANCE" not in shown and "later" in shown


async def test_the_deferred_call_of_a_hidden_child_is_hidden(shown):
    child = Domain("billing", "Export.", model=calls("export", timeout=0.3123456789))
    model = calls("delegate", domain="billing", message="TASK")
    hidden, plain = await shown(hiding_calls_of("delegate"), model=model, tools=Desk().tools, domains=[child])
    assert holding("export", hidden) | holding(":c0", hidden) == set()
    assert holding("export", plain) >= {*STREAMS, "messages"}


@pytest.mark.parametrize("kind", [AgUi, AiSdk])
async def test_a_hidden_child_still_asks_the_client(make_app, behind, kind):
    page = kind((await behind(await make_app(**Desk().arguments), hiding_calls_of("delegate"))).api)
    first = await page.say(doing(delegating(doing("pick_date", "refund"))))
    body = page.answering(first, dict.fromkeys(page.client_calls(first), "Friday"), decisions=page.approvals(first))
    assert page.text(await page.read(body)) == "ok: ok: Friday | ok: refunded"


async def test_a_childs_waiting_call_has_only_the_arguments_of_its_start(make_app, behind):
    child = Domain("billing", "Ask.", model=calls("pick_date", prompt="SECRET"))
    app = await make_app(**{**Desk().arguments, "domains": [child]})
    api = (await behind(app, hiding_calls_of("pick_date"))).api
    frames = await api.frames(await api.start(doing(delegating("Ask"))), until="turn_waiting")
    assert [call["kind"] for call in data_of(frames, "call_pending")] == ["child", "client"]
    assert "SECRET" not in str(frames)


@pytest.mark.parametrize(
    "event_filter",
    [
        changing("assistant_delta", text="(hidden)"),
        hiding("assistant_delta", "assistant_message"),
        lambda event, caller: event.type != "assistant_delta" and changing("assistant_message", text="")(event, caller),
    ],
)
async def test_a_typed_output_shows_no_more_than_its_text(shown, event_filter):
    hidden, plain = await shown(event_filter, {"outputType": {"type": "array"}}, model=scripted(['["SECRET"]']))
    assert holding("SECRET", hidden) == set()
    assert holding('["SECRET"]', plain) >= {*STREAMS, "messages"}


async def test_a_typed_output_that_the_filter_leaves_alone_is_shown(shown):
    hidden, _ = await shown(hide_results, {"outputType": {"type": "array"}}, model=scripted(['["open"]']))
    assert holding('["open"]', hidden) >= {*STREAMS, "messages"}


async def test_a_childs_own_id_is_no_way_round_the_filter(make_app, behind):
    app = await make_app(model=calls("ask_legal"), tools=[ask_legal], domains=[Domain("legal", model=scripted(["NO"]))])
    filtered, plain = (await behind(app, hide_results)).api, (await behind(app, None)).api
    child = data_of(await filtered.frames(await filtered.start("Hello")), "call_pending")[0]["childId"]
    assert (await filtered.get(f"/operations/{child}/subscribe")).status_code == 403
    assert "BRIEF" in repr(await plain.frames(child))


async def test_an_escape_gets_no_output_past_the_filter(shown):
    def anonymous(event, caller):
        return event.model_copy(update={"text": event.text.replace("José", "X")}) if hasattr(event, "text") else True

    both = await shown(anonymous, {"outputType": {"type": "array"}}, model=scripted(['["Jos\\u00e9"]']))
    assert [json.loads(it["messages"])["items"][1].get("output") for it in both] == [None, ["José"]]
