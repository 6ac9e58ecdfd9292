import pytest

from tests.support.strategy_fixtures import *  # noqa: F403


@pytest.fixture
async def service(serve, app):
    return await serve(app)


@pytest.fixture
def api(service):
    return service.as_user("lab", "ada")
