"""The inspector: a page for chatting and for looking inside turns, and the internal routes that only it needs."""

from fastapi import APIRouter

from turnlog.adapters.http.gateway import Gateway
from turnlog.adapters.http.inspector import overview, page, turns


def add_routes(public: APIRouter, private: APIRouter, gateway: Gateway) -> None:
    """The page's files hold no data, so they go on `public`, which asks for no token."""
    page.add_routes(public)
    turns.add_routes(private, gateway)
    overview.add_routes(private, gateway)
