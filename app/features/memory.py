"""The wiring and the verbs of this feature."""

from turnlog.features.base import AppBase, ClientBase


class MemoryApp(AppBase):
    pass


class MemoryClient(ClientBase):
    pass
