"""HS256 tokens, and the secret that signs them."""

import codecs
import contextlib
import os
import secrets
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import jwt

from turnlog.adapters.environment import unquoted, variable
from turnlog.adapters.http.caller import Caller
from turnlog.adapters.http.config import HttpConfig
from turnlog.adapters.http.errors import UnauthorizedError
from turnlog.commands.runtime.logger import get_logger
from turnlog.domain.errors import ConfigurationError, InvalidInputError
from turnlog.domain.owner import check_owner

_STRONG_BYTES = 32


class Tokens:
    def __init__(self, config: HttpConfig) -> None:
        """If the settings hold no secret, read it from its file, which is made if it is missing."""
        secret = os.fsencode(config.auth_secret.get_secret_value()) if config.auth_secret else _kept_secret(config)
        if len(secret) < _STRONG_BYTES:
            get_logger().warning("auth_secret_is_short", advice=f"use {_STRONG_BYTES} random bytes or more")
        # HMAC pads its key with zeros anyway. Done here, it spares a warning from PyJWT at every request.
        self._key = secret.ljust(_STRONG_BYTES, b"\0")
        # A `.env` file may leave quotes or a line end on the secret, and the host signs its own tokens without them.
        bare = os.fsencode(unquoted(os.fsdecode(secret)))
        self._bare_key = bare.ljust(_STRONG_BYTES, b"\0") if bare and bare != secret else None
        self._default_tenant = config.default_tenant

    def issue(self, caller: Caller, seconds: float) -> str:
        claims: dict[str, Any] = {"sub": caller.user_id, "tenant": caller.tenant_id, "exp": int(time.time() + seconds)}
        if caller.claims:  # In one of their own, so that none can pass for `admin`, and no other is stored unasked.
            claims["claims"] = dict(caller.claims)
        return jwt.encode({**claims, **({"admin": True} if caller.admin else {})}, self._key, "HS256")

    def read(self, token: str) -> Caller:
        try:
            claims = self._claims(token)
        except jwt.ExpiredSignatureError:
            raise UnauthorizedError("The token has expired.") from None
        except jwt.MissingRequiredClaimError as error:
            raise UnauthorizedError(f"The token has no {error.claim} claim.") from None
        except jwt.InvalidSignatureError:
            raise UnauthorizedError("The token was not signed with this server's secret.") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError):
            raise UnauthorizedError("The token is not a valid HS256 token.") from None
        tenant = claims.get("tenant")
        try:
            owner = check_owner(self._default_tenant if tenant is None else tenant, claims["sub"])
        except InvalidInputError as error:
            raise UnauthorizedError(f"The token's {error}") from None
        own = claims.get("claims")
        return Caller(*owner, admin=claims.get("admin") is True, claims=own if isinstance(own, dict) else None)

    def _claims(self, token: str) -> dict[str, Any]:
        # `iat` is not checked: an issuer whose clock is a second ahead would have every new token refused.
        decode = partial(jwt.decode, algorithms=["HS256"], options={"require": ["sub", "exp"], "verify_iat": False})
        try:
            return decode(token, self._key)
        except jwt.InvalidSignatureError:
            if self._bare_key is None:
                raise
            return decode(token, self._bare_key)


def _kept_secret(config: HttpConfig) -> bytes:
    state = variable("XDG_STATE_HOME") or "~/.local/state"
    path = Path(os.path.expanduser(config.auth_secret_file or Path(state, "turnlog", "auth-secret")))
    try:
        if not path.exists():
            _make(path)
        secret = path.read_bytes().removeprefix(codecs.BOM_UTF8).strip()
    except OSError as error:
        advice = "Set TURNLOG_AUTH_SECRET or TURNLOG_AUTH_SECRET_FILE."
        raise ConfigurationError(f"The token secret can't be kept in {path}: {error.strerror}. {advice}") from None
    if not secret:
        raise ConfigurationError(f"The token secret's file {path} is empty. Delete it, and a new one is made.")
    return secret


def _make(path: Path) -> None:
    """Write a new secret and link it into place, so that processes which start together all read the same one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secrets.token_urlsafe(48) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)
