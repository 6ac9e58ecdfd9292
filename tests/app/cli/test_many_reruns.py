"""`turnlog rerun --last`, on turns that were recorded through an SDK."""

import asyncio
import hashlib
import json
import os
import pty
import re
import runpy
import signal
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.app.cli.reference import commands
from tests.support.cli import paste, spawn, turnlog
from tests.support.strict_provider import Call, HttpError, StrictProvider
from turnlog.application import derive
from turnlog.cli import rerun_batch

APP = '''
import asyncio, atexit, os, sys
from turnlog import Turnlog, ToolError, tool

def status(order: int) -> str:
    """Where an order is."""
    assert os.getenv("RECORDING"), "A tool ran."
    if order == 3:
        raise ToolError("No such order.")
    return "On its way."

@tool(needs_approval=True)
def refund() -> str:
    return "Done."

def shop(prompt="Be brief."):
    return Turnlog("shop.db", model="anthropic/claude-haiku-4-5", tools=[status, refund], system_prompt=prompt)

async def stalling(ctx):
    if ctx.message == "Order 3":
        print("stalled", file=sys.stderr, flush=True)
        await asyncio.Event().wait()
    return "Be brief."

app, stalls = shop(), shop(stalling)
kinder = shop(lambda ctx: "Be \\x1b[2Jkind." if ctx.message in ("Order 1", "Order 2") else "Be brief.")

def polite(result):
    return "Rude: turnlog erase \\x1b[2J[red]" if result.rerun.tool_calls[0].arguments["order"] == 4 else True

def noisy(result):
    print("print")
    os.write(1, b"write\\n")
    atexit.register(print, "exit")
    return polite(result)
'''


def respond(received):
    if received.follows_tools:
        return "Soon."
    number = re.findall(r"Order (\d)", received.text)
    return Call("status", {"order": int(number[-1])}) if number else Call("refund", {})


async def record(folder, dsn):
    """Orders 1 to 4 of the tenant `shop`, and a turn of another that still waits."""
    async with derive(runpy.run_path(str(folder / "myapp.py"))["app"], dsn=dsn) as app:
        ids = []
        for number in range(1, 5):
            client = app.as_user("shop", f"u{number % 2}")
            ids.append((await client.ask(f"Order {number}", "chat", metadata={"n": number})).operation_id)
        await client.rate(ids[1], "down")
        ids.append((await app.as_user("other", "u").ask("Refund me")).operation_id)
        await app.export(to=folder / "shop.jsonl.gz", tenant_id="shop")
        await app.log()
        return ids


def recorded(folder, dsn, provider):
    (folder / "myapp.py").write_text(APP)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**provider.env, "RECORDING": "1"}.items():
            patch.setenv(name, value)
        return asyncio.run(record(folder, dsn))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with StrictProvider(respond=respond) as provider:
        yield SimpleNamespace(folder=folder, provider=provider, ids=recorded(folder, str(folder / "shop.db"), provider))


@pytest.fixture
def rerun(here, shop, monkeypatch):
    monkeypatch.chdir(shop.folder)
    return lambda *args: here("rerun", *args)


def lines(result):
    return [json.loads(line) for line in result.out.splitlines()]


def test_it_sums_up_by_kind_and_each_command_shows_a_turn(here, tmp_path, dsn, shop):
    ids = recorded(tmp_path, dsn, shop.provider)
    calls = len(shop.provider.requests)
    same = here("rerun", "--last", 200, "--tenant-id", "shop", "--app", "myapp:app", "--dsn", dsn).ok()
    assert same.out.startswith("4 turns: 4 ok, 0 not ok.\nCost of the 4 turns that ran: recorded $0.000")

    result = here("rerun", "--last", 200, "--app", "myapp:kinder", "--check", "myapp:polite", "--dsn", dsn)

    assert result.code == 1 and "5 turns: 1 ok, 4 not ok." in result.out
    table = [re.split(r"  +", line) for line in result.out[result.out.index("KIND") :].splitlines()[1:4]]
    assert table == [
        ["the system prompt", "2", "no", ids[1]],
        ["could not be rerun", "1", "no", ids[4]],
        ["the check failed", "1", "no", ids[3]],
    ]
    assert f"{ids[4]}  it has not ended" in result.out and "    +Be \\x1b[2Jkind.\n" in result.out
    assert f"{ids[3]}  Rude: turnlog erase \\x1b[2J[red]\n" in result.out and "\x1b" not in result.out
    shown = [here(*line.split()[3:]).out for line in result.out.splitlines() if "See one" in line]
    assert "-Be brief." in shown[0] and "Refund me" in shown[1] and "No difference.\nCheck: Rude" in shown[2]
    assert len(shop.provider.requests) == calls


def test_json_is_all_that_reaches_stdout_and_the_database_is_untouched(shop):
    before = hashlib.sha256((shop.folder / "shop.db").read_bytes()).digest()
    result = turnlog("rerun", "--last", 0, "--app", "myapp:app", "--check", "myapp:noisy", "--json", cwd=shop.folder)
    found = {line["operation_id"]: line for line in lines(result)}
    assert result.code == 1 and [found[key]["ok"] for key in shop.ids] == [True, True, True, False, False]
    assert [found[key]["problem"] for key in shop.ids[2:]] == [None, "check_failed", "not_rerun"]
    assert len({tuple(line) for line in found.values()}) == 1 and found[shop.ids[0]]["recorded"]["text"] == "Soon."
    assert all(word in result.err for word in ("print", "write", "exit", "5 turns: 3 ok"))
    assert hashlib.sha256((shop.folder / "shop.db").read_bytes()).digest() == before


def test_it_has_every_filter_of_log():
    found = {path: {name for it in command.params for name in it.opts} for path, command in commands()}
    assert found["turnlog log"] <= found["turnlog rerun"]


@pytest.mark.parametrize(
    ("flags", "orders"),
    [
        ("--last 3 --tenant-id shop", [2, 3, 4]),
        ("--last 0 --status completed", [1, 2, 3, 4]),
        ("--user-id u1 --stream-id chat --since 1d --until 2999-01-01", [1, 3]),
        ("--tool status --tool-failed", [3]),
        ("--rating down --recorded-model haiku", [2]),
        ("--metadata n=4 --text order", [4]),
    ],
)
def test_the_filters_pick_the_turns(rerun, shop, monkeypatch, flags, orders):
    monkeypatch.setattr(rerun_batch, "_PAGE", 2)
    found = rerun(*flags.split(), "--dsn", "shop.db", "--json").json_lines()
    assert sorted(shop.ids.index(line["operation_id"]) + 1 for line in found) == orders


def test_without_last_it_says_that_it_left_some_out(rerun, monkeypatch):
    monkeypatch.setattr("turnlog.cli.rerun._USUAL_LAST", 3)
    result = rerun("--tenant-id", "shop", "--app", "myapp:app").ok()
    assert "3 turns: 3 ok" in result.out and "--last 0" in result.err


def test_it_reads_an_export(rerun):
    assert "4 turns: 4 ok" in rerun("--last", 9, "--dsn", "shop.jsonl.gz", "--app", "myapp:app").ok().out
    assert "--app myapp:kinder --dsn shop.jsonl.gz" in rerun("shop.jsonl.gz", "--last", 9, "--app", "myapp:kinder").out


def test_one_turn_takes_a_check_too(rerun, shop):
    flags = ("--app", "myapp:app", "--check", "myapp:polite")
    assert rerun(shop.ids[0], *flags).ok().out == "No difference.\nCheck: passed.\n"
    result = rerun(shop.ids[3], *flags, "--json")
    assert (result.code, lines(result)[0]["ok"], lines(result)[0]["difference"]) == (1, False, None)


def test_a_live_run_first_counts_its_calls_and_ends_with_both_costs(rerun, shop, monkeypatch):
    with StrictProvider(respond=respond) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        live = ("--last", 3, "--app", "myapp:app", "--concurrency", 1, "--model")
        said = rerun(*live, "openai/gpt-4.1", "--dry-run").ok().err
        assert "3 turns would make about 4 calls to openai/gpt-4.1" in said and not provider.requests

        provider.queue(HttpError(404, "No such model."), "Ask later.")
        result = rerun(*live, "openai/gpt-4.1")
        assert result.code == 1 and result.err.startswith("Rerunning 3 turns will make about 4 calls")
        assert re.search(rf"{shop.ids[3]}  .*No such model", result.out)
        assert re.search(rf"other tool calls +1  yes  {shop.ids[2]}", result.out)
        assert re.search(r"recorded \$0\.000\d+, rerun \$0\.000\d+\.\n", result.out)

        asked = len(provider.requests)
        result = rerun("--tenant-id", "shop", *live, "openai/unlisted").ok()
        assert "about 6 calls" in result.err and len(provider.requests) == asked + 6
        assert "rerun unknown (no price is known)" in result.out


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--last 5 --tenant-id nobody --json", 1, "No turn matches"),
        ("", 2, "--last N"),
        ("op_1 --last 5", 2, "one or the other"),
        ("op_1 --dry-run", 2, "for many turns"),
        ("--last 5 --status done", 2, "Choose among"),
        ("--last 5 --concurrency 0", 2, "from 1 to 100"),
        ("--last 5 --timeout nan", 2, "above 0"),
        ("--last 5 --check myapp:shop.nothing", 2, "has no shop.nothing"),
        ("--last 5 --model openai/gpt-4.1", 2, "OPENAI_API_KEY"),
        ("--last 5 --check polite", 2, "MODULE:ATTR"),
        ("--last 5 --check myapp:app", 2, "takes (result)"),
    ],
)
def test_a_wrong_call_or_no_match_gets_one_line(rerun, flags, code, words):
    result = rerun(*flags.split(), "--app", "myapp:app")
    assert words in result.error(code) and not result.out


@pytest.mark.slow
def test_ctrl_c_sums_up_what_was_done(shop):
    with spawn("rerun", "--tenant-id", "shop", "--app", "myapp:stalls", "--concurrency", 1, cwd=shop.folder) as process:
        try:
            assert "stalled\n" in iter(process.stderr.readline, "")
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == 130 and "Traceback" not in err
    assert out.startswith("Stopped after 1 of 4 turns: 1 ok, 0 not ok.\n")


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_a_turn_that_hangs_is_named(shop):
    ours, theirs = pty.openpty()
    flags = ("--tenant-id", "shop", "--app", "myapp:stalls", "--timeout", 5)
    with spawn("rerun", *flags, cwd=shop.folder, env={"TERM": "xterm"}, stderr=theirs) as process:
        os.close(theirs)
        screen = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4_096):
                screen += chunk
        out = process.stdout.read()
    assert process.returncode == 1 and b"Rerunning" in screen and b"75%" in screen
    assert f"{shop.ids[2]}  The rerun had not ended after 5 s." in out
    assert "Order 3" in paste(re.search(r"See one: (.*)", out)[1], cwd=shop.folder).ok().out


@pytest.mark.parametrize("flag", ["--text", "--tool", "--recorded-model", "--since", "--tenant-id", "--model"])
def test_a_blank_value_is_refused(rerun, flag):
    for blank in ("", " "):
        assert f"{flag} is blank" in rerun("--last", 5, flag, blank, "--app", "myapp:app").error(2)


def test_a_dry_run_has_a_json_line_for_each_turn(rerun, shop):
    found = lines(rerun("--last", 2, "--app", "myapp:app", "--dry-run", "--json").ok())
    assert found == [
        {"operation_id": shop.ids[4], "recorded_calls": 0},
        {"operation_id": shop.ids[3], "recorded_calls": 2},
    ]
