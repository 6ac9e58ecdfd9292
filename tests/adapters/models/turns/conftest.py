import itertools

import pytest

from tests.support.strict_provider import WIRES
from tests.support.strict_provider.scenario import Scenario

# A store knows nothing of wire formats, so the quick run tries each store with one.
QUICK = [("sqlite", "chat"), ("postgres", "anthropic")]
PLACES = [
    pytest.param(place, id="-".join(place), marks=() if place in QUICK else pytest.mark.slow)
    for place in itertools.product(("sqlite", "postgres"), WIRES)
]


@pytest.fixture(params=PLACES)
def place(request):
    store, wire = request.param
    return request.getfixturevalue(f"{store}_dsn"), wire


@pytest.fixture
async def chat(place, provider, connect, open_app):
    return Scenario(*place, provider, connect, open_app)
