"""A loopback TCP proxy whose connections can be stalled, cut or sent to another server."""

import contextlib
import socket
import threading
from collections.abc import Callable
from typing import Literal, Self

Direction = Literal["requests", "replies", "both"]
_POSTGRES_IDLE = b"Z\0\0\0\5I"


class Proxy:
    """Listens on `port` while it is entered, and passes everything on to the port `target`.

    A stalled direction swallows whatever is sent, a hang-up too, and never recovers. Both ends see an open connection.
    """

    def __init__(self, target: int) -> None:
        self.target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.traps: list[tuple[bytes, Callable[[_Link], None]]] = []
        """What `stall_after`, `cut_after` and `delay` still wait for. They spring once each, in order."""
        self._links: set[_Link] = set()
        self._stalls_new = False
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        _hang_up(self._listener)
        self.cut()

    def through(self, url: str) -> str:
        """The target's DSN or URL, with the proxy's port."""
        return url.replace(f":{self.target}/", f":{self.port}/")

    def stall(self, direction: Direction = "both") -> None:
        """Stall the connections that are open. New ones work."""
        with self._lock:
            for link in self._links:
                link.stall(direction)

    def stall_all(self) -> None:
        """Stall the open connections, and each new one until `resume`."""
        self._stalls_new = True
        self.stall()

    def resume(self) -> None:
        self._stalls_new = False

    def stall_after(self, marker: bytes, direction: Direction = "both") -> None:
        """Pass on the next request that holds `marker`, and stall its connection before the reply."""
        self.traps.append((marker, lambda link: link.stall(direction)))

    def cut_after(self, marker: bytes) -> None:
        """Pass on the next request that holds `marker`. Once PostgreSQL has committed it, hang up without the reply."""
        self.traps.append((marker, _Link.cut_once_idle))

    def delay(self, marker: bytes, until: threading.Event) -> None:
        """Hold back the next request that holds `marker`, and pass it on at `until`, even if its sender has gone."""
        self.traps.append((marker, lambda link: link.hold(until)))

    def cut(self) -> None:
        """Hang up on both ends of every connection, stalled or not."""
        with self._lock:
            links, self._links = self._links, set()
        for link in links:
            link.cut()

    def repoint(self, target: int) -> None:
        """Cut every connection and send new ones to another port, as a failover does."""
        self.target = target
        self.cut()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        try:
            link = _Link(client, socket.create_connection(("127.0.0.1", self.target)))
        except OSError:
            return _hang_up(client)
        with self._lock:
            self._links.add(link)
            if self._stalls_new:
                link.stall("both")
        replies = threading.Thread(target=link.pass_replies, daemon=True)
        replies.start()
        link.pass_requests(self._spring_trap)
        replies.join()
        link.cut()
        with self._lock:
            return self._links.discard(link)

    def _spring_trap(self, link: "_Link", request: bytes) -> None:
        with self._lock:
            if self.traps and self.traps[0][0] in request:
                self.traps.pop(0)[1](link)


class _Link:
    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self._client, self._server = client, server
        self._passes_requests = self._passes_replies = True
        self._cuts_once_idle = False
        self._held_until: threading.Event | None = None
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def stall(self, direction: Direction) -> None:
        self._passes_requests &= direction == "replies"
        self._passes_replies &= direction == "requests"

    def hold(self, until: threading.Event) -> None:
        self._held_until = until

    def cut_once_idle(self) -> None:
        self._cuts_once_idle = True
        self.stall("replies")

    def cut(self) -> None:
        _hang_up(self._client, self._server)

    def pass_requests(self, inspect: Callable[["_Link", bytes], None]) -> None:
        with contextlib.suppress(OSError):
            while data := self._client.recv(2**20):
                if self._passes_requests:
                    inspect(self, data)
                    if self._held_until:
                        self._held_until.wait()
                    self._server.sendall(data)
        if self._passes_requests:
            self.cut()

    def pass_replies(self) -> None:
        with contextlib.suppress(OSError):
            while data := self._server.recv(2**20):
                if self._passes_replies:
                    self._client.sendall(data)
                elif self._cuts_once_idle and data.endswith(_POSTGRES_IDLE):
                    self.cut()
        if self._passes_replies:
            self.cut()


def _hang_up(*sockets: socket.socket) -> None:
    for item in sockets:
        with contextlib.suppress(OSError):
            item.shutdown(socket.SHUT_RDWR)
        item.close()
