"""Readers that are slow, many, or behind a proxy."""

import asyncio
import socket
from contextlib import aclosing

import psutil
import pytest

from tests.adapters.http.processes.kitchen import counted, plan
from tests.support.needs import needs_program, running
from tests.support.service import Api, text_of, token
from tools.servers import Server

pytestmark = pytest.mark.slow

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {upstream}; proxy_read_timeout 2s; }} }}
}}"""


class Nginx(Server):
    def __init__(self, upstream):
        super().__init__()
        (self.folder / "nginx.conf").write_text(NGINX.format(port=self.port, upstream=upstream))

    def start(self):
        self.launch(needs_program("nginx"), "-e", "stderr", "-p", self.folder, "-c", "nginx.conf")


def subscribe_without_reading(server, operation_id):
    reader = socket.socket()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
    reader.settimeout(60)
    reader.connect(("127.0.0.1", server.port))
    head = f"GET /api/v1/operations/{operation_id}/subscribe HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token()}"
    reader.sendall(f"{head}\r\n\r\n".encode())
    return reader


def memory_of(server):
    return psutil.Process(server.process.pid).memory_info().rss


async def test_readers_that_never_read_cost_little_and_lose_nothing(start, tmp_path, goes_on):
    deltas, width = 1_000, 50_000
    worker = start(command="worker", lease_seconds=60, max_reply_chars=2 * deltas * width)
    server, _ = await asyncio.gather(start("--no-worker"), worker)
    operation_id = await server.api.start(
        plan(("wait_for", {"gate": "go"}), deltas=deltas, width=width, gate="end"), "s"
    )
    early = await server.api.frames(operation_id, until="tool_call_start")
    stuck = [subscribe_without_reading(server, operation_id) for _ in range(6)]
    before, size = memory_of(server), 0
    (tmp_path / "go").touch()
    async with aclosing(server.api.follow(operation_id, early[-1].id)) as frames:
        while size < (deltas - 1) * (width + 1):
            size += len(text_of([await anext(frames)]))
    assert memory_of(server) - before < len(stuck) * size / 2
    (tmp_path / "end").touch()
    for reader in stuck:
        reader.close()
    assert text_of(await server.api.frames(operation_id, early[-1].id)) == counted(deltas, width)
    await goes_on(server.api)


@pytest.mark.parametrize("dsn", ["sqlite"], indirect=True)
async def test_an_idle_subscriber_costs_under_64_kb(start):
    count = 800
    server = await start(max_subscriptions=2 * count)
    operation_id = await server.api.start(plan(deltas=2, gate="never"))
    await server.api.frames(operation_id, until="assistant_delta")
    before = memory_of(server)
    readers = [subscribe_without_reading(server, operation_id) for _ in range(count)]
    for reader in readers:
        received = b""
        while b"assistant_delta" not in received:
            more = reader.recv(4_096)
            assert more, received
            received += more
    grown = memory_of(server) - before
    for reader in readers:
        reader.close()
    assert grown / count < 64_000


async def test_nginx_neither_holds_frames_back_nor_times_a_slow_tool_out(start, tmp_path, goes_on):
    server = await start(keepalive_seconds=0.25)
    with running(Nginx(server.url)) as nginx:
        async with Api(f"http://127.0.0.1:{nginx.port}", token()) as api:
            operation_id, events = await api.start(plan(("wait_for", {"gate": "go"})), "s"), []
            # The tool ends only once this reader has had its start, and comments for longer than the proxy's timeout.
            async for frame in api.follow(operation_id):
                events.append(frame.event)
                if "tool_call_start" in events and events[-10:] == [":"] * 10:
                    (tmp_path / "go").touch()
            assert events[-1] == "message_end"
            await goes_on(api)
