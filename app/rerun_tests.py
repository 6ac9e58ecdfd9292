"""A folder of exports as pytest cases."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from anyio.from_thread import BlockingPortal, start_blocking_portal

from turnlog.adapters.export import files
from turnlog.adapters.export.folders import exports_in
from turnlog.adapters.store import mapper
from turnlog.application import Turnlog, internals
from turnlog.cli.terminal import safe
from turnlog.commands.debugging.batch import Judging
from turnlog.commands.debugging.report import Rerun
from turnlog.commands.debugging.verdict import Verdict
from turnlog.commands.ports.admin import REQUEST
from turnlog.commands.ports.model import Model
from turnlog.commands.ports.store import EventStore
from turnlog.domain.errors import InvalidInputError, NotFoundError, TurnlogError
from turnlog.domain.events.turn import UserMessageEvent
from turnlog.domain.wording import a_type
from turnlog.exports import only_reading, opened_export
from turnlog.reruns import Rerunner

if TYPE_CHECKING:
    import pytest

_WORDS_IN_NAME = 30
"""In characters."""


class _Case(NamedTuple):
    name: str
    path: Path
    operation_id: str = ""
    fault: str | None = None
    """Why there is no turn to run. It fails a case, since an error at collection would stop every other test."""


def rerun_exports(
    app: Turnlog,
    folder: str | os.PathLike[str],
    *,
    check: Callable[[Rerun], Any] | None = None,
    model: str | Model | None = None,
    only_last: bool = False,
    timeout: float | None = None,
) -> Callable[..., None]:
    """Make a pytest test with a case for each turn in a folder of exports. Assign it to a name that begins `test_`.

    A case fails if its turn runs differently, fails the check or can't be rerun. A damaged file, and a folder that is
    missing or has no export, each give a case that fails. No async plugin is needed.

    Args:
        app: Your application, which need not be open. Its database and tools are never called.
        folder: It is searched with its subfolders. One file will do too.
        check: Sync or async. It takes what `app.rerun` gives, and returns True, or else False or a reason.
        model: A live model to ask in place of the recorded replies.
        only_last: Take only each file's last turn that called a model, with its children.
        timeout: The seconds after which a case is given up. By default 60, or 600 with `model`.

    Returns:
        The test function.

    Raises:
        InvalidInputError: `app` is no `Turnlog`, or the timeout is wrong.
        ConfigurationError: `check` can't be called with a result.
    """
    import pytest

    if not isinstance(app, Turnlog):
        raise InvalidInputError(f"rerun_exports takes a Turnlog, not {a_type(app)}.")
    runner = _Runner(app, model, Judging.of(check, 1, timeout, live=model is not None))

    # In a class, `self` takes the first parameter. Elsewhere that has to name a fixture.
    @pytest.mark.parametrize("turn", [*_cases(Path(folder).absolute(), only_last)], ids=lambda case: case.name)
    def test(pytestconfig: object, request: "pytest.FixtureRequest", turn: _Case) -> None:
        fault = turn.fault
        if fault is None:
            request.node.parent.addfinalizer(runner.close)
            try:
                fault = None if (verdict := runner.run(turn)) else f"{turn.path}: {verdict}"
            except TurnlogError as error:
                fault = str(error)
        if fault is not None:
            pytest.fail(safe(fault), pytrace=False)

    return test


def _cases(folder: Path, only_last: bool) -> Iterator[_Case]:
    try:
        paths = exports_in(folder)
    except (TurnlogError, OSError) as error:
        yield _Case(folder.name, folder, fault=str(error))
        return
    for path in paths:
        name = path.name if path == folder else path.relative_to(folder).as_posix()
        try:
            turns = _turns(path, only_last)
        except (TurnlogError, OSError) as error:
            yield _Case(name, path, fault=str(error) if str(path) in str(error) else f"{path}: {error}")
        else:
            yield from (_Case("-".join(filter(None, (name, words, key))), path, key) for key, words in turns.items())


def _turns(path: Path, only_last: bool) -> dict[str, str]:
    """The first words of each turn's message, by its id."""
    turns: dict[str, str] = {}
    roots: dict[str, str] = {}
    asked, last = set(), None
    with only_reading(), closing(files.read(path, lambda: None)) as lines:
        for _, row in lines:
            if row.topic == UserMessageEvent.type and isinstance(
                event := mapper.recorded(*row).event, UserMessageEvent
            ):
                # pytest escapes other characters, and `-k` and shells stumble over them.
                words = re.findall(r"(?<!\w)[A-Za-z0-9]+(?!\w)", event.text[:200])
                turns[row.aggregate_id] = "_".join(words)[:_WORDS_IN_NAME].rstrip("_")
                roots[row.aggregate_id] = roots.get(event.parent_id or "", row.aggregate_id)
            elif row.topic == REQUEST and row.aggregate_id in turns:
                asked.add(row.aggregate_id)
                last = roots[row.aggregate_id]
    if only_last:
        turns = {key: words for key, words in turns.items() if roots[key] == last and key in asked}
    if not turns:
        raise NotFoundError(f"{path} holds no turn{' with a model request' * only_last}.")
    return turns


class _Runner:
    """Has an event loop in a thread of its own, and keeps the last file open, so that its cases import it only once."""

    def __init__(self, app: Turnlog, model: str | Model | None, judging: Judging) -> None:
        self._app, self._model, self._judging = app, model, judging
        self._stack, self._file = ExitStack(), ExitStack()
        self._started: tuple[BlockingPortal, Rerunner] | None = None
        self._opened: tuple[Path, EventStore] | None = None

    def run(self, case: _Case) -> Verdict:
        if self._started is None:
            portal = self._stack.enter_context(start_blocking_portal())
            rerunner = portal.wrap_async_context_manager(Rerunner(internals(self._app), self._model))
            self._started = portal, self._stack.enter_context(rerunner)
            self._stack.enter_context(self._file)
        portal = self._started[0]
        if self._opened is None or self._opened[0] != case.path:
            self._opened = None
            self._file.close()
            export = opened_export(case.path, lambda advice: warnings.warn(f"{case.path}: {advice}", stacklevel=1))
            self._opened = case.path, self._file.enter_context(portal.wrap_async_context_manager(export))
        running = portal.start_task_soon(self._started[1].judged, self._opened[1], case.operation_id, self._judging)
        try:
            return running.result()
        finally:
            running.cancel()  # After Ctrl-C, or pytest's own time limit.

    def close(self) -> None:
        self._started = self._opened = None
        self._stack.close()
