"""`turnlog request` and `turnlog rerun`, on turns that `turnlog chat` made against the strict provider."""

import hashlib
import shutil
from types import SimpleNamespace

import pytest

from tests.support.cli import turnlog
from tests.support.strict_provider import Call, Fail, HttpError, StrictProvider, Thinking

APP = '''
import os
from turnlog import Turnlog

def status(order: int) -> str:
    """Where an order is."""
    with open("ran.txt", "a") as file:
        file.write("ran")
    return "On its way."

prompt = os.getenv("SHOP_PROMPT", "Be brief.")
app = Turnlog("shop.db", model="anthropic/claude-haiku-4-5", tools=[status], system_prompt=prompt)
'''


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "shop.py").write_text(APP)
    replies = ["Let me", Fail()], [Thinking("hm"), Call("status", {"order": 17})], "It is \x1b[2J[red]coming."
    with StrictProvider(*replies) as provider:

        def run(*args, **env):
            return turnlog(*args, cwd=folder, env=env)

        asked = run("chat", "Where is 17?", "--tenant-id", "t1", "--app", "shop:app", "--json", **provider.env)
        yield SimpleNamespace(run=run, turn=asked.json()["operation_id"], provider=provider, folder=folder)


def test_request_prints_what_the_provider_received(shop):
    assert shop.run("request", shop.turn, "--dsn", "shop.db").json() == shop.provider.requests[2].body
    first = shop.run("request", shop.turn, "--dsn", "shop.db", "--attempt", "1", "--json")
    assert first.json_lines() == [shop.provider.requests[0].body]


def test_rerun_needs_no_key_and_changes_nothing(shop):
    before, calls = hashlib.sha256((shop.folder / "shop.db").read_bytes()).digest(), len(shop.provider.requests)
    assert shop.run("rerun", shop.turn, "--app", "shop:app").ok().out == "No difference.\n"
    assert shop.run("rerun", shop.turn, "--dsn", "shop.db", "--json").json()["ok"] is True
    assert hashlib.sha256((shop.folder / "shop.db").read_bytes()).digest() == before
    assert ((shop.folder / "ran.txt").read_text(), len(shop.provider.requests)) == ("ran", calls)
    assert not (shop.folder / "turnlog.db").exists()


def test_rerun_points_at_a_changed_prompt(shop):
    result = shop.run("rerun", shop.turn, "--app", "shop:app", SHOP_PROMPT="Be thorough.")
    assert result.code == 1 and "the system prompt of request 2" in result.out  # The first attempt failed.
    assert result.out.endswith("-Be brief.\n+Be thorough.\n")


@pytest.mark.slow
def test_a_live_rerun_shows_both_answers_and_costs(shop):
    shop.provider.queue(Call("status", {"order": 17}), "Soon.")
    live = ("rerun", shop.turn, "--dsn", "shop.db", "--model", "openai/gpt-4.1")
    out = shop.run(*live, COLUMNS=120, **shop.provider.env).ok().out
    rows = {line.split()[0]: line for line in out.splitlines() if line.strip()}
    assert "[red]coming." in rows["answer"] and "Soon." in rows["answer"] and "\x1b" not in out
    assert rows["cost"].count("$0.000") == 2 and "On its way." in shop.provider.requests[-1].text


@pytest.mark.slow
def test_a_live_model_that_fails_exits_1(shop):
    shop.provider.queue(HttpError(404, "No such model."))
    result = shop.run("rerun", shop.turn, "--dsn", "shop.db", "--model", "openai/none", **shop.provider.env)
    assert result.code == 1 and "No such model." in result.err


@pytest.mark.slow
def test_both_read_an_export_with_no_database(shop, tmp_path):
    (tmp_path / "bug.jsonl").write_text(shop.run("export", shop.turn, "--dsn", "shop.db").ok().out, encoding="utf-8")
    shutil.copy(shop.folder / "shop.py", tmp_path)
    assert turnlog("request", "bug.jsonl", cwd=tmp_path).json() == shop.provider.requests[2].body
    assert turnlog("rerun", shop.turn, "--dsn", "bug.jsonl", "--app", "shop:app", cwd=tmp_path).ok()
    assert not list(tmp_path.glob("*.db*"))


@pytest.mark.slow
@pytest.mark.parametrize("command", ["request", "rerun"])
def test_a_wrong_call_gets_one_line(shop, command):
    assert "turnlog log --dsn" in shop.run(command, "op_none", "--dsn", "shop.db").error()
    assert "none.db" in shop.run(command, shop.turn, "--dsn", "none.db").error()
    assert "--dsn" in shop.run(command, "shop.db").error(2)
