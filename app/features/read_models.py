"""The wiring and the verbs of this feature."""

from turnlog.features.base import AppBase, ClientBase


class OperatorReads(AppBase):
    pass


class ClientReads(ClientBase):
    pass
