"""Search finds what a conversation shows, the same on both stores, in time proportional to the text."""

import asyncio
import json
import random
import time

import pytest

from tests.projections.streams.test_conversations import fork, listed, read, remember
from tests.support.author import call
from tests.support.capped import capped
from turnlog import LimitError, Turnlog
from turnlog.domain.events import conversation as said
from turnlog.domain.events import turn
from turnlog.domain.events.record import TurnRatedEvent
from turnlog.domain.search import Search
from turnlog.projections.streams.operations import operations


async def worst_searches(dsn):
    async with Turnlog(dsn, query_seconds=120) as app:
        client = app.as_user("t", "u")
        for letter in "aaя":
            await client.ask(letter * 200_000, "s")
        await client.ask("A" * 199_999 + "B", "hit")
        searches = ("a" * 999 + "b", "b" + "a" * 999, "я" * 999 + "b", "a" * 999 + "b")
        found = await asyncio.gather(*(client.conversations(search=search) for search in searches))
        assert len(await app.log(text=searches[0])) == 1
        assert await client.conversations(search=" ".join(map(chr, range(0x4E00, 0x4E00 + 500)))) == []
        for _ in range(10):
            await client.ask("ё" * 188_000 + "Ж" * 1_000)
        assert ["ЖЖ" in it.match.excerpt for it in await client.conversations(search="ж" * 1_000)] == [True] * 10
        assert (await client.ask("And then?", "hit")).status == "completed"
        assert (await app.verify()).ok
        return [[view.stream_id for view in views] for views in found]


def test_the_worst_searches_take_little_cpu_time(dsn):
    assert capped(worst_searches, dsn, megabytes=600, cpu_seconds=15) == [["hit"], [], [], ["hit"]]


async def found(engine, search):
    return {view.stream_id for view in await listed(engine, search=search)}


def turns(engine, **filters):
    return engine.query("streams", lambda sql: operations(sql, **filters))


@pytest.mark.parametrize("search", ["resume", "ROME week", "15%", "sum", "Re\u0301sume\u0301", " don't\t ｒｏｍｅ "])
async def test_lists_and_the_log_take_every_word_however_it_is_typed(author, engine, search):
    wanted = author.turn(author.open("hit"), "My résumé: a week in Rome", answer="Don’t pay 15% more.")
    author.turn(author.open("other"), "A week in Oslo", answer="Don’t pay 150 more.")
    assert await found(engine, search) == {"hit"}
    assert [it.operation_id for it in await turns(engine, text=search)] == [wanted]


async def test_a_match_names_the_first_entry_with_the_most_words_and_quotes_it(author, engine):
    conversation = author.open()
    answers = {
        1: "A week is long.",
        3: "Well. " * 200 + "Spend a week in Rome.\nThen " + "rest " * 200,
        60: "Rome week",
    }
    asked = [author.turn(conversation, f"Question {n}", answer=answers.get(n, "No.")) for n in range(70)]
    added = remember(author, conversation, "Arrivederci")
    author.add(conversation, said.ConversationRenamedEvent(title="Holidays"))

    async def match(search):
        (view,) = await listed(engine, search=search)
        return view.match

    hit = await match("rome week")
    assert (hit.operation_id, hit.message_id) == (asked[3], None)
    assert hit.excerpt.startswith("…Well.") and "a week in Rome. Then" in hit.excerpt and len(hit.excerpt) < 170
    assert dict(await match("holiday ARRIVE")) == {"operation_id": None, "message_id": added, "excerpt": "Arrivederci"}
    assert await match("holidays") is None
    assert (await listed(engine))[0].match is None
    assert await found(engine, "rome paris") == set()


async def test_lists_and_search_agree_with_what_each_conversation_shows(author, engine):
    chance, names, hidden = random.Random(3), {"c0": author.open("c0")}, 0
    for number in range(70):
        name = chance.choice([*names])
        shown = [it for it in await read(engine, name) if it.role == "user"]
        own = [
            it.operation_id for it in shown if it.operation_id and author.openings[it.operation_id].stream_id == name
        ]
        match chance.choice(["ask"] * 6 + ["add", "fork", "fork", "edit", "edit", "aside"] + ["clear"] * (number % 2)):
            case "fork" if own:
                names[f"c{number}"] = await fork(author, engine, names[name], own[-1], f"c{number}")
            case "edit" if shown:
                hidden += 1
                author.add(names[name], said.EntryForgottenEvent(entry=shown[-1].operation_id or shown[-1].message_id))
            case "clear":
                author.add(names[name], said.HistoryClearedEvent())
            case "add":
                remember(author, names[name], f"<{number}>")
            case kind:
                author.turn(names[name], f"<{number}>", detached=kind == "aside")
    assert len(names) > 4 and hidden > 4

    for erased in ([], [names["c0"]]):
        if erased:
            author.erase(*erased)
        views = await listed(engine)
        shown = {it.stream_id: [one for one in await read(engine, it.stream_id) if one.role == "user"] for it in views}
        assert {it.stream_id: it.turns for it in views} == {
            name: sum(bool(it.operation_id) for it in messages) for name, messages in shown.items()
        }
        for word in (f"<{number}>" for number in range(70)):
            hits = {
                it.stream_id: it.match.operation_id or it.match.message_id for it in await listed(engine, search=word)
            }
            assert hits == {
                name: it.operation_id or it.message_id for name in shown for it in shown[name] if it.text == word
            }


async def test_the_log_finds_words_across_a_turn_and_quotes_where(author, engine):
    conversation = author.open()
    events = (
        *call("k", "refund", "Carte refusée", note='a "quoted"\nline'),
        turn.ErrorEvent(code="busy", message="Später"),
    )
    author.turn(conversation, "Pay me", *events, answer="Sorry.")
    author.turn(conversation, "Another")
    for text, excerpt in [
        ("refusee", 'refund {"note":"a "quoted" line"} Carte refusée'),
        ("SPATER", "busy: Später"),
        ("sorry pay", "Pay me"),
    ]:
        assert [it.excerpt for it in await turns(engine, text=text)] == [excerpt]
    assert len(await turns(engine, text='"quoted" sorry refund')) == 1
    assert await turns(engine, text="sorry another") == []
    assert await found(engine, "spater") == await found(engine, "refusee") == set()


async def test_the_stores_find_just_what_the_search_itself_does(author, engine):
    chance, alphabet = random.Random(1), "aAäÄσςΣß[*\\.(\0\u0301가"
    texts = ["".join(chance.choices(alphabet + " " * (n % 2), k=90)) for n in range(8)]
    for number, text in enumerate(texts):
        author.turn(author.open(str(number)), text, answer="")
    hits = 0
    for _ in range(60):
        start = chance.randrange(40)
        search = chance.choice(texts)[start : start + chance.randint(1, 50)].swapcase() + chance.choice(["", "", "a"])
        hits += len(wanted := {str(number) for number, text in enumerate(texts) if Search(search).finds(text)})
        assert await found(engine, search) == wanted
    assert 40 < hits < 200


async def test_the_log_finds_what_json_escapes_and_only_the_latest_comment(author, engine):
    result = json.dumps({"path": "C:\\temp", "said": 'a "hi"\nCafé 🙂', "half": "\ud800"})
    asked = author.turn(author.open(), "q", *call("k", "look", result))
    for number, comment in enumerate(["first", "second"]):
        author.add(f"r{number}", TurnRatedEvent(operation_id=asked, rating="down", comment=comment))
    for text in ["C:\\temp", '"hi"', "cafe", "🙂", "second"]:
        (hit,) = await turns(engine, text=text)
        assert Search(text).finds(hit.excerpt)
    assert await turns(engine, text="first") == []


async def test_making_excerpts_ends_with_the_query(make_app, monkeypatch):
    app = await make_app(query_seconds=1)
    for _ in range(40):
        await app.as_user("t", "u").ask("Rome")
    made = []
    monkeypatch.setattr(Search, "excerpt", lambda *_: made.append(time.sleep(0.1)))
    for query in (app.log(tenant_id="t", text="rome"), app.conversations(tenant_id="t", search="rome")):
        with pytest.raises(LimitError, match="query_seconds"):
            await query
    assert len(made) < 80


async def test_postgresql_neither_compiles_a_tenants_query_nor_reads_whole_tables_for_it(author, engine):
    def settings(sql):
        operations(sql, tenant_id="t")
        return sql.rows("SELECT current_setting('jit'), current_setting('enable_seqscan')")

    with author.store.reading() as sql:
        if sql.dialect != "postgresql":
            pytest.skip("These are PostgreSQL's settings.")
    assert await engine.query("streams", settings) == [("off", "off")]


async def test_a_large_ascii_result_is_searched_where_it_is(author, engine):
    blob = random.Random(0).randbytes(50_000).hex().upper()
    author.turn(author.open(), "q", *call("k", "dump", f"{blob} The\0END"))
    for text in (f"end {blob[70_000:70_100].lower()}", "dump the\0"):
        assert len(await turns(engine, text=text)) == 1
    assert await turns(engine, text=blob[:50] + "z") == []
    assert await engine.query("streams", lambda sql: sql.rows("SELECT words FROM {tool_calls}")) == [("dump {} ",)]
