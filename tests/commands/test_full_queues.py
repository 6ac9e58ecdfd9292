"""What still gets through when a conversation's queue or a worker is full."""

import asyncio

import pytest

from tests.support.turns import assert_sound, eventually, stall
from turnlog import LimitError
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.conversation.queue import MOST_QUEUED
from turnlog.domain.owner import Owner
from turnlog.testing import ScriptedModel


@pytest.fixture
def model():
    """It hangs on "Hang", and `.hanging` lists those calls."""

    async def script(request):
        if request.messages[-1].text.endswith("Hang"):
            model.hanging.append(request)
            await stall()
        yield "ok"

    model = ScriptedModel(script)
    model.hanging = []
    return model


@pytest.mark.parametrize("size", [5, pytest.param(MOST_QUEUED, marks=pytest.mark.slow)])
async def test_an_interrupt_gets_through_a_full_queue(make_app, model, monkeypatch, size):
    monkeypatch.setattr("turnlog.domain.conversation.queue.MOST_QUEUED", size)
    app = await make_app(model=model)
    client = app.as_user("t", "u")
    turns = [await client.start_chat_stream("Hang", "s") for _ in range(size)]
    with pytest.raises(LimitError, match=f"{size} unfinished"):
        await client.start_chat_stream("Hi", "s")
    assert (await client.ask("Stop that", "s", on_busy="interrupt")).text == "ok"
    assert {(await client.wait(turn.operation_id)).status for turn in turns} == {"cancelled"}
    assert (await client.ask("Next", "s")).text == "ok"
    await assert_sound(app)


def test_interrupts_that_no_worker_ends_cannot_grow_a_queue_without_bound():
    conversation = Conversation.open("cv", Owner("t", "u"), "s")
    for number in range(MOST_QUEUED):
        conversation.enqueue(f"op{number}")
    conversation.enqueue("interrupt", "interrupt")
    for number in range(MOST_QUEUED - 1):
        conversation.enqueue(f"more{number}")
    conversation.collect_events()
    with pytest.raises(LimitError, match="cancelled"):
        conversation.enqueue("past", "interrupt")
    assert not conversation.pending_events


@pytest.mark.parametrize("accepted_elsewhere", [False, True])
async def test_one_tenant_cannot_fill_a_worker(make_app, model, accepted_elsewhere):
    app = await make_app(model=model, max_running_turns=10, worker=not accepted_elsewhere)
    noisy = app.as_user("noisy", "u")
    await asyncio.gather(*(noisy.start_chat_stream("Hang") for _ in range(30)))
    if accepted_elsewhere:
        await make_app(model=model, max_running_turns=10)
    await eventually(lambda: len(model.hanging) >= 9)
    async with asyncio.timeout(30):
        assert [(await app.as_user("quiet", "u").ask("Hi")).text for _ in range(3)] == ["ok"] * 3
    assert len(model.hanging) == 9

    running = next(turn for turn in (await app.status()).unfinished if turn.state == "running")
    assert await noisy.cancel_chat_operation(running.operation_id)
    await eventually(lambda: len(model.hanging) == 10)
    await assert_sound(app)
