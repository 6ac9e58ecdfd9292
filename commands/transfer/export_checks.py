"""An export of a damaged log is refused, so that nobody learns of the damage only when they import it."""

from collections.abc import Callable, Iterable, Iterator

from turnlog.commands.erasure.index import parts_of
from turnlog.commands.ports.admin import LaterReleaseError, Rows, StoredRow
from turnlog.domain.errors import StoreError
from turnlog.domain.events.base import UnknownEvent
from turnlog.domain.events.turn import ExtensionEvent

_AGGREGATES_REMEMBERED = 50_000
_ADVICE = "The export was not finished. Export what is sound by tenant or user, or see the damage with: turnlog verify"


def importable(
    rows: Rows, pages: Iterable[list[StoredRow]], report: Callable[[str], None]
) -> Iterator[list[StoredRow]]:
    """The same pages, if an import would take them. One that only a later release would take is reported."""
    versions: dict[str, int] = {}
    reported = False
    for page in pages:
        if len(versions) > _AGGREGATES_REMEMBERED:
            versions.clear()
        for row in page:
            key, version = row.aggregate_id, row.version
            try:
                previous = versions.get(key, 0 if version == 1 else None)
                if previous != version - 1 and not (previous is None and rows.position(key, version - 1)):
                    raise StoreError(f"Event {version - 1} of {key} is missing.")
                versions[key] = version
                _check_event(rows, row)
            except LaterReleaseError as error:
                if not reported:
                    report(f"Only a later release can import this export. {error}")
                reported = True
            except StoreError as error:
                raise StoreError(f"{error} {_ADVICE}") from error
        yield page


def check_index(rows: Rows, tenant_id: str | None, user_id: str | None) -> None:
    """A wrong row would leave out what is theirs or bring in another's, or has let them use one name twice."""
    for key, indexed, logged in rows.misindexed():
        is_theirs = logged.matches(tenant_id, user_id)
        is_chosen = tenant_id is None or bool(indexed and indexed.matches(tenant_id, user_id))
        namesake = logged.key and rows.find(logged.kind, logged.owner, logged.key)
        if is_theirs != is_chosen or (is_theirs and namesake not in (None, key)):
            raise _misindexed(key)


def check_parts_indexed(rows: Rows, conversation_id: str) -> None:
    for found in rows.misindexed(parts_of(rows, conversation_id)):
        raise _misindexed(found.aggregate_id)


def _misindexed(aggregate_id: str) -> StoreError:
    return StoreError(f"The index has {aggregate_id} wrong or not at all. {_ADVICE}")


def _check_event(rows: Rows, row: StoredRow) -> None:
    event = rows.decode(row).event
    if (event.identity(row.aggregate_id) is None) == (row.version == 1):
        name = f"Event {row.version} of {row.aggregate_id} ({row.topic!r})"
        if isinstance(event, UnknownEvent | ExtensionEvent):
            raise LaterReleaseError(f"{name} begins a kind of aggregate that this release does not know.")
        raise StoreError(f"{name} is damaged: it can't stand in that place.")
