"""Whose something is, who asks for it, and the ids that callers choose."""

from enum import Enum
from typing import Final, NamedTuple, Self

from turnlog.domain.errors import InvalidInputError, LimitError
from turnlog.domain.text import scrub

# Together these stay inside what one PostgreSQL index entry can hold.
LONGEST_OWNER_ID = 512
LONGEST_KEY = 1_024
NO_USER = ""
"""No caller can have this user id. Shared memory is stored under it, and erasure puts it in place of the real one."""


class Owner(NamedTuple):
    """One user of one tenant. Everything in the log belongs to one."""

    tenant_id: str
    user_id: str

    @classmethod
    def shared(cls, tenant_id: str) -> Self:
        """The owner of what all of a tenant's users may read."""
        return cls(tenant_id, NO_USER)

    @property
    def is_shared(self) -> bool:
        return self.user_id == NO_USER


class _Operator(Enum):
    OPERATOR = "operator"


OPERATOR: Final = _Operator.OPERATOR
Principal = Owner | _Operator
"""Who asks: a user, who reaches only what is theirs, or `OPERATOR`, who reaches everything."""


def may_see(principal: Principal, owner: Owner) -> bool:
    return principal is OPERATOR or principal == owner


def check_name(what: str, value: object, longest: int = LONGEST_KEY) -> str:
    """Refuse what a store would have to alter, since two different ids could then become one."""
    if not isinstance(value, str):
        raise InvalidInputError(f"{what} is a string, not {type(value).__name__}.")
    if not value:
        raise InvalidInputError(f"{what} is empty.")
    if "\0" in value or scrub(value) != value:
        raise InvalidInputError(f"{what} holds a NUL character or is not valid Unicode.")
    if len(value.encode()) > longest:
        raise LimitError(f"{what} is longer than {longest:,} bytes.")
    return value


def check_owner(tenant_id: object, user_id: object) -> Owner:
    return Owner(check_name("tenant_id", tenant_id, LONGEST_OWNER_ID), check_name("user_id", user_id, LONGEST_OWNER_ID))


def check_whose(tenant_id: str | None, user_id: str | None) -> None:
    """Check an operator's filter, in which either name may be left out."""
    for name, value in (("tenant_id", tenant_id), ("user_id", user_id)):
        if value is not None:
            check_name(name, value, LONGEST_OWNER_ID)
    if user_id is not None and tenant_id is None:
        raise InvalidInputError("A user id means something only within a tenant. Name the tenant too.")
