import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.adapters.langgraph.chat import Chat
from turnlog import LangGraphAgent


@pytest.fixture
def saver():
    return InMemorySaver()


@pytest.fixture
async def chat_with(make_app):
    """`await chat_with(graph)` gives a conversation. Its log is verified when the test ends."""
    apps = []

    async def start(graph, *, input=None, **arguments):
        apps.append(await make_app(agent=LangGraphAgent(graph, input=input), **arguments))
        return Chat(apps[-1])

    yield start
    assert await apps[-1].verify()
