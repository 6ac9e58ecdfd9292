"""Every command takes `--app`, and then works on that application's database."""

import asyncio
import socket

import pytest

from tests.app.cli.reference import commands
from turnlog import Turnlog

READING = ["log", "usage", "status", "verify", "rebuild", "export", "replay s", "memory --tenant-id t"]
OF_A_TURN = ["replay", "request", "rerun", "cancel", "export"]


@pytest.fixture
def write_app(tmp_path):
    def write(*arguments, **settings):
        source = f"from turnlog import Turnlog\napp = Turnlog(*{arguments!r}, **{settings!r})\n"
        (tmp_path / "myapp.py").write_text(source)

    return write


def ask(here, *flags):
    return here("chat", "Hi", "--tenant-id", "t", "--stream-id", "s", "--json", *flags).json()["operation_id"]


@pytest.mark.parametrize("path", [path for path, command in commands() if not hasattr(command, "commands")])
def test_every_command_takes_the_shared_options(path):
    options = {flag: parameter for parameter in dict(commands())[path].params for flag in parameter.opts}
    assert {"--app", "--dsn"} <= options.keys()
    assert options["--app"].callback and not options["--app"].hidden, "Use AppOption, or hints won't carry it."
    assert options["--dsn"].callback or options["--dsn"].hidden, "Use DsnOption, or hints won't carry it."


def test_the_database_and_schema_are_the_applications(here, write_app, dsn, tmp_path):
    write_app(dsn, postgres_schema="shop")
    turn = ask(here, "--app", "myapp:app")
    for line in [*READING, *(f"{command} {turn}" for command in OF_A_TURN)]:
        here(*line.split(), "--app", "myapp:app").ok()
    assert turn in here("log", "--app", "myapp:app").out
    assert not (tmp_path / "turnlog.db").exists()


def test_dsn_overrules_only_the_database(here, write_app, dsn, tmp_path):
    write_app("unused.db", postgres_schema="shop")
    flags = ("--app", "myapp:app", "--dsn", dsn)
    turn = ask(here, *flags)
    for line in [*READING, *(f"{command} {turn}" for command in OF_A_TURN)]:
        here(*line.split(), *flags).ok()
    assert not (tmp_path / "unused.db").exists()


def test_reading_makes_no_database(here, write_app, dsn, tmp_path):
    write_app(dsn)
    for line in [*READING, *(f"{command} op_1" for command in OF_A_TURN)]:
        assert "database" in here(*line.split(), "--app", "myapp:app").error()
    assert not list(tmp_path.glob("*.db"))


def test_reading_takes_no_turn(here, write_app, dsn):
    async def queue():
        async with Turnlog(dsn, worker=False) as app:
            await app.as_user("t", "u").start_chat_stream("Hi", stream_id="s")

    asyncio.run(queue())
    write_app(dsn)
    before = here("export", "--dsn", dsn).ok().out
    for line in READING:
        here(*line.split(), "--app", "myapp:app").ok()
    assert here("export", "--dsn", dsn).ok().out == before


def test_reading_leaves_the_metrics_port_and_the_embedding_model_to_the_service(here, write_app):
    ask(here)
    with socket.create_server(("127.0.0.1", 0)) as service:
        write_app(metrics_port=service.getsockname()[1], embeddings="./absent")
        for line in READING[:-1]:
            here(*line.split(), "--app", "myapp:app").ok()


def test_an_export_is_opened_by_a_copy_of_the_application(here, write_app, tmp_path, monkeypatch):
    turn = ask(here)
    here("export", "-o", "bug.jsonl").ok()
    write_app("unused.db", name="shop")
    opened, enter = [], Turnlog.__aenter__
    monkeypatch.setattr(Turnlog, "__aenter__", lambda app: opened.append(app._inside.settings.name) or enter(app))
    lines = ["log --dsn", "usage --dsn", "replay", "request", "rerun", f"request {turn} --dsn"]
    for line in lines:
        here(*line.split(), "bug.jsonl", "--app", "myapp:app").ok()
    assert opened == ["shop"] * len(lines)
    assert not (tmp_path / "unused.db").exists()


def test_the_variable_is_the_default(here, write_app, monkeypatch):
    write_app("shop.db")
    turn = ask(here, "--app", "myapp:app")
    monkeypatch.setenv("TURNLOG_APP", '"myapp:app"\r')
    found = here("log").ok()
    assert turn in found.out and found.err == ""
    monkeypatch.setenv("TURNLOG_APP", "shop")
    assert "TURNLOG_APP takes MODULE:ATTR" in here("log").error(2)
    assert turn in here("log", "--app", "myapp:app").ok().out


def test_its_event_classes_read_a_database_and_an_export(here, tmp_path):
    source = """
from typing import ClassVar
from turnlog import Turnlog
from turnlog.events import Event

class Cited(Event):
    type: ClassVar[str] = "docs.cited"
    document_id: int
    %s

app = Turnlog(events=[Cited])
"""

    async def record(app, event):
        async with app:
            await app.as_user("t", "u").record(event, stream_id="s")
            return [logged.reference async for logged in app.events()][-1]

    ask(here, "--user-id", "u")
    exec(source % "", before := {"__name__": "before"})
    reference = asyncio.run(record(before["app"], before["Cited"](document_id=7)))
    here("export", "-o", "bug.jsonl").ok()
    (tmp_path / "myapp.py").write_text(source % "shelf: str = 'added later'")
    for dsn in ("turnlog.db", "bug.jsonl"):
        assert "added later" not in here("replay", reference, "--dsn", dsn).ok().out
        assert "added later" in here("replay", reference, "--dsn", dsn, "--app", "myapp:app").ok().out
