"""A response that is read at the beat, a run of chunks at a time, gives what the HTTP client alone gives."""

import asyncio
import fcntl
import gzip
import os
import random
import re
import socket
import ssl
import struct
import threading
from contextlib import closing, suppress
from itertools import pairwise

import h11
import httpx
import httpx2
import pytest
import trustme
import uvloop
from hypothesis import given
from hypothesis import strategies as st

from tests.adapters.models.test_recordings import STREAMS, found
from tests.support.strict_provider import Call, Framed, Raw, Stall, StrictProvider, Text
from tests.support.strict_provider.attempts import attempt, named_stream
from tests.support.turns import assert_sound, eventually
from turnlog import tool
from turnlog.adapters.models.chunks import ChunkRun
from turnlog.adapters.models.pacing import Pacing
from turnlog.adapters.models.waiting_bytes import WaitingBytes
from turnlog.commands.runtime.beat import Beat, current_beat
from turnlog.domain.errors import ModelError

END = b"0\r\n\r\n"
QUESTION = {"model": "m", "messages": []}


def framed(*chunks):
    return b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks)


def cut(data, places):
    ends = sorted({0, len(data), *(place % (len(data) + 1) for place in places)})
    return [data[start:end] for start, end in pairwise(ends)]


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(params=["plain", "tls"])
def provider(request, authority, monkeypatch, tmp_path):
    context = None
    if request.param == "tls":
        authority.issue_cert("127.0.0.1").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        authority.cert_pem.write_to_path(tmp_path / "authority.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    with StrictProvider(tls=context) as running:
        yield running


async def read(provider, reply, *, paced, library=httpx2, timeout=30):
    """The body as far as it was given, and the name of the error that ended it."""
    provider.strict, body = False, b""
    provider.queue(reply)
    current_beat.set(Beat(0.002, lambda: None))
    pacing, trusted = Pacing(), ssl.create_default_context(cafile=os.environ.get("SSL_CERT_FILE"))
    async with (
        library.AsyncClient(verify=trusted, timeout=timeout) as client,
        client.stream("POST", f"{provider.url}/v1/messages", json=QUESTION) as response,
    ):
        if paced:
            pacing.watch(response)
        try:
            async for piece in response.aiter_bytes():
                body, pacing.in_deltas = body + piece, True
        except (library.HTTPError, ssl.SSLError) as error:
            return body, type(error).__name__
    return body, None


@given(
    chunks=st.lists(st.binary(min_size=1, max_size=40) | st.sampled_from([b"\r\n", END, b"\r\n3\r\n"]), max_size=8),
    places=st.lists(st.integers(0, 400), max_size=30),
)
def test_a_run_gives_its_chunks_content_however_it_is_cut_and_leaves_the_end(chunks, places):
    run, content, pieces = ChunkRun(), b"", cut(b"\r\n" + framed(*chunks) + END, places)
    while not run.is_over:
        content += run.content(pieces.pop(0))
    assert (content, run.rest + b"".join(pieces)) == (b"".join(chunks), b"\r\n" + END)


ODD = {
    "plain": framed(b"three") + END,
    "extension": b"5;name=value\r\nthree\r\n" + framed(b"four") + END,
    "leading zeros": b"0000000005\r\nthree\r\n" + framed(b"four") + END,
    "a space after the size": b"5 \r\nthree\r\n" + END,
    "capitals": b"A\r\n0123456789\r\n" + END,
    "trailer": b"0\r\nChecked: yes\r\n\r\n",
    "large": framed(b"x" * 200_000, b"four") + END,
    "no end": b"",
    "cut in a size": b"5",
    "cut in a chunk": b"5\r\nthr",
    "cut after a chunk": b"5\r\nthree\r",
    "too long for its size": b"3\r\nthree\r\n" + END,
    "bare line feeds": b"5\nthree\n0\n\n",
    "no size": b"five\r\nthree\r\n" + END,
    "a negative size": b"-5\r\nthree\r\n" + END,
    "a huge size": b"ffffffffffff\r\nthree",
    "an endless size": b"1" * 200_000,
}


@pytest.mark.parametrize("library", [httpx2, httpx])
@pytest.mark.parametrize("case", ODD)
async def test_any_framing_gives_what_the_client_alone_gives(provider, case, library):
    wire = framed(b"one", b"two") + ODD[case]
    expected = await read(provider, Framed([wire], hangs_up=True), paced=False, library=library)
    assert expected[0].startswith(b"onetwo")
    for places in ([], range(50), random.Random(case).sample(range(40), 5)):
        assert await read(provider, Framed(cut(wire, places), hangs_up=True), paced=True, library=library) == expected


async def test_a_compressed_body_is_read_whole(provider):
    text = random.Random(0).randbytes(3_000).hex().encode()
    wire = framed(*cut(gzip.compress(text), range(0, 4_000, 100))) + END
    reply = Framed(cut(wire, range(0, 4_000, 333)), {"content-encoding": "gzip"})
    assert await read(provider, reply, paced=True) == (text, None)


async def test_the_clients_read_timeout_still_holds(provider):
    reply = Framed([framed(b"one", b"two"), Stall()])
    assert await read(provider, reply, paced=True, timeout=1) == (b"onetwo", "ReadTimeout")


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    os.close(connection.detach())
    raise ConnectionResetError


async def test_a_body_that_came_whole_before_a_reset_is_kept(provider):
    """The reader is busy meanwhile, so one read takes all its TLS records, and the next meets the reset."""
    first_read, struck = Stall(), threading.Event()

    def send_the_rest(connection):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in (framed(b"two"), framed(b"three"), END):
            connection.sendall(piece)
        try:
            reset(connection)
        finally:
            struck.set()

    provider.strict, body = False, b""
    provider.queue(Framed([framed(b"one"), first_read, send_the_rest]))
    async with (
        httpx2.AsyncClient() as client,
        client.stream("POST", f"{provider.url}/v1/messages", json=QUESTION) as response,
    ):
        Pacing().watch(response)
        async for piece in response.aiter_bytes():
            body += piece
            first_read.release.set()
            await eventually(struck.is_set)
    assert body == b"onetwothree"


@pytest.mark.parametrize("fault", ["reset", "garbage"])
async def test_a_broken_connection_ends_the_body_with_its_own_error(provider, fault, monkeypatch):
    def strike(connection):
        if fault == "garbage":  # Beneath TLS, where there is any.
            os.write(connection.fileno(), b"\x17\x03\x03\x00\x20" + b"!" * 30 + b"\r\n")
        else:
            reset(connection)

    async def after_the_fault(_):
        first_read.release.set()
        await eventually(lambda: struck)

    def strike_and_tell(connection):
        try:
            strike(connection)
        finally:
            struck.append(True)

    first_read, struck = Stall(), []
    monkeypatch.setattr(Beat, "wait", after_the_fault)
    _, error = await read(provider, Framed([framed(b"one"), first_read, strike_and_tell, Stall()]), paced=True)
    assert error == ("RemoteProtocolError" if (fault, provider.url[:5]) == ("garbage", "http:") else "ReadError")


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_after_a_beat_the_waiting_chunks_come_as_one_piece_with_no_read_by_the_client(provider, run):
    """This fails if the private names of httpx, httpcore, h11 or anyio move."""
    first, sent = Stall(), Stall()
    provider.strict = False
    provider.queue(Framed([framed(b"one"), first, *(framed(b"%d" % number) for number in range(5)), sent]))

    async def second_piece():
        current_beat.set(Beat(0.002, lambda: None))
        pacing = Pacing()
        async with (
            httpx2.AsyncClient() as client,
            client.stream("POST", f"{provider.url}/v1/messages", json=QUESTION) as response,
        ):
            pacing.watch(response)
            pieces = response.aiter_bytes()
            assert await anext(pieces) == b"one"
            first.release.set()
            await eventually(sent.reached.is_set)
            response.extensions["network_stream"].read, pacing.in_deltas = None, True
            return await anext(pieces)

    assert run(second_piece()) == b"01234"


@pytest.mark.parametrize("provider", ["plain"], indirect=True)
@pytest.mark.parametrize(("size", "waits"), [(15_000, 1), (17_000, 0)])
async def test_a_large_read_is_followed_at_once_by_the_next(provider, monkeypatch, size, waits):
    first_read, waited = Stall(), []

    async def wait(_):
        waited.append(True)
        first_read.release.set()
        await eventually(sent.reached.is_set)

    def hang_up(connection):
        connection.shutdown(socket.SHUT_WR)

    monkeypatch.setattr(Beat, "wait", wait)
    sent = Stall()
    sent.release.set()
    reply = Framed([framed(b"one"), first_read, framed(b"x" * size), hang_up, sent], hangs_up=True)
    assert await read(provider, reply, paced=True) == (b"one" + b"x" * size, "RemoteProtocolError")
    assert len(waited) == 1 + waits


async def test_a_backlog_is_read_with_no_wait_wherever_it_lies(provider, monkeypatch):
    """While the loop is blocked it piles up, in records of one chunk, and then lies partly in anyio's own queue."""
    sent, waited, chunks = threading.Event(), [], [b"%0200d" % number for number in range(600)]

    async def wait(_):
        waited.append(True)

    def burst(connection):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)
        for chunk in chunks:
            connection.sendall(framed(chunk))
        connection.sendall(END)
        sent.set()

    def block_the_loop(connection):
        loop.call_soon_threadsafe(sent.wait, 5)

    loop, reading = asyncio.get_running_loop(), Stall()
    monkeypatch.setattr(Beat, "wait", wait)
    first = b"x" * 2**20  # It widens the TCP window, so that one read can take the whole backlog.
    reply = asyncio.create_task(read(provider, Framed([framed(first), reading, block_the_loop, burst]), paced=True))
    await eventually(reading.reached.is_set)
    await asyncio.sleep(0.2)
    waited.clear()
    reading.release.set()
    assert await reply == (first + b"".join(chunks), None)
    assert len(waited) < 10


async def test_a_closed_connections_descriptor_is_not_read(provider):
    provider.strict = False
    provider.queue(Framed([Stall()]))
    async with (
        httpx2.AsyncClient() as client,
        client.stream("POST", f"{provider.url}/v1/messages", json=QUESTION) as response,
    ):
        stream = response.extensions["network_stream"]
        waiting, descriptor = WaitingBytes.of(stream), stream.get_extra_info("socket").fileno()
        near, far = socket.socketpair()
    with near, far, socket.socket(fileno=fcntl.fcntl(near, fcntl.F_DUPFD, descriptor)) as successor:
        assert successor.fileno() == descriptor
        far.send(b"another's")
        assert (waiting.take(), near.recv(100, socket.MSG_DONTWAIT)) == (b"", b"another's")


async def test_another_event_loop_does_not_wait_for_this_ones_beat():
    async def beat_of_an_attempt():
        return Pacing().beat

    current_beat.set(beat := Beat(0.05, lambda: None))
    assert await beat_of_an_attempt() is beat
    assert await asyncio.to_thread(asyncio.run, beat_of_an_attempt()) is None


@tool
async def lookup() -> str:
    """Look."""
    return "found"


WORDS = [f"word{number} " for number in range(200)]


async def test_a_turns_deltas_pass_by_h11_and_its_connection_serves_the_next_call(
    dsn, provider, wire, connect, open_app, monkeypatch
):
    parsed, next_event = [], h11.Connection.next_event
    monkeypatch.setattr(h11.Connection, "next_event", lambda self: parsed.append(1) or next_event(self))
    provider.queue([Text(*WORDS), Call("lookup", {})], [Text(*WORDS)])
    app = await open_app(dsn, model=connect(wire), tools=[lookup])

    outcome = await app.as_user("t1", "u1").ask("Go on.")

    assert outcome.text.endswith("".join(WORDS)) and provider.connections == 1
    assert len(parsed) < 30
    await assert_sound(app)


UP_TO_A_DELTA = {
    "anthropic": named_stream(
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text"}},
        {"type": "content_block_delta", "index": 0, "delta": {"text": "One"}},
    ),
    "chat": Raw(b'data: {"choices": [{"delta": {"content": "One"}}]}\n\n'),
    "responses": named_stream({"type": "response.output_text.delta", "delta": "One"}),
}


@pytest.mark.parametrize("window", [0, 50])
async def test_text_is_shown_while_the_provider_stalls_and_only_a_window_makes_reads_wait(
    provider, wire, connect, open_app, monkeypatch, window
):
    waits, wait = [], Beat.wait
    monkeypatch.setattr(Beat, "wait", lambda self: waits.append(1) or wait(self))
    provider.queue(Framed([framed(UP_TO_A_DELTA[wire].content), stall := Stall()]))
    app = await open_app(":memory:", model=connect(wire), commit_window_ms=window)
    client = app.as_user("t1", "u1")
    operation_id, _ = await client.start_chat_stream("Go on.")

    async for item in client.subscribe(operation_id):
        if item.event.type == "assistant_delta":
            break
    await eventually(lambda: waits or not window)
    await app.cancel(operation_id)

    assert ((await client.wait(operation_id)).text, len(waits)) == ("One", bool(window))
    await eventually(stall.hung_up.is_set)


@pytest.fixture
async def proxy(request, authority):
    """A forward proxy that tunnels, or passes a plain request on. It notes each request's first word."""
    verbs, tasks, scheme, context = [], [], getattr(request, "param", "http"), None
    if scheme == "https":
        authority.issue_cert("127.0.0.1").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))

    async def pipe(reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(re.sub(rb"^POST http://[^/]+", b"POST ", data))

    async def serve(reader, writer):
        tasks.append(asyncio.current_task())
        head = await reader.readuntil(b"\r\n\r\n")
        verbs.append(head.split()[0].decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(re.search(rb":(\d+)", head)[1]))
        if verbs[-1] == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            far_writer.write(re.sub(rb"http://[^/]+", b"", head, count=1))
        with suppress(asyncio.CancelledError):
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    with closing(await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)) as server:
        yield f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}", verbs
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks)


async def test_a_proxy_from_the_environment_carries_the_stream(provider, wire, proxy, connect, open_app, monkeypatch):
    url, verbs = proxy
    for name, value in {"http_proxy": url, "https_proxy": url, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)
    provider.queue([Text(*WORDS)], [Text(*WORDS)])
    client = (await open_app(":memory:", model=connect(wire))).as_user("t1", "u1")

    assert [(await client.ask("Go on.")).text for _ in range(2)] == ["".join(WORDS)] * 2
    assert verbs == ["CONNECT" if provider.url.startswith("https") else "POST"]


@pytest.mark.parametrize(("provider", "proxy"), [("tls", "https")], indirect=True)
async def test_tls_inside_tls_is_read_as_it_comes(provider, proxy, connect, open_app, monkeypatch):
    """There a read gives one record, so a wait before each would let through 13 deltas a second."""
    url, verbs = proxy
    for name, value in {"https_proxy": url, "HTTPS_PROXY": url, "no_proxy": "", "NO_PROXY": ""}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(Beat, "wait", None)
    provider.queue([Text(*WORDS)])
    client = (await open_app(":memory:", model=connect("chat"))).as_user("t1", "u1")

    assert ((await client.ask("Go on.")).text, verbs) == ("".join(WORDS), ["CONNECT"])


@pytest.mark.parametrize("provider", ["plain"], indirect=True)
@pytest.mark.parametrize("case", found("*/*/*.sse"))
async def test_a_recording_gives_the_same_items_however_its_bytes_are_cut(shared_data, provider, connect, case):
    body, chance = (STREAMS / case).read_bytes(), random.Random(case)
    model = connect("anthropic" if case.startswith("anthropic") else "chat")
    current_beat.set(Beat(0.001, lambda: None))

    async def items(chunks, cuts):
        wire = framed(*chunks) + END
        provider.queue(Framed(cut(wire, chance.sample(range(len(wire)), cuts))))
        try:
            # A call that comes with no id is given a new one each time.
            return re.sub(r"call_[0-9a-zA-Z]+", "call", repr((await attempt(model)).items[1:]))
        except ModelError as error:
            return str(error)

    whole = await items([body], 0)
    assert await items([event for event in re.split(rb"(?<=\n\n)", body) if event], 25) == whole
    assert await items(cut(body, chance.sample(range(len(body)), min(len(body), 300))), 25) == whole
