"""The wiring and the verbs of this feature."""

from turnlog.features.base import AppBase, ClientBase


class DebuggingApp(AppBase):
    pass


class DebuggingClient(ClientBase):
    pass
