"""`make up` and `make down`: a throw-away PostgreSQL, Redis and two servers on loopback."""

import argparse
import fcntl
import os
import secrets
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

from tools.servers import Postgres, ProgramMissing, Redis, accepts, free_port, wait_until


def keeper_id(folder):
    """The process that holds the cluster. Its lock proves that the id has not passed to another program."""
    try:
        with open(folder / "keeper") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read())
    except FileNotFoundError:
        pass
    return None


def up(folder):
    ready = folder / "ready"
    if keeper_id(folder) is None:
        folder.mkdir(mode=0o700, exist_ok=True)
        ready.unlink(missing_ok=True)
        with open(folder / "log", "wb") as log:
            command = [sys.executable, "-m", "tools.cluster", "keep", *sys.argv[2:]]
            keeper = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        wait_until(lambda: ready.exists() or keeper.poll() is not None, 180, "the cluster")
    if not ready.exists():
        sys.exit((folder / "log").read_text().strip() or "The cluster is still starting.")
    print(ready.read_text())


def down(folder):
    if (keeper := keeper_id(folder)) is None:
        return print("Nothing is up.")
    os.kill(keeper, signal.SIGTERM)
    wait_until(lambda: keeper_id(folder) is None, 120, "the cluster to stop")
    return print("Stopped, and its data removed.")


def keep(folder, serve_arguments):
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    with open(folder / "keeper", "w") as lock, ExitStack() as stack:
        print(os.getpid(), file=lock, flush=True)
        fcntl.flock(lock, fcntl.LOCK_EX)
        postgres, redis = stack.enter_context(Postgres(fsync=True)), stack.enter_context(Redis())
        settings = {
            "TURNLOG_DSN": postgres.new_database(),
            "TURNLOG_REDIS_URL": redis.url,
            "TURNLOG_AUTH_SECRET": secrets.token_hex(32),
        }
        (folder / "env").write_text("".join(f"export {name}={value}\n" for name, value in settings.items()))
        ports = [free_port() if accepts(port) else port for port in (8001, 8002)]
        for port in ports:
            command = [sys.executable, "-m", "turnlog", "serve", "--port", str(port), *serve_arguments]
            server = stack.enter_context(subprocess.Popen(command, env={**os.environ, **settings}))
            stack.callback(server.terminate)
            wait_until(lambda port=port, server=server: accepts(port) or server.poll() is not None, 60, "a server")
            if server.poll() is not None:
                sys.exit(1)
        (folder / "ready.new").write_text(
            f"Servers:  {' '.join(f'http://127.0.0.1:{port}' for port in ports)}\n"
            f"Settings: source {folder / 'env'}\n"
            "A token:  .venv/bin/turnlog token --tenant-id local --user-id me --admin\n"
            f"Their output, with signed-in links, is in {folder / 'log'}. `make down` stops all and removes the data."
        )
        (folder / "ready.new").rename(folder / "ready")
        stopping.wait()
        (folder / "ready").unlink()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to `turnlog serve`.")
    parser.add_argument("action", choices=["up", "down", "keep"])
    parser.add_argument("--folder", type=Path, default=Path(".cluster"))
    options, rest = parser.parse_known_args()
    try:
        if options.action == "keep":
            keep(options.folder, rest)
        else:
            {"up": up, "down": down}[options.action](options.folder)
    except ProgramMissing as error:
        sys.exit(f"{error}. On Debian: apt-get install postgresql redis-server")
