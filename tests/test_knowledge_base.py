"""The SQLAlchemy example on PostgreSQL, as it would be deployed: a service with data rights, and the schema's owner."""

import asyncio
import itertools
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support.cli import environment
from tests.support.roles import run, service_dsn
from tests.support.turns import eventually
from tools.servers import accepts, free_port, wait_until

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


async def python(dsn, *arguments, code=0):
    variables = environment({"DATABASE_URL": dsn, "PYTHONDONTWRITEBYTECODE": "1"})
    command = [sys.executable, *map(str, arguments)]
    done = await asyncio.to_thread(subprocess.run, command, cwd=EXAMPLES, env=variables, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr * bool(code)


def turnlog(dsn, *arguments, code=0):
    return python(dsn, "-m", "turnlog", *arguments, "--app", "knowledge_base:chat", code=code)


@contextmanager
def serving(dsn):
    port, variables = free_port(), {"DATABASE_URL": dsn, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-m", "uvicorn", "knowledge_base:api", "--port", str(port), "--log-level", "warning"]
    with subprocess.Popen(command, cwd=EXAMPLES, env=environment(variables)) as server:
        try:
            wait_until(lambda: accepts(port), 120)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.fixture
async def deployed(postgres_dsn):
    """The owner's DSN, the service's, and a browser."""
    await python(postgres_dsn, "knowledge_base.py", "set-up")
    await turnlog(postgres_dsn, "migrate", "--check", code=1)
    await turnlog(postgres_dsn, "migrate")
    limited = service_dsn(postgres_dsn)
    with pytest.raises(Exception, match="permission denied"):
        run(limited, "CREATE TABLE mine (id INT)")
    await turnlog(limited, "migrate", "--check")
    with serving(limited) as url:
        async with httpx.AsyncClient(base_url=url, headers={"X-User": "ann"}, timeout=60) as browser:
            yield postgres_dsn, limited, browser


async def ask(browser, stream_id, user="ann"):
    message = {"message": "Can I return it?", "strategyId": stream_id, "mentions": [{"type": "document", "id": "2"}]}
    started = (await browser.post("/api/v1/chat", json=message, headers={"X-User": user})).raise_for_status().json()
    stream = await browser.get(f"/api/v1/operations/{started['operationId']}/subscribe", headers={"X-User": user})
    assert "event: docs.cited\n" in stream.text
    assert "access_checked" not in stream.text
    return started["operationId"]


async def most_cited(browser):
    return (await browser.get("/most-cited")).raise_for_status().json()


async def comes_to(browser, counts):
    async def is_there():
        return await most_cited(browser) == counts

    await eventually(is_there, 60)


async def test_the_join_never_fails_or_goes_back_through_rebuilds_under_load(deployed):
    owner, limited, browser = deployed
    turns, done, readings = itertools.count(), asyncio.Event(), []

    async def chat():
        while not done.is_set():
            await ask(browser, "help", user=f"user-{next(turns)}")

    async def read():
        counts = [0]
        while not done.is_set():
            counts.append((await most_cited(browser)).get("Returns", 0))
        assert counts == sorted(counts)
        readings.append(len(counts))

    def shown_table():
        return run(owner, "SELECT table_name FROM information_schema.view_table_usage WHERE table_name ~ 'citations'")[
            0
        ]

    async with asyncio.TaskGroup() as load:
        for work in (chat, chat, read, read):
            load.create_task(work())
        try:
            await eventually(lambda: most_cited(browser), 60)
            tables = {shown_table()}
            for _ in range(3):
                await turnlog(owner, "rebuild")
                tables.add(shown_table())
            assert (await turnlog(owner, "verify")).startswith("OK")
        finally:
            done.set()
    assert (len(tables), min(readings) > 20) == (4, True)
    await comes_to(browser, {"Returns": next(turns)})
    assert "as the schema's owner" in await turnlog(limited, "rebuild", code=1)


async def test_a_day_in_the_product_and_a_night_on_call(deployed):
    owner, limited, browser = deployed

    def complaints():
        return run(limited, "SELECT comment FROM complaints")

    async def rate(comment):
        body = {"rating": "down", "comment": comment}
        (await browser.post(f"/api/v1/operations/{turn}/rating", json=body)).raise_for_status()

    async def failed_at(kind):
        async def found():
            return run(owner, f"SELECT failed_at FROM turnlog_{kind}s WHERE failed_at IS NOT NULL")

        [(position,)] = await eventually(found, 60)
        assert f"stopped at position {position}" in await turnlog(limited, "status", code=1)
        return position

    turn = await ask(browser, "help")
    assert "We ship on weekdays." in await turnlog(limited, "request", turn)
    for _ in range(2):
        (await browser.post("/conversations/help/pins/2")).raise_for_status()
    await rate("Too short")
    await comes_to(browser, {"Returns": 1, "Shipping": 1})
    assert await eventually(complaints) == [("Too short",)]
    assert turn in await turnlog(limited, "log", "--rating", "down", "--text", "docs.cited")

    run(owner, "ALTER TABLE complaints ADD CHECK (comment != 'Refused')")
    await rate("Refused")
    await rate("Again")
    position = await failed_at("consumer")
    assert (
        json.loads(await turnlog(limited, "events", "--position", position, "--json"))["data"]["comment"] == "Refused"
    )
    await turnlog(limited, "skip", "complaints", "--position", position, "--reason", "The table refuses it.")
    await eventually(lambda: ("Again",) in complaints())

    [(table,)] = run(owner, "SELECT tablename FROM pg_tables WHERE tablename ~ '^turnlog_citations'")
    run(
        owner, f"INSERT INTO {table} SELECT n, 'stray', 1, 'nobody' FROM generate_series({position}, {position + 99}) n"
    )
    await ask(browser, "other")
    await failed_at("projection")
    assert "100 extra" in await turnlog(owner, "verify", "citations", "--diff", code=1)
    await turnlog(owner, "rebuild", "citations")
    await comes_to(browser, {"Returns": 2, "Shipping": 1})

    deleted = await browser.delete("/api/v1/streams/help")
    assert (deleted.status_code, deleted.headers.get("Turnlog-Erasure")) == (204, None)
    assert await most_cited(browser) == {"Returns": 1}
    await eventually(lambda: not complaints())
    await turnlog(owner, "verify")
    await turnlog(limited, "status")


async def test_its_projector_is_tested_with_no_application(tmp_path):
    check = """
from typing import ClassVar
from knowledge_base import Citations, DocumentCited
from turnlog.events import Event
from turnlog.testing import fold

class First(Event):
    type: ClassVar[str] = "docs.cited"
    document_id: int

events = [First(document_id=7), DocumentCited(document_id=8, cited_by="user")]
print(fold(Citations(), events).rows("SELECT document_id, cited_by FROM {citations} ORDER BY position"))
"""
    assert await python(f"sqlite:///{tmp_path}/unused.db", "-c", check) == "[(7, 'assistant'), (8, 'user')]\n"
    assert list(tmp_path.iterdir()) == []
