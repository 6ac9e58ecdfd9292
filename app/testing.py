"""Test an application with no provider: script the model, fold events, or run exported turns again."""

import os
from typing import TYPE_CHECKING

from turnlog.adapters.models.scripted import ScriptedModel, ToolCall
from turnlog.domain.errors import NotFoundError
from turnlog.lazy import lazy_names

if TYPE_CHECKING:
    from turnlog.application import Turnlog
    from turnlog.commands.debugging.report import Rerun
    from turnlog.commands.debugging.verdict import Verdict
    from turnlog.folding import Folded, fold
    from turnlog.placing import Placed
    from turnlog.rerun_tests import rerun_exports
else:  # They bring the store with them, which a scripted model does not need.
    _, __getattr__, _ = lazy_names(
        __name__,
        {
            "folding": "Folded fold",
            "placing": "Placed",
            "rerun_tests": "rerun_exports",
            "commands.debugging.report": "Rerun",
            "commands.debugging.verdict": "Verdict",
        },
    )

__all__ = [
    "Folded",
    "Placed",
    "Rerun",
    "ScriptedModel",
    "ToolCall",
    "Verdict",
    "assert_unchanged",
    "fold",
    "rerun_exports",
]


async def assert_unchanged(app: "Turnlog", export: str | os.PathLike[str], operation_id: str | None = None) -> None:
    """Run an exported turn again with its recorded model replies and tool results, and check that nothing differs.

    Args:
        app: Your application, which need not be open. Its database, provider and tools are never called.
        export: The path of an export file.
        operation_id: The turn. By default the last one in the file that called a model.

    Raises:
        AssertionError: The turn runs differently. The message shows the first difference.
        NotFoundError: The file has no such turn.
        InvalidExportError: The file is damaged, or is not an export.
    """
    __tracebackhide__ = True
    from turnlog.application import internals
    from turnlog.exports import last_asked_turn, opened_export
    from turnlog.reruns import rerun_turn

    async with opened_export(export) as store:
        if operation_id and not await store.identity(operation_id):
            raise NotFoundError(f"No turn {operation_id} in {export}.")
        result = await rerun_turn(internals(app), store, operation_id or await last_asked_turn(store), None)
    if result.difference:
        raise AssertionError(f"Turn {result.operation_id} no longer runs as it was recorded.\n{result.difference}")
