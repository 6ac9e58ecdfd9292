"""Every event that a projector needs is public and in the guide, and the guide's projector counts rightly."""

import hashlib
import json
import random
import re
from contextlib import suppress

import pytest

from tests.support.inside import owner_of, parts
from tests.support.lifecycle import Parrot, converse, exported
from tests.support.turns import assert_sound, until
from tests.test_docs import BLOCK, PAGES
from turnlog import ConflictError, events
from turnlog.commands.runtime.claim import DetachedContext
from turnlog.commands.send_message import Submission
from turnlog.domain.events.catalog import EVENT_CLASSES

GUIDE = PAGES["docs/events.md"]
INTERNAL = {"erased", "tombstone", "model_request", "record_opened", "memory_change_opened", "context_compacted"}
NEEDED = [cls for name, cls in sorted(EVENT_CLASSES.items()) if not cls.internal or name in INTERNAL]


def test_every_event_that_a_projector_needs_is_exported():
    offered = {getattr(events, name) for name in events.__all__}
    assert [cls.__name__ for cls in NEEDED if cls not in offered] == []


def test_the_guide_has_a_row_for_each_with_its_class():
    assert [cls.type for cls in NEEDED if f"| `{cls.type}` | `{cls.__name__}` |" not in GUIDE] == []


def test_the_guide_names_the_other_events_too():
    assert [name for name in EVENT_CLASSES if f"`{name}`" not in GUIDE] == []


def test_each_field_that_a_row_names_exists():
    for name, fields in re.findall(r"^\| `\w+` \| `(\w+Event)` \|([^|]*)\|", GUIDE, re.MULTILINE):
        assert set(re.findall(r"`(\w+)`", fields)) <= getattr(events, name).model_fields.keys(), name


async def test_the_guides_digest_names_a_forgotten_node(open_app):
    app = await open_app(":memory:")
    memory = app.as_user("north", "ada").memory
    await memory.forget(await memory.remember("I was born in Köln"))
    made, forgotten = [it.event async for it in app.events(types={"graph_node_created", "memory_forgotten"})]
    [formula] = re.findall(r"`(hashlib\..*?)`", GUIDE)
    assert forgotten.digests == (eval(formula, {"hashlib": hashlib, "json": json, "node_id": made.node_id}),)


def counter():
    """The guide's own."""
    [source] = [block for block in BLOCK.findall(GUIDE) if "class ShownTurns" in block]
    names = {"__name__": "guide"}
    exec(source, names)
    return names["ShownTurns"]()


async def shown(client, stream_id):
    found = await client.messages(stream_id)
    return [message.operation_id for message in found if message.role == "user" and message.operation_id]


async def counted(app):
    """The projector's count for each stream, once it has proved to have the very turns that `messages` gives."""
    expected, counts = [], {}
    for view in await app.conversations():
        turns = await shown(app.as_user(view.tenant_id, view.user_id), view.stream_id)
        expected += [(view.conversation_id, turn) for turn in turns]
        counts[view.stream_id] = len(turns)
    assert sorted(await app.query("shown_turns", "SELECT conversation_id, turn_id FROM {shown}")) == sorted(expected)
    return counts


async def as_host(app, client, stream_id, command):
    await parts(app).conversations.update_stream(owner_of(client), stream_id, command)


@pytest.fixture
async def app(make_app):
    return await make_app(**Parrot().arguments, projectors=[counter()])


@pytest.fixture
def ada(app):
    return app.as_user("north", "ada")


async def done(client, starting):
    return await client.wait((await starting).operation_id)


async def test_a_turn_that_is_asked_again_counts_once(app, ada):
    _, second, third = await converse(ada, "main", "one", "two", "three")
    await done(ada, ada.regenerate(third))
    assert await counted(app) == {"main": 3}
    edited = await done(ada, ada.edit(second, "too"))
    assert await counted(app) == {"main": 2}
    forked = await done(ada, ada.edit(edited.operation_id, "to", fork=True))
    assert await counted(app) == {"main": 2, forked.stream_id: 2}
    await assert_sound(app)


async def test_a_failed_or_cancelled_turn_counts_and_a_detached_one_does_not(app, ada):
    assert (await ada.ask("refuse", "main")).status == "failed"
    stalled, _ = await ada.start_chat_stream("stall", "main")
    await ada.cancel_chat_operation(stalled)
    await until(ada, stalled, "message_end")
    aside = Submission(text="aside", stream_id="main", detached=DetachedContext("", []))
    await done(ada, parts(app).sender.send(owner_of(ada), aside))
    assert await counted(app) == {"main": 2}
    await assert_sound(app)


async def test_what_a_host_forgets_or_clears_stays_in_a_fork(app, ada):
    await converse(ada, "main", "one", "two")
    await as_host(app, ada, "main", lambda it: it.forget())
    await as_host(app, ada, "main", lambda it: it.remember("user", "No turn"))
    [third] = await converse(ada, "main", "three")
    await ada.fork(third, new_stream_id="fork")
    assert await counted(app) == {"main": 2, "fork": 2}
    await as_host(app, ada, "main", lambda it: it.clear())
    assert await counted(app) == {"main": 0, "fork": 2}
    await as_host(app, ada, "fork", lambda it: it.forget())
    await converse(ada, "main", "four")
    assert await counted(app) == {"main": 1, "fork": 1}
    await assert_sound(app)


async def test_a_fork_keeps_its_turns_when_its_parent_is_erased(app, ada):
    first, second, _ = await converse(ada, "main", "one", "two", "three")
    await converse(app.as_user("south", "bob"), "other", "hi")
    await ada.fork(second, new_stream_id="fork")
    assert await counted(app) == {"main": 3, "fork": 2, "other": 1}
    await ada.delete("main")
    await ada.fork(first, new_stream_id="later")
    assert await counted(app) == {"fork": 2, "later": 1, "other": 1}
    await assert_sound(app)
    await app.erase(tenant_id="north", user_id="ada")
    assert await counted(app) == {"other": 1}
    assert await app.query("shown_turns", "SELECT count(*) FROM {asked}") == [(1,)]
    await assert_sound(app)


@pytest.mark.parametrize("seed", range(2))
async def test_it_is_right_after_any_steps_and_after_an_import(app, ada, seed, open_app, tmp_path):
    choose = random.Random(seed).choice
    steps = [
        *[lambda stream, turn: ada.ask(choose(["hello", "hello", "refuse"]), stream)] * 4,
        lambda stream, turn: done(ada, ada.regenerate(turn, stream_id=stream, fork=choose([True, False]))),
        lambda stream, turn: done(ada, ada.edit(turn, "again", stream_id=stream)),
        lambda stream, turn: ada.fork(turn),
        lambda stream, turn: as_host(app, ada, stream, lambda it: it.forget(turn)),
        lambda stream, turn: as_host(app, ada, stream, lambda it: it.remember("user", "No turn")),
        lambda stream, turn: as_host(app, ada, stream, lambda it: it.clear()),
        lambda stream, turn: ada.delete(stream),
    ]
    for _ in range(50):
        stream = choose([name for name, count in (await counted(app)).items() if count] or ["main"])
        turns = await shown(ada, stream) or await converse(ada, stream, "one", "two", "three")
        with suppress(ConflictError):
            await choose(steps)(stream, choose(turns))
    await assert_sound(app)
    (tmp_path / "all.jsonl").write_bytes(await exported(app))
    copy = await open_app(":memory:", projectors=[counter()])
    await copy.import_(tmp_path / "all.jsonl")
    assert await counted(copy) == await counted(app)
