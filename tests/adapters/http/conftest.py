import pytest


@pytest.fixture
def quick_service(open_app, serve):
    """For rules that no store has a part in."""

    async def make(**arguments):
        return await serve(await open_app(":memory:", **arguments))

    return make
