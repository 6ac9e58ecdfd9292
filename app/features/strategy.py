"""The wiring and the verbs of this feature."""

from turnlog.features.base import AppBase, ClientBase


class StrategyApp(AppBase):
    pass


class StrategyClient(ClientBase):
    pass
