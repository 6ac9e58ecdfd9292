"""A database that can go back in time under running processes."""

import sqlite3
import subprocess
from contextlib import ExitStack, closing

import psycopg
import pytest

from tests.support.needs import running
from tools.proxy import Proxy
from tools.servers import Postgres, program, wait_until


class RestoredSqlite:
    """An older copy is restored into the open file, as the `sqlite3` shell's `.restore` does."""

    def __init__(self, path):
        self.dsn, self._path = f"sqlite:///{path}", path

    def lag(self):
        """What is committed from now on will be lost."""
        self._copy(self._path, f"{self._path}.old")

    def fail_over(self):
        self._copy(f"{self._path}.old", self._path)

    def _copy(self, source, target):
        with closing(sqlite3.connect(source)) as one, closing(sqlite3.connect(target, timeout=60)) as other:
            one.backup(other)


class Replica(Postgres):
    """Streams from the server at this port."""

    def __init__(self, source_port):
        super().__init__()
        self._source = ["-h", "127.0.0.1", "-p", str(source_port), "-U", "turnlog"]

    def start(self):
        command = [program("pg_basebackup"), *self._source, "-D", self.folder / "data", "-R", "-c", "fast", "--no-sync"]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder, **self.as_user)
        super().start()


class PromotedPostgres:
    """An asynchronous replica stops getting the primary's log, and is then promoted behind the clients' address."""

    def __init__(self, stack, primary, dsn):
        self._primary = primary
        self._front, self._replication = (stack.enter_context(Proxy(primary.port)) for _ in range(2))
        self._replica = stack.enter_context(running(Replica(self._replication.port)))
        self.dsn = self._front.through(dsn)

    def lag(self):
        written = _value(self._primary, "SELECT pg_current_wal_flush_lsn()")
        wait_until(lambda: _value(self._replica, f"SELECT pg_last_wal_replay_lsn() >= '{written}'"))
        self._replication.stall_all()

    def fail_over(self):
        assert _value(self._replica, "SELECT pg_promote()")
        self._front.repoint(self._replica.port)


def _value(server, statement):
    with psycopg.connect(server.dsn(), autocommit=True) as connection:
        return connection.execute(statement).fetchone()[0]


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database(request, tmp_path):
    """Gives `dsn`, `lag()` and `fail_over()`. Ask for it before `open_app`, so that it outlasts the applications."""
    if request.param == "sqlite":
        yield RestoredSqlite(tmp_path / "chat.db")
        return
    primary, dsn = request.getfixturevalue("postgres"), request.getfixturevalue("postgres_dsn")
    with ExitStack() as stack:
        yield PromotedPostgres(stack, primary, dsn)
