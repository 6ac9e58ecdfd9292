"""No answer grows with all that a user has stored, and none is cut without a word."""

from tests.support.memory import Chat, fact, op
from tests.support.turns import assert_sound


async def pages(api, path, key="items", cursor="nextCursor", **params):
    found = [await api.read(path, **params)]
    while cursor in found[-1]:
        found.append(await api.read(path, **params, before=found[-1][cursor]))
    return [page[key] for page in found]


async def test_a_page_of_long_messages_ends_early_with_a_cursor(make_service):
    service = await make_service()
    for number in range(7):
        await service.api.ask(str(number) + "a" * 199_999, "s")
    found = await pages(service.api, "/streams/s/messages", limit=500)
    assert [len(page) for page in found] == [6, 6, 2]
    messages = [message for page in reversed(found) for message in page]
    assert [message["role"] for message in messages] == ["user", "assistant"] * 7
    assert [message["content"][0] for message in messages[::2]] == list("0123456")
    await assert_sound(service.app)


async def test_a_page_of_long_entries_ends_early_with_a_cursor(make_service):
    service = await make_service()
    ids = [await service.app.as_user("t1", "u1").memory.remember(f"{n} " + "a" * 199_000) for n in range(8)]
    found = await pages(service.api, "/memory", limit=500)
    assert [[item["id"] for item in page] for page in found] == [ids[:1:-1], ids[1::-1]]


async def test_short_items_fill_each_page_whatever_its_size(make_service):
    service = await make_service()
    ids = [await service.app.as_user("t1", "u1").memory.remember(f"Entry {number}") for number in range(12)]
    for limit in (1, 3, 4, 5, 11, 12, 13):
        found = [[item["id"] for item in page] for page in await pages(service.api, "/memory", limit=limit)]
        assert found == [ids[::-1][start : start + limit] for start in range(0, 12, limit)]


async def test_an_entrys_history_has_pages(make_service):
    service = await make_service()
    memory = service.app.as_user("t1", "u1").memory
    for _ in range(8):
        entry_id = await memory.remember("a" * 199_000)
    path, whole = f"/memory/entries/{entry_id}", await memory.history(entry_id)
    assert [len(page) for page in await pages(service.api, path, "history", "historyCursor")] == [6, 2]
    found = await pages(service.api, path, "history", "historyCursor", limit=3)
    assert [len(page) for page in found] == [3, 3, 2]
    times = [step["at"] for page in reversed(found) for step in page]
    assert times == [source.model_dump(mode="json")["at"] for source in whole]
    assert await memory.history(entry_id, limit=2, before=whole[5].cursor) == whole[3:5]


async def test_a_graph_says_when_it_leaves_out_edges(make_app):
    chat = Chat()
    client = (await make_app(model=chat.model, enable_hms=True)).as_user("t", "u")
    links = [op("create_edge", source="dog", target="cat", relationship=f"kind{number}") for number in range(40)]
    await chat.say(client, "Rex and Tom", fact("dog", "Rex"), fact("cat", "Tom"), *links)
    whole = await client.memory.graph()
    cut = await client.memory.graph(limit=len(whole.nodes))
    assert len(cut.edges) < len(whole.edges)
    assert (whole.truncated, cut.truncated) == (False, True)


async def test_a_graph_finds_a_named_entry_behind_unknown_ids(make_app):
    memory = (await make_app()).as_user("t", "u").memory
    oldest, _ = await memory.remember("First"), await memory.remember("Second")
    graph = await memory.graph(limit=1, including=["unknown", oldest])
    assert ([node.id for node in graph.nodes], graph.truncated) == ([oldest], True)
