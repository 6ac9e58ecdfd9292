"""What one user of one tenant can do."""

from turnlog.features.lifecycle import LifecycleClient
from turnlog.features.memory import MemoryClient
from turnlog.features.read_models import ClientReads
from turnlog.features.strategy import StrategyClient
from turnlog.features.turns import TurnsClient


class Client(TurnsClient, ClientReads, LifecycleClient, StrategyClient, MemoryClient):
    """Made by `app.as_user`. Anything of another owner behaves as if it did not exist."""
