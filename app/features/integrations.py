"""The wiring and the verbs of this feature."""

from turnlog.features.base import AppBase, ClientBase


class IntegrationsApp(AppBase):
    pass


class IntegrationsClient(ClientBase):
    pass
