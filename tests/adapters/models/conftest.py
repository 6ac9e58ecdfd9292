import pytest

from tests.support.strict_provider.fixtures import provider, wire  # noqa: F401


@pytest.fixture
async def connect(provider):  # noqa: F811
    """Makes models that reach the provider, and closes them."""
    models = []

    def make(*args, **options):
        models.append(provider.model(*args, **options))
        return models[-1]

    yield make
    for model in models:
        await model.aclose()
