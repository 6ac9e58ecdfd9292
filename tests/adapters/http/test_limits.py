"""Bad input gets a quick problem that names its cause, and stores nothing."""

import asyncio
import json

from tests.support.inside import parts
from tests.support.service import text_of, token
from tests.support.turns import scripted
from turnlog import StoreUnavailableError

JSON = {"Content-Type": "application/json"}


def nested(depth):
    return '{"message": "Hi", "x": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


async def test_each_refusal_names_its_cause(quick_service):
    service = await quick_service(max_attachment_bytes=10)
    mention = {"type": "strategy", "id": "s", "displayName": "S"}
    refusals = [
        ({}, "message: Field required"),
        ({"message": "   "}, "blank"),
        ({"message": 5}, "message: Input should be a valid string"),
        ({"message": "x" * 200_001}, "max_message_chars"),
        ({"message": "Hi", "mentions": [mention] * 51}, "max_mentions"),
        ({"message": "Hi", "mentions": [{"type": "gene", "id": "g"}]}, "mentions.0.type"),
        ({"message": "Hi", "temperature": 9}, "temperature"),
        ({"message": "Hi", "onBusy": "wait"}, "onBusy"),
        ({"message": "Hi", "strategyId": "a\0b"}, "NUL"),
        ({"message": "Hi", "model": "anthropic/claude-opus-4-1"}, "allowed_models"),
        ({"message": "Hi", "attachments": [{"data": "https://files.example/a.png"}]}, "not fetched"),
        ({"message": "Hi", "attachments": [{"data": "aGk"}]}, "not a PNG"),
        ({"message": "Hi", "attachments": [{"data": "aGkh" * 4}]}, "max_attachment_bytes"),
        (nested(65), "max_json_depth"),
        (nested(100_000), "max_json_depth"),
        ('{"message": "Hi"', "not JSON"),
        ('{"message": "Hi", "temperature": NaN}', "NaN"),
        ('{"message": "Hi", "seed": ' + "9" * 5_000 + "}", "not JSON"),
        ('{"message": "é"}'.encode("cp1252"), "UTF-8"),
    ]
    for body, cause in refusals:
        content = json.dumps(body) if isinstance(body, dict) else body
        response = await service.api.post("/chat", content=content, headers=JSON)
        problem = response.json()
        assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json"), cause
        assert cause in problem["detail"] and len(response.content) < 1_000
        assert (problem["type"], problem["instance"]) == (f"/errors/{problem['code']}", "/api/v1/chat")
    assert (await service.api.post("/chat", content='{"message": "Hi"}')).status_code == 415
    assert (await service.api.get("/nowhere")).json()["code"] == "NOT_FOUND"
    assert (await service.api.get("/chat")).json()["code"] == "METHOD_NOT_ALLOWED"
    assert [event async for event in service.app.events()] == []


async def test_what_is_just_inside_the_limits_is_taken(quick_service):
    api = (await quick_service()).api
    for content in (nested(64), json.dumps({"message": "😀" * 200_000}), b'\xef\xbb\xbf{"message": "Hi"}\r\n'):
        assert (await api.post("/chat", content=content, headers=JSON)).status_code == 202
    response = await api.post("/chat", content=r'{"message": "cut \ud83d"}', headers=JSON)
    assert text_of(await api.frames(response.json()["operationId"])).endswith("cut \ufffd")


async def test_a_body_is_refused_before_its_end_has_been_sent(quick_service):
    service = await quick_service(max_body_bytes=1_000)
    signed_in = f"Authorization: Bearer {token()}\r\n"
    unfinished = [
        (f"{signed_in}Content-Length: 1001\r\n\r\n", b"413"),
        (f"{signed_in}Transfer-Encoding: chunked\r\n\r\n3e9\r\n{' ' * 1_001}\r\n", b"413"),
        ("Content-Length: 10\r\n\r\n", b"401"),
    ]
    for rest, status in unfinished:
        reader, writer = await asyncio.open_connection("127.0.0.1", service.port)
        writer.write(f"POST /api/v1/chat HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n{rest}".encode())
        assert (await asyncio.wait_for(reader.readline(), 30)).split()[1] == status
        writer.close()
    response = await service.api.post("/chat", json={"message": "x" * 9_000_000})
    assert response.status_code == 413 and "max_body_bytes" in response.json()["detail"]


async def test_the_rate_limit_is_for_each_user(quick_service):
    service = await quick_service(turns_per_minute=2)
    statuses = [(await service.api.post("/chat", json={"message": text})).status_code for text in ("a", " ", "b")]
    assert statuses == [202, 422, 202]
    limited = await service.api.post("/chat", json={"message": "c"})
    assert (limited.status_code, limited.json()["code"]) == (429, "RATE_LIMITED")
    assert 1 <= int(limited.headers["retry-after"]) <= 60
    await service.as_user("t1", "u2").start()
    assert len(await service.app.log()) == 3


async def test_a_client_may_name_the_applications_models(quick_service):
    api = (await quick_service(models=[scripted(["From the other."], id="other")])).api
    assert (await api.read("/me"))["models"] == ["mock", "other"]
    assert text_of(await api.ask(model="other")) == "From the other."
    assert text_of(await api.ask(provider="mock")).startswith("[mock]")


async def test_a_server_fault_tells_nothing_of_the_server(quick_service, monkeypatch):
    service = await quick_service()
    for fault, status in ((RuntimeError("hunter2"), 500), (StoreUnavailableError("/srv/hunter2.db is locked"), 503)):

        def fail(*_, fault=fault, **__):
            raise fault

        monkeypatch.setattr(parts(service.app).store, "read", fail)
        response = await service.api.post("/operations/op_1/cancel")
        assert response.status_code == response.json()["status"] == status
        assert "hunter2" not in response.text


async def test_headers_without_an_end_are_cut_off(quick_service):
    service = await quick_service()
    reader, writer = await asyncio.open_connection("127.0.0.1", service.port)
    writer.write(b"GET /api/v1/me HTTP/1.1\r\nHost: x\r\nX-Long: ".ljust(16 * 2**10 + 1, b"x"))
    assert (await asyncio.wait_for(reader.read(), 30)).split()[1] == b"400"
    writer.close()
    assert (await service.api.get("/me", headers={"X-Long": "x" * 15_000})).status_code == 200
