"""What an open application's use cases work with."""

from dataclasses import dataclass

from turnlog.commands.agent.history import History
from turnlog.commands.agent.hooks import Hooks
from turnlog.commands.agent.models import Models, Setup
from turnlog.commands.agent.request_log import Requests
from turnlog.commands.ports.relay import Relay
from turnlog.commands.ports.store import Store
from turnlog.commands.runtime.config import Config
from turnlog.commands.runtime.conversations import Conversations
from turnlog.commands.runtime.repository import Log
from turnlog.commands.runtime.subscriptions import Subscriptions


@dataclass(frozen=True)
class Services:
    config: Config
    setup: Setup
    hooks: Hooks
    models: Models
    log: Log
    subscriptions: Subscriptions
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
