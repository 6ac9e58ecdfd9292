"""The page's files and the internal routes, without a browser."""

import json
import re
from urllib.parse import urljoin

from tests.support.documents import Audited, Cited, citing
from tests.support.turns import scripted
from turnlog.events import ThinkingDeltaEvent

PRIVATE = "aurora"


async def fetch(api, path, **params):
    return await api.get(f"{api.url}/_inspector{path}", params=params or None)


async def test_each_token_reaches_only_what_it_may(make_service):
    service = await make_service(model=scripted([PRIVATE], id=PRIVATE), enable_hms=True)
    client = service.app.as_user("north", "u/1")
    await client.memory.remember(PRIVATE)
    turn = (await client.ask(PRIVATE, "s/1")).operation_id
    await client.rate(turn, "up", comment=PRIVATE)
    own = [f"/turns/{turn}/events", f"/turns/{turn}/records", f"/turns/{turn}/memory", "/usage"]
    own.append(f"/turns/{turn}/tree")
    stream = "/users/u%2F1/streams/s%2F1"
    operators = [f"/turns/{turn}/requests/1", "/streams", "/turns", f"/rows?turns={turn}", stream, f"{stream}/messages"]

    async def reached(api):
        answers = {path: await fetch(api, path) for path in own + operators}
        assert all(answer.status_code in (200, 401, 403, 404) for answer in answers.values())
        return [path for path, answer in answers.items() if PRIVATE in answer.text]

    assert await reached(service.as_user("north", "boss", admin=True)) == own + operators
    assert await reached(service.as_user("north", "u/1")) == own
    assert await reached(service.as_user("north", "u2")) == []
    assert await reached(service.as_user("south", "u/1", admin=True)) == []
    assert await reached(service.client()) == []
    assert (await fetch(service.api, "/projectors")).status_code == 403


async def test_events_come_in_pages_and_internal_ones_only_to_operators(make_service):
    # Deltas of alternating kinds are never merged.
    service = await make_service(model=scripted(["a", ThinkingDeltaEvent(text="b")] * 520))
    turn = (await service.app.as_user("t1", "u1").ask("Hi")).operation_id
    logged = await service.app.replay(turn)

    for admin in (False, True):
        api = service.as_user(admin=admin)
        first = (await fetch(api, f"/turns/{turn}/events")).json()
        second = (await fetch(api, f"/turns/{turn}/events", after=first["after"])).json()
        assert (first["more"], second["more"]) == (True, False)
        shown = [{name: item[name] for name in logged[0].to_dict()} for item in first["items"] + second["items"]]
        assert shown == [item.to_dict() for item in logged if admin or not item.event.internal]

    assert json.loads((await fetch(api, f"/turns/{turn}/requests/1")).json()["body"]) == await service.app.request(turn)
    assert (await fetch(api, f"/turns/{turn}/requests/2")).status_code == 404
    assert (await fetch(api, f"/turns/{turn}/events", after=-1)).status_code == 422
    assert (await fetch(api, "/users/%00/streams/s")).status_code == 422


async def test_a_hosts_events_and_records_come_by_name_and_internal_ones_only_to_operators(make_app, make_service):
    client = (await make_app(**citing())).as_user("t1", "u1")
    turn, other = [(await client.ask(text, "s")).operation_id for text in ("Hi", "More")]
    await client.record(Cited(document_id=1), operation_id=turn)
    await client.record(Audited(note="seen"), operation_id=turn)
    await client.rate(turn, "down", comment="Wrong")
    await client.record(Cited(document_id=2), operation_id=other)
    await client.record(Cited(document_id=3), stream_id="s")

    for classes in ([Cited, Audited], []):
        service = await make_service(events=classes, worker=False)
        for admin in (False, True):
            api = service.as_user(user="ops" if admin else "u1", admin=admin)
            events, records = [(await fetch(api, f"/turns/{turn}/{part}")).json() for part in ("events", "records")]
            assert [(item["type"], item["data"]) for item in events["items"] if "." in item["type"]] == [
                ("docs.cited", {"document_id": 7, "quote": "Hi"}),
                *[("docs.audited", {"note": "audit of Hi"})] * admin,
            ]
            assert [(item["type"], item["data"], item["internal"]) for item in records["items"]] == [
                ("docs.cited", {"document_id": 1, "quote": ""}, False),
                *[("docs.audited", {"note": "seen"}, True)] * admin,
                ("turn_rated", {"operation_id": turn, "rating": "down", "comment": "Wrong"}, False),
            ]
            assert (records["rating"], records["ratingComment"]) == ("down", "Wrong")


async def test_an_operator_lists_turns_by_rating(make_service):
    service = await make_service(model="mock")
    client, api = service.app.as_user("t1", "u1"), service.as_user(admin=True)
    bad, good, _ = [(await client.ask(text)).operation_id for text in ("One", "Two", "Three")]
    await client.rate(bad, "down", comment="Wrong")
    await client.rate(good, "up")
    assert [turn.get("rating") for turn in (await fetch(api, "/turns")).json()["items"]] == [None, "up", "down"]
    [turn] = (await fetch(api, "/turns", rating="down")).json()["items"]
    assert (turn["operationId"], turn["ratingComment"]) == (bad, "Wrong")
    assert (await fetch(api, "/turns", rating="sideways")).status_code == 422


async def test_all_that_the_page_loads_is_served_under_the_policy(quick_service):
    service = await quick_service(model="mock")
    api, waiting, seen = service.client(), [f"{service.url}/"], set()
    while waiting:
        seen.add(url := waiting.pop())
        answer = await api.get(url)
        policy = answer.headers["Content-Security-Policy"]
        assert answer.status_code == 200 and "default-src 'none'" in policy and "unsafe" not in policy
        assert (await api.get(url, headers={"If-None-Match": answer.headers["ETag"]})).status_code == 304
        pattern = r'(?:href|src)="([^"]+)"' if url.endswith("/") else r'\bfrom ?"([^"]+\.js)"'
        found = {urljoin(url, name) for name in re.findall(pattern, answer.text)}
        assert all(name.startswith(f"{service.url}/_inspector/static/") for name in found)
        waiting += found - seen
    assert f"{service.url}/_inspector/static/vendor/dagre.js" in seen
    for name in ("nothing.js", "%2e%2e/page.py", "vendor"):
        assert (await fetch(api, f"/static/{name}")).status_code == 404


async def test_the_switch_turns_it_all_off(quick_service):
    service = await quick_service(model="mock", inspector=False)
    api = service.as_user(admin=True)
    for path in ("/", "/_inspector/static/main.js", "/_inspector/usage"):
        assert (await api.get(service.url + path)).status_code == 404
    assert (await api.read("/me"))["admin"]
