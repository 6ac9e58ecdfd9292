"""Who sent a request."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from turnlog.domain.owner import Owner

_NO_CLAIMS: Mapping[str, Any] = MappingProxyType({})


class _Names(NamedTuple):
    tenant_id: str
    user_id: str
    admin: bool = False


class Caller(_Names):
    """Who sent an HTTP request. A host's `auth` dependency returns one, and an `event_filter` is given one.

    It is a tuple of its first three arguments. The claims play no part in unpacking, comparing or hashing it.

    Args:
        tenant_id: The caller's tenant.
        user_id: The caller's user.
        admin: True for an operator, who may read, cancel and approve the turns of all the tenant's users.
        claims: What the server knows of the caller, as JSON values. Its turns' callbacks get them as `ctx.claims`.
    """

    def __new__(
        cls, tenant_id: str, user_id: str, admin: bool = False, *, claims: Mapping[str, Any] | None = None
    ) -> Self:
        caller = super().__new__(cls, tenant_id, user_id, admin)
        if claims is not None:
            vars(caller)["_claims"] = dict(claims) if isinstance(claims, Mapping) else claims
        return caller

    @property
    def claims(self) -> Mapping[str, Any]:
        """What the server knows of the caller. No field of a request can set them."""
        claims: Mapping[str, Any] = vars(self).get("_claims", _NO_CLAIMS)
        return claims

    @property
    def owner(self) -> Owner:
        """The tenant and the user, without `admin`."""
        return Owner(self.tenant_id, self.user_id)

    def _replace(self, /, **changes: Any) -> Self:
        claims = changes.pop("claims", self.claims)
        return type(self)(*super()._replace(**changes), claims=claims)

    __replace__ = _replace
