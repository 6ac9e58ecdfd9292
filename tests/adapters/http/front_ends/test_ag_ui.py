import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.front_ends import AgUi, of_kind
from tests.support.service import token
from tests.support.turns import eventually, scripted
from turnlog.testing import ToolCall


@pytest.mark.parametrize(
    ("message", "last"), [("order 17 18", "RUN_FINISHED"), ("retry 17", "RUN_FINISHED"), ("fail", "RUN_ERROR")]
)
async def test_each_scene_passes_the_validator(sqlite_service, message, last):
    assert (await AgUi(sqlite_service.api).say(message))[-1]["type"] == last


@pytest.mark.slow
async def test_the_validators_command_passes_the_live_endpoint(sqlite_service):
    command = [Path(sys.executable).with_name("ag-ui-validate"), f"{sqlite_service.url}/api/v1/ag-ui"]
    options = ["--header", f"Authorization: Bearer {token()}", "--fail-on", "warning"]
    done = await asyncio.to_thread(subprocess.run, [*command, *options], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(await sqlite_service.app.log()) == 1


async def test_the_strategy_is_state_beside_the_clients_own(make_service):
    model = scripted([ToolCall("create_step", {"search_name": "kinases"})], ["Done."])
    page = AgUi((await make_service(model=model, domain="strategy")).api)
    events = await page.read({**page.body([page.user("kinases")]), "state": {"theme": "dark"}})
    state = of_kind(events, "STATE_SNAPSHOT")[-1]["snapshot"]
    assert (state["theme"], [step["searchName"] for step in state["strategy"]["steps"]]) == ("dark", ["kinases"])
    forged = await page.read({**page.body([page.user("again")]), "state": {"theme": "dark", "strategy": {"steps": []}}})
    assert [event["snapshot"] for event in of_kind(forged, "STATE_SNAPSHOT")] == [state]


async def test_a_run_with_no_message_joins_the_unfinished_turn(service):
    page = AgUi(service.api)
    first = await page.say("refund 5")
    again = await page.read(page.body([]))
    assert (page.text(again), page.approvals(again)) == (page.text(first), page.approvals(first))


async def test_a_new_run_after_a_failure_asks_again_and_clears_the_partial_answer(sqlite_service):
    page = AgUi(sqlite_service.api)
    message = page.user("fail")
    first = await page.read(page.body([message]))
    second = await page.read(page.body([message, {"id": "a", "role": "assistant", "content": "So far"}]))
    assert page.turn(first) != page.turn(second)
    assert of_kind(second, "MESSAGES_SNAPSHOT")[0]["messages"] == [message]


async def test_a_message_with_other_words_under_its_old_id_is_an_edit(sqlite_service):
    page = AgUi(sqlite_service.api)
    await page.read(page.body([page.user("one", id="m1")]))
    assert page.text(await page.read(page.body([page.user("uno", id="m1")]))) == "You said: uno"


@pytest.mark.parametrize("approved", [True, False])
async def test_a_new_message_may_come_with_the_answer_to_an_interrupt(sqlite_service, shop, approved):
    page = AgUi(sqlite_service.api)
    body = page.approving(*page.approvals(await page.say("refund 5")), approved=approved)
    assert page.text(await page.read({**body, "messages": [page.user("two")]})) == "You said: refund 5 / two"
    assert shop.refunds == [5] * approved


async def test_a_cancel_closes_the_open_message(sqlite_service, shop):
    page = AgUi(sqlite_service.api)
    run = asyncio.create_task(page.say("slow"))
    await eventually(lambda: shop.requests)
    (turn,) = await sqlite_service.api.read("/operations/active")
    await sqlite_service.api.post(f"/operations/{turn['operationId']}/cancel")
    assert (page.text(await run), page.cancelled(await run)) == ("First half,", True)


@pytest.mark.slow
def test_without_its_package_the_route_is_left_out_or_says_what_to_install():
    code = (
        "import sys; sys.modules['ag_ui'] = None; from turnlog import Turnlog; app = Turnlog(':memory:'); "
        "print([route.path for route in app.router(auth=list).routes if '/a' in route.path]); "
        "app.router(['ag-ui'], auth=list)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert "/api/v1/ai-sdk" in done.stdout
    assert "ag-ui" not in done.stdout
    assert done.stderr.strip().endswith("Run: pip install ag-ui-protocol")
