"""Added messages are shared, exported and erased as turns are."""

import io

import pytest

from tests.support.inside import sql_store
from tests.support.lifecycle import Parrot, converse, exported, tables_holding
from tests.support.turns import assert_sound, until
from turnlog import ConflictError

SHARED = ["old question", "old answer", "one", "re: one", "a person", "two", "re: two"]


async def texts(client, stream_id):
    return [message.text for message in await client.messages(stream_id)]


async def a_parent(client):
    old = [{"role": "user", "content": "old question"}, {"role": "assistant", "content": "old answer"}]
    await client.import_messages("parent", old, idempotency_key="k")
    [one] = await converse(client, "parent", "one")
    await client.add_message("parent", "a person", role="assistant")
    [two] = await converse(client, "parent", "two")
    await client.add_message("parent", "unshared")
    return one, two


async def test_a_fork_keeps_them_when_its_parent_is_erased_and_they_go_with_the_last_fork(make_app):
    parrot = Parrot()
    app = await make_app(**parrot.arguments)
    client = app.as_user("t", "u")
    one, two = await a_parent(client)
    await client.fork(two, new_stream_id="fork")
    preview = await app.preview_erase(tenant_id="t", user_id="u", stream_id="parent")
    assert (await client.delete("parent")).events == preview.events
    assert tables_holding(app, "unshared") == []
    for _ in range(2):
        assert await texts(client, "fork") == SHARED
        assert (await client.conversation("fork")).title == "old question"
        await app.rebuild()
    [three] = await converse(client, "fork", "three")
    assert [message.text for message in parrot.requests[-1].messages] == [*SHARED, "three"]
    assert (await app.rerun(three)).difference is None
    await client.fork(one, new_stream_id="early")
    await client.fork(three, new_stream_id="late")
    assert await texts(client, "late") == [*SHARED, "three", "re: three"]
    await assert_sound(app)

    await client.delete("fork")
    await client.delete("late")
    assert await texts(client, "early") == SHARED[:4]
    assert tables_holding(app, "a person") == []
    await client.delete("early")
    assert tables_holding(app, "old question") == []
    await assert_sound(app)


async def test_an_edit_takes_away_those_after_its_turn(make_app):
    parrot = Parrot()
    client = (await make_app(**parrot.arguments)).as_user("t", "u")
    one, _ = await a_parent(client)
    await client.wait((await client.edit(one, "anew")).operation_id)
    assert await texts(client, "parent") == [*SHARED[:2], "anew", "re: anew"]
    assert parrot.last_seen == ["old question", "anew"]


@pytest.mark.parametrize("erased", [False, True], ids=["parent", "no parent"])
async def test_a_forks_export_has_what_it_shares(make_app, open_app, erased):
    app, other = await make_app(**Parrot().arguments), await open_app(":memory:", **Parrot().arguments)
    client = app.as_user("t", "u")
    await client.fork((await a_parent(client))[1], new_stream_id="fork")
    if erased:
        await client.delete("parent")
    export = await exported(app, "fork")
    assert b"unshared" not in export
    await other.import_(io.BytesIO(export))
    assert await texts(other.as_user("t", "u"), "fork") == SHARED
    await assert_sound(other)


async def test_an_export_has_the_whole_of_a_turn_that_ended_after_the_last_shared_message(make_app, open_app):
    app, other = await make_app(**Parrot().arguments), await open_app(":memory:", worker=False)
    client = app.as_user("t", "u")
    first, _ = await client.start_chat_stream("stall", "parent")
    await until(client, first, "assistant_delta")
    await client.add_message("parent", "meanwhile")
    await client.cancel_chat_operation(first)
    await client.wait(first)
    [second] = await converse(client, "parent", "two")
    again = await client.regenerate(second, fork=True)
    await client.wait(again.operation_id)
    assert (await other.import_(io.BytesIO(await exported(app, again.stream_id)))).unfinished_turns == 0
    assert await texts(other.as_user("t", "u"), again.stream_id) == await texts(client, again.stream_id)


async def test_an_imported_erasure_spares_what_a_fork_here_shows(make_app, open_app):
    app, other = await make_app(**Parrot().arguments), await open_app(":memory:", **Parrot().arguments)
    _, two = await a_parent(app.as_user("t", "u"))
    await other.import_(io.BytesIO(await exported(app)))
    assert (await other.as_user("t", "u").add_message("parent", "again", idempotency_key="k")).repeated
    await other.as_user("t", "u").fork(two, new_stream_id="fork")
    await app.as_user("t", "u").delete("parent")
    await other.import_(io.BytesIO(await exported(app)))
    assert await texts(other.as_user("t", "u"), "fork") == SHARED
    assert tables_holding(other, "unshared") == []
    await assert_sound(other)


async def test_an_old_export_brings_no_erased_message_back(make_app):
    app = await make_app(**Parrot().arguments)
    client = app.as_user("t", "u")
    await a_parent(client)
    export = await exported(app)
    await app.erase(tenant_id="t", user_id="u")
    await app.import_(io.BytesIO(export))
    assert tables_holding(app, "old question") == []


async def test_a_fork_of_erased_messages_is_not_imported(make_app, open_app):
    app, other = await make_app(**Parrot().arguments), await open_app(":memory:", **Parrot().arguments)
    one, _ = await a_parent(app.as_user("t", "u"))
    await other.import_(io.BytesIO(await exported(app)))
    await other.as_user("t", "u").delete("parent")
    again = await app.as_user("t", "u").regenerate(one, fork=True)  # It shares no turn.
    await app.as_user("t", "u").wait(again.operation_id)
    with pytest.raises(ConflictError, match="erased here"):
        await other.import_(io.BytesIO(await exported(app, again.stream_id)))


async def test_they_are_erased_even_if_the_index_has_lost_them(make_app):
    app = await make_app()
    await app.as_user("t", "u").add_message("s", "a secret")
    with sql_store(app).writing() as sql:
        sql.execute("DELETE FROM {aggregates} WHERE kind = 'batch'")
    await app.as_user("t", "u").delete("s")
    assert tables_holding(app, "a secret") == []


async def test_verify_finds_a_lost_last_message(make_app):
    app = await make_app()
    await app.as_user("t", "u").import_messages("s", [{"role": "user", "content": word} for word in "ab"])
    with sql_store(app).writing() as sql:
        sql.execute("DELETE FROM {events} WHERE topic = 'message_remembered' AND originator_version = 3")
    assert any("lacks some of the 2 messages" in problem for problem in (await app.verify()).problems)
