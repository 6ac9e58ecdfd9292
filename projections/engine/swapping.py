"""The end of a rebuild: its tables become the live ones, and the views follow, in one transaction."""

from turnlog.domain.errors import ConflictError
from turnlog.projections.engine import generations, tables, views
from turnlog.projections.engine.folding import Fold, step
from turnlog.projections.engine.generations import AHEAD, Generation
from turnlog.projections.ports import Database, Projector, Sql

_MOST_CHASES = 20


def refuse_strangers(database: Database, sql: Sql, projector: Projector) -> None:
    """A host's own view on a generation's table would freeze at the swap."""
    stored = generations.every(sql) if sql.exists("projections") else []
    own = (found for found in stored if (found.name, found.state) == (projector.name, "live"))
    if users := [name for found in own for name in tables.strangers(database, sql, found)]:
        raise ConflictError(
            f"{', '.join(users)} refers to a table of {projector.name}, which a rebuild replaces."
            " Drop that, and get a name that lasts with Table(view=)."
        )


def swap(fold: Fold, *, serves: bool) -> bool:
    """False if a sweep has retired the generation, or the fold can't go on. `serves`: this process runs the projector.

    The rebuild first catches up with the live tables, so that no row leaves a view only to come back.
    """
    for chase in range(_MOST_CHASES, -1, -1):
        fold.save()
        if not fold.can_continue:
            return False
        if (swapped := _swap(fold, serves=serves, even_if_behind=not chase)) is not None:
            return swapped
        head = fold.database.head()
        while step([fold], head):
            pass
    raise AssertionError("The last try swaps in any case.")


def _swap(fold: Fold, *, serves: bool, even_if_behind: bool) -> bool | None:
    database, projector = fold.database, fold.projector
    with database.writing() as sql:
        generations.lock(sql)
        if (new := generations.by_id(sql, fold.generation.id)) is None:
            return False
        refuse_strangers(database, sql, projector)
        # This takes the row's lock, so the live tables now stand still.
        sql.execute("UPDATE {projections} SET beat = beat WHERE name = ? AND state = 'live'", [new.name])
        old = generations.live(sql, new.name, new.shape)
        must_catch_up = bool(views.of(projector)) and not even_if_behind
        if old and must_catch_up and database.page(new.position, old.position, limit=1, types=projector.types, sql=sql):
            return None
        new = generations.promote(sql, new, old.worker if old else AHEAD)

        def may_take(holder: Generation) -> bool:
            """Ahead of a deploy, a view stays with the version that a worker keeps current."""
            return serves or holder.worker in (None, AHEAD)

        views.point(database, sql, projector, new, views.astray(database, sql, projector, new, may_take))
    return True
