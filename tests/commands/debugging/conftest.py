from tests.support.strict_provider.fixtures import provider, wire  # noqa: F401
