"""Two servers and two workers on their own PostgreSQL and Redis, and the ways in which each can fail."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tools.servers import Postgres, Redis, accepts, free_port, wait_until

LEASE_SECONDS = 2
ROOT = Path(__file__).resolve().parents[2]


class Program:
    def __init__(self, arguments, environment, log):
        self.command = [sys.executable, "-m", "turnlog", *arguments, "--app", "tools.chaos.application:app"]
        self.environment, self.log = environment, log
        self.process = None

    def revive(self):
        if self.process is None or self.process.poll() is not None:
            with open(self.log, "ab") as log:
                self.process = subprocess.Popen(self.command, env=self.environment, cwd=ROOT, stdout=log, stderr=log)

    def end(self, how=signal.SIGKILL):
        if self.process:
            self.process.send_signal(how)
            self.process.wait(60)


class Cluster:
    def __init__(self, *, fencing=True):
        self.fencing = fencing
        self.secret = secrets.token_hex(32)

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="turnlog-chaos-")))
            self.postgres, self.redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
            self.dsn, self.charges = self.postgres.new_database(), self.folder / "charges"
            self.charges.touch()
            self.ports = [free_port(), free_port()]
            self.servers = [self._program("serve", "--no-worker", "--port", str(port)) for port in self.ports]
            self.workers = [self._program("worker"), self._program("worker")]
            for program in (*self.servers, *self.workers):
                stack.callback(program.end)
            self.revive()
            wait_until(lambda: all(map(accepts, self.ports)), 120, "the servers")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _program(self, *arguments):
        environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("TURNLOG_")},
            "TURNLOG_DSN": self.dsn,
            "TURNLOG_REDIS_URL": self.redis.url,
            "TURNLOG_AUTH_SECRET": self.secret,
            "TURNLOG_LEASE_SECONDS": str(LEASE_SECONDS),
            "TURNLOG_DRAIN_SECONDS": "0.2",
            "TURNLOG_TURNS_PER_MINUTE": "0",
            "CHAOS_CHARGES": str(self.charges),
            "CHAOS_NO_FENCING": "" if self.fencing else "1",
        }
        return Program(arguments, environment, self.folder / "programs.log")

    def revive(self):
        """What a supervisor does. A program that starts while PostgreSQL is down exits, and is started again."""
        for program in (*self.servers, *self.workers):
            program.revive()

    def busy_worker(self, chance):
        """One that holds a lease, so that its failure strikes running turns."""
        import psycopg

        with psycopg.connect(self.dsn) as connection:
            rows = connection.execute("SELECT worker FROM turnlog_leases WHERE worker IS NOT NULL").fetchall()
        holders = {worker.partition("_")[0] for (worker,) in rows}
        return chance.choice([item for item in self.workers if f"w{item.process.pid}" in holders] or self.workers)

    def kill_a_worker(self, chance):
        self.busy_worker(chance).end()

    def redeploy_a_worker(self, chance):
        self.busy_worker(chance).end(signal.SIGTERM)

    def suspend_a_worker(self, chance):
        process = self.busy_worker(chance).process
        process.send_signal(signal.SIGSTOP)
        time.sleep(LEASE_SECONDS * chance.uniform(1.2, 2))
        process.send_signal(signal.SIGCONT)

    def kill_a_server(self, chance):
        chance.choice(self.servers).end()

    def restart_postgres(self, chance):
        self.postgres.restart(chance.choice([signal.SIGQUIT, signal.SIGINT]))

    def flush_redis(self, chance):
        with self.redis.client() as client:
            client.flushall()

    def restart_redis(self, chance):
        self.redis.stop(signal.SIGKILL)
        time.sleep(chance.uniform(0, 1))
        self.redis.start()


FAULTS = (
    "suspend_a_worker",
    "kill_a_worker",
    "restart_postgres",
    "flush_redis",
    "kill_a_server",
    "redeploy_a_worker",
    "restart_redis",
)
