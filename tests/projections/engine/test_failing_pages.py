"""What the engine does when a projector raises anything at all, or the database gives up on a page."""

import asyncio

import pytest

from tests.support.tally import Tally, texts
from turnlog.commands.operating.rebuild import rebuild
from turnlog.domain.errors import ProjectionLagError, StoreUnavailableError, TurnlogError

LETTERS = list("abcdefghi")


class Raising(Tally):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def apply(self, sql, events):
        super().apply(sql, events)
        if any(getattr(logged.event, "text", "") == "poison" for logged in events):
            raise self.kind("no")


class TimingOut(Tally):
    """Stands for a database that ends a transaction with more than `most` events in it."""

    def __init__(self, most):
        super().__init__()
        self.most, self.pages = most, []

    def apply(self, sql, events):
        self.pages.append(len(events))
        if len(events) > self.most:
            raise StoreUnavailableError("Too slow.")
        super().apply(sql, events)


@pytest.fixture
def letters(author):
    conversation = author.open()
    for text in LETTERS:
        author.turn(conversation, text)


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt, asyncio.CancelledError, GeneratorExit, BaseException])
async def test_a_projector_that_raises_anything_is_failed_and_the_rest_goes_on(make_app, kind):
    projector = Raising(kind)
    app = await make_app(projectors=[projector])
    client = app.as_user("t", "u")
    await client.ask("poison", "s")

    with pytest.raises(ProjectionLagError, match="has stopped"):
        await app.query("tally", "SELECT 1")
    [status] = [found for found in await app.projector_status() if found.name == "tally"]
    assert status.state == "failed"
    assert f"{kind.__name__}: no" in status.error
    with pytest.raises(TurnlogError, match=kind.__name__):
        await app.rebuild("tally")
    [problem] = (await app.verify()).problems
    assert kind.__name__ in problem

    projector.apply = super(Raising, projector).apply
    assert (await client.ask("next", "s")).status == "completed"
    assert await app.query("tally", "SELECT count(*) FROM {seen}") == [(2,)]
    assert (await app.verify()).ok


@pytest.mark.usefixtures("letters")
@pytest.mark.parametrize("most", [1, 3])
async def test_a_page_that_the_database_gives_up_on_is_halved(engines, most):
    engine = engines(TimingOut(most))
    assert await engine.query("tally", texts) == LETTERS
    await rebuild(engine)
    assert await engine.query("tally", texts) == LETTERS


@pytest.mark.usefixtures("letters")
async def test_one_event_that_the_database_gives_up_on_is_no_failure_of_the_projector(engines):
    engine = engines(projector := TimingOut(0))
    with pytest.raises(StoreUnavailableError):
        await engine.query("tally", texts)
    assert projector.pages == [9, 4, 2, 1]
    assert [status.state for status in await engine.status()] == ["behind"]
    projector.most = 9
    assert await engine.query("tally", texts) == LETTERS


@pytest.mark.usefixtures("letters")
async def test_a_database_that_takes_no_write_is_not_tried_with_every_half(engines, store, monkeypatch):
    tries = []

    def refuse(**_):
        tries.append(1)
        raise StoreUnavailableError("Away.")

    class Leaving(Tally):
        def apply(self, sql, events):
            monkeypatch.setattr(store, "writing", refuse)
            raise StoreUnavailableError("Away.")

    with pytest.raises(StoreUnavailableError):
        await engines(Leaving()).query("tally", texts)
    assert len(tries) == 1
