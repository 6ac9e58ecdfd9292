"""The wiring and the verbs of this feature."""

from turnlog.features.base import AppBase, ClientBase


class LifecycleApp(AppBase):
    pass


class LifecycleClient(ClientBase):
    pass
