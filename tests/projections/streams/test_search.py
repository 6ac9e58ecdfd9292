"""Search takes time in proportion to the text, and finds the same on both stores."""

import asyncio
import random
import sys

from tests.support.capped import capped
from turnlog import Turnlog
from turnlog.projections import matching
from turnlog.projections.streams.conversations import conversations


async def worst_searches(dsn):
    async with Turnlog(dsn, query_seconds=120) as app:
        client = app.as_user("t", "u")
        for letter in "aaя":
            await client.ask(letter * 200_000, "s")
        await client.ask("A" * 199_999 + "B", "hit")
        searches = ("a" * 999 + "b", "b" + "a" * 999, "я" * 999 + "b", "a" * 999 + "b")
        found = await asyncio.gather(*(client.conversations(search=search) for search in searches))
        assert len(await app.log(text=searches[0])) == 1
        assert (await client.ask("And then?", "hit")).status == "completed"
        assert (await app.verify()).ok
        return [[view.stream_id for view in views] for views in found]


def test_the_worst_searches_take_little_cpu_time(dsn):
    assert capped(worst_searches, dsn, megabytes=600, cpu_seconds=15) == [["hit"], [], [], ["hit"]]


def test_every_case_of_a_letter_is_the_same_letter():
    for letter in map(chr, range(sys.maxunicode + 1)):
        if letter.lower() != letter or letter.upper() != letter:
            assert set(map(matching.plain_form, matching.cases(letter))) == {matching.plain_form(letter)}


async def test_long_and_short_searches_find_what_matches_letter_by_letter(author, engine):
    chance, alphabet = random.Random(1), "aAäÄσςΣß[*\0"
    texts = ["".join(chance.choices(alphabet, k=30)) for _ in range(8)]
    texts.append("x" * (matching.WINDOW - 10) + texts[0])
    for number, text in enumerate(texts):
        author.turn(author.open(str(number)), text, answer="")

    def holds(text, search):
        starts = range(max(len(text) - 30, 0), len(text) - len(search) + 1)
        return any(all(text[at + n] in matching.cases(letter) for n, letter in enumerate(search)) for at in starts)

    for _ in range(60):
        start = chance.randrange(20)
        piece = chance.choice(texts[:2])[start : start + chance.randint(1, 20)]
        search = "".join(chance.choice(matching.cases(letter)) for letter in piece) + chance.choice(["", "", "a"])
        found = await engine.query("streams", lambda sql, search=search: conversations(sql, str, search=search))
        assert {int(view.stream_id) for view in found} == {n for n, text in enumerate(texts) if holds(text, search)}
