import pytest

from tests.support.strategy import PLAN, PLAN_RESULT
from tests.support.turns import collect, of_type
from turnlog.domain.errors import InvalidInputError, LimitError


def mention(kind, entity_id):
    return {"type": kind, "id": entity_id, "displayName": "Shown"}


async def test_blocks_come_in_the_order_asked_and_each_once(client):
    strategy = await client.strategies.create(PLAN, name="Mine")
    experiment = await client.experiments.evaluate(strategy.id, ["GENE_0002"], name="Trial")
    first, second = mention("experiment", experiment.id), mention("strategy", strategy.id)
    blocks = [await client.build_mention_context([item]) for item in (first, second)]

    assert blocks[0].startswith("## Experiment `Trial`") and blocks[1].startswith("## Strategy `Mine`")
    assert f"- Results: {len(PLAN_RESULT)}" in blocks[1]
    assert await client.build_mention_context([first, second, first]) == "\n\n".join(blocks)


async def test_a_block_follows_the_edits_of_a_chat(chat, client):
    await chat.search("A")
    await chat.search("C")
    block = await client.build_mention_context([mention("strategy", "main")])
    assert "- Steps: 2" in block and "- Results: 30" in block and "- Results: 20" in block


async def test_only_ones_own_entities_resolve_and_the_turn_reports_the_rest(app, client, model):
    strategy = await client.strategies.create(PLAN, name="Secret")
    experiment = await client.experiments.record("Secret")
    theirs = [mention("strategy", strategy.id), mention("experiment", experiment.id), mention("strategy", "unknown")]
    assert await client.build_mention_context([mention("experiment", strategy.id), mention("gene", strategy.id)]) == ""
    for other in (app.as_user("lab", "bob"), app.as_user("other lab", "ada")):
        assert await other.build_mention_context(theirs) == ""
        outcome = await other.ask("compare", mentions=theirs)
        notices = of_type(await collect(other, outcome.operation_id), "notice")
        assert [notice.code for notice in notices] == ["mention_unresolved"] * 3
        assert "Secret" not in repr(model.requests[-1])


async def test_a_turn_of_any_domain_has_the_blocks_in_its_system_prompt_and_the_next_has_not(client, model):
    mentions = [mention("strategy", (await client.strategies.create(PLAN)).id)]
    block = await client.build_mention_context(mentions)
    for domain in ("generic", "strategy"):
        await client.ask("explain", domain, mentions=mentions, domain=domain)
        assert model.requests[-1].system.endswith(block)
        await client.ask("thanks", domain, domain=domain)
        assert "## Strategy" not in model.requests[-1].system


async def test_bad_mentions_are_refused(client):
    assert await client.build_mention_context([]) == await client.build_mention_context(None) == ""
    with pytest.raises(InvalidInputError, match="id"):
        await client.build_mention_context([{"type": "strategy"}])
    with pytest.raises(LimitError, match="max_mentions"):
        await client.build_mention_context([mention("strategy", "x")] * 51)


async def test_a_selection_reaches_the_model_as_context_and_the_message_once(client, model):
    message = '__NODE__{"nodeIds": ["step_1"]}\nWiden this'
    await client.ask(message, "main")
    [sent] = model.requests[-1].messages
    assert '{"nodeIds": ["step_1"]}' in sent.text and "__NODE__" not in sent.text
    assert sent.text.count("Widen this") == 1
    assert (await client.messages("main"))[0].text == message
    for odd in ('__NODE__{"nodeIds": ["step_1"]}', "__NODE__{}", "__NODE__[1]\ngo"):
        assert (await client.ask(odd, "main")).status == "completed"
        assert all(part.text.strip() for part in model.requests[-1].messages[-1].parts)
    assert model.requests[-1].messages[-1].text == "__NODE__[1]\ngo"


async def test_earlier_tool_calls_reach_the_model(chat, model):
    a = await chat.search("A")
    await chat.client.ask("and now?", "main", domain="strategy")
    messages = model.requests[-1].messages
    assert [message.role for message in messages] == ["user", "assistant", "tool", "assistant", "user"]
    assert a in messages[2].text
