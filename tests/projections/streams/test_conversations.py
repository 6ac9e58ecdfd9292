import pytest

from tests.support.author import call
from turnlog.adapters.store.admin import SqlRows
from turnlog.commands.branching.past import inherited
from turnlog.commands.operating.rebuild import rebuild
from turnlog.domain.errors import InvalidInputError, LimitError, NotFoundError
from turnlog.domain.events import conversation as said
from turnlog.domain.events import turn
from turnlog.domain.owner import Owner
from turnlog.domain.strategy.selection import parse_selected_nodes
from turnlog.projections.streams.conversations import conversations, messages
from turnlog.projections.streams.tables import TABLES


def own_words(message):
    return parse_selected_nodes(message)[1]


def listed(engine, **filters):
    return engine.query("streams", lambda sql: conversations(sql, own_words, **filters))


def read(engine, stream_id="s", owner=("t", "u"), **paging):
    return engine.query("streams", lambda sql: messages(sql, Owner(*owner), stream_id, **paging))


async def asked(engine, stream_id="s", **paging):
    return "".join(message.text for message in await read(engine, stream_id, **paging) if message.role == "user")


async def fork(author, engine, parent, operation_id, stream_id, inclusive=True):
    with author.store.reading() as sql:
        rows = SqlRows(author.store.backend, sql)
        shown = inherited(rows, parent)
        for recorded in rows.history(parent):
            shown.apply(recorded)
            if getattr(recorded.event, "operation_id", None) == operation_id:
                break
    shared = shown.up_to(operation_id, inclusive=inclusive)
    point = said.ForkPoint(conversation_id=parent, operation_id=operation_id, inclusive=inclusive, shared=shared)
    return author.open(stream_id, fork=point)


def remember(author, conversation, text, role="user"):
    return author.add(conversation, said.MessageRememberedEvent(role=role, content=text))


async def test_a_finished_turn_is_two_messages_and_a_running_one_is_its_question(author, engine):
    conversation = author.open()
    first = author.turn(conversation, "where?", *call("k", "look", "Oslo", order=17), turn.UsageEvent(input_tokens=9))
    second = author.ask(conversation, "and?")
    found = await read(engine)
    assert [(item.role, item.content, item.status, item.operation_id) for item in found] == [
        ("user", "where?", "completed", first),
        ("assistant", "re: where?", "completed", first),
        ("user", "and?", "active", second),
    ]
    (looked,) = found[1].tool_calls
    assert (looked.id, looked.name, looked.arguments, looked.result) == ("k", "look", {"order": 17}, "Oslo")
    assert (found[1].model, found[1].usage.input_tokens, found[0].tool_calls) == ("mock", 9, [])

    author.add(second, turn.ErrorEvent(code="overloaded", message="Try later."))
    author.end(second, "Par", "failed")
    last = (await read(engine))[-1]
    assert (last.text, last.status, last.error_code, last.error) == ("Par", "failed", "overloaded", "Try later.")


async def test_any_text_comes_back_as_it_was(author, engine):
    text = "left\0right \x01\x03 \ufffd {events} ? % 🙂"
    events = (turn.ThinkingDeltaEvent(text=text), *call(text, text, text, **{text: text}))
    author.turn(author.open(), text, *events, answer=text, metadata={text: text})
    question, answer = await read(engine)
    (tool,) = answer.tool_calls
    assert {question.text, answer.text, answer.reasoning, tool.id, tool.name, tool.result} == {text}
    assert tool.arguments == {text: text}


async def test_reasoning_leaves_out_what_was_superseded(author, engine):
    operation = author.ask(author.open(), "q")
    author.add(operation, turn.ThinkingDeltaEvent(text="one"), *call("k", "look", "ok"))
    author.add(operation, turn.ThinkingDeltaEvent(text="two"))
    kept = author.versions[operation]
    author.add(operation, turn.ThinkingDeltaEvent(text=" void"), turn.ThinkingDeltaEvent(text=" void"))
    await engine.catch_up()
    author.add(operation, turn.AttemptSupersededEvent(attempt=3, after_version=kept), turn.ThinkingDeltaEvent(text="!"))
    author.end(operation)
    assert (await read(engine))[1].reasoning == "one\n\ntwo!"


async def test_anothers_stream_is_an_unknown_one(author, engine):
    author.turn(author.open("main", tenant_id="north"), "north's")
    assert await read(engine, "main", ("south", "u")) == await read(engine, "main", ("north", "v")) == []
    assert await read(engine, None, ("north", "u")) == await read(engine, "main\0\ud800", ("north", "u")) == []
    assert await listed(engine, tenant_id="south", user_id="u") == []


async def test_conversations_come_by_last_activity_with_a_title(author, engine):
    old, new = author.open("old", site_id="plasmo"), author.open("new")
    author.turn(old, '__NODE__{"id": 1}\n  Find\n kinases ' + "x" * 100)
    author.turn(new, "first", model="a")
    author.turn(new, "second", model="b")
    author.turn(new, "aside", model="c", detached=True)
    recent, earlier = await listed(engine)
    assert (recent.stream_id, recent.title, recent.model, recent.turns) == ("new", "first", "b", 2)
    assert (earlier.title, earlier.site_id) == ("Find kinases " + "x" * 66 + "…", "plasmo")
    assert await asked(engine, "new") == "firstsecond"
    assert await listed(engine, limit=1) == [recent]
    assert await listed(engine, before=recent.cursor) == await listed(engine, site_id="plasmo") == [earlier]

    author.add(old, said.ConversationRenamedEvent(title="Kinases"))
    author.turn(old, "more")
    assert [item.title for item in await listed(engine)] == ["Kinases", "first"]


async def test_search_ignores_case_in_any_script_and_has_no_wildcards(author, engine):
    texts = ["Ärger ΟΔΟΣ", "100% a_b", "[x]* (y)? \\d ^$", "nul\0here", "plain\nlines"]
    for text in texts:
        conversation = author.open(text.replace("\0", ""))
        author.turn(conversation, "hello")
        author.turn(conversation, "q", answer=text)
    for search, index in [
        ("äRGER οδος", 0),
        ("%", 1),
        ("_", 1),
        ("[X]*", 2),
        ("?", 2),
        ("\\", 2),
        ("^$", 2),
        ("\0", 3),
        ("IN\nLI", 4),
    ]:
        assert [item.stream_id for item in await listed(engine, search=search)] == [texts[index].replace("\0", "")]
    assert await listed(engine, search=".") == []
    with pytest.raises(LimitError):
        await listed(engine, search="x" * 1001)


@pytest.mark.parametrize("paging", [{"limit": -1}, {"limit": "5"}, {"before": 2**63}])
async def test_bad_paging_is_refused(engine, paging):
    with pytest.raises(InvalidInputError, match="whole number"):
        await read(engine, **paging)


async def test_remembered_messages_show_until_they_are_forgotten_or_cleared(author, engine):
    conversation = author.open()
    author.turn(conversation, "a")
    remember(author, conversation, "b")
    remember(author, conversation, "B", "assistant")
    author.add(conversation, said.EntryForgottenEvent(entry=remember(author, conversation, "c")))
    assert [(item.role, item.text, item.operation_id) for item in (await read(engine))[2:]] == [
        ("user", "b", None),
        ("assistant", "B", None),
    ]
    author.add(conversation, said.HistoryClearedEvent())
    author.turn(conversation, "d")
    assert (await asked(engine), (await listed(engine))[0].title) == ("d", "d")


async def test_a_fork_shows_its_ancestors_up_to_the_cuts_and_pages_across_them(author, engine):
    root = author.open()
    a, b, _ = (author.turn(root, text) for text in "abc")
    child = await fork(author, engine, root, b, "child")
    _, e = (author.turn(child, text) for text in "de")
    grandchild = await fork(author, engine, child, e, "grandchild", inclusive=False)
    author.turn(grandchild, "f")
    await fork(author, engine, grandchild, a, "early")
    author.add(root, said.HistoryClearedEvent())
    assert [await asked(engine, name) for name in ("s", "child", "grandchild", "early")] == ["", "abde", "abdf", "a"]
    assert {item.title for item in await listed(engine) if item.forked_from} == {"a"}

    last = await read(engine, "grandchild", limit=3)
    assert [item.text for item in last] == ["b", "re: b", "d", "re: d", "f", "re: f"]
    assert await asked(engine, "grandchild", limit=3, before=last[0].cursor) == "a"
    with pytest.raises(NotFoundError):
        await fork(author, engine, grandchild, e, "never")


async def test_a_fork_has_the_history_as_it_was_and_forgets_for_itself(author, engine):
    root = author.open()
    a, b = (author.turn(root, text) for text in "ab")
    author.add(root, said.EntryForgottenEvent(entry=b))
    c, d = (author.turn(root, text) for text in "cd")
    author.add(root, said.EntryForgottenEvent(entry=d), said.EntryForgottenEvent(entry=c))
    child = await fork(author, engine, root, d, "child")
    assert (await asked(engine), await asked(engine, "child")) == ("a", "acd")
    author.add(child, said.EntryForgottenEvent(entry=d), said.EntryForgottenEvent(entry=a))
    assert (await asked(engine), await asked(engine, "child", limit=1)) == ("a", "c")


async def test_a_fork_stays_whole_when_its_ancestors_are_erased_and_after_a_rebuild(author, engine):
    root = author.open()
    note = remember(author, root, "-")
    a, forgotten = author.turn(root, "a", *call("k", "look", "ok")), author.turn(root, "x")
    author.add(root, said.EntryForgottenEvent(entry=forgotten))
    b, later = author.turn(root, "b"), author.turn(root, "y")
    middle = await fork(author, engine, root, b, "middle")
    c, cut = author.turn(middle, "c"), author.turn(middle, "z")
    leaf = await fork(author, engine, middle, cut, "leaf", inclusive=False)
    author.turn(leaf, "d")
    with author.store.reading() as sql:
        assert inherited(SqlRows(author.store.backend, sql), leaf).ids == [note, a, b, c]

    author.erase(root, middle, forgotten, later, cut)
    author.turn(author.open("s"), "afresh")
    before = await read(engine, "leaf"), await listed(engine)
    assert (await asked(engine, "leaf"), await asked(engine), await asked(engine, "middle")) == ("abcd", "afresh", "")
    assert [item.stream_id for item in before[1]] == ["s", "leaf"]
    await rebuild(engine)
    assert (await read(engine, "leaf"), await listed(engine)) == before


async def test_an_imported_conversation_stands_at_its_own_time_and_pages_miss_none(author, engine):
    opened = {}
    for name, second in zip("abcdef", (50, 60, 70, 10, 10, 80), strict=True):
        author.at = second * 10**6
        author.turn(opened.setdefault(name, author.open(name)), name)
    paged, before = [], None
    while page := await listed(engine, tenant_id="t", limit=2, before=before):
        paged, before = paged + page, page[-1].cursor
    assert "".join(it.stream_id for it in paged) == "fcbaed"

    author.turn(opened["c"], "It moves to the top while someone pages.")
    assert await listed(engine, tenant_id="t", before=paged[1].cursor) == paged[2:]


async def test_only_an_edits_own_turn_has_earlier_answers_and_erasure_leaves_no_row(author, engine):
    root = author.open()
    shared = author.turn(root, "a")
    child = await fork(author, engine, root, shared, "child")
    author.add(child, said.EntryForgottenEvent(entry=shared))
    own = [author.turn(child, text) for text in "bc"]
    assert [it.earlier_ids for it in await read(engine, "child")] == [[shared], [], [], []]

    author.erase(root, shared, child, *own)
    left = await engine.query("streams", lambda sql: [sql.rows(f"SELECT * FROM {{{table}}}") for table in TABLES])
    assert not any(left)
