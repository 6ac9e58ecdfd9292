"""Following a whole conversation in Python."""

import asyncio
from contextlib import aclosing

import pytest

from tests.support.documents import Cited
from tests.support.failover import database  # noqa: F401
from tests.support.following import END, changes, so_far
from tests.support.inside import parts
from tests.support.lifecycle import Parrot, converse
from tests.support.turns import collect, eventually, until
from turnlog import ConflictError, InvalidInputError, NotFoundError, StoreUnavailableError, Turnlog
from turnlog.commands import follow_conversation
from turnlog.commands.runtime.claim import DetachedContext
from turnlog.commands.send_message import Submission
from turnlog.domain.content import text_message
from turnlog.domain.owner import Owner


async def a_busy_life(app):
    """Turns that overlap, wait, are cancelled and are edited, with messages and a detached turn in between."""
    client = app.as_user("t", "u")
    [first] = await converse(client, "s", "look tea")
    running, _ = await client.start_chat_stream("stall", "s")
    await until(client, running, "assistant_delta")
    queued, _ = await client.start_chat_stream("queued", "s")
    await client.import_messages("s", [{"role": "user", "content": word} for word in ("a", "b", "c")])
    detached = DetachedContext("", [text_message("user", "unseen")])
    aside = await parts(app).sender.send(Owner("t", "u"), Submission(text="unseen", stream_id="s", detached=detached))
    await converse(client, "elsewhere", "unseen")
    await client.cancel_chat_operation(running)
    await client.wait(aside.operation_id)
    waiting = await client.ask("refund tea", "s")
    await client.decide(waiting.operation_id, waiting.approvals[0].tool_call_id)
    await client.wait(edited := (await client.edit(waiting.operation_id, "anew")).operation_id)
    await client.wait(triggered := (await client.trigger("s", "unseen note")).operation_id)
    await client.rename("s", END)
    return [first, running, queued, waiting.operation_id, edited, triggered]


@pytest.mark.parametrize("page", [200, 3])
async def test_live_here_live_elsewhere_and_from_every_cursor_it_is_the_same(make_app, monkeypatch, page):
    monkeypatch.setattr(follow_conversation, "_PAGE", page)
    app, other = await make_app(**Parrot().arguments), await make_app(worker=False)
    client = app.as_user("t", "u")
    hello = await client.add_message("s", "Hello", role="assistant", author="agent:7")
    here, elsewhere, turns = await asyncio.gather(
        changes(client, "s"), changes(other.as_user("t", "u"), "s"), a_busy_life(app)
    )
    assert here == elsewhere
    cursors = [change.cursor for change in here]
    assert cursors == sorted(set(cursors))
    assert list(dict.fromkeys(change.operation_id for change in here if change.operation_id)) == turns
    for turn in turns:
        assert [change.event for change in here if change.operation_id == turn] == await collect(client, turn)
    rest = [change for change in here if not change.operation_id]
    assert [change.event.type for change in rest] == [
        *["message_remembered"] * 4,
        "entry_forgotten",
        "conversation_renamed",
    ]
    assert ((rest[0].message_id,), rest[0].event.author, rest[4].event.entry) == (
        hello.message_ids,
        "agent:7",
        turns[3],
    )
    for after in range(cursors[-1]):  # Also the positions of what a follower is never given.
        assert await changes(client, "s", after) == [change for change in here if change.cursor > after], after
    assert parts(app)._watchers._watches == {}


async def test_it_goes_on_from_what_was_loaded_or_from_now(make_app):
    client = (await make_app(**Parrot().arguments)).as_user("t", "u")
    await converse(client, "s", "one")
    loaded = await client.conversation("s")
    async with aclosing(client.follow("s", "now")) as live:
        first = asyncio.ensure_future(anext(live))
        await eventually(lambda: client._inside.parts._watchers._watches)
        await client.add_message("s", "new")
        assert (await first).event.content == "new"
    assert await so_far(client, "s", loaded.cursor) == [await first]


async def test_the_deletion_ends_it_also_for_one_who_was_away(make_app):
    app, other = await make_app(**Parrot().arguments), await make_app(worker=False)
    client = app.as_user("t", "u")
    [turn] = await converse(client, "s", "one")
    await client.fork(turn, new_stream_id="fork")
    kept = (await so_far(client, "s"))[-1].cursor
    last = (await changes(client, "s"))[-1].cursor
    following = [asyncio.create_task(changes(it.as_user("t", "u"), "s", last)) for it in (app, other)]
    await eventually(lambda: all(parts(it)._watchers._watches for it in (app, other)))
    await client.delete("s")
    [deleted], again = await asyncio.gather(*following)
    assert deleted.event.type == "conversation_deleted" and again == [deleted]
    for cursor in (0, deleted.cursor):
        with pytest.raises(NotFoundError):
            await changes(client, "s", cursor)
    await client.add_message("s", "A new one of the same name")
    assert await changes(client, "s", last) == await changes(client, "s", kept) == [deleted]
    assert [it.event.content for it in await so_far(client, "s", deleted.cursor)] == ["A new one of the same name"]
    assert await so_far(client, "fork", (await client.messages("fork"))[0].cursor) == []


async def test_anothers_conversation_is_unknown_and_a_wrong_cursor_is_refused(make_app):
    app = await make_app()
    client = app.as_user("t", "u")
    await client.add_message("s", "Hi")
    for stranger in (app.as_user("t", "other"), app.as_user("other", "u")):
        for after in (0, 3, 10**6, "now"):
            with pytest.raises(NotFoundError):
                await changes(stranger, "s", after)
    for after in (-1, "7", 1.5, True, 10**6, 10**30):
        with pytest.raises(InvalidInputError):
            await changes(client, "s", after)


async def test_a_hosts_events_come_as_their_classes(make_app):
    event = Cited(document_id=7)

    class Citing:
        async def run(self, ctx):
            yield event

    client = (await make_app(agent=Citing(), events=[Cited])).as_user("t", "u")
    await client.ask("Hi", "s")
    assert event in [change.event for change in await so_far(client, "s")]


async def test_a_follower_is_told_when_the_application_closes(dsn):
    async with Turnlog(dsn) as app:
        await app.as_user("t", "u").add_message("s", "Hi")
        following = asyncio.create_task(changes(app.as_user("t", "u"), "s"))
        await eventually(lambda: parts(app)._watchers._watches)
    with pytest.raises(StoreUnavailableError):
        await following


async def test_a_follower_is_told_when_the_log_loses_what_it_was_given(database, open_app):  # noqa: F811
    client = (await open_app(database.dsn)).as_user("t", "u")
    await client.add_message("s", "kept")
    await asyncio.to_thread(database.lag)
    await client.add_message("s", "lost")
    async with asyncio.timeout(60), aclosing(client.follow("s")) as followed:
        assert [(await anext(followed)).event.content for _ in range(2)] == ["kept", "lost"]
        await asyncio.to_thread(database.fail_over)
        with pytest.raises(ConflictError, match="lost recent events"):
            await anext(followed)
