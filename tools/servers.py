"""Real PostgreSQL, Redis and PgBouncer processes on free loopback ports."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path


class ProgramMissing(Exception):
    pass


def program(name):
    debian = sorted(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"))
    found = debian[-1] if debian else shutil.which(name, path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")
    if not found:
        raise ProgramMissing(f"{name} is not installed")
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=30, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}")
        time.sleep(0.02)
    return result


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """PostgreSQL and PgBouncer refuse to run as root, so as root every server runs as `nobody`."""

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="turnlog-test-"))
        self.process = None
        self.as_user = {"user": "nobody"} if os.geteuid() == 0 else {}
        if self.as_user:
            shutil.chown(self.folder, "nobody")

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def launch(self, *command):
        with open(self.folder / "server.log", "ab") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **self.as_user)
        wait_until(lambda: self.process.poll() is not None or self.ready(), 60, command[0])
        assert self.process.poll() is None, (self.folder / "server.log").read_text()

    def ready(self):
        return accepts(self.port)

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
            self.process.wait(60)


class Postgres(Server):
    def __init__(self, *, fsync=False):
        """Without `fsync` it still survives its own crash, though not the machine's."""
        super().__init__()
        self.fsync = fsync

    def start(self):
        data = self.folder / "data"
        if not data.exists():
            command = [program("initdb"), "-D", data, "-U", "turnlog", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8"]
            subprocess.run([*command, "--no-sync"], check=True, capture_output=True, cwd=self.folder, **self.as_user)
        options = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            f"fsync={self.fsync}",
            "max_connections=300",
        ]
        self.launch(program("postgres"), "-D", data, "-p", str(self.port), *(f"--{option}" for option in options))

    def ready(self):
        import psycopg

        try:
            psycopg.connect(self.dsn(), connect_timeout=2).close()
        except psycopg.OperationalError:
            return False
        return True

    def stop(self, how=signal.SIGQUIT):
        """SIGQUIT is an immediate shutdown, from which it recovers as from a crash. SIGINT is a clean one."""
        super().stop(how)

    def restart(self, how=signal.SIGQUIT):
        self.stop(how)
        self.start()

    def dsn(self, database="postgres"):
        return f"postgresql://turnlog@127.0.0.1:{self.port}/{database}"

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.dsn(), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        name = f"t{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name}")
        return self.dsn(name)

    def drop_database(self, dsn):
        self.execute(f"DROP DATABASE {dsn.rpartition('/')[2]} WITH (FORCE)")


class Redis(Server):
    def __init__(self, *options):
        super().__init__()
        self.options = options
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        command = [program("redis-server"), "--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self.launch(*command, *self.options)

    def client(self):
        import redis

        return redis.Redis.from_url(self.url)


class PgBouncer(Server):
    """In transaction mode, in front of every database of `postgres`."""

    def __init__(self, postgres):
        super().__init__()
        self.postgres = postgres

    def start(self):
        (self.folder / "users.txt").write_text('"turnlog" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users.txt\npool_mode = transaction\ndefault_pool_size = 6\n"
        )
        self.launch(program("pgbouncer"), "pgbouncer.ini")

    def through(self, dsn):
        return dsn.replace(f":{self.postgres.port}/", f":{self.port}/")
