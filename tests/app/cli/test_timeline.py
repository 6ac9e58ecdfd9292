"""A host's events, records and ratings in the timeline of `turnlog replay`."""

import re

import pytest

from tests.support.documents import Audited, Cited, CitedV2, calling, cite, citing
from turnlog import tool
from turnlog.cli.timeline import Timeline


@pytest.fixture
def shown(capsys):
    async def show(app, subject, until=None):
        capsys.readouterr()
        timeline = Timeline()
        for item in await app.replay(subject, until=until):
            timeline.show(item)
        timeline.finish(stopped=until is not None)
        return capsys.readouterr().out

    return show


def outside_turns(text):
    return re.findall(r"^[-\d]+ [:\d]+ UTC  (?!v\d)(.*)", text, re.MULTILINE)


def without_records(text):
    return re.sub(r"\n[-\d]+ [:\d]+ UTC  (?!v\d).*\n", "", text)


@pytest.mark.parametrize(
    ("classes", "fields"),
    [
        ([Cited, Audited], '{"document_id": 7, "quote": "Hi"}'),
        ([], '{"document_id": 7, "quote": "Hi"}'),
        ([CitedV2], '{"key": "doc-7"}'),
    ],
    ids=["class", "no class", "upcast"],
)
async def test_an_event_has_its_name_its_fields_and_its_call(make_app, shown, classes, fields):
    app = await make_app(**citing())
    turn = (await app.as_user("t1", "u1").ask("Hi")).operation_id
    [call] = [item.event.tool_call_id for item in await app.replay(turn) if item.type == "tool_call_start"]
    text = await shown(await make_app(events=classes, worker=False), turn)
    assert re.findall(r" event +(.*)", text) == [
        f"docs.cited {fields}, from cite ({call})",
        f'docs.audited {{"note": "audit of Hi"}}, from cite ({call})',
    ]


async def test_an_unregistered_event_stays_an_extension(make_app, shown):
    app = await make_app(model=calling("cite"), tools=[cite])
    text = await shown(app, (await app.as_user("t1", "u1").ask("Hi")).operation_id)
    assert 'extension {"name": "docs.cited", "payload": {"document_id": 7, "quote": "Hi"}}\n' in text


async def test_records_and_ratings_come_between_turns_and_change_nothing_else(make_app, shown):
    app = await make_app(**citing())
    client = app.as_user("t1", "u1")
    first, second = [(await client.ask(text, "s")).operation_id for text in ("One", "Two")]
    subjects = [("s", None), ("s", 4), (first, None)]
    before = [await shown(app, *subject) for subject in subjects]
    await client.rate(first, "down", comment="Wrong price")
    await client.record(Cited(document_id=1), operation_id=first)
    await client.record(Audited(note="seen"), stream_id="s")
    await client.rate(second, None)

    after = [await shown(app, *subject) for subject in subjects]
    assert outside_turns(after[0]) == [
        f"Rated turn {first} down: Wrong price",
        'Recorded: docs.cited {"document_id": 1, "quote": ""}',
        f"Withdrew the rating of turn {second}",
        'Recorded: docs.audited {"note": "seen"}',
    ]
    assert outside_turns(after[2]) == outside_turns(after[0])[:2]
    assert list(map(without_records, after)) == before
    assert await shown(await make_app(worker=False), "s") == after[0]


async def test_a_rating_follows_an_unfinished_turns_state_and_its_comment_stays_text(make_app, shown):
    @tool(needs_approval=True)
    async def refund(word: str) -> str:
        """Pay back."""
        return "paid"

    app = await make_app(model=calling("refund"), tools=[refund])
    client = app.as_user("t1", "u1")
    turn = (await client.ask("Hi")).operation_id
    before = await shown(app, turn)
    await client.rate(turn, "up", comment="a\x1b[2J\nTurn op_1")
    after = await shown(app, turn)
    assert after.startswith(before) and "waiting for approval" in before
    assert "\x1b" not in after and "\nTurn op_1" not in after
    assert outside_turns(after)[0].startswith(f"Rated turn {turn} up: a")
