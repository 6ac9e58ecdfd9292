"""What an open application's use cases work with."""

from dataclasses import dataclass

from turnlog.commands.config import Config
from turnlog.commands.conversations import Conversations
from turnlog.commands.feeds import Feeds
from turnlog.commands.history import History
from turnlog.commands.hooks import Hooks
from turnlog.commands.log import Log
from turnlog.commands.models import Models, Setup
from turnlog.commands.ports.relay import Relay
from turnlog.commands.ports.store import Store
from turnlog.commands.requests import Requests


@dataclass(frozen=True)
class Services:
    config: Config
    setup: Setup
    hooks: Hooks
    models: Models
    log: Log
    feeds: Feeds
    conversations: Conversations
    history: History
    requests: Requests
    relay: Relay | None

    @property
    def store(self) -> Store:
        return self.log.store

    def forget_cached(self) -> None:
        """After an erasure."""
        self.conversations.forget_all()
        self.history.forget_all()
        self.requests.forget_all()
