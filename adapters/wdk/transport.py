"""Requests to one WDK site as one user: the token, the session, retries, delayed results and errors."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx2

from turnlog.adapters.responses import limit_body
from turnlog.adapters.wdk.sessions import SESSION_COOKIE
from turnlog.adapters.wdk.sites import SiteAddress
from turnlog.domain.errors import ConfigurationError
from turnlog.domain.strategy.errors import WdkError
from turnlog.domain.text import scrub

_ATTEMPTS = 3
_DELAYED = "WDK-DELAYED-RESULT"
_LARGE_BODY = 256 * 1024
_LARGEST_REPLY = 128 * 2**20
_TOKEN = re.compile(r"[!-~]+")
_GUEST_COOKIE = re.compile(r"Authorization=\"?([^;\" ]+)")
_TOKEN_ADVICE = "It needs a registered user's token, which the operator sets with wdk_token. Don't try again."


@dataclass(frozen=True)
class WdkTimeouts:
    """In seconds: one request's timeout, the pause before the first retry, and the wait for a delayed result."""

    timeout: float
    first_retry: float
    delayed_result: float


def new_client() -> httpx2.AsyncClient:
    """Blocks while it loads certificates. All users share it, so it keeps no cookie."""
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    return httpx2.AsyncClient(cookies=no_cookies, event_hooks={"response": [_limit]})


async def _limit(response: httpx2.Response) -> None:
    message = f"WDK's reply has more than {_LARGEST_REPLY:,} bytes, which is the limit. Ask for a smaller result."
    limit_body(response, _LARGEST_REPLY, lambda: WdkError(message))


class Transport:
    def __init__(
        self,
        client: Callable[[], Awaitable[httpx2.AsyncClient]],
        site: SiteAddress,
        token: Callable[[], Awaitable[str | None]],
        cookies_for: Callable[[str], httpx2.Cookies],
        timeouts: WdkTimeouts,
    ) -> None:
        self._client, self._site, self._ask_token, self._timeouts = client, site, token, timeouts
        self._cookies_for, self._cookies = cookies_for, httpx2.Cookies()
        self.has_session = False
        self._token: str | None = None
        self._user_id: int | None = None

    async def as_user(self, method: str, path: str, body: Any = None) -> Any:
        """`request` under `/users/<id>`."""
        if self._user_id is None:
            self._user_id = identifier(await self.request("GET", "/users/current"))
            await self._open_session()
        return await self.request(method, f"/users/{self._user_id}{path}", body)

    async def request(self, method: str, path: str, body: Any = None) -> Any:
        """The reply's JSON, waited for if the site is still working on it."""
        give_up, pause = time.monotonic() + self._timeouts.delayed_result, self._timeouts.first_retry / 2
        while True:
            response = await self._send_with_retries(method, self._site.service + path, body)
            if response.is_error:
                raise self._refusal(response)
            reply = await _json(response)
            if response.status_code != 202 and not (isinstance(reply, dict) and reply.get("message") == _DELAYED):
                return reply
            if time.monotonic() + pause > give_up:
                raise WdkError("WDK is still working on the result. Try again in a minute.", status=202)
            await asyncio.sleep(pause)
            pause = min(pause * 2, self._timeouts.first_retry * 5)

    async def _open_session(self) -> None:
        """Visit the site's page, which keeps the user's session or starts another if it has ended.

        Some searches are reported to find nothing without one. Most need none, so a site that gives none is still used.
        """
        with contextlib.suppress(WdkError):
            page = await self._send_with_retries("GET", self._site.home_page, None, accept="text/html")
            self.has_session = page.is_success and any(cookie.name == SESSION_COOKIE for cookie in self._cookies.jar)

    async def _send_with_retries(
        self, method: str, url: str, body: Any, accept: str = "application/json"
    ) -> httpx2.Response:
        """Send a request, retrying a network error or a 5xx.

        Retrying a POST may leave a spare step on the site. That is harmless: only a step tree puts it in a strategy.
        """
        client = await self._client()
        if self._token is None:
            self._token = _checked(await self._ask_token())
            self._cookies = self._cookies_for(self._token)
        for attempt in range(1, _ATTEMPTS + 1):
            headers = {"Accept": accept} | ({"Authorization": f"Bearer {self._token}"} if self._token else {})
            headers |= self._site.login
            try:
                request = client.build_request(method, url, json=body, headers=headers, timeout=self._timeouts.timeout)
                response = await self._send(client, request)
            except (httpx2.RequestError, httpx2.InvalidURL) as error:
                if attempt == _ATTEMPTS:
                    raise WdkError(f"WDK could not be reached ({type(error).__name__}). Try again later.") from None
            else:
                self._keep_guest(response)
                if response.status_code < 500 or attempt == _ATTEMPTS:
                    break
            await asyncio.sleep(self._timeouts.first_retry * 2 ** (attempt - 1))
        return response

    async def _send(self, client: httpx2.AsyncClient, request: httpx2.Request) -> httpx2.Response:
        """Redirects are followed here, since the shared client would send them without this user's cookies."""
        for _ in range(client.max_redirects + 1):
            self._cookies.set_cookie_header(request)
            response = await client.send(request)
            self._cookies.extract_cookies(response)
            if response.next_request is None:
                return response
            request = response.next_request
        raise httpx2.TooManyRedirects("Too many redirects.", request=request)

    def _keep_guest(self, response: httpx2.Response) -> None:
        """Adopt the site's guest token. Otherwise each request would be a new guest, who can't see earlier steps."""
        for cookie in response.headers.get_list("set-cookie"):
            if not self._token and (guest := _GUEST_COOKIE.match(cookie)):
                self._token = guest[1]

    def _refusal(self, response: httpx2.Response) -> WdkError:
        status, text = response.status_code, response.text[:20_000]
        if self._token and len(self._token) > 3:
            text = text.replace(self._token, "[token]")
        for cookie in self._cookies.jar:
            if cookie.name == SESSION_COOKIE and cookie.value:
                text = text.replace(cookie.value, "[session]")
        if status == 401:
            return WdkError(f"WDK did not accept the user's token (401). {_TOKEN_ADVICE}", status=status)
        general, by_key = _validation(text)
        reasons = [*general, *(f"{name}: {' '.join(why)}" for name, why in by_key.items())]
        said = " ".join((" ".join(reasons) or ("" if text.lstrip().startswith("<") else text)).split())[:600]
        advice = _TOKEN_ADVICE if status == 403 else "Try again later, or change the step." if status >= 500 else ""
        details = {"parameterErrors": by_key} if by_key else {}
        return WdkError(
            f"WDK answered {status}: {said.rstrip('.') or 'no reason'}. {advice}".strip(), status=status, **details
        )


def identifier(reply: Any) -> int:
    if not isinstance(reply, dict) or not isinstance(reply.get("id"), int):
        raise WdkError("WDK's reply has no id. Check TURNLOG_WDK_URL.")
    return int(reply["id"])


def _checked(token: str | None) -> str:
    """Check the token here, since the HTTP client's error for a bad header would quote it."""
    token = token.strip().removeprefix("Bearer ") if isinstance(token, str) else token or ""
    if token and not (isinstance(token, str) and _TOKEN.fullmatch(token)):
        raise ConfigurationError("A WDK token is ASCII text without spaces, and the one from wdk_token is not.")
    return token


async def _json(response: httpx2.Response) -> Any:
    if response.status_code in (202, 204) or not response.content:
        return None
    try:
        return await asyncio.to_thread(response.json) if len(response.content) > _LARGE_BODY else response.json()
    except (ValueError, RecursionError):
        raise WdkError("WDK's reply is not JSON. The site may be down, or TURNLOG_WDK_URL wrong.") from None


def _validation(text: str) -> tuple[list[str], dict[str, list[str]]]:
    """A 422's reasons, which come as JSON under the content type text/plain."""
    try:
        errors = scrub(json.loads(text)["errors"])
        by_key = {str(name): [str(item) for item in why] for name, why in errors.get("byKey", {}).items()}
        return [str(item) for item in errors.get("general", [])], by_key
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return [], {}
