import pytest

from tests.support.strict_provider import WIRES
from tests.support.strict_provider.scenario import Scenario

# The store knows nothing of wire formats, so the quick run tries one of them on PostgreSQL.
PLACES = [
    pytest.param((store, wire), id=f"{store}-{wire}", marks=[pytest.mark.slow] * (store == "postgres" and index > 0))
    for store in ("sqlite", "postgres")
    for index, wire in enumerate(WIRES)
]


@pytest.fixture(params=PLACES)
def place(request):
    store, wire = request.param
    return request.getfixturevalue(f"{store}_dsn"), wire


@pytest.fixture
async def chat(place, provider, connect, open_app):
    return Scenario(*place, provider, connect, open_app)
