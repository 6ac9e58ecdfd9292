"""The settings of the HTTP service."""

from turnlog.adapters.http.config import HttpConfig


class HttpSettings(HttpConfig):
    pass
