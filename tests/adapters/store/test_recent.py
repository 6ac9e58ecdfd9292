"""An aggregate that is kept in memory is given only as the log has it now."""

import pytest

from tests.support.inside import parts, sql_store
from tests.support.work import Reads
from turnlog.domain.conversation.aggregate import Conversation
from turnlog.domain.owner import Owner
from turnlog.domain.turn.aggregate import Turn

OWNER = Owner("lab", "ada")


@pytest.fixture
async def app(make_app):
    """It has loaded the conversation `cv`, whose title is its version, 20."""
    app = await make_app(worker=False)
    await rename(app, Conversation.open("cv", OWNER, "main"), *map(str, range(2, 21)))
    await load(app)
    return app


async def rename(app, conversation, *titles):
    for title in titles:
        conversation.rename(title)
    await parts(app).repository.save(conversation)


async def load(app):
    return await parts(app).store.load(Conversation, "cv")


async def test_only_what_another_process_has_added_is_read(app, make_app):
    other = await make_app(worker=False)
    await rename(other, await load(other), "21", "22")
    with Reads() as reads:
        conversation = await load(app)
    assert reads.rows == 2
    assert vars(conversation) == vars(sql_store(app).load(Conversation, "cv"))
    assert (await parts(app).store.load(Conversation, "cv", 5)).title == "5"
    assert await parts(app).store.load(Turn, "cv") is None


async def test_a_command_that_is_not_saved_leaves_no_trace(app):
    (await load(app)).enqueue("op_1")
    assert ((conversation := await load(app)).queue, conversation.pending_events) == ([], [])


@pytest.mark.parametrize("rewritten", [(), ("a", "b"), ("a", "b", "c")])
async def test_commits_that_the_database_has_lost_are_not_given(app, make_app, rewritten):
    with sql_store(app).writing() as sql:
        sql.execute("DELETE FROM {events} WHERE originator_version > 18")
    other = await make_app(worker=False)
    await rename(other, await load(other), *rewritten)
    conversation = await load(app)
    assert (conversation.version, conversation.title) == (18 + len(rewritten), ("18", *rewritten)[-1])


async def test_one_that_another_process_has_erased_is_gone_at_once(app, make_app):
    await (await make_app()).as_user(*OWNER).delete("main")
    assert await load(app) is None


async def test_an_erasure_takes_it_out_of_memory(app):
    await app.as_user(*OWNER).delete("main")
    assert not parts(app).store._recent._kept
