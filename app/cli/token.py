"""`turnlog token`: a token for the HTTP service."""

import json
from contextlib import suppress
from typing import Annotated, Any

import typer

from turnlog.cli.common import AppOption, JsonOption, build_app, configure_logging, inside
from turnlog.cli.terminal import print_json, say
from turnlog.domain.errors import InvalidInputError


def token(
    tenant_id: Annotated[
        str | None, typer.Option("--tenant-id", metavar="TENANT", help="Else TURNLOG_DEFAULT_TENANT, or default.")
    ] = None,
    user_id: Annotated[
        str | None, typer.Option("--user-id", metavar="USER", help="Needed, except with --admin.")
    ] = None,
    admin: Annotated[bool, typer.Option("--admin", help="An operator's, for all users of its tenant.")] = False,
    hours: Annotated[float, typer.Option("--hours", metavar="HOURS", help="How long it lasts.")] = 24,
    claim: Annotated[
        list[str] | None,
        typer.Option(
            "--claim", metavar="NAME=VALUE", help="For ctx.claims, as JSON or else as text. Repeat it for more."
        ),
    ] = None,
    dsn: Annotated[str | None, typer.Option("--dsn", hidden=True, help="Unused: a token needs no database.")] = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a token for the HTTP service.

    It is signed with TURNLOG_AUTH_SECRET, or else with the secret that turnlog keeps in a private file.
    """
    if user_id is None and not admin:
        raise InvalidInputError("Say whose token it is with --user-id, or make an operator's with --admin.")
    configure_logging("critical")
    signer = build_app(app)
    tenant_id = inside(signer).settings.default_tenant if tenant_id is None else tenant_id
    user_id = "operator" if user_id is None else user_id
    signed = signer.token(tenant_id, user_id, admin=admin, hours=hours, claims=_claims(claim or []))
    if as_json:
        print_json({"token": signed, "tenant_id": tenant_id, "user_id": user_id, "admin": admin})
    else:
        say(signed)


def _claims(given: list[str]) -> dict[str, Any]:
    claims: dict[str, Any] = {}
    for name, equals, text in (item.partition("=") for item in given):
        if not (name and equals) or name in claims:
            raise InvalidInputError(f"--claim takes NAME=VALUE, and each name once. Look at {name + equals + text!r}.")
        claims[name] = _value(name, text)
    return claims


def _value(name: str, text: str) -> Any:
    """`false` must not become a text, which counts as true, nor `1.10` a number, which would lose a digit."""
    if text.startswith(('"', "[", "{")):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"The claim {name} begins as JSON, but is not: {error}.") from None
    with suppress(ValueError):
        if json.dumps(value := json.loads(text), allow_nan=False) == text:
            return value
    return text
