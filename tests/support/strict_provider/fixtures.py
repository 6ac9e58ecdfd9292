"""Fixtures for tests against the strict provider."""

import pytest

from tests.support.strict_provider.server import WIRES, StrictProvider


@pytest.fixture
def provider():
    with StrictProvider() as running:
        yield running


@pytest.fixture(params=WIRES)
def wire(request):
    return request.param
