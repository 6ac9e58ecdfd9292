"""A loopback provider. Like a real one it keeps its connections open, and sends each event as an HTTP chunk."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing, suppress

import trustme

from benchmarks.serving import replies

_REPLIES = {
    b"/v1/messages": replies.messages,
    b"/v1/chat/completions": replies.chat_completions,
    b"/v1/responses": replies.responses,
}
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            body = json.loads(await reader.readexactly(int(head.split(b"content-length:")[1].split()[0])))
            writer.write(_HEAD)
            async for event in _REPLIES[head.split()[1].partition(b"?")[0]](body):
                if writer.is_closing():
                    return
                writer.write(b"%x\r\n%s\r\n" % (len(event), event))
            writer.write(b"0\r\n\r\n")


@asynccontextmanager
async def provider(*, tls: bool = False) -> AsyncIterator[dict[str, str]]:
    """Gives the environment variables that lead both SDKs to it."""
    context, variables = None, {"ANTHROPIC_API_KEY": "k", "OPENAI_API_KEY": "k"}
    with ExitStack() as stack:
        if tls:
            authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            variables["SSL_CERT_FILE"] = stack.enter_context(authority.cert_pem.tempfile())
        server = stack.enter_context(
            closing(await asyncio.start_server(_answer, "127.0.0.1", 0, backlog=1_000, ssl=context))
        )
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield variables | {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": f"{url}/v1"}
