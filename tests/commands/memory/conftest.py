import pytest

from tests.support.memory import Chat


@pytest.fixture
def chat():
    return Chat()


@pytest.fixture
async def app(make_app, chat):
    return await make_app(model=chat.model, enable_hms=True)


@pytest.fixture
def ada(app):
    return app.as_user("north", "ada")
