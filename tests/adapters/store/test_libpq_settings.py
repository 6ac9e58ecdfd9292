"""The DSN, a service file and libpq's variables all come before our own defaults."""

from contextlib import closing

import pytest
from structlog.testing import capture_logs

from turnlog.adapters.store.opening import open_store

CHOSEN = {
    "application_name": "shop",
    "connect_timeout": "17",
    "keepalives_idle": "61",
    "keepalives_interval": "62",
    "keepalives_count": "7",
    "tcp_user_timeout": "64000",
}


def in_force(dsn):
    with closing(open_store(dsn)) as store, store.reading() as sql:
        options = {option.keyword.decode(): (option.val or b"").decode() for option in sql.connection.pgconn.info}
        return {**options, "application_name": sql.rows("SHOW application_name")[0][0]}


@pytest.fixture
def service_file(tmp_path, monkeypatch):
    path = tmp_path / "services.conf"
    path.write_text("[chat]\n" + "".join(f"{name}={value}\n" for name, value in CHOSEN.items()))
    monkeypatch.setenv("PGSERVICEFILE", str(path))


def test_our_defaults_fill_what_nobody_has_set(postgres_dsn):
    ours = {"application_name": "turnlog", "connect_timeout": "3", "tcp_user_timeout": "15000"}
    assert in_force(postgres_dsn).items() >= ours.items()
    assert in_force(f"{postgres_dsn}?fallback_application_name=shop")["application_name"] == "shop"


def test_variables_are_obeyed(postgres_dsn, monkeypatch):
    monkeypatch.setenv("PGAPPNAME", "shop")
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "17")
    assert in_force(postgres_dsn).items() >= {"application_name": "shop", "connect_timeout": "17"}.items()


def test_a_service_comes_after_the_dsn_and_before_the_variables(postgres_dsn, service_file, monkeypatch):
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "5")
    assert in_force(f"{postgres_dsn}?service=chat").items() >= CHOSEN.items()
    monkeypatch.setenv("PGSERVICE", "chat")
    assert in_force(f"{postgres_dsn}?keepalives_count=9").items() >= {**CHOSEN, "keepalives_count": "9"}.items()


@pytest.mark.parametrize("query", ["", "?client_encoding=LATIN1"])
def test_another_encoding_is_set_aside_with_a_notice(postgres_dsn, monkeypatch, query):
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    with capture_logs() as logs, closing(open_store(postgres_dsn + query)) as store, store.reading() as sql:
        assert sql.rows("SELECT length('é日'), ?", ["é日"]) == [(2, "é日")]
    assert [line["event"] for line in logs] == ["client_encoding_ignored"]


def test_a_stricter_statement_timeout_stands(postgres_dsn, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c statement_timeout=7s")
    with closing(open_store(postgres_dsn)) as store, store.reading() as sql:
        assert sql.rows("SHOW statement_timeout") == [("7s",)]
