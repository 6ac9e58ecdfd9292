"""A loopback TCP relay in front of PostgreSQL that can lose the server's reply to a statement."""

import contextlib
import socket
import threading


class LossyRelay:
    def __init__(self, port):
        self.target = port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.markers = []
        """The reply to the next message that holds the first of these is lost, with its connection."""
        self.sockets = []

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _hang_up(self.listener, *self.sockets)

    def through(self, dsn):
        return dsn.replace(f":{self.target}/", f":{self.port}/")

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                server = socket.create_connection(("127.0.0.1", self.target))
                self.sockets += [client, server]
                doomed = threading.Event()
                for pump in (self._up, self._down):
                    threading.Thread(target=pump, args=(client, server, doomed), daemon=True).start()

    def _up(self, client, server, doomed):
        with contextlib.suppress(OSError):
            while data := client.recv(2**20):
                if self.markers and self.markers[0] in data:
                    del self.markers[0]
                    doomed.set()
                server.sendall(data)
        _hang_up(client, server)

    def _down(self, client, server, doomed):
        with contextlib.suppress(OSError):
            while data := server.recv(2**20):
                if not doomed.is_set():
                    client.sendall(data)
                elif data.endswith(b"Z\0\0\0\5I"):  # Ready and idle: the transaction has committed.
                    break
        _hang_up(client, server)


def _hang_up(*sockets):
    for item in sockets:
        with contextlib.suppress(OSError):
            item.shutdown(socket.SHUT_RDWR)
        item.close()
