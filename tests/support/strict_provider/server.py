"""The server runs in threads, so it serves this process's event loop and other processes alike."""

import json
import select
import socket
import ssl
import struct
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.strict_provider import answer_formats, rules, wires
from tests.support.strict_provider.steps import (
    Call,
    Cut,
    Fail,
    Flood,
    Framed,
    HttpError,
    Interleaved,
    Raw,
    Reset,
    Restart,
    Stall,
    Stop,
    Text,
    Usage,
)
from turnlog.adapters.models.anthropic import AnthropicModel
from turnlog.adapters.models.openai import OpenAIModel

WIRES = ("anthropic", "chat", "responses")
MODEL_NAMES = {"anthropic": "claude-haiku-4-5", "chat": "gpt-4.1", "responses": "gpt-5.5-pro"}
KEY = "sk-strict-provider-key"
_ROUTES = {
    "/v1/messages": ("anthropic", rules.check_messages, wires.MessagesWire),
    "/v1/chat/completions": ("chat", rules.check_chat, wires.ChatWire),
    "/v1/responses": ("responses", rules.check_responses, wires.ResponsesWire),
}


@dataclass
class Received:
    wire: str
    body: dict
    headers: dict
    rejection: str | None = None

    @property
    def messages(self):
        return self.body.get("messages") or self.body["input"]

    @property
    def text(self):
        """The whole body, to search in."""
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def follows_tools(self):
        last = self.messages[-1]
        blocks = last["content"] if isinstance(last.get("content"), list) else [last]
        return last.get("role") == "tool" or blocks[0].get("type") in ("tool_result", "function_call_output")


class StrictProvider:
    """Each request that passes the rules gets the next queued reply, else `respond(received)`, else "OK.".

    `dialect` holds the further rules of one vendor's server. Each takes the `Received`, and raises `BadRequest`.
    `tls` is a server's `SSLContext`.
    """

    def __init__(self, *replies, respond=None, max_prompt_chars=None, strict=True, dialect=(), tls=None):
        self.dialect = dialect
        self.requests = []
        self.respond = respond or (lambda received: "OK.")
        self.max_prompt_chars = max_prompt_chars
        self.strict = strict
        self._replies = deque(replies)
        self.closing = threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.connections = 0
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def queue(self, *replies):
        self._replies.extend(replies)

    @property
    def rejections(self):
        return [received.rejection for received in self.requests if received.rejection]

    @property
    def env(self):
        """Points another process's `anthropic/...` and `openai/...` models here."""
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": KEY,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": KEY,
        }

    @staticmethod
    def spec(wire):
        """A `--model` that speaks this wire format."""
        return f"{'anthropic' if wire == 'anthropic' else 'openai'}/{MODEL_NAMES[wire]}"

    def model(self, wire, name=None, **options):
        if wire == "anthropic":
            return AnthropicModel(name or MODEL_NAMES[wire], api_key=KEY, base_url=self.url, **options)
        return OpenAIModel(name or MODEL_NAMES[wire], api_key=KEY, base_url=f"{self.url}/v1", **{"api": wire} | options)

    def reply_to(self, received, check):
        self.requests.append(received)
        try:
            if self.strict:
                check(received.body)
                answer_formats.check(received)
            for rule in self.dialect:
                rule(received)
            size, most = len(received.text), self.max_prompt_chars
            if most is not None and size > most:
                raise rules.BadRequest(
                    f"prompt is too long: {size // 4} tokens > {most // 4} maximum"
                    if received.wire == "anthropic"
                    else "Your input exceeds the context window of this model."
                )
        except rules.BadRequest as error:
            received.rejection = str(error)
            return HttpError(error.status, error.body or str(error))
        try:
            reply = self._replies.popleft()
        except IndexError:
            reply = self.respond
        return reply(received) if callable(reply) else reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        self.server.provider.connections += 1
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        route = _ROUTES.get(self.path.partition("?")[0])
        if route is None:
            self._send_error(HttpError(404, "No such route."))
            return
        wire, check, writer = route
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.provider.reply_to(Received(wire, body, headers), check)
        if isinstance(reply, HttpError):
            self._send_error(reply)
        elif isinstance(reply, Raw):
            self._send_raw(reply)
        elif isinstance(reply, Framed):
            self._send_framed(reply)
        elif isinstance(reply, Flood):
            self._send_flood(reply)
        else:
            steps = reply if isinstance(reply, list) else [reply]
            usage = next((step for step in steps if isinstance(step, Usage)), Usage())
            self._send_steps(writer(body, usage), steps)

    def _send_error(self, error):
        kind = "invalid_request_error" if error.status == 400 else "api_error"
        body = error.body if isinstance(error.body, dict) else {"error": {"type": kind, "message": error.body}}
        self._send_raw(Raw(json.dumps(body).encode(), None, error.status, "application/json"), error.headers)

    def _send_raw(self, raw, headers=None):
        self._begin(raw.status, {"content-type": raw.content_type, **(headers or {})})
        size = raw.piece or len(raw.content) or 1
        for start in range(0, len(raw.content), size):
            self._write(raw.content[start : start + size])
        self._write(b"")

    def _send_framed(self, framed):
        self._begin(200, {"content-type": "text/event-stream", **framed.headers})
        for piece in framed.pieces:
            if isinstance(piece, Stall):
                self._stall(piece)
            elif callable(piece):
                piece(self.connection)
            else:
                self.wfile.write(piece)
                time.sleep(0.001)  # So that most pieces are read by themselves.
        self.close_connection = framed.hangs_up

    def _send_flood(self, flood):
        self._begin(flood.status, {"content-type": "text/event-stream", **flood.headers})
        for chunk in filter(None, flood.chunks):
            self._write(chunk)
        self._write(b"")

    def _send_steps(self, wire, steps):
        self._begin(200, {"content-type": "text/event-stream"})
        self._write_events(wire.begin())
        reason = "tool_use" if any(isinstance(step, Call | Interleaved) for step in steps) else "end_turn"
        for step in steps:
            match step:
                case Stop():
                    reason = step.reason
                case Stall():
                    self._stall(step)
                case Restart():
                    self._write_events(wire.begin())
                case Reset():
                    self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    raise ConnectionResetError
                case Fail() | Cut():
                    self._write_events(wire.fail(step) if isinstance(step, Fail) else ())
                    break
                case str():
                    self._write_events(wire.write(Text(step)))
                case Call():
                    self._write_events(wire.write(Interleaved(step)))
                case _ if not isinstance(step, Usage):
                    self._write_events(wire.write(step))
        else:
            self._write_events(wire.end(reason))
        self._write(b"")

    def _stall(self, stall):
        stall.reached.set()
        while not stall.release.is_set():
            # The client has nothing more to send, so a readable socket is a closed one.
            if select.select([self.connection], [], [], 0.02)[0]:
                stall.hung_up.set()
                raise ConnectionResetError
            if self.server.provider.closing.is_set():
                raise ConnectionResetError

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in {**headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()

    def _write_events(self, events):
        for event in events:
            self._write(event.encode())

    def _write(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
