from tests.support.strategy_fixtures import *  # noqa: F403
