"""The HTTP service as its clients meet it: on a loopback port, in this process or in one of its own."""

import asyncio
import json
import signal
import subprocess
import time
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import jwt
import pytest

from tests.support.cli import spawn
from tests.support.turns import eventually
from tools.servers import free_port
from turnlog.adapters.http.server import bind, serving
from turnlog.application import Turnlog, internals
from turnlog.serving import service as make_asgi

SECRET = "a-secret-for-tests-that-is-long-enough"
ROOT = Path(__file__).resolve().parents[2]


def token(tenant="t1", user="u1", *, admin=False, secret=SECRET, **claims):
    claims = {"sub": user, "tenant": tenant, "exp": int(time.time()) + 3_600, "admin": admin or None, **claims}
    return jwt.encode({name: value for name, value in claims.items() if value is not None}, secret, "HS256")


class Frame(NamedTuple):
    id: int | None
    event: str | None
    data: Any


async def frames_of(response):
    """The frames of an event stream. A comment comes as the event `:`. Data that is not JSON comes as text."""
    pieces = []
    async for chunk in response.aiter_bytes():
        pieces.append(chunk)
        if b"\n" in chunk:
            *blocks, rest = b"".join(pieces).split(b"\n\n")
            pieces = [rest]
            for block in blocks:
                yield _frame(block.decode())


def _frame(block):
    if block.startswith(":"):
        return Frame(None, ":", block[1:])
    fields = dict(line.split(": ", 1) for line in block.splitlines())
    data = json.loads(fields["data"]) if fields["data"].startswith(("{", '"')) else fields["data"]
    return Frame(int(fields["id"]) if "id" in fields else None, fields.get("event"), data)


def text_of(frames):
    return "".join(frame.data["delta"] for frame in frames if frame.event == "assistant_delta")


def data_of(frames, event):
    return [frame.data for frame in frames if frame.event == event]


class Api(httpx.AsyncClient):
    """An httpx client whose paths start after `/api/v1`. `.url` is the server's root."""

    def __init__(self, url, bearer=None, **more):
        headers = {"Authorization": f"Bearer {bearer}"} if bearer else {}
        super().__init__(base_url=f"{url}/api/v1", headers=headers, timeout=60, trust_env=False, verify=False, **more)
        self.url = url

    async def read(self, path, **params):
        response = await self.get(path, params=params)
        assert response.status_code == 200, response.text
        return response.json()

    async def start(self, message="Hello", stream=None, *, headers=None, **fields):
        """Post a message, and give its operation id."""
        response = await self.post("/chat", json={"message": message, "strategyId": stream, **fields}, headers=headers)
        assert response.status_code == 202, response.text
        return response.json()["operationId"]

    async def follow(self, operation_id, after=None, **params):
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        path = f"/operations/{operation_id}/subscribe"
        async with self.stream("GET", path, params=params, headers=headers) as response:
            assert response.status_code == 200, await response.aread()
            async for frame in frames_of(response):
                yield frame

    async def frames(self, operation_id, after=None, *, until=None, **params):
        """A turn's frames, to its end or to the first event called `until`."""
        frames = []
        async with asyncio.timeout(90), aclosing(self.follow(operation_id, after, **params)) as stream:
            async for frame in stream:
                frames += [frame] if frame.event != ":" else []
                if until and frame.event == until:
                    return frames
        assert until is None, f"The turn ended without {until}: {frames}"
        return frames

    async def ask(self, message="Hello", stream=None, **fields):
        return await self.frames(await self.start(message, stream, **fields))


@asynccontextmanager
async def served(app, **more):
    """An `Api` of t1/u1 for an open application, where the `serve` fixture is out of reach, as in a child process."""
    listener = bind("127.0.0.1", 0)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    async with serving(make_asgi(app, internals(app)), listener), Api(url, token(), **more) as api:
        yield api


class Service:
    """`.api` is signed in as t1/u1."""

    def __init__(self, port, stack):
        self.port, self.url, self._stack = port, f"http://127.0.0.1:{port}", stack
        self.api = self.as_user()

    def as_user(self, tenant="t1", user="u1", *, admin=False):
        return self.client(token(tenant, user, admin=admin))

    def client(self, bearer=None):
        api = Api(self.url, bearer)
        self._stack.push_async_callback(api.aclose)
        return api


class Process(Service):
    """`turnlog serve` or `turnlog worker`. It can be started again, on the same port."""

    def __init__(self, command, arguments, folder, env, stack):
        super().__init__(free_port(), stack)
        self.arguments = [command, *(("--port", self.port) if command == "serve" else ()), *arguments]
        self.folder, self.env = folder, {"TURNLOG_AUTH_SECRET": SECRET, "PYTHONPATH": ROOT, **env}
        self.log = folder / f"{command}-{self.port}.log"
        self.process = None

    async def start(self):
        with self.log.open("w") as log:
            self.process = spawn(*self.arguments, cwd=self.folder, env=self.env, stdout=log, stderr=subprocess.STDOUT)
        await eventually(lambda: self.process.poll() is not None or "turnlog is " in self.output, 120)
        assert self.process.poll() is None, self.output
        return self

    @property
    def output(self):
        return self.log.read_text()

    def send_signal(self, number):
        self.process.send_signal(number)

    async def stop(self, how=signal.SIGTERM):
        """Give the exit code."""
        self.send_signal(how)
        return await asyncio.to_thread(self.process.wait, 60)

    async def kill(self):
        if self.process:
            await self.stop(signal.SIGKILL)

    async def restart(self, how=signal.SIGKILL):
        await self.stop(how)
        return await self.start()


@pytest.fixture
async def serve(open_app, monkeypatch):
    """`await serve(app)` serves an open application in this process, or else any ASGI application."""
    monkeypatch.setenv("TURNLOG_AUTH_SECRET", SECRET)
    async with AsyncExitStack() as stack:

        async def serve_one(app):
            listener = bind("127.0.0.1", 0)
            await stack.enter_async_context(
                serving(make_asgi(app, internals(app)) if isinstance(app, Turnlog) else app, listener)
            )
            service = Service(listener.getsockname()[1], stack)
            service.app = app
            return service

        yield serve_one


@pytest.fixture
def make_service(make_app, serve):
    """`await make_service(**arguments)` serves a new application on `dsn`, which is its `.app`."""

    async def make(**arguments):
        return await serve(await make_app(**arguments))

    return make


@pytest.fixture
async def launch(tmp_path):
    """`await launch("--dsn", dsn, command="serve", lease_seconds=2)` starts a process in `tmp_path`, with settings."""
    async with AsyncExitStack() as stack:

        async def launch_one(*arguments, command="serve", env=None, **settings):
            variables = {f"TURNLOG_{name.upper()}": value for name, value in settings.items()}
            process = Process(command, arguments, tmp_path, {**variables, **(env or {})}, stack)
            stack.push_async_callback(process.kill)
            return await process.start()

        yield launch_one
