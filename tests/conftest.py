import gc
import os
import warnings
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
import structlog
from hypothesis import HealthCheck, settings

from tests.support.needs import missing, running
from tests.support.service import launch, make_service, serve  # noqa: F401
from tools.servers import Postgres, Redis

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

OUTSIDE_SETTINGS = ("TURNLOG_", "ANTHROPIC_", "OPENAI_", "GEMINI_", "GOOGLE_API_KEY", "OLLAMA_", "OTEL_")


def pytest_collection_finish():
    """The SDKs that the tests import are so large that walking them would take much of the run."""
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


@pytest.fixture(autouse=True)
def own_garbage(request):
    """A test for which warnings are errors must not fail on a socket that an earlier test left to the collector."""
    if any(mark.args == ("error",) for mark in request.node.iter_markers("filterwarnings")):
        with warnings.catch_warnings(action="ignore"):
            gc.collect()


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """No test may pick up a developer's database or keys."""
    for name in [name for name in os.environ if name.startswith(OUTSIDE_SETTINGS)]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def own_logging():
    """`capture_logs` leaves structlog configured, and it would then print every line into a later test's stdout."""
    yield
    structlog.reset_defaults()


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        missing("the recordings in ../shared/data are absent")
    return folder


@pytest.fixture(scope="session")
def postgres():
    """Shared by all tests. One that stops or restarts PostgreSQL starts its own."""
    with running(Postgres()) as server:
        yield server


@pytest.fixture
def redis_server():
    with running(Redis()) as server:
        yield server


@pytest.fixture
def sqlite_dsn(tmp_path):
    return f"sqlite:///{tmp_path / 'chat.db'}"


@pytest.fixture
def postgres_dsn(postgres):
    dsn = postgres.new_database()
    yield dsn
    postgres.drop_database(dsn)


@pytest.fixture(params=["sqlite", "postgres"])
def dsn(request):
    """An empty database, of each kind in turn."""
    return request.getfixturevalue(f"{request.param}_dsn")


@pytest.fixture
async def open_app():
    """`await open_app(dsn, **arguments)` gives an open application, which closes when the test ends."""
    from turnlog import Turnlog

    async with AsyncExitStack() as stack:

        async def open_one(dsn, **arguments):
            quick = {"retry_seconds": 0.01, "drain_seconds": 0}
            return await stack.enter_async_context(Turnlog(dsn, **{**quick, **arguments}))

        yield open_one


@pytest.fixture
def make_app(dsn, open_app):
    """`await make_app(**arguments)` opens an application on `dsn`. A second one stands for another process."""
    return lambda **arguments: open_app(dsn, **arguments)
