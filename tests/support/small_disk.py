"""A database on a small file system of its own, which a test can really fill."""

import errno
import os
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.support.needs import running
from tools.servers import Postgres


class SmallDisk:
    def __init__(self, folder, dsn):
        self.folder, self.dsn = folder, dsn

    def fill(self):
        with open(self.folder / "ballast", "ab", buffering=0) as ballast, pytest.raises(OSError) as caught:
            while True:
                ballast.write(bytes(2**20))
        assert caught.value.errno == errno.ENOSPC

    def free(self):
        (self.folder / "ballast").unlink()


@pytest.fixture(params=["sqlite", "postgres"])
def small_disk(request, tmp_path):
    """PostgreSQL keeps its WAL elsewhere, since it stops altogether when that has no room."""
    with ExitStack() as stack:
        if request.param == "sqlite":
            folder = stack.enter_context(_mounted(tmp_path / "disk"))
            yield SmallDisk(folder, f"sqlite:///{folder}/chat.db")
            return
        server = stack.enter_context(running(Postgres()))
        folder = stack.enter_context(_mounted(server.folder / "disk"))
        os.chown(folder, server.folder.stat().st_uid, -1)
        server.execute(f"CREATE TABLESPACE small LOCATION '{folder}'")
        server.execute("CREATE DATABASE chat TABLESPACE small")
        yield SmallDisk(folder, server.dsn("chat"))


@contextmanager
def _mounted(folder):
    folder.mkdir()
    mounted = False
    with suppress(FileNotFoundError):
        command = ["mount", "-t", "tmpfs", "-o", "size=32m,mode=700", "tmpfs", folder]
        mounted = subprocess.run(command, capture_output=True).returncode == 0
    if not mounted:
        pytest.skip("this user may not mount a tmpfs")  # Even in CI, where a container may forbid it.
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
