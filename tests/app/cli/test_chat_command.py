import json
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.cli import COMMAND, Result, environment, spawn, turnlog
from tests.support.strict_provider import WIRES, HttpError, Stall, StrictProvider, Text, Thinking

CHAT = ("chat", "--tenant-id", "t1")
SHOP = """
from turnlog import Domain, Turnlog, tool
from turnlog.testing import ScriptedModel, ToolCall

@tool(needs_approval={approval})
def refund(order_id: str) -> str:
    "Pay an order back."
    return "paid " + order_id

async def script(request):
    if request.messages[-1].role == "user":
        yield ToolCall("refund", dict(order_id="17"))
    else:
        yield request.system + " " + request.messages[-1].parts[0].result

app = Turnlog(model=ScriptedModel(script), domains=[Domain("shop", "Be kind.", [refund])])
"""


@pytest.fixture
def provider(monkeypatch):
    with StrictProvider() as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        yield running


def test_the_answer_is_all_that_is_printed_and_nothing_is_stored(here, tmp_path):
    assert here(*CHAT, "Hi there") == Result(0, "[mock] Responding to: Hi there\n", "")
    assert list(tmp_path.iterdir()) == []


def test_json_gives_the_outcome_whose_ids_lead_to_the_turn(here, dsn):
    outcome = here(*CHAT, "Hi", "--json", "--dsn", dsn, "--user-id", "ada").json()
    assert (outcome["text"], outcome["runtime"], outcome["user_id"]) == ("[mock] Responding to: Hi", "platform", "ada")
    first, *_, last = here("replay", outcome["operation_id"], "--dsn", dsn, "--json").json_lines()
    assert (first["data"]["stream_id"], last["data"]["status"]) == (outcome["stream_id"], "completed")


@pytest.mark.parametrize("wire", WIRES)
def test_a_conversation_goes_on_with_its_history_and_its_model(here, provider, wire):
    provider.queue([Thinking("Let me see."), Text("Hello, ", "Ada.")], "Ada.")
    first = here(*CHAT, "I am Ada", "--stream-id", "s", "--model", provider.spec(wire))
    assert first == Result(0, "Hello, Ada.\n", "Let me see.\n")
    assert here(*CHAT, "Who am I?", "--stream-id", "s").ok().out == "Ada.\n"
    assert "I am Ada" in provider.requests[1].text and not provider.rejections


def test_an_answer_cannot_drive_the_terminal(here):
    text = "\x1b[2J[red]x[/red]\u202e\x9b"
    assert here(*CHAT, text).ok().out == "[mock] Responding to: \\x1b[2J[red]x[/red]\\u202e\\x9b\n"
    printed = here(*CHAT, text, "--json")
    assert printed.out.strip().isprintable() and printed.json()["text"].endswith(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_message_may_come_from_stdin(here, encoding):
    assert here(*CHAT, "-", input="Ça\r\nva\r\n".encode(encoding)).ok().out == "[mock] Responding to: Ça\nva\n"


def test_an_application_lends_its_model_and_domains(here, tmp_path):
    (tmp_path / "myapp.py").write_text(SHOP.format(approval=False))
    result = here(*CHAT, "Refund", "--app", "myapp:app", "--domain", "shop")
    assert result == Result(0, "Be kind. paid 17\n", '[refund {"order_id": "17"}]\n[ok] paid 17\n')


def test_with_no_terminal_nothing_is_approved(here, tmp_path):
    (tmp_path / "myapp.py").write_text(SHOP.format(approval=True))
    assert "waits for an approval" in here(*CHAT, "Refund", "--app", "myapp:app", "--domain", "shop").error()


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["Hi", "--model", "gpt"], "Unknown model 'gpt'. Use mock, anthropic"),
        (["Hi", "--model", ""], "Unknown model ''"),
        (["Hi", "--model", "openai"], "Use openai/MODEL"),
        (["Hi", "--model", "anthropic", "--stream-id", "s"], "Set ANTHROPIC_API_KEY"),
        (["Hi", "--model", "openai/gpt-4.1"], "Set OPENAI_API_KEY"),
        (["Hi", "--domain", "law"], "Unknown domain 'law'. Use generic, strategy"),
        ([" \n", "--stream-id", "s"], "The message is blank"),
        (["x" * 200_001, "--stream-id", "s"], "the limit is 200,000 (max_message_chars)"),
        (["Hi", "--stream-id", ""], "stream_id"),
        (["Hi", "--user-id", ""], "user_id"),
        (["Hi", "--dsn", "mysql://ada:hunter2@127.0.0.1/chat"], "can't use this DSN"),
        (["Hi", "--dsn", ""], "DSN"),
        (["Hi", "--app", "myapp"], "MODULE:ATTR"),
        (["Hi", "--app", "myapp:app"], "there is no module myapp"),
        (["Hi", "--app", "json:dumps"], "not a Turnlog"),
        (["Hi", "--modle", "mock"], "See: turnlog chat --help"),
        ([], "Missing argument 'QUERY'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_call_gives_one_line_and_leaves_no_file(here, tmp_path, args, cause):
    result = here(*CHAT, *args)
    assert cause in result.error(2) and "hunter2" not in result.err and result.out == ""
    assert list(tmp_path.iterdir()) == []


def test_a_wrong_setting_is_named(here, monkeypatch):
    monkeypatch.setenv("TURNLOG_LEASE_SECONDS", "soon")
    assert "TURNLOG_LEASE_SECONDS" in here(*CHAT, "Hi").error(2)


def test_a_database_that_refuses_gives_one_line_without_its_password(here, postgres_dsn):
    line = here(*CHAT, "Hi", "--dsn", postgres_dsn.replace("@", ":hunter2@", 1) + "_absent").error()
    assert "does not exist" in line and "hunter2" not in line


def test_a_foreign_file_is_refused_and_left_as_it_was(here, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("Buy milk\n")
    assert "notes.txt is not a turnlog database" in here(*CHAT, "Hi", "--dsn", notes.name).error()
    assert notes.read_text() == "Buy milk\n" and list(tmp_path.iterdir()) == [notes]


def test_another_programs_database_is_not_touched_by_reading(here, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE orders (id)")
    before = (tmp_path / "other.db").read_bytes()
    assert "not a turnlog database" in here("log", "--dsn", "other.db").error()
    assert (tmp_path / "other.db").read_bytes() == before


def test_a_failed_turn_exits_1_and_json_still_names_it(here, provider):
    provider.queue(HttpError(401, {"error": {"message": "Bad key", "type": "authentication_error"}}))
    result = here(*CHAT, "Hi", "--json", "--model", provider.spec("chat"))
    assert "key" in result.error() and json.loads(result.out)["status"] == "failed"


def test_a_disk_that_takes_no_more_gives_one_line_and_loses_nothing(here, tmp_path):
    kept = here(*CHAT, "Keep this", "--stream-id", "s", "--json").json()
    done = subprocess.run(
        [*COMMAND, *CHAT, "-", "--stream-id", "s"],
        cwd=tmp_path,
        env=environment({"PYTHONDONTWRITEBYTECODE": 1}),
        input="word " * 39_000,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert "full" in Result(done.returncode, done.stdout, done.stderr).error()
    assert here("replay", kept["operation_id"], "--json").json_lines()[-1]["data"]["status"] == "completed"
    here(*CHAT, "Again", "--stream-id", "s").ok()
    here("verify").ok()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_to_a_full_disk_gives_one_line(tmp_path):
    with open("/dev/full", "w") as full, spawn(*CHAT, "Hi", cwd=tmp_path, stdout=full) as process:
        assert (process.stderr.read(), process.wait()) == ("turnlog: No space left on device.\n", 1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
@pytest.mark.slow
def test_a_signal_cancels_the_turn_and_keeps_what_was_streamed(here, provider, tmp_path, number):
    provider.queue([Text("So far"), Stall()])
    args = (*CHAT, "Hi", "--stream-id", "s", "--model", provider.spec("chat"))
    with spawn(*args, cwd=tmp_path, env=provider.env, preexec_fn=_heed_ctrl_c) as process:
        try:
            assert process.stdout.read(6) == "So far"
        finally:
            process.send_signal(number)
        assert (process.stderr.read(), process.wait()) == ("", 130)
    data = {line["type"]: line["data"] for line in here("replay", "s", "--json").json_lines()}
    assert (data["assistant_message"]["text"], data["message_end"]["status"]) == ("So far", "cancelled")


def _heed_ctrl_c():
    """A test run in the background inherits an order to ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


HEAVY = {"anthropic", "openai", "fastapi", "starlette", "uvicorn", "psycopg", "redis", "mcp", "langgraph"}
HEAVY |= {"langchain_core", "onnxruntime", "numpy", "piper", "opentelemetry", "prometheus_client", "ag_ui", "jwt"}


@pytest.mark.parametrize(
    ("args", "also_absent"), [(["--help"], {"eventsourcing", "pydantic"}), ([*CHAT, "Hi", "--enable-hms"], set())]
)
def test_no_sdk_or_web_framework_is_imported(tmp_path, args, also_absent):
    lines = turnlog(*args, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": 1}).ok().err.splitlines()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "typer" in imported and not imported & (HEAVY | also_absent)
