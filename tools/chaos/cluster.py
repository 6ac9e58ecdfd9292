"""Two servers and two workers on their own PostgreSQL and Redis."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import psycopg

from tools import release
from tools.chaos.application import RUNS
from tools.chaos.journal import Turns
from tools.proxy import Proxy
from tools.servers import Postgres, Redis, accepts, free_port, wait_until
from turnlog.adapters.store import mapper
from turnlog.domain.events.base import Recorded

LEASE_SECONDS = 2


class Program:
    def __init__(self, arguments: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
        self._command = [sys.executable, "-m", "turnlog", *arguments, "--app", "tools.chaos.application:app"]
        self._environment, self._log = environment, log
        self.process = self._start()

    def revive(self) -> None:
        if self.process.poll() is not None:
            self.process = self._start()

    def end(self, how: signal.Signals = signal.SIGKILL) -> None:
        self.process.send_signal(how)
        self.process.wait(60)

    def _start(self) -> subprocess.Popen[bytes]:
        with open(self._log, "ab") as log:
            return subprocess.Popen(self._command, env=self._environment, cwd=release.ROOT, stdout=log, stderr=log)


class Cluster:
    """The first server and the first worker reach PostgreSQL and Redis through proxies, and the others directly."""

    def __init__(self, *, fencing: bool = True, of_release: bool = False, log: Path | None = None) -> None:
        """`of_release` runs the last release in place of the working tree. `log` keeps what the programs print."""
        self._fencing, self._of_release, self._log = fencing, of_release, log
        self.secret = secrets.token_hex(32)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="turnlog-chaos-")))
            self.postgres, self.redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
            self.postgres_proxy = stack.enter_context(Proxy(self.postgres.port))
            self.redis_proxy = stack.enter_context(Proxy(self.redis.port))
            self.dsn = self.postgres.new_database()
            self.database = self.dsn.rpartition("/")[2]
            (self.folder / RUNS).touch()
            if self._of_release:
                release.lay_out(self.folder)

            def start(*arguments: str, proxied: bool) -> Program:
                program = Program(arguments, self._environment(proxied), self._log or self.folder / "programs.log")
                stack.callback(program.end)
                return program

            self.ports = [free_port(), free_port()]
            self.servers = [
                start("serve", "--no-worker", "--port", str(port), proxied=port == self.ports[0]) for port in self.ports
            ]
            self.workers = [start("worker", proxied=True), start("worker", proxied=False)]
            wait_until(lambda: all(map(accepts, self.ports)), 120, "the servers")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _environment(self, proxied: bool) -> dict[str, str]:
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith("TURNLOG_")},
            **release.environment(self.folder if self._of_release else None),
            "TURNLOG_DSN": self.postgres_proxy.through(self.dsn) if proxied else self.dsn,
            "TURNLOG_REDIS_URL": self.redis_proxy.through(self.redis.url) if proxied else self.redis.url,
            "TURNLOG_AUTH_SECRET": self.secret,
            "TURNLOG_LEASE_SECONDS": str(LEASE_SECONDS),
            "TURNLOG_DRAIN_SECONDS": "0.2",
            "TURNLOG_TURNS_PER_MINUTE": "0",
            "CHAOS_FOLDER": str(self.folder),
            "CHAOS_NO_FENCING": "" if self._fencing else "1",
        }

    def revive(self) -> None:
        """What a supervisor does. A program that starts while PostgreSQL is down exits, and is started again."""
        for program in (*self.servers, *self.workers):
            program.revive()

    def rows(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Waits until PostgreSQL answers."""

        def attempt() -> list[list[tuple[Any, ...]]]:
            try:
                with psycopg.connect(self.dsn) as connection:
                    return [connection.execute(statement.encode(), parameters).fetchall()]
            except psycopg.OperationalError:
                return []

        return list(wait_until(attempt, 120, "PostgreSQL")[0])

    def turns_held_by(self, pid: int) -> list[str]:
        return [key for (key,) in self.rows("SELECT operation_id FROM turnlog_leases WHERE worker ^@ %s", f"w{pid}_")]

    def events_of(self, operation_ids: list[str]) -> Turns:
        """Read with plain SQL, since opening an application would add a process of the working tree to the cluster."""
        statement = """SELECT originator_id, originator_version, topic, state FROM turnlog_events
            WHERE originator_id = ANY(%s) ORDER BY originator_version"""
        turns: Turns = defaultdict(list)
        for row in self.rows(statement, operation_ids):
            turns[row[0]].append(Recorded(row[0], row[1], *mapper.decode(*row)))
        return turns
