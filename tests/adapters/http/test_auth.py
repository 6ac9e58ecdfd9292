"""Tokens, cookies and origins."""

import asyncio
import time

import jwt
import pytest

from tests.support.service import SECRET, token
from turnlog import ConfigurationError, Turnlog

OTHER = "https://app.example"


async def test_only_a_good_token_gets_in(quick_service):
    service = await quick_service()
    unsigned = jwt.encode({"sub": "u1", "exp": time.time() + 60}, None, "none")
    refusals = {
        None: "turnlog token",
        "nonsense": "not a valid",
        unsigned: "not a valid",
        token(exp=1): "expired",
        token(exp=None): "no exp",
        token(exp=[1]): "not a valid",
        token(user=None): "no sub",
        token(user=""): "user_id is empty",
        token(tenant=7): "tenant_id is a string",
        token(secret="another" * 6): "secret",
    }
    anonymous = service.client()
    for bad, why in refusals.items():
        response = await anonymous.get("/me", headers={"Authorization": f"Bearer {bad}"} if bad else {})
        assert (response.status_code, response.json()["code"]) == (401, "UNAUTHORIZED")
        assert why in response.json()["detail"] and response.headers["www-authenticate"] == "Bearer"
    me = await service.client(token(tenant=None, admin="yes", iat=int(time.time()) + 30)).read("/me")
    assert me == {"tenantId": "default", "userId": "u1", "admin": False, "models": ["mock"]}
    assert (await service.client(service.app.token("t", "u", admin=True)).read("/me"))["admin"] is True


async def test_every_route_but_health_needs_a_token(quick_service):
    service = await quick_service()
    anonymous = service.client()
    for path, methods in (await anonymous.read(f"{service.url}/openapi.json"))["paths"].items():
        for method in methods:
            response = await anonymous.request(method, service.url + path.replace("{", "").replace("}", ""))
            assert response.status_code == (200 if path in ("/healthz", "/readyz") else 401), (method, path)


async def test_another_origin_cannot_act_with_the_cookie(quick_service):
    service = await quick_service(auth_cookie="session", allowed_origins=f"{OTHER}:443/")
    browser, cookie = service.client(), {"Cookie": f"theme=dark; session={token()}"}
    pages = [
        ({}, 202),
        ({"Origin": service.url}, 202),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 202),
        ({"Origin": OTHER, "Sec-Fetch-Site": "cross-site"}, 202),
        ({"Origin": "https://else.example", "Authorization": f"Bearer {token()}"}, 202),
        ({"Origin": "https://else.example"}, 403),
        ({"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ]
    for headers, status in pages:
        response = await browser.post("/chat", json={"message": "Hi"}, headers=cookie | headers)
        assert response.status_code == status, headers
        assert response.headers.get("access-control-allow-origin") == (OTHER if OTHER in headers.values() else None)
    assert len(await service.app.log()) == 5
    asking = {
        "Origin": OTHER,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "content-type",
    }
    assert (await browser.options("/chat", headers=asking)).headers["access-control-allow-credentials"] == "true"


@pytest.mark.parametrize("origin", ["*", "app.example", "https://app.example/chat"])
def test_an_allowed_origin_is_exact(origin):
    with pytest.raises(ConfigurationError, match="allowed_origins"):
        Turnlog(allowed_origins=[origin])


async def test_the_secret_is_made_once_and_kept_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    tokens = await asyncio.gather(*(asyncio.to_thread(Turnlog().token, "t", "u") for _ in range(6)))
    (kept,) = (tmp_path / "turnlog").iterdir()
    assert kept.stat().st_mode & 0o777 == 0o600
    assert {jwt.decode(signed, kept.read_text().strip(), ["HS256"])["sub"] for signed in tokens} == {"u"}
    kept.write_bytes(f"\ufeff{SECRET}\r\n".encode())
    assert jwt.decode(Turnlog().token("t", "u"), SECRET, ["HS256"])["sub"] == "u"
    with pytest.raises(ConfigurationError, match="TURNLOG_AUTH_SECRET"):
        Turnlog(auth_secret_file=kept / "below-a-file").token("t", "u")


@pytest.mark.filterwarnings("ignore:The HMAC key")
@pytest.mark.parametrize("secret", ["short", SECRET, SECRET * 3])
def test_tokens_are_plain_hs256(secret):
    claims = jwt.decode(Turnlog(auth_secret=secret).token("t", "u", hours=1), secret, ["HS256"])
    assert claims == {"sub": "u", "tenant": "t", "exp": pytest.approx(time.time() + 3_600, abs=120)}
