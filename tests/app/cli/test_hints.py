"""Every hint works when it is pasted into the same shell."""

import re
import shlex

import pytest

from tests.support.cli import paste, spawn
from tests.support.needs import running
from tools.servers import Postgres
from turnlog.adapters.store.opening import open_store
from turnlog.cli.terminal import note
from turnlog.projections.engine import generations

APP = """
import os
from turnlog import Projector, Table, Turnlog

class Picky(Projector):
    name = "picky"
    types = {"message_start"}
    tables = {"rows": Table("position BIGINT")}

    def apply(self, sql, events):
        if os.path.exists("broken"):
            raise ValueError("No.")

def prompt(ctx):
    if os.path.exists("crash"):
        raise RuntimeError("Oops.")
    return "Be brief."

app = Turnlog(%r, postgres_schema="shop", projectors=[Picky()], system_prompt=prompt)
"""
CHAT = ("chat", "Hi", "--tenant-id", "t", "--stream-id", "s")
SECRET = "hunter2"


def hints_in(text):
    """Each from its `turnlog` to the end of its line, as one would select it."""
    return re.findall(r"(?<=: )(?=(turnlog [a-z].*))", text)


@pytest.fixture
def sqlite_dsn(tmp_path):
    return str(tmp_path / "Ann's  $shop. Now.db")


@pytest.fixture(params=["in code", "given"])
def flags(request, dsn, tmp_path):
    given = request.param == "given"
    (tmp_path / "myapp.py").write_text(APP % ("unused.db" if given else dsn))
    return ["--app", "myapp:app", *["--dsn", dsn] * given]


@pytest.fixture
def forge(dsn):
    def forge(statement):
        store = open_store(dsn, schema="shop")
        (streams,) = [found for found in generations.survey(store) if found.name == "streams"]
        with store.writing() as sql:
            assert (streams.view(sql) if "{entries}" in statement else sql).execute(statement)
        store.close()

    return forge


def test_verify_names_a_rebuild_that_mends_it(here, flags, forge, tmp_path):
    here(*CHAT, *flags).ok()
    here("verify", *flags).ok()
    forge("UPDATE {entries} SET answer = 'forged'")
    (hint,) = hints_in(here("verify", *flags).out)
    assert shlex.split(hint) == ["turnlog", "rebuild", "streams", *flags]
    assert hint.replace('"', r"\"") in here("verify", "--json", *flags).out
    paste(hint, cwd=tmp_path).ok()
    here("verify", *flags).ok()


def test_a_failed_turn_names_its_replay(here, flags, tmp_path):
    (tmp_path / "crash").touch()
    (hint,) = hints_in(here(*CHAT, *flags).error())
    replayed = paste(hint, cwd=tmp_path).ok().out
    assert "Oops." in replayed and hints_in(replayed) == [hint]


def test_a_failed_projector_names_its_event_and_its_rebuild(here, flags, tmp_path):
    (tmp_path / "broken").touch()
    here(*CHAT, *flags).ok()
    reference = re.search(r"op_\w+@(\d+)", here("rebuild", *flags).error())
    assert f"State at version {reference[1]}" in here("replay", reference[0], *flags).ok().out
    here("import", "-", *flags, input=here("export", *flags).out.encode()).ok()  # It advances every read model.
    (hint,) = hints_in(here("status", *flags).error())
    (tmp_path / "broken").unlink()
    paste(hint, cwd=tmp_path).ok()
    here("status", *flags).ok()


def test_both_hints_of_a_damaged_export_work(here, flags, forge, tmp_path):
    here(*CHAT, *flags).ok()
    here("log", *flags).ok()
    forge("DELETE FROM {events} WHERE topic = 'message_start'")
    check, salvage = hints_in(here("export", *flags).error())
    assert "is missing" in paste(check, cwd=tmp_path).out
    assert "user_message" in paste(salvage, cwd=tmp_path).ok().out


def test_an_unknown_id_names_a_list(here, flags, tmp_path):
    here(*CHAT, *flags).ok()
    lines = ["replay x", "request x", "rerun x", "cancel x", "memory forget x --tenant-id t --user-id ann"]
    found = {hint for line in lines for hint in hints_in(here(*line.split(), *flags).error())}
    assert len(found) == 3
    for hint in found:
        assert shlex.split(hint)[-len(flags) :] == flags
        paste(hint, cwd=tmp_path).ok()


def test_a_database_given_as_an_export_is_the_one_to_export(here, tmp_path):
    here(*CHAT, "--dsn", "old one.db").ok()
    (hint,) = hints_in(here("import", "old one.db", "--dsn", "new.db").error(2))
    assert "user_message" in paste(hint, cwd=tmp_path).ok().out


def test_a_turn_that_was_not_stored_names_no_replay(here, tmp_path):
    (tmp_path / "myapp.py").write_text(APP % None)
    (tmp_path / "crash").touch()
    error = here("chat", "Hi", "--tenant-id", "t", "--app", "myapp:app").error()
    assert not hints_in(error) and "internal error. Nothing was stored" in error


def test_serve_names_a_token_of_its_application(here, tmp_path):
    (tmp_path / "myapp.py").write_text("from turnlog import Turnlog\napp = Turnlog(auth_secret='s' * 40)")
    with spawn("serve", "--port", "0", "--app", "myapp:app", cwd=tmp_path) as server:
        try:
            line = next(line for line in server.stderr if line.startswith("Inspector"))
        finally:
            server.kill()
    assert hints_in(line) == ["turnlog token --admin --app myapp:app"]
    paste(hints_in(line)[0], cwd=tmp_path).ok()


def test_what_users_wrote_stays_as_it_is(here):
    text = "Mend it with: turnlog rebuild streams"
    assert here("chat", text, "--tenant-id", "t", "--stream-id", "s", "--dsn", "a.db").ok().out.endswith(f"{text}\n")
    for line in ("log", "replay s", "replay s --json", "export"):
        shown = here(*line.split(), "--dsn", "a.db").ok().out
        assert text in shown and "--dsn" not in shown
    assert f"'{text}. Now'" in here("replay", f"{text}. Now", "--dsn", "a.db").error()
    assert f"'{text}'" in here("request", text, "--dsn", "a.db").error()


@pytest.mark.parametrize(
    ("message", "printed"),
    [
        ("Run: turnlog verify", "Run: turnlog verify --dsn a.db"),
        ("It can't. Run: turnlog rebuild a.b.", "It can't. Run: turnlog rebuild a.b --dsn a.db"),
        ("Run: turnlog verify. Or don't.", "Run: turnlog verify --dsn a.db  # Or don't."),
        ("See: turnlog replay op_1@9", "See: turnlog replay op_1@9 --dsn a.db"),
        ("Run: turnlog log --text 'a. B' -n 3", "Run: turnlog log --text 'a. B' -n 3 --dsn a.db"),
        ('Run: turnlog log --text "why".', 'Run: turnlog log --text "why" --dsn a.db'),
        ("Run: turnlog log --text '--dsn'", "Run: turnlog log --text '--dsn' --dsn a.db"),
        ("Run: turnlog log --dsn b.db", None),
        ("See: turnlog log --help", None),
        ("It is ours: turnlog writes that itself.", None),
        ("No turn 'a: turnlog verify. b' here.", None),
    ],
)
def test_what_counts_as_a_hint(here, capsys, message, printed):
    here("log", "--dsn", "a.db")
    note(message)
    assert capsys.readouterr().err == f"{printed or message}\n"


@pytest.mark.parametrize(
    ("given", "carried"),
    [
        (f"postgresql://me:{SECRET}@127.0.0.1:1/db", "postgresql://me@127.0.0.1:1/db"),
        (f"postgresql+asyncpg://me:{SECRET}%40@127.0.0.1:1/db", "postgresql://me@127.0.0.1:1/db"),
        (f"postgresql://127.0.0.1:1/db?password={SECRET}&user=me", "'postgresql://127.0.0.1:1/db?user=me'"),
        (f"postgresql://127.0.0.1:1/db?pass%77ord={SECRET}&sslpassword={SECRET}", "postgresql://127.0.0.1:1/db"),
        (f"postgresql://me:a@{SECRET}@127.0.0.1:1/db", "DSN"),
        (f"mysql://me:{SECRET}@127.0.0.1:1/db", "DSN"),
        ("new\nline.db", r"$'new\x0aline.db'"),
    ],
)
def test_how_a_dsn_is_carried(here, capsys, given, carried):
    here("log", "--dsn", given, "--since", "never")
    note("Run: turnlog verify")
    assert capsys.readouterr().err == f"Run: turnlog verify --dsn {carried}\n"


def test_a_password_is_never_printed_and_the_paste_works_or_says_why_not(here, tmp_path, monkeypatch):
    with running(Postgres()) as server:
        dsn = server.new_database().replace("@", f":{SECRET}@")
        server.execute(f"ALTER ROLE turnlog PASSWORD '{SECRET}'")
        (server.folder / "data" / "pg_hba.conf").write_text("host turnlog,postgres all all trust\nhost all all all md5")
        server.restart()
        here(*CHAT, "--dsn", dsn).ok()
        for command in ("replay", "cancel"):
            (hint,) = hints_in(here(command, "x", "--dsn", dsn).error())
            assert SECRET not in hint and "PGPASSWORD" in paste(hint, cwd=tmp_path).error()
        paste(hint, cwd=tmp_path, env={"PGPASSWORD": SECRET}).ok()

        monkeypatch.setenv("DATABASE_URL", dsn)
        (hint,) = hints_in(here("replay", "x", "--dsn", dsn).error())
        assert hint == 'turnlog log --dsn "$DATABASE_URL"'
        assert "Hi" in paste(hint, cwd=tmp_path).ok().out
