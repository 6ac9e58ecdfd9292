"""The ids that callers choose: tenants, users, streams and keys."""

from typing import NamedTuple

from turnlog.domain.errors import InvalidInputError, LimitError
from turnlog.domain.text import scrub

# Together these stay inside what one PostgreSQL index entry can hold.
LONGEST_OWNER_ID = 512
LONGEST_KEY = 1_024


class Owner(NamedTuple):
    """Whom a command or query runs as."""

    tenant_id: str
    user_id: str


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
