import pytest

from tests.adapters.http.processes.kitchen import APP
from tests.support.strict_provider.fixtures import provider  # noqa: F401
from tests.support.turns import assert_sound


@pytest.fixture
def start(launch, dsn):
    """A process of the kitchen application on `dsn`, whose leases are short."""
    return lambda *arguments, **settings: launch(
        "--dsn", dsn, "--app", APP, *arguments, **{"lease_seconds": 2} | settings
    )


@pytest.fixture
def start_strict(start, provider):  # noqa: F811
    """The same with Anthropic's SDK, against the strict provider."""
    return lambda: start("--model", provider.spec("anthropic"), env=provider.env)


@pytest.fixture
async def operator(make_app):
    return await make_app(worker=False)


@pytest.fixture
def goes_on(operator):
    """How each scenario ends: the conversation takes another message, and the log and read models are sound."""

    async def check(api, stream="s"):
        frames = await api.ask("And now?", stream)
        assert frames[-1].data["status"] == "completed", frames
        await assert_sound(operator)

    return check
