"""`turnlog serve`: the HTTP service."""

import gc
import ipaddress
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from turnlog.cli.common import AppOption, DsnOption, ModelOption, build_app, inside, run
from turnlog.cli.terminal import note
from turnlog.cli.worker import DomainOption, MemoryOption, catch_stop_signals

if TYPE_CHECKING:
    from turnlog import Turnlog

_LINK_USER = "local"


def serve(
    host: Annotated[str, typer.Option("--host", metavar="HOST", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option("--port", min=0, max=65_535, help="The port. 0 takes a free one.")] = 8000,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Accept and stream turns, but run none.")] = False,
    dsn: DsnOption = None,
    model: ModelOption = None,
    app: AppOption = None,
    domain: DomainOption = None,
    enable_hms: MemoryOption = False,
) -> None:
    """Serve the HTTP API and the inspector.

    SIGTERM or Ctrl-C lets running turns finish for TURNLOG_DRAIN_SECONDS, then hands them over. A second one stops it
    at once.
    """
    changes = {"dsn": dsn, "model": model, "domain": domain, "enable_hms": enable_hms or None}
    run(_serve(build_app(app, worker=False if no_worker else None, **changes), host, port), service=True)


async def _serve(app: "Turnlog", host: str, port: int) -> None:
    from turnlog.serving import service as make_service

    service = make_service(app, inside(app))
    from turnlog.adapters.http.server import bind, serving

    listener = bind(host, port)
    address, port = listener.getsockname()[:2]
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    stopped = catch_stop_signals()
    async with serving(service, listener, app):
        _shorten_pauses()
        note(f"turnlog is serving on {url} (API reference: {url}/docs)")
        if inside(app).settings.inspector:
            note(inspector_line(app, url, on_loopback=ipaddress.ip_address(address).is_loopback))
        await stopped()


def _shorten_pauses() -> None:
    """These settings are the whole process's, so they are left to a host that embeds us."""
    gc.collect()
    gc.freeze()  # Or each full collection would walk all that the imports made, for about 50 ms.
    gc.set_threshold(2_000, 10, 50)  # It still walks every open connection, so it should be rare.
    sys.setswitchinterval(0.001)  # A request waits this long for a busy thread, each time that it needs the lock again.


def inspector_line(app: "Turnlog", url: str, *, on_loopback: bool) -> str:
    """The line that links to the inspector.

    The link holds an operator's token only on loopback. It has none if a secret is configured and stderr is not a
    terminal, since that suggests a deployment whose output is collected and shared.
    """
    settings = inside(app).settings
    deployed = (settings.auth_secret or settings.auth_secret_file) and not sys.stderr.isatty()
    if deployed or not on_loopback:
        return f"Inspector: {url}/ - sign in with a token from: turnlog token --admin"
    return f"Inspector: {url}/#token={app.token(settings.default_tenant, _LINK_USER, admin=True)}"
