"""Events outside a turn: a host's own, and ratings."""

import asyncio
import io
from datetime import UTC, datetime

import pytest
from structlog.testing import capture_logs

from tests.support.documents import Audited, Citations, Cited, citing, quotes
from tests.support.inside import parts
from tests.support.lifecycle import converse, events_in, exported, tables_holding
from tests.support.turns import assert_sound, scripted, stall
from turnlog import InvalidInputError, LimitError, NotFoundError
from turnlog.commands.erasure import shared_turns
from turnlog.events import ExtensionEvent, MessageEndEvent, TurnRatedEvent


@pytest.fixture
async def app(make_app):
    return await make_app(events=[Cited, Audited], projectors=[Citations()])


@pytest.fixture
def client(app):
    return app.as_user("t", "u")


def cited(quote):
    return Cited(document_id=1, quote=quote)


async def test_a_record_is_logged_with_what_it_names(app, client):
    [turn] = await converse(client, "s", "hello")
    conversation_id = (await client.conversation("s")).conversation_id
    given = [
        await client.record(cited("user")),
        await client.record(cited("stream"), stream_id="s"),
        await client.record(cited("turn"), operation_id=turn),
    ]
    assert given == [logged async for logged in app.events(types=["docs.cited"])]
    assert [(logged.event, logged.identity.conversation_id, logged.operation_id) for logged in given] == [
        (cited("user"), None, None),
        (cited("stream"), conversation_id, None),
        (cited("turn"), conversation_id, turn),
    ]
    assert await quotes(app) == ["user", "stream", "turn"]
    await assert_sound(app)


async def test_a_running_turn_can_be_recorded_about_and_rated(make_app):
    client = (await make_app(model=scripted([stall]), events=[Cited])).as_user("t", "u")
    operation_id, _ = await client.start_chat_stream("hello", "s")
    await client.record(cited("early"), operation_id=operation_id)
    await client.rate(operation_id, "down")
    turn = await client.operation(operation_id)
    assert (turn.status, turn.rating) == ("active", "down")


async def test_a_key_records_once_across_processes_and_for_its_own_user_only(app, make_app):
    apps = [app, await make_app(events=[Cited])] * 4
    same = await asyncio.gather(*(one.as_user("t", "u").record(cited("once"), idempotency_key="k") for one in apps))
    assert len({logged.position for logged in same}) == 1
    await app.as_user("t", "other").record(cited("theirs"), idempotency_key="k")
    with capture_logs() as lines:
        assert (await app.as_user("t", "u").record(cited("changed"), idempotency_key="k")) == same[0]
    assert [line["event"] for line in lines] == ["idempotency_key_reused"]
    assert await quotes(app) == ["once", "theirs"]


async def test_anothers_id_behaves_as_an_unknown_one(app, client):
    [turn] = await converse(client, "s", "hello")
    conversation_id = (await client.conversation("s")).conversation_id
    for stranger in (app.as_user("t", "other"), app.as_user("other", "u")):
        for names in ({"stream_id": "s"}, {"operation_id": turn}, {"operation_id": "op_unknown"}):
            with pytest.raises(NotFoundError):
                await stranger.record(cited("x"), **names)
        with pytest.raises(NotFoundError):
            await stranger.rate(turn, "down")
    with pytest.raises(NotFoundError):
        await client.rate(conversation_id, "down")
    assert [logged async for logged in app.events(types=["record_opened"])] == []


async def test_bad_input_is_refused_and_stores_nothing(app, client):
    [turn] = await converse(client, "s", "hello")
    for call, error, cause in [
        (lambda: client.record({"a": 1}), InvalidInputError, "takes an event, not a dict"),
        (lambda: client.record(Cited), InvalidInputError, "takes an event"),
        (lambda: client.record(ExtensionEvent(name="a.b")), InvalidInputError, "not among the application's events="),
        (lambda: client.record(MessageEndEvent()), InvalidInputError, "not among"),
        (lambda: client.record(cited("x"), stream_id="s", operation_id=turn), InvalidInputError, "not both"),
        (lambda: client.record(cited("x"), stream_id=""), InvalidInputError, "stream_id is empty"),
        (lambda: client.record(cited("x"), idempotency_key="a\0"), InvalidInputError, "NUL"),
        (lambda: client.record(cited("x" * 2**20)), LimitError, "max_event_bytes"),
        (lambda: client.rate(turn, "Down"), InvalidInputError, "up or down"),
        (lambda: client.rate(turn, True), InvalidInputError, "up or down"),
        (lambda: client.rate(None, "up"), InvalidInputError, "operation_id is a string"),
        (lambda: client.rate(turn, "up", comment=7), InvalidInputError, "comment is a string"),
        (lambda: client.rate(turn, "up", comment="x" * 10_001), LimitError, "10,000"),
        (lambda: app.log(rating="bad"), InvalidInputError, "up or down"),
    ]:
        with pytest.raises(error, match=cause):
            await call()
    assert [logged async for logged in app.events(types=["record_opened"])] == []


async def test_the_latest_rating_counts(app, client):
    first, second, _ = await converse(client, "s", "one", "two", "three")

    async def rated(rating):
        return [(turn.operation_id, turn.rating_comment) for turn in await app.log(rating=rating)]

    logged = await client.rate(first, "down", comment="Wrong\0price")
    assert logged.event == TurnRatedEvent(operation_id=first, rating="down", comment="Wrong\0price")
    await client.rate(second, "down", comment="Slow")
    assert await rated("down") == [(second, "Slow"), (first, "Wrong\0price")]
    assert [turn.operation_id for turn in await app.log(text="wrong")] == [first]
    await client.rate(second, "up")
    assert (await rated("down"), await rated("up")) == ([(first, "Wrong\0price")], [(second, None)])
    await client.rate(first, None)
    assert await rated("down") == []
    assert [message.rating for message in await client.messages("s")] == [None, None, None, "up", None, None]
    await assert_sound(app)


async def test_replay_shows_each_record_in_its_place(app, client):
    [first] = await converse(client, "s", "one")
    await client.record(cited("between"), stream_id="s")
    await converse(client, "s", "two")
    await client.rate(first, "up")
    await client.record(cited("last"), stream_id="s")
    await client.record(cited("nowhere"))

    async def shown(subject, **options):
        events = [item.event for item in await app.replay(subject, **options)]
        kinds = ("user_message", "docs.cited", "turn_rated")
        return [getattr(e, "text", 0) or getattr(e, "quote", 0) or e.rating for e in events if e.type in kinds]

    assert await shown("s") == ["one", "up", "between", "two", "last"]
    assert await shown(first) == ["one", "up"]
    assert await shown(first, until=3) == ["one"]


async def test_a_record_is_exported_with_what_it_names(app, client, open_app, tmp_path):
    first, second = await converse(client, "s", "one", "two")
    await client.fork(first, new_stream_id="fork")
    for quote, names in [("first", {"operation_id": first}), ("second", {"operation_id": second})]:
        await client.record(cited(quote), **names)
    await client.record(cited("stream"), stream_id="s")
    await client.record(cited("user"))
    await client.rate(first, "down")

    async def held(subject=None, **scope):
        export = await exported(app, subject, **scope)
        await copy.import_(io.BytesIO(export))
        return [line["data"]["quote"] for line in events_in(export) if line["type"] == "docs.cited"]

    copy = await open_app(tmp_path / "copy.db", events=[Cited], projectors=[Citations()])
    assert await held(first) == await held("fork") == ["first"]
    assert (await copy.operation(first)).rating == "down"
    assert await held("s") == ["first", "second", "stream"]
    assert await held(tenant_id="t", user_id="u") == await quotes(copy) == ["first", "second", "stream", "user"]
    await assert_sound(copy)


async def test_erasing_a_conversation_or_a_user_takes_the_hosts_events_and_ratings(make_app):
    app = await make_app(**citing(), projectors=[Citations()])
    for user, stream, word in [("u", "a", "alpha"), ("u", "b", "beta"), ("other", "a", "gamma")]:
        client = app.as_user("t", user)
        [turn] = await converse(client, stream, word)
        await client.record(cited(word), stream_id=stream, idempotency_key=word)
        await client.record(Audited(note=word), operation_id=turn)
        await client.rate(turn, "down", comment=word)
    await app.as_user("t", "u").record(cited("omega"))
    await assert_sound(app)

    assert (await app.preview_erase(tenant_id="t", user_id="u", stream_id="a")).records == 3
    receipt = await app.as_user("t", "u").delete("a")
    assert (receipt.records, receipt.pending, tables_holding(app, "alpha")) == (3, (), [])
    assert await quotes(app) == ["beta", "beta", "gamma", "gamma", "omega"]
    receipt = await app.erase(tenant_id="t", user_id="u")
    assert (receipt.records, tables_holding(app, "beta"), tables_holding(app, "omega")) == (4, [], [])
    export = await exported(app)
    assert not any(word in export for word in (b"alpha", b"beta", b"omega"))
    assert [turn.rating_comment for turn in await app.log(rating="down")] == ["gamma"]
    await assert_sound(app)


async def test_a_turns_records_last_as_long_as_a_fork_shows_it(app, client, open_app, tmp_path):
    shared, own = await converse(client, "s", "one", "two")
    await client.fork(shared, new_stream_id="fork")
    await client.rate(shared, "up", comment="before")
    await client.record(cited("own"), operation_id=own)
    await client.record(cited("stream"), stream_id="s")
    assert (await client.delete("s")).records == 2
    await client.record(cited("after"), operation_id=shared)
    assert ((await client.messages("fork"))[1].rating_comment, await quotes(app)) == ("before", ["after"])
    copy = await open_app(tmp_path / "copy.db", events=[Cited], projectors=[Citations()])
    await copy.import_(io.BytesIO(await exported(app, "fork")))
    assert await quotes(copy) == ["after"]
    await assert_sound(app)

    assert (await app.preview_erase(tenant_id="t", user_id="u", stream_id="fork")).records == 2
    assert (await client.delete("fork")).records == 2
    assert tables_holding(app, "before") == tables_holding(app, "after") == []
    await assert_sound(app)


@pytest.mark.parametrize("name", ["stream_id", "operation_id"])
async def test_a_record_never_lands_after_its_subject_is_erased(app, client, make_app, monkeypatch, name):
    [turn] = await converse(client, "s", "hello")
    other, repository = await make_app(), parts(app).repository
    save = repository.save

    async def overtaken(*aggregates):
        monkeypatch.undo()
        await other.as_user("t", "u").delete("s")
        await save(*aggregates)

    monkeypatch.setattr(repository, "save", overtaken)
    with pytest.raises(NotFoundError):
        await client.record(cited("too late"), **{name: "s" if name == "stream_id" else turn})
    assert await quotes(app) == []


async def test_a_record_does_not_keep_a_conversation_from_being_idle(app, client):
    await converse(client, "s", "hello")
    since = datetime.now(UTC)
    await client.record(cited("nightly"), stream_id="s")
    receipt = await app.erase(idle_since=since)
    assert (receipt.conversations, receipt.records) == (1, 1)


async def test_a_rating_and_a_record_may_share_a_key(client):
    [turn] = await converse(client, "s", "hello")
    await client.record(cited("a"), idempotency_key="k")
    first = await client.rate(turn, "down", idempotency_key="k")
    assert (first.event.rating, await client.rate(turn, "down", idempotency_key="k")) == ("down", first)


async def test_an_import_takes_the_rating_of_a_turn_that_a_fork_keeps(app, client, open_app, tmp_path):
    [turn] = await converse(client, "s", "hello")
    await client.fork(turn)
    await client.delete("s")
    copy = await open_app(tmp_path / "copy.db")
    await copy.import_(io.BytesIO(await exported(app)))
    await client.rate(turn, "down")
    assert (await copy.import_(io.BytesIO(await exported(app)))).withheld == 0
    assert (await copy.operation(turn)).rating == "down"


async def test_a_record_that_an_earlier_release_left_behind_goes_with_its_users_next_erasure(app, client, monkeypatch):
    [turn] = await converse(client, "s", "hello")
    await client.fork(turn, new_stream_id="fork")
    await client.rate(turn, "down", comment="marker")
    await client.delete("s")
    with monkeypatch.context() as patch:
        patch.setattr(shared_turns, "subjects_of", lambda *_: {})
        await client.delete("fork")
    assert tables_holding(app, "marker")
    await converse(client, "other", "hello")
    await client.delete("other")
    assert tables_holding(app, "marker") == []
