"""Who sent a request."""

from typing import NamedTuple

from turnlog.domain.owner import Owner


class Caller(NamedTuple):
    """Who sent an HTTP request. A host's `auth` dependency returns one, and an `event_filter` is given one.

    Args:
        tenant_id: The caller's tenant.
        user_id: The caller's user.
        admin: True for an operator, who may read, cancel and approve the turns of all the tenant's users.
    """

    tenant_id: str
    user_id: str
    admin: bool = False

    @property
    def owner(self) -> Owner:
        """The tenant and the user, without `admin`."""
        return Owner(self.tenant_id, self.user_id)
