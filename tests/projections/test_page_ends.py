"""Read models depend on the events alone: not on where pages end, nor on whether erased content was seen."""

import random

import pytest

from tests.support.author import call
from turnlog.commands.operating.verify_models import check_read_models
from turnlog.domain.events import conversation as said
from turnlog.domain.events import turn


def some_events(author, rng, operation):
    call_id, version = f"k\0{author.versions[operation]}", author.versions[operation]
    cost = rng.choice([None, "0", "0.10", "0.0000003"])
    yield from rng.choice(
        [
            [turn.ThinkingDeltaEvent(text="hm\0"), turn.ThinkingDeltaEvent(text="so")],
            [turn.AttemptSupersededEvent(attempt=1, after_version=max(version - rng.randrange(4), 0))],
            [turn.UsageEvent(input_tokens=version, cost_usd=cost, model=rng.choice("mn"), estimated=cost is None)],
            call(call_id, "look", "found"),
            [
                turn.ApprovalRequestedEvent(tool_call_id=call_id, tool_name="pay"),
                turn.TurnWaitingEvent(tool_call_ids=(call_id,)),
                said.ApprovalAnsweredEvent(operation_id=operation, tool_call_id=call_id, approved=True, actor="u"),
                turn.ApprovalDecidedEvent(tool_call_id=call_id, approved=True),
            ],
        ]
    )


@pytest.mark.parametrize("seed", range(3))
async def test_live_tables_equal_a_fresh_fold_of_any_log(author, engine, seed):
    rng = random.Random(seed)
    turns, running = {}, {}

    async def maybe_fold():
        if rng.random() < 0.3:
            await engine.catch_up()

    for step in range(120):
        author.at = 1 + step * 3_000 * 10**6
        conversation = rng.choice([*turns, None] if len(turns) < 4 else list(turns))
        roll = rng.random()
        if conversation is None:
            turns[author.open(f"s{step}", user_id=rng.choice("uv"))] = []
        elif roll < 0.06:
            unfinished = running.pop(conversation, None)
            kept = {item for item in turns[conversation] if item != unfinished and rng.random() < 0.3}
            author.erase(conversation, *(item for item in turns.pop(conversation) if item not in kept))
        elif roll < 0.2:
            events = [
                said.ConversationRenamedEvent(title=f"t{step}"),
                said.MessageRememberedEvent(role="user", content=f"m{step}"),
                said.EntryForgottenEvent(entry=rng.choice(turns[conversation] or ["none"])),
                said.HistoryClearedEvent(),
            ]
            author.add(conversation, rng.choice(events))
        elif conversation not in running:
            running[conversation] = author.ask(conversation, f"q{step}", detached=roll > 0.9, metadata={"n": step})
            turns[conversation].append(running[conversation])
        elif roll < 0.4:
            author.end(running.pop(conversation), f"a{step}")
        else:
            for event in some_events(author, rng, running[conversation]):
                author.add(conversation if event.type == "approval_answered" else running[conversation], event)
                await maybe_fold()
        await maybe_fold()
    assert await check_read_models(engine, None) == []
    assert await engine.query("streams", lambda sql: sql.rows("SELECT count(*) FROM {entries}")) != [(0,)]
