"""Ten times as much of something costs at most twenty times the work, which is counted and not timed."""

import pytest

from benchmarks import growth_steps
from tests.support.inside import owner_of, parts
from tests.support.strategy import obedient_model
from tests.support.work import Reads
from turnlog import ToolError, tool


async def test_an_edit_of_a_strategy_reads_no_more_after_ten_times_as_many(make_app):
    app = await make_app()
    client, counts = app.as_user("lab", "ada"), []
    for earlier in (100, 1_000):
        strategy_id = (await client.strategies.create({"root": {"id": "a", "searchName": "kinases"}})).id

        async def rename_often(editor, earlier=earlier):
            for number in range(earlier):
                editor.strategy.rename_step("a", f"Try {number}")

        await parts(app).strategies.edit(owner_of(client), strategy_id, rename_often)
        await client.strategies.update(strategy_id, description="First")
        await parts(app).read_models.catch_up()
        with Reads() as reads:
            for number in range(5):
                await client.strategies.update(strategy_id, description=f"Version {number}")
        counts.append(reads.bytes)
    assert 0 < counts[1] <= 2 * counts[0]
    assert (await client.strategies.undo(strategy_id)).description == "Version 3"
    assert (await client.ask("Hello", strategy_id)).status == "completed"
    assert (await app.verify()).ok


@pytest.mark.slow
@pytest.mark.parametrize("work", [growth_steps.approvals, growth_steps.awaited_approvals])
async def test_ten_times_the_approvals_of_one_reply(dsn, work):
    await work(dsn, 20, few := Reads())
    await work(dsn, 200, many := Reads())
    assert 0 < many.rows <= 20 * few.rows


async def test_a_tools_error_is_under_the_limit_on_a_result(make_app):
    @tool
    def complain() -> str:
        """Fail at length."""
        raise ToolError("x" * 1_001)

    model = obedient_model()
    app = await make_app(model=model, tools=[complain], max_tool_result_bytes=1_000)
    await app.as_user("lab", "ada").ask('[["complain", {}]]')
    assert "1,001 bytes, and the limit is 1,000" in model.requests[-1].messages[-1].text
