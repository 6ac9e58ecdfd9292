import asyncio

import pytest

from tests.support.author import Author
from tests.support.inside import parts, sql_store
from tests.support.tally import Tally
from turnlog import tool
from turnlog.commands.operating import verify_log as log_check
from turnlog.commands.operating import verify_models as read_models
from turnlog.domain.errors import StoreTimeoutError
from turnlog.projections.engine import generations
from turnlog.testing import ScriptedModel, ToolCall


@tool
def look(what: str) -> str:
    """Look something up."""
    return f"found {what}"


@tool(needs_approval=True)
def pay() -> str:
    """Pay."""
    return "paid"


async def script(request):
    last = request.messages[-1]
    if last.role == "tool":
        yield "It is here."
    else:
        yield ToolCall("pay", {}) if last.text == "pay" else ToolCall("look", {"what": last.text})


@pytest.fixture
async def app(make_app):
    return await make_app(model=ScriptedModel(script), tools=[look, pay])


@pytest.fixture
async def ids(app):
    client = app.as_user("t", "u")
    outcomes = [await client.ask(text, stream_id="s") for text in ("keys", "phone", "pay")]
    assert [outcome.status for outcome in outcomes] == ["completed", "completed", "waiting"]
    report = await app.verify()
    assert (report.ok, report.problems, report.turns, report.events) == (True, [], 3, store_of(app).head())
    conversation = store_of(app).identity(outcomes[0].operation_id).conversation_id
    first, second, waiting = (outcome.operation_id for outcome in outcomes)
    return {"first": first, "second": second, "waiting": waiting, "conversation": conversation}


def store_of(app):
    return sql_store(app)


def edit(store, aggregate_id, topic, old, new):
    with store.writing() as sql:
        statement = "SELECT notification_id, state FROM {events} WHERE originator_id = ? AND topic = ? ORDER BY 1"
        position, state = sql.rows(statement, [aggregate_id, topic])[0]
        assert old in state
        sql.execute("UPDATE {events} SET state = ? WHERE notification_id = ?", [state.replace(old, new), position])


TAMPERINGS = [
    ("DELETE FROM {events} WHERE originator_id = 'FIRST' AND originator_version = 3", "event 3 is missing"),
    ("DELETE FROM {events} WHERE originator_id = 'FIRST' AND topic = 'message_end'", "no message_end"),
    ("DELETE FROM {events} WHERE originator_id = 'FIRST'", "has no events"),
    ("DELETE FROM {events} WHERE originator_id = 'FIRST'", "which is missing or damaged"),
    ("DELETE FROM {aggregates} WHERE aggregate_id = 'FIRST'", "is missing"),
    ("DELETE FROM {aggregates} WHERE aggregate_id = 'CONVERSATION'", "no row in the index"),
    ("UPDATE {aggregates} SET user_id = 'thief' WHERE aggregate_id = 'SECOND'", "index disagrees"),
    ("UPDATE {events} SET topic = 'message_end' WHERE topic = 'tool_call_end'", "breaks a rule"),
    ("UPDATE {events} SET topic = 'internal:tombstone' WHERE topic = 'assistant_delta'", "only partly erased"),
    ("DELETE FROM {leases}", "has no lease"),
    ("UPDATE {leases} SET operation_id = 'FIRST'", "has a lease, but is over"),
    ("""INSERT INTO {snapshots} VALUES ('CONVERSATION', 2, '{"queue": []}')""", "snapshot at version 2 disagrees"),
    (("internal:model_request", b"keys", b"kegs"), "does not match its digest"),
    (("assistant_delta", b"here", b"gone"), "not the text that it streamed"),
    (("tool_call_end", b'"result"', b'"resu'), "is damaged"),
    (("tool_call_end", b"found", b"lost"), "The table tool_calls of the read model streams differs"),
]


async def test_each_tampering_with_the_log_is_found(app, ids):
    store, tables = store_of(app), ("events", "aggregates", "leases", "snapshots")
    with store.writing() as sql:
        for table in tables:
            sql.execute(f"CREATE TABLE {{saved_{table}}} AS SELECT * FROM {{{table}}}")
    for tampering, complaint in TAMPERINGS:
        if isinstance(tampering, tuple):
            edit(store, ids["first"], *tampering)
        else:
            for name, value in ids.items():
                tampering = tampering.replace(name.upper(), value)
            with store.writing() as sql:
                assert sql.execute(tampering)
        report = await app.verify()
        assert not report.ok and any(complaint in problem for problem in report.problems), (tampering, report)
        with store.writing() as sql:
            for table in tables:
                sql.execute(f"DELETE FROM {{{table}}}")
                sql.execute(f"INSERT INTO {{{table}}} SELECT * FROM {{saved_{table}}}")
    assert (await app.verify()).ok


async def test_each_tampering_with_a_read_model_is_found_and_a_rebuild_mends_it(app, ids):
    store = store_of(app)
    for name, statement, complaint in [
        ("streams", f"UPDATE {{entries}} SET answer = 'no' WHERE id = '{ids['second']}'", f"row '{ids['second']}'"),
        ("streams", "DELETE FROM {conversations}", "0 rows where the log gives 1"),
        ("usage", "UPDATE {usage} SET output_tokens = output_tokens + 1", "turnlog rebuild usage"),
        ("usage", "INSERT INTO {usage_calls} SELECT * FROM {usage_calls}", "10 rows where the log gives 5"),
        ("usage", "UPDATE {projections} SET position = 9999 WHERE name = 'usage'", "past the end of the log"),
    ]:
        (live,) = [found for found in generations.survey(store) if found.name == name]
        with store.writing() as sql:
            live.view(sql).execute(statement)
        (problem,) = (await app.verify()).problems
        assert complaint in problem
        await app.rebuild(name)
    assert (await app.verify()).ok


async def test_a_stopped_projector_is_a_problem_and_an_unknown_one_is_named(app, ids, make_app):
    picky = await make_app(projectors=[Tally(poison="phone")], worker=False)
    (problem,) = (await picky.verify()).problems
    assert "tally stopped" in problem and ids["second"] in problem
    await (await make_app(projectors=[Tally()], worker=False)).rebuild("tally")
    report = await app.verify()
    assert (report.ok, report.unchecked) == (True, ["tally"])


async def test_it_passes_while_turns_and_queries_run(app, monkeypatch):
    monkeypatch.setattr(log_check, "_AGGREGATES_A_BATCH", 1)

    async def chat(client):
        for number in range(6):
            await client.ask(str(number), stream_id="s")
            assert len(await client.messages("s")) == 2 * number + 2

    chats = asyncio.gather(*(chat(app.as_user("t", user)) for user in "abc"))
    while not chats.done():
        assert (await app.verify()).problems == []
    await chats
    assert (await app.verify()).turns == 18


async def test_an_erasure_in_the_middle_of_a_check_raises_no_alarm(make_app, monkeypatch):
    app = await make_app(worker=False)
    author, digest, turns = Author(store_of(app)), read_models._digest, []

    def with_an_erasure_between(fold, *arguments):
        if fold.projector.name != "streams" or turns:
            return digest(fold, *arguments)
        conversation = author.open()
        turns.append(author.turn(conversation, "soon gone"))
        asyncio.run_coroutine_threadsafe(parts(app).read_models.catch_up("streams"), loop).result(60)
        live = digest(fold, *arguments)
        author.erase(conversation, *turns)
        return live

    loop = asyncio.get_running_loop()
    monkeypatch.setattr(read_models, "hold_the_same", lambda *_: False)
    monkeypatch.setattr(read_models, "_digest", with_an_erasure_between)
    assert (await app.verify()).problems == []
    assert turns and (await app.verify()).problems == []


async def test_read_models_that_are_right_and_at_rest_need_no_digests(app, ids, monkeypatch):
    monkeypatch.setattr(read_models, "_digest", None)
    assert await app.verify()


async def test_a_table_too_large_to_compare_within_a_statement_timeout_is_read_in_pages(app, ids, monkeypatch):
    def too_slow(*_):
        raise StoreTimeoutError("The statement took too long.")

    monkeypatch.setattr(read_models, "hold_the_same", too_slow)
    assert (await app.verify()).problems == []


@pytest.mark.parametrize("step", ["_live_position", "_matches_live"])
@pytest.mark.parametrize("is_wrong", [False, True])
async def test_live_tables_that_move_before_the_database_compares_them_are_judged_rightly(
    make_app, monkeypatch, step, is_wrong
):
    app = await make_app(worker=False)
    store, original, loop = store_of(app), getattr(read_models, step), asyncio.get_running_loop()
    author = Author(store)
    author.turn(author.open(), "first")

    def after_a_turn(*arguments):
        monkeypatch.setattr(read_models, step, original)
        turn = author.turn(conversation := author.open("other"), "second")
        asyncio.run_coroutine_threadsafe(parts(app).read_models.catch_up("streams"), loop).result(60)
        if is_wrong:  # The tables are then just as they were before that turn.
            (live,) = [found for found in generations.survey(store) if (found.name, found.state) == ("streams", "live")]
            with store.writing() as sql:
                live.view(sql).execute("DELETE FROM {entries} WHERE id = ?", [turn])
                live.view(sql).execute("DELETE FROM {conversations} WHERE id = ?", [conversation])
        return original(*arguments)

    monkeypatch.setattr(read_models, step, after_a_turn)
    assert len((await app.verify("streams")).problems) == 2 * is_wrong


@pytest.mark.parametrize("step", ["_live_position", "_matches_live"])
@pytest.mark.parametrize("is_obeyed", [False, True])
async def test_an_erasure_before_the_database_compares_raises_no_alarm(make_app, monkeypatch, step, is_obeyed):
    app = await make_app(worker=False)
    author, original, loop = Author(store_of(app)), getattr(read_models, step), asyncio.get_running_loop()
    turn = author.turn(conversation := author.open(), "soon gone")

    def after_an_erasure(*arguments):
        monkeypatch.setattr(read_models, step, original)
        author.erase(conversation, turn)
        if is_obeyed:
            asyncio.run_coroutine_threadsafe(parts(app).read_models.catch_up("streams"), loop).result(60)
        return original(*arguments)

    monkeypatch.setattr(read_models, step, after_an_erasure)
    assert (await app.verify("streams")).problems == []
    assert getattr(read_models, step) is original
