import pytest

from tests.support.lifecycle import Parrot


@pytest.fixture
def parrot():
    return Parrot()


@pytest.fixture
async def app(make_app, parrot):
    return await make_app(**parrot.arguments)


@pytest.fixture
def ada(app):
    return app.as_user("north", "ada")
