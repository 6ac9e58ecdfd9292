import pytest

from tests.support.fake_store import FakeStore
from turnlog.commands.runtime.repository import Repository
from turnlog.commands.runtime.writer import GroupWriter

LONGER_THAN_ANY_TEST = 3_600


@pytest.fixture
def store():
    return FakeStore()


@pytest.fixture
def announced():
    return []


@pytest.fixture
async def writer(store, announced):
    writer = GroupWriter(store, LONGER_THAN_ANY_TEST, [lambda events, seconds: announced.append(list(events))])
    yield writer
    store.open.set()
    await writer.aclose()


@pytest.fixture
def repository(store, writer):
    return Repository(store, writer)
