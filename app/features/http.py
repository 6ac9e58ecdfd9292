"""The wiring and the verbs of this feature."""

from turnlog.features.base import AppBase, ClientBase


class HttpApp(AppBase):
    pass


class HttpClient(ClientBase):
    pass
