"""Who sent a request."""

from typing import NamedTuple

from turnlog.domain.events.base import Owner


class Caller(NamedTuple):
    """`admin` makes an operator, who may see and steer every tenant's turns."""

    tenant_id: str
    user_id: str
    admin: bool = False

    @property
    def owner(self) -> Owner:
        return Owner(self.tenant_id, self.user_id)

    @property
    def reach(self) -> Owner | None:
        """Whose turns it may follow and steer. None is everyone's."""
        return None if self.admin else self.owner
