"""A database on a small file system of its own, which a test can really fill.

Not every user may mount one, so each store also has a staged full disk, which needs no rights.
"""

import errno
import os
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import psycopg
import pytest

from tests.support.needs import running
from tools.servers import Postgres
from turnlog.adapters.store import sqlite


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


class StagedSqlite:
    """In this process the database may not grow, and a temporary file finds no room."""

    def __init__(self, dsn, monkeypatch):
        self.dsn, self._full = dsn, False
        take, temporary_file = sqlite.SqliteBackend._take, sqlite.tempfile.TemporaryFile

        def take_capped(backend, durable):
            connection = take(backend, durable)
            connection.execute(f"PRAGMA max_page_count = {1 if self._full else 2**30}")  # Never below its size.
            return connection

        def temporary_file_if_room(**options):
            if self._full:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return temporary_file(**options)

        monkeypatch.setattr(sqlite.SqliteBackend, "_take", take_capped)
        monkeypatch.setattr(sqlite, "tempfile", SimpleNamespace(TemporaryFile=temporary_file_if_room))

    def fill(self):
        self._full = True

    def free(self):
        self._full = False


class StagedPostgres:
    """Each insert into the log fails with a full disk's error."""

    def __init__(self, dsn):
        self.dsn = dsn

    def fill(self):
        self._execute(
            """CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
            CREATE TRIGGER no_room BEFORE INSERT ON turnlog_events EXECUTE FUNCTION no_room()"""
        )

    def free(self):
        self._execute("DROP FUNCTION no_room CASCADE")

    def _execute(self, statements):
        with psycopg.connect(self.dsn) as connection:
            connection.execute(statements)


@pytest.fixture(params=["sqlite", "postgres", "sqlite-staged", "postgres-staged"])
def small_disk(request, tmp_path, monkeypatch):
    """Gives `dsn`, `fill()` and `free()`. PostgreSQL's WAL is elsewhere, since it stops when that has no room."""
    if request.param == "sqlite-staged":
        yield StagedSqlite(request.getfixturevalue("sqlite_dsn"), monkeypatch)
        return
    if request.param == "postgres-staged":
        yield StagedPostgres(request.getfixturevalue("postgres_dsn"))
        return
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
