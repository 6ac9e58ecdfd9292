import pytest

from tests.support.documents import Audited, Cited, citing
from tests.support.turns import assert_sound


@pytest.fixture
async def service(make_service):
    return await make_service(**citing())


async def answered(service):
    return (await service.app.as_user("t1", "u1").ask("Hi", "s")).operation_id


async def rate(api, turn, rating, key=None, **more):
    headers = {"Idempotency-Key": key} if key else {}
    return await api.post(f"/operations/{turn}/rating", json={"rating": rating, **more}, headers=headers)


async def shown(api):
    """What the messages say of ratings, which is the same on both routes that give them."""
    lists = (await api.read("/streams/s/messages"))["items"], (await api.read("/strategies/s"))["messages"]
    ours, pathfinders = ([{k: v for k, v in item.items() if "rating" in k} for item in items] for items in lists)
    assert ours == pathfinders
    return ours


async def recorded(app):
    return [logged.event.type async for logged in app.events() if logged.identity.kind == "record"][1::2]


async def test_a_rating_is_given_replaced_and_withdrawn(service):
    api, turn = service.api, await answered(service)
    assert await shown(api) == [{}, {}]
    response = await rate(api, turn, "down", comment="Wrong price")
    assert response.status_code == 200
    assert response.json() == {"operationId": turn, "rating": "down", "comment": "Wrong price"}
    assert await shown(api) == [{}, {"rating": "down", "ratingComment": "Wrong price"}]
    await rate(api, turn, "up")
    assert await shown(api) == [{}, {"rating": "up"}]
    assert (await rate(api, turn, None)).json() == {"operationId": turn, "rating": None, "comment": None}
    assert await shown(api) == [{}, {}]
    await assert_sound(service.app)


async def test_a_repeat_with_its_key_gives_the_first_rating(service):
    api, turn = service.api, await answered(service)
    first, again = await rate(api, turn, "up", "k"), await rate(api, turn, "down", "k")
    assert (again.status_code, again.json()) == (200, first.json())
    assert await recorded(service.app) == ["turn_rated"]


async def test_a_clients_key_neither_finds_nor_blocks_the_hosts_records(service):
    client, turn = service.app.as_user("t1", "u1"), await answered(service)
    await client.record(Audited(note="private"), idempotency_key="before")
    for key in ("before", "after"):
        assert (await rate(service.api, turn, "up", key)).json()["rating"] == "up"
    await client.record(Cited(document_id=1), idempotency_key="after")
    assert await recorded(service.app) == ["docs.audited", "turn_rated", "turn_rated", "docs.cited"]


async def test_only_the_turns_own_user_rates_it(service):
    turn = await answered(service)
    for other in (service.as_user(user="u2"), service.as_user("t2"), service.as_user(user="ops", admin=True)):
        assert (await rate(other, turn, "up")).status_code == 404
    assert (await rate(service.client(), turn, "up")).status_code == 401
    assert (await rate(service.api, "op_unknown", "up")).status_code == 404
    assert await recorded(service.app) == []


async def test_a_wrong_body_records_nothing(service):
    api, turn = service.api, await answered(service)
    for body in (
        {"comment": "No rating"},
        {"rating": "sideways"},
        {"rating": "up", "comment": 5},
        {"rating": "up", "comment": "x" * 10_001},
        {"type": "docs.cited", "document_id": 1},
    ):
        assert (await api.post(f"/operations/{turn}/rating", json=body)).status_code == 422, body
    assert (await rate(api, turn, "up", "k" * 5_000)).status_code == 422
    assert await recorded(service.app) == []


async def test_it_counts_as_a_write_and_a_cancel_still_does_not(make_service):
    service = await make_service(**citing(), writes_per_minute=2)
    api, turn = service.api, await answered(service)
    assert (await api.patch("/streams/s", json={"title": "One"})).status_code == 200
    assert [(await rate(api, turn, "up")).status_code for _ in range(2)] == [200, 429]
    assert (await api.post(f"/operations/{turn}/cancel")).status_code == 202
