"""Who sent a request."""

from typing import NamedTuple

from turnlog.domain.owner import Owner


class Caller(NamedTuple):
    """`admin` makes an operator, who may see and steer the turns of all its tenant's users."""

    tenant_id: str
    user_id: str
    admin: bool = False

    @property
    def owner(self) -> Owner:
        return Owner(self.tenant_id, self.user_id)
